//! Connections to nodes, for clients and for other nodes.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint, Uri};
use withy_model::{Error, Result};

use crate::Socket;

/// A connection to `host:port` that is made on first use and again after a failure.
///
/// While calls wait, it pings the node, so that a frozen one fails them within three seconds.
pub fn open_channel(address: &str) -> Result<Channel> {
    open(address, 4 << 20)
}

/// As [`open_channel`], for many streams at once, each of which buffers little.
pub fn open_bulk_channel(address: &str) -> Result<Channel> {
    open(address, 512 << 10)
}

/// Only streams are limited, so that those whose readers wait never stop the others on their connection.
fn open(address: &str, stream_window_bytes: u32) -> Result<Channel> {
    let address = address.trim();
    let endpoint = Endpoint::from_shared(format!("http://{}", address.strip_prefix("http://").unwrap_or(address)))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| Error::invalid(format!("{address:?} is not an address such as 127.0.0.1:7440")))?;
    let connect = |uri: Uri| async move {
        let address = uri.authority().map_or("", |authority| authority.as_str());
        Socket::new(timeout(Duration::from_secs(1), TcpStream::connect(address)).await??).map(TokioIo::new)
    };
    Ok(endpoint
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(2))
        .initial_stream_window_size(stream_window_bytes)
        .initial_connection_window_size(1 << 30)
        .connect_with_connector_lazy(tower::service_fn(connect)))
}

fn causes(status: &tonic::Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(status), |cause| cause.source())
}

/// The deepest cause of a failed call, such as "Connection refused".
pub fn describe(status: &tonic::Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether a call failed before any of it was sent.
pub(crate) fn never_sent(status: &tonic::Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}
