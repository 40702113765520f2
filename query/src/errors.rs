//! Between withy's errors and DataFusion's.
//!
//! DataFusion sends errors from node to node as text, so withy's reason travels at the front of the message.

use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use tonic::Status;
use withy_model::{Error, Reason};
use withy_proto::{error_of, status_of};

const MARK: &str = "withy-reason ";

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::Execution(format!("{MARK}{} {}", error.reason.name(), error.message))
}

pub(crate) fn interrupted(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::QueryInterrupted, format!("the query was interrupted: {cause}"))
}

/// For a statement that writes. A node that stops may have cut it off between its commit and its answer.
pub(crate) fn unknown_if_interrupted(status: Status) -> Status {
    match error_of(&status) {
        Some(error) if error.reason == Reason::QueryInterrupted => {
            status_of(Error::new(Reason::OutcomeUnknown, format!("the write may or may not be applied: {error}")))
        }
        _ => status,
    }
}

fn marked(text: &str) -> Option<Error> {
    let (reason, message) = text.strip_prefix(MARK)?.split_once(' ')?;
    Some(Error::new(Reason::from_name(reason)?, message))
}

pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    let root = error.find_root();
    let message = root.message();
    match root {
        DataFusionError::Execution(text) => marked(text).unwrap_or_else(|| Error::invalid(message)),
        DataFusionError::Plan(text) => match text.strip_prefix("table '").and_then(|it| it.strip_suffix("' not found"))
        {
            Some(name) => Error::new(
                Reason::TableNotFound,
                format!("there is no table {}", name.trim_start_matches("withy.public.")),
            ),
            None => Error::invalid(message),
        },
        DataFusionError::SchemaError(cause, _) if matches!(**cause, SchemaError::FieldNotFound { .. }) => {
            Error::new(Reason::ColumnNotFound, message)
        }
        DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ArithmeticOverflow(_)) => {
            Error::new(Reason::Overflow, message)
        }
        DataFusionError::ResourcesExhausted(_) => Error::limit(format!(
            "the query needs more than a node can give it: {message}. Narrow it, run fewer at once, or raise --memory"
        )),
        DataFusionError::NotImplemented(_) => Error::invalid(format!("not supported: {message}")),
        DataFusionError::Internal(text) => Error::internal(text),
        DataFusionError::IoError(_) | DataFusionError::ExecutionJoin(_) => Error::internal(message),
        _ => Error::invalid(message),
    }
}

pub(crate) fn from_arrow(error: ArrowError) -> Error {
    from_datafusion(error.into())
}

/// For a status that this node made itself.
pub(crate) fn from_status(status: Status) -> Error {
    error_of(&status).unwrap_or_else(|| Error::internal(status.message()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_reason_survives_being_wrapped() {
        let error = Error::new(Reason::SnapshotExpired, "it ran out");
        let wrapped = DataFusionError::Shared(Arc::new(to_datafusion(error.clone()).context("in a stage")));
        assert_eq!(from_datafusion(wrapped), error);
    }

    #[test]
    fn an_interrupted_write_is_never_said_to_have_written_nothing() {
        let reason_after = |error: Error| from_status(unknown_if_interrupted(status_of(error))).reason;
        assert_eq!(reason_after(interrupted("the node is stopping")), Reason::OutcomeUnknown);
        assert_eq!(reason_after(Error::invalid("no")), Reason::InvalidArgument);
    }
}
