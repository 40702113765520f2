//! Opening an HTTP/2 channel to one node, with its keepalive pings and flow-control windows.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint, Uri};
use withy_model::{Error, Result, limits};

use super::{Socket, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// In effect no limit. Flow control acts on each stream alone, so that a stream whose reader is
/// slow never blocks the others on its connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A connection to `host:port` that is made on first use and again after a failure.
///
/// While calls wait, it pings the node, so that a frozen one fails them within three seconds.
pub fn open_channel(address: &str, tls: Option<&Tls>) -> Result<Channel> {
    open(address, tls, 4 << 20)
}

/// As [`open_channel`], for many streams at once, each of which buffers little.
pub fn open_bulk_channel(address: &str, tls: Option<&Tls>) -> Result<Channel> {
    open(address, tls, 512 << 10)
}

/// As [`open_channel`], for watches. The windows of as many as a node serves fit in that of the
/// connection, so those that nobody reads never hold up another.
pub(crate) fn open_watch_channel(address: &str, tls: Option<&Tls>) -> Result<Channel> {
    let stream_window_bytes = CONNECTION_WINDOW_BYTES / limits::WATCHES as u32;
    open(address, tls, stream_window_bytes)
}

fn open(address: &str, tls: Option<&Tls>, stream_window_bytes: u32) -> Result<Channel> {
    let connect = |uri: Uri| async move {
        let address = uri.authority().map_or("", |authority| authority.as_str());
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        Socket::new(stream).map(TokioIo::new)
    };
    Ok(endpoint(address.trim(), tls)?
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(2))
        .initial_stream_window_size(stream_window_bytes)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_with_connector_lazy(tower::service_fn(connect)))
}

/// Parses `host:port`. With TLS, the node's certificate must name that host.
fn endpoint(address: &str, tls: Option<&Tls>) -> Result<Endpoint> {
    let scheme = if tls.is_some() { "https://" } else { "http://" };
    let authority = address.strip_prefix(scheme).unwrap_or(address);
    let endpoint = match Endpoint::from_shared(format!("{scheme}{authority}")) {
        Ok(endpoint) if endpoint.uri().port().is_some() => endpoint,
        _ => {
            let message = format!("{address:?} is not an address such as 127.0.0.1:7440");
            return Err(Error::invalid(message));
        }
    };
    let Some(Tls(config)) = tls else {
        return Ok(endpoint);
    };
    let host = endpoint.uri().host().unwrap_or_default();
    let config = config.clone().domain_name(host.trim_matches(['[', ']']));
    endpoint.tls_config(config).map_err(|cause| {
        let cause = std::error::Error::source(&cause).unwrap_or(&cause);
        Error::invalid(format!("cannot use TLS with {address}: {cause}"))
    })
}
