//! Starting a query: an attempt lasts until the first row of a read, or the whole result of a
//! write, so that a node that fails before then can be replaced.

use tokio::time::{Instant, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};
use withy_model::{Error, Reason, Result};
use withy_proto::{error_of, status_of, v1};

use super::result::{QueryResult, interruption};
use crate::connection::Connection;
use crate::retry::{CallKind, Effect};
use crate::routing::{Destination, Target};

type Opened = Result<Response<Streaming<v1::QueryResponse>>, Status>;

/// Sends `message` with `open` until a node gives the start of its result.
pub(super) async fn start<M: Clone, F: Future<Output = Opened>>(
    connection: &Connection,
    effect: Effect,
    message: M,
    open: impl Fn(Channel, Request<M>) -> F,
) -> Result<QueryResult> {
    let send = |target: Target, mut request: Request<M>, accept_by: Instant| {
        // The timeout bounds reaching a node, never the query.
        request.metadata_mut().remove("grpc-timeout");
        attempt(open(target.channel, request), accept_by, effect)
    };
    connection
        .call_as(CallKind::Query, Destination::AnyNode, effect, message, send)
        .await
}

/// A node must accept the query by `accept_by`, and may then be silent for long. The channel's
/// keepalive pings tell whether it lives.
async fn attempt(
    opening: impl Future<Output = Opened>,
    accept_by: Instant,
    effect: Effect,
) -> Result<Response<QueryResult>, Status> {
    let opened = timeout_at(accept_by, opening)
        .await
        .map_err(|_| Status::deadline_exceeded("no answer in time"))?;
    let begun = match opened {
        Ok(response) => QueryResult::begin(response.into_inner(), effect).await,
        Err(status) if error_of(&status).is_none() => return Err(name_missing_service(status)),
        Err(status) => Err(status),
    };
    begun
        .map(Response::new)
        .map_err(|status| for_retry(status, effect))
}

/// Restates the failure of a query, so that the retry policy treats it as its effect demands.
fn for_retry(status: Status, effect: Effect) -> Status {
    let reason = error_of(&status).map(|error| error.reason);
    match (effect, reason) {
        (Effect::Reads, None) => status_of(interruption(&status)),
        // The caller's token was revoked. A node does not know that the statement only reads.
        (Effect::Reads, Some(Reason::OutcomeUnknown)) => status_of(interruption(&status)),
        // A status with no reason counts as a lost reply, so the write is repeated under its id or
        // its outcome is unknown.
        (Effect::Writes, Some(Reason::QueryInterrupted)) => Status::aborted(status.message()),
        _ => status,
    }
}

/// Says why a node has no `Query` service, which would otherwise pass for a node that cannot be
/// reached.
pub(super) fn name_missing_service(status: Status) -> Status {
    if status.code() != Code::Unimplemented {
        return status;
    }
    let message = "the node runs no joins or SQL; start the nodes from a build of withy \
                   with the `sql` feature";
    status_of(Error::new(Reason::Refused, message))
}
