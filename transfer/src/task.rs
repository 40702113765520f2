//! The error for a spawned task that gave no result.

use tokio::task::JoinError;
use withy_model::Error;

/// A task ends this way only if it panicked or the runtime shut down, so the error is internal.
pub(crate) fn task_failed(cause: JoinError) -> Error {
    Error::internal(cause.to_string())
}
