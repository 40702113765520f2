//! Errors as gRPC carries them: a canonical code, and `ErrorInfo` with the reason.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use withy_model::{Error, Field, GroupId, GrpcCode, NodeId, Reason};

use crate::v1;

/// The domain in `ErrorInfo`, which tells withy's errors from those of the transport.
const DOMAIN: &str = "withy";

/// A status travels in headers, where a long message would break the connection.
const MESSAGE_BYTES: usize = 1_000;

fn code_of(reason: Reason) -> Code {
    match reason.grpc_code() {
        GrpcCode::NotFound => Code::NotFound,
        GrpcCode::AlreadyExists => Code::AlreadyExists,
        GrpcCode::FailedPrecondition => Code::FailedPrecondition,
        GrpcCode::InvalidArgument => Code::InvalidArgument,
        GrpcCode::OutOfRange => Code::OutOfRange,
        GrpcCode::Aborted => Code::Aborted,
        GrpcCode::Unavailable => Code::Unavailable,
        GrpcCode::ResourceExhausted => Code::ResourceExhausted,
        GrpcCode::Unauthenticated => Code::Unauthenticated,
        GrpcCode::PermissionDenied => Code::PermissionDenied,
        GrpcCode::Internal => Code::Internal,
    }
}

/// A reason that this release does not know becomes [`Reason::Internal`].
fn reason_named(name: &str) -> Reason {
    Reason::from_name(name).unwrap_or(Reason::Internal)
}

fn status_with(mut error: Error, mut metadata: HashMap<String, String>) -> Status {
    metadata.extend(
        error
            .fields()
            .map(|(field, value)| (field.name().to_owned(), value.to_owned())),
    );
    let end = error.message.floor_char_boundary(MESSAGE_BYTES);
    error.message.truncate(end);
    let details = ErrorDetails::with_error_info(error.reason.name(), DOMAIN, metadata);
    Status::with_error_details(code_of(error.reason), error.message, details)
}

/// The status that a node sends for an error. A long message is cut short.
pub fn status_of(error: Error) -> Status {
    status_with(error, HashMap::new())
}

/// The error that a node sent, or `None` if the status came from the transport.
pub fn error_of(status: &Status) -> Option<Error> {
    let info = status
        .get_details_error_info()
        .filter(|info| info.domain == DOMAIN)?;
    let error = Error::new(reason_named(&info.reason), status.message());
    Some(with_fields(error, |field| info.metadata.get(field.name())))
}

fn with_fields<'a>(error: Error, value_of: impl Fn(Field) -> Option<&'a String>) -> Error {
    Field::ALL
        .into_iter()
        .fold(error, |error, field| match value_of(field) {
            Some(value) if !value.is_empty() => error.with(field, value),
            _ => error,
        })
}

/// The redirect for a client that routes requests itself and chose a node that does not lead
/// `group`. It names the leader if that is known.
pub fn stale_route(group: GroupId, leader: Option<NodeId>) -> Status {
    let mut metadata = HashMap::from([("group".to_owned(), group.to_string())]);
    if let Some(node) = leader {
        metadata.insert("leader".to_owned(), node.to_string());
    }
    let message = format!("this node does not lead group {group}");
    status_with(Error::new(Reason::StaleRoute, message), metadata)
}

/// The group and its leader, from a status that [`stale_route`] made.
pub fn stale_route_hint(status: &Status) -> Option<(GroupId, NodeId)> {
    let metadata = status.get_details_error_info()?.metadata;
    let group = GroupId(metadata.get("group")?.parse().ok()?);
    let leader = NodeId(metadata.get("leader")?.parse().ok()?);
    Some((group, leader))
}

impl From<Error> for v1::Failure {
    fn from(error: Error) -> Self {
        let field = |field| error.field(field).unwrap_or_default().to_owned();
        Self {
            table: field(Field::Table),
            index: field(Field::Index),
            check: field(Field::Check),
            column: field(Field::Column),
            key: field(Field::Key),
            code: code_of(error.reason).into(),
            reason: error.reason.name().to_owned(),
            message: error.message,
        }
    }
}

impl From<v1::Failure> for Error {
    fn from(failure: v1::Failure) -> Self {
        let error = Self::new(reason_named(&failure.reason), failure.message);
        with_fields(error, |field| match field {
            Field::Table => Some(&failure.table),
            Field::Index => Some(&failure.index),
            Field::Check => Some(&failure.check),
            Field::Column => Some(&failure.column),
            Field::Key => Some(&failure.key),
            _ => None,
        })
    }
}
