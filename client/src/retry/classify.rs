//! What a failure says about a request: whether it may have been applied, and whether to retry.

use tonic::Status;
use withy_model::{Error, Reason};
use withy_proto::error_of;

use crate::transport::{describe, never_sent};

/// Whether a request changes anything, and so whether a lost reply leaves its outcome unknown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Reads,
    Writes,
}

/// The error that the node at `address` sent, or else one for the failure of the transport.
pub(crate) fn attempt_error(status: &Status, effect: Effect, address: &str) -> Error {
    if let Some(error) = error_of(status) {
        return error;
    }
    let reason = if effect == Effect::Writes && !never_sent(status) {
        Reason::OutcomeUnknown
    } else {
        Reason::Unreachable
    };
    Error::new(reason, format!("{address}: {}", describe(status)))
}

/// Whether another attempt may succeed.
pub(crate) fn is_transient(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NoMajority
            | Unreachable
            | OutcomeUnknown
            | StaleRoute
            | Overloaded
            | Contended
            | WrongCluster
            | NodeRemoved
    )
}

/// Whether an SQL transaction that ended so wrote nothing, and may commit if it is run again.
pub(crate) fn may_run_again(reason: Reason) -> bool {
    use Reason::*;
    match reason {
        SerializationFailure | QueryInterrupted | SnapshotExpired => true,
        OutcomeUnknown => false,
        _ => is_transient(reason),
    }
}

/// Whether a write's refusal also proves that no earlier attempt was applied.
///
/// The cluster records these refusals under the request id, or gives them only after looking the id
/// up. Any other is raised before that lookup, and so says nothing about earlier attempts.
pub(crate) fn is_recorded(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        ConditionFailed
            | Overflow
            | RowNotFound
            | UniqueViolation
            | CheckViolation
            | AlreadyExists
            | NodeNotFound
            | PartitionNotFound
            | StalePlan
            | TokenNotFound
    )
}
