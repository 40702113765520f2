//! Errors as gRPC carries them: a canonical code, and `ErrorInfo` with the reason.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use withy_model::{Error, GroupId, NodeId, Reason};

use crate::{peer, v1};

const DOMAIN: &str = "withy";

/// A status travels in headers, where a long message would break the connection.
const MESSAGE_BYTES: usize = 1_000;

fn code_of(reason: Reason) -> Code {
    match reason.code() {
        "NOT_FOUND" => Code::NotFound,
        "ALREADY_EXISTS" => Code::AlreadyExists,
        "FAILED_PRECONDITION" => Code::FailedPrecondition,
        "INVALID_ARGUMENT" => Code::InvalidArgument,
        "OUT_OF_RANGE" => Code::OutOfRange,
        "ABORTED" => Code::Aborted,
        "UNAVAILABLE" => Code::Unavailable,
        "RESOURCE_EXHAUSTED" => Code::ResourceExhausted,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        "PERMISSION_DENIED" => Code::PermissionDenied,
        _ => Code::Internal,
    }
}

fn status_with(mut error: Error, metadata: HashMap<String, String>) -> Status {
    error.message.truncate(error.message.floor_char_boundary(MESSAGE_BYTES));
    let details = ErrorDetails::with_error_info(error.reason.name(), DOMAIN, metadata);
    Status::with_error_details(code_of(error.reason), error.message, details)
}

pub fn status_of(error: Error) -> Status {
    status_with(error, HashMap::new())
}

/// The error that a node sent, or `None` if the status came from the transport.
pub fn error_of(status: &Status) -> Option<Error> {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
    Some(Error::new(Reason::from_name(&info.reason).unwrap_or(Reason::Internal), status.message()))
}

/// Tells a client that routes to go elsewhere.
pub fn stale_route(group: GroupId, leader: Option<NodeId>) -> Status {
    let mut metadata = HashMap::from([("group".to_owned(), group.to_string())]);
    metadata.extend(leader.map(|node| ("leader".to_owned(), node.to_string())));
    status_with(Error::new(Reason::StaleRoute, format!("this node does not lead group {group}")), metadata)
}

/// The group and its leader, from a status that [`stale_route`] made.
pub fn stale_route_hint(status: &Status) -> Option<(GroupId, NodeId)> {
    let metadata = status.get_details_error_info()?.metadata;
    Some((GroupId(metadata.get("group")?.parse().ok()?), NodeId(metadata.get("leader")?.parse().ok()?)))
}

impl From<Error> for v1::Failure {
    fn from(error: Error) -> Self {
        Self { code: code_of(error.reason).into(), reason: error.reason.name().to_owned(), message: error.message }
    }
}

impl From<v1::Failure> for Error {
    fn from(failure: v1::Failure) -> Self {
        Self::new(Reason::from_name(&failure.reason).unwrap_or(Reason::Internal), failure.message)
    }
}

impl From<peer::detour::Kind> for peer::Detour {
    fn from(kind: peer::detour::Kind) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }
}

impl From<Error> for peer::Detour {
    fn from(error: Error) -> Self {
        Self { failure: Some(error.into()), ..peer::detour::Kind::Failed.into() }
    }
}
