//! Errors that are gRPC statuses already.

use tonic::Status;
use withy_model::{Error, Reason};
use withy_proto::{error_of, status_of};

/// Turns the interruption of a statement that writes into `OUTCOME_UNKNOWN`. A node that stops may
/// have cut it off between its commit and its answer.
pub(super) fn unknown_if_interrupted(status: Status) -> Status {
    match error_of(&status) {
        Some(error) if error.reason == Reason::QueryInterrupted => status_of(Error::new(
            Reason::OutcomeUnknown,
            format!("the write may or may not be applied: {error}"),
        )),
        _ => status,
    }
}

/// The error in a status that this node made itself.
pub(super) fn from_status(status: Status) -> Error {
    error_of(&status).unwrap_or_else(|| Error::internal(status.message()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errors::interrupted;

    #[test]
    fn an_interrupted_write_is_never_said_to_have_written_nothing() {
        let reason_after =
            |error: Error| from_status(unknown_if_interrupted(status_of(error))).reason;
        assert_eq!(
            reason_after(interrupted("the node is stopping")),
            Reason::OutcomeUnknown
        );
        assert_eq!(reason_after(Error::invalid("no")), Reason::InvalidArgument);
    }
}
