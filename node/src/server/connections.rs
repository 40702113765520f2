//! Accepting connections, with TLS if the node has certificates.
//!
//! Each connection carries a `ConnectionInfo` for access control. One that was open during a long
//! stall of this node is closed, with the requests that waited in it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures::{Stream, StreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};
use withy_client::Socket;

use super::access::{ConnectionInfo, Port, Security};
use crate::context::{Certs, Context};
use crate::handle::ConnectionId;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const HANDSHAKES_AT_ONCE: usize = 16_384;
/// The pause after a failed accept. Trying again at once would spin while the process has no file
/// descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) struct Connection {
    stream: Either<Socket, Box<TlsStream<Socket>>>,
    info: ConnectionInfo,
    node: Arc<Context>,
}

/// The connections to one listener. One that fails before it is open is dropped in silence.
pub(super) fn accept(
    node: &Arc<Context>,
    listener: TcpListener,
    port: Port,
) -> impl Stream<Item = io::Result<Connection>> + use<> {
    let node = node.clone();
    let pause_after_error = async |accepted: io::Result<TcpStream>| {
        if accepted.is_err() {
            sleep(ACCEPT_PAUSE).await;
        }
        accepted
    };
    let open_in_time = move |accepted: io::Result<TcpStream>| {
        let node = node.clone();
        async move { timeout(HANDSHAKE_TIME, open(accepted?, port, node)).await? }
    };
    TcpIncoming::from(listener)
        .then(pause_after_error)
        .map(open_in_time)
        .buffer_unordered(HANDSHAKES_AT_ONCE)
        .filter(|opened| future::ready(opened.is_ok()))
}

/// A caller in plain text gets a connection even where TLS is required, so that the guard can tell
/// it why it is refused.
async fn open(tcp: TcpStream, port: Port, node: Arc<Context>) -> io::Result<Connection> {
    let mut info = ConnectionInfo {
        id: ConnectionId(rand::random()),
        port,
        security: Security::PlainText,
        opened: Instant::now(),
    };
    let stream = if let Some(certs) = &node.settings.certs
        && begins_with_tls(&tcp).await?
    {
        let tls = certs.acceptor.accept(Socket::new(tcp)?).await?;
        info.security = security_of(&tls);
        Either::Right(Box::new(tls))
    } else {
        Either::Left(Socket::new(tcp)?)
    };
    Ok(Connection { stream, info, node })
}

async fn begins_with_tls(tcp: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    let count = tcp.peek(&mut first).await?;
    Ok(count == 1 && first == [TLS_HANDSHAKE])
}

/// The handshake has already checked who signed the caller's certificate, if there is one.
fn security_of(tls: &TlsStream<Socket>) -> Security {
    let (_, session) = tls.get_ref();
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    if certificate.is_some_and(Certs::is_of_node) {
        Security::NodeCertificate
    } else {
        Security::Tls
    }
}

impl Connected for Connection {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        self.info
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, into));
        // This comes after the read, so that no stall can lie between the check and what was read.
        if self.node.stalls.since(self.info.opened) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
