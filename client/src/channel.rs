//! Connections to nodes, for clients and for other nodes.

use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint, Uri};
use withy_model::{Error, Reason, Result};

use crate::{Socket, Tls};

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

/// Only streams are limited, so that those whose readers wait never stop the others on their connection.
fn open(address: &str, tls: Option<&Tls>, stream_window_bytes: u32) -> Result<Channel> {
    let address = address.trim();
    let scheme = if tls.is_some() { "https://" } else { "http://" };
    let mut endpoint = Endpoint::from_shared(format!("{scheme}{}", address.strip_prefix(scheme).unwrap_or(address)))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| Error::invalid(format!("{address:?} is not an address such as 127.0.0.1:7440")))?;
    if let Some(Tls(config)) = tls {
        let named = config.clone().domain_name(endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']));
        endpoint = endpoint.tls_config(named).map_err(|cause| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause);
            Error::invalid(format!("cannot use TLS with {address}: {cause}"))
        })?;
    }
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

/// The error for a call that failed because TLS could not be agreed on. Waiting does not mend that.
pub fn distrust(status: &tonic::Status) -> Option<Error> {
    let is_of_tls = |cause: &&io::Error| cause.kind() == io::ErrorKind::InvalidData;
    let cause = causes(status).filter_map(|cause| cause.downcast_ref::<io::Error>()).find(is_of_tls)?;
    let hint = "the node must run with --certs-dir, and its certificate must be from this CA and name this host";
    Some(Error::new(Reason::Unauthenticated, format!("TLS failed ({cause}); {hint}")))
}
