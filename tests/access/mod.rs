//! TLS and access control: a cluster with certificates serves only callers that have a node's
//! certificate or a token of the right role.

mod certificates;
mod routes;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sql")]
mod tables;
mod tokens;
mod watches;

use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

/// Calls `path` with an empty message, and returns once the answer starts.
async fn call(
    channel: &Channel,
    path: &str,
    headers: &[(&'static str, &str)],
) -> Result<(), Status> {
    let mut request = Request::new(tokio_stream::once(()));
    for (name, value) in headers {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready()
        .await
        .map_err(|cause| Status::from_error(cause.into()))?;
    grpc.streaming(
        request,
        path.parse().unwrap(),
        ProstCodec::<(), ()>::default(),
    )
    .await
    .map(drop)
}

fn signed<T>(message: T, token: &str) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}
