//! Why a command did not finish: what it says on stderr, and its exit status.
//!
//! Scripts rely on the status, so it follows from the failure's variant and `Reason`, never from
//! its text.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;
use withy_model::{Error, Field, Reason};

use crate::output::{Output, printable};

/// The request was understood, and the answer is no: a missing row, say, or a condition that fails.
const NO: u8 = 1;
const BAD_INPUT: u8 = 2;
/// The cluster is unavailable, or the outcome is unknown.
const UNAVAILABLE: u8 = 3;
const NOT_ALLOWED: u8 = 4;

#[derive(Debug)]
pub enum Failure {
    Error(Error),
    /// The node of `withy start` stopped on a fatal fault. That counts as unavailable, whatever the
    /// error's reason.
    Fault(Error),
    /// The cluster is not healthy. It holds the message.
    Unhealthy(String),
    /// `withy verify` found differences that are not repaired.
    Differs(String),
    /// A wait ended without its goal: it timed out, or the work failed or was cancelled.
    Unfinished {
        reason: &'static str,
        message: String,
    },
    /// The reader of stdout has gone, as `head` does. That is no error, so the status is 0.
    ClosedPipe,
    /// The signal of this number cut the command short.
    Interrupted(u8),
    /// The command of `withy lock` ended with this status, and has said why itself.
    Command(u8),
}

/// The fields of a failure under `--output json`.
struct Description<'a> {
    /// The name of a gRPC status code.
    code: &'a str,
    reason: &'a str,
    message: &'a str,
}

impl Failure {
    /// Bad usage or input.
    pub fn usage(message: impl Into<String>) -> Self {
        Error::invalid(message).into()
    }

    /// Whether trying again cannot help.
    pub fn is_final(&self) -> bool {
        matches!(self.status(), BAD_INPUT | NOT_ALLOWED)
    }

    /// The exit status. After a signal it is 128 plus the signal's number, as in a shell.
    pub fn status(&self) -> u8 {
        use Reason::*;
        match self {
            Self::Error(error) => match error.reason {
                RowNotFound | TableNotFound | AlreadyExists | ConditionFailed | UniqueViolation => {
                    NO
                }
                IndexNotFound | IndexNotReady | NodeNotFound | PartitionNotFound | StalePlan
                | Refused => NO,
                InvalidArgument | ColumnNotFound | LimitExceeded | Overflow | WrongCluster
                | NodeRemoved => BAD_INPUT,
                JobNotFound | TokenNotFound | CursorExpired | TableChanged | LockHeld => NO,
                CheckViolation | TransactionFailed | FunctionNotFound => NO,
                QueryNotFound | QueryCancelled => NO,
                Unauthenticated | PermissionDenied => NOT_ALLOWED,
                _ => UNAVAILABLE,
            },
            Self::Fault(_) => UNAVAILABLE,
            Self::Unhealthy(_) | Self::Differs(_) | Self::Unfinished { .. } => NO,
            Self::ClosedPipe => 0,
            Self::Interrupted(signal) => 128 + signal,
            Self::Command(status) => *status,
        }
    }

    /// Tells the user, and returns the exit status.
    pub fn report(&self, output: Output) -> ExitCode {
        if let Some(Description {
            code,
            reason,
            message,
        }) = self.describe()
        {
            let text = if output == Output::Json {
                let mut object = json!({"code": code, "reason": reason, "message": message});
                if let Self::Error(error) = self {
                    for (field, value) in error.fields() {
                        let key = serde_json::from_str(value)
                            .ok()
                            .filter(|_| field == Field::Key);
                        object[field.name()] = key.unwrap_or_else(|| json!(value));
                    }
                }
                object.to_string()
            } else {
                let lines: Vec<_> = message.lines().map(printable).collect();
                format!("error: {}", lines.join("\n"))
            };
            writeln!(io::stderr(), "{text}").ok();
        }
        self.status().into()
    }

    /// `None` for a failure that prints nothing.
    fn describe(&self) -> Option<Description<'_>> {
        Some(match self {
            Self::Error(error) | Self::Fault(error) => Description {
                code: error.reason.code(),
                reason: error.reason.name(),
                message: &error.message,
            },
            Self::Unhealthy(message) => Description {
                code: "FAILED_PRECONDITION",
                reason: "UNHEALTHY",
                message,
            },
            Self::Differs(message) => Description {
                code: "DATA_LOSS",
                reason: "DIFFERENCE_FOUND",
                message,
            },
            Self::Unfinished { reason, message } => Description {
                code: "FAILED_PRECONDITION",
                reason,
                message,
            },
            Self::ClosedPipe | Self::Interrupted(_) | Self::Command(_) => return None,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        use io::ErrorKind::*;
        let reason = match cause.kind() {
            BrokenPipe => return Self::ClosedPipe,
            NotFound | PermissionDenied | IsADirectory | NotADirectory | InvalidInput
            | InvalidData => Reason::InvalidArgument,
            StorageFull | QuotaExceeded => Reason::DiskFull,
            _ => Reason::Internal,
        };
        Error::new(reason, cause.to_string()).into()
    }
}
