//! Why a command did not finish: what it says on stderr, and its exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;
use withy_model::{Error, Reason};

use crate::output::{Output, printable};

const NO: u8 = 1;
const BAD_INPUT: u8 = 2;
const UNAVAILABLE: u8 = 3;
const NOT_ALLOWED: u8 = 4;

#[derive(Debug)]
pub enum Failure {
    Error(Error),
    /// A running node stopped itself, so it is unavailable whatever the reason.
    Fault(Error),
    /// The cluster is not healthy, for this cause.
    Unhealthy(String),
    /// A verify found differences that are still there.
    Differs(String),
    /// What the command waited for did not come about.
    Unfinished {
        reason: &'static str,
        message: String,
    },
    /// Nothing reads the results any more, which is no fault.
    ClosedPipe,
    /// The signal of this number cut the command short.
    Interrupted(u8),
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

    pub fn status(&self) -> u8 {
        use Reason::*;
        match self {
            Self::Error(error) => match error.reason {
                RowNotFound | TableNotFound | AlreadyExists | ConditionFailed | UniqueViolation => NO,
                IndexNotFound | IndexNotReady | NodeNotFound | PartitionNotFound | StalePlan | Refused => NO,
                InvalidArgument | ColumnNotFound | LimitExceeded | Overflow | WrongCluster | NodeRemoved => BAD_INPUT,
                TokenNotFound => NO,
                Unauthenticated | PermissionDenied => NOT_ALLOWED,
                _ => UNAVAILABLE,
            },
            Self::Fault(_) => UNAVAILABLE,
            Self::Unhealthy(_) | Self::Differs(_) | Self::Unfinished { .. } => NO,
            Self::ClosedPipe => 0,
            Self::Interrupted(signal) => 128 + signal,
        }
    }

    /// Tells the user, and returns the exit status.
    pub fn report(&self, output: Output) -> ExitCode {
        let (code, reason, message) = match self {
            Self::Error(error) | Self::Fault(error) => (error.reason.code(), error.reason.name(), &error.message),
            Self::Unhealthy(message) => ("FAILED_PRECONDITION", "UNHEALTHY", message),
            Self::Differs(message) => ("DATA_LOSS", "DIFFERENCE_FOUND", message),
            Self::Unfinished { reason, message } => ("FAILED_PRECONDITION", *reason, message),
            Self::ClosedPipe | Self::Interrupted(_) => return self.status().into(),
        };
        let text = match output {
            Output::Json => json!({"code": code, "reason": reason, "message": message}).to_string(),
            _ => format!("error: {}", message.lines().map(printable).collect::<Vec<_>>().join("\n")),
        };
        writeln!(io::stderr(), "{text}").ok();
        self.status().into()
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
            NotFound | PermissionDenied | IsADirectory | NotADirectory | InvalidInput | InvalidData => {
                Reason::InvalidArgument
            }
            StorageFull | QuotaExceeded => Reason::DiskFull,
            _ => Reason::Internal,
        };
        Error::new(reason, cause.to_string()).into()
    }
}
