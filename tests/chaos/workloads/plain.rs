//! Plain gRPC calls to one node, with none of the client's routing, retries or care.

use std::time::Duration;

use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Response, Status};
use withy_client::{Error, Reason, Result, open_channel};
use withy_proto::error_of;
use withy_proto::v1::kv_client::KvClient;

pub fn connect(address: &str) -> Result<KvClient<Channel>> {
    Ok(KvClient::new(open_channel(address, None)?))
}

/// The reply to `call`. If none comes within `patience`, the outcome is unknown.
pub async fn answer<T>(
    patience: Duration,
    call: impl Future<Output = std::result::Result<Response<T>, Status>>,
) -> Result<T> {
    let reply = timeout(patience, call).await.map_err(|_| no_answer())?;
    reply.map(Response::into_inner).map_err(error_in)
}

/// A broken connection counts as no answer. So does a node that says it was removed, since a client
/// would go on to another.
pub fn error_in(status: Status) -> Error {
    let error = error_of(&status).filter(|it| it.reason != Reason::NodeRemoved);
    error.unwrap_or_else(no_answer)
}

fn no_answer() -> Error {
    Error::new(Reason::OutcomeUnknown, "the node gave no answer")
}
