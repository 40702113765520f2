//! Accepting connections, with TLS if the node has certificates.
//!
//! On the main port, the first byte tells PostgreSQL's protocol from gRPC, and such a connection goes to the
//! mounted service's door. Each other one carries a `ConnectionInfo` for access control. One that was open during a long
//! stall of this node is closed, with the requests that waited in it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};
use withy_client::Socket;

use super::access::{ConnectionInfo, Port, Security};
use super::guard::Guard;
use crate::context::{Certs, Context, POSTGRES_ALPN};
use crate::handle::{ConnectionId, Door, Pass, Visitor};

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const HANDSHAKES_AT_ONCE: usize = 16_384;
/// The pause after a failed accept. Trying again at once would spin while the process has no file
/// descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
/// That of a client of PostgreSQL, whose first message is short and starts with its length.
const POSTGRES_OPENING: u8 = 0;

pub(super) struct Connection {
    stream: Either<Socket, Box<TlsStream<Socket>>>,
    info: ConnectionInfo,
    node: Arc<Context>,
    guard: Guard,
}

/// The connections to one listener. One that fails before it is open is dropped in silence.
pub(super) fn accept(
    node: &Arc<Context>,
    listener: TcpListener,
    port: Port,
    guard: Guard,
    door: Option<Door>,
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
        let (guard, door) = (guard.clone(), door.clone());
        async move {
            let opening = open(accepted?, port, node, guard, door.is_some());
            let (connection, is_postgres) = timeout(HANDSHAKE_TIME, opening).await??;
            let Some(door) = door.filter(|_| is_postgres) else {
                return Ok(Some(connection));
            };
            connection
                .node
                .clone()
                .tasks
                .spawn(door(Box::new(connection)));
            Ok(None)
        }
    };
    TcpIncoming::from(listener)
        .then(pause_after_error)
        .map(open_in_time)
        .buffer_unordered(HANDSHAKES_AT_ONCE)
        .filter_map(|opened: io::Result<_>| future::ready(opened.ok().flatten().map(Ok)))
}

/// A caller in plain text gets a connection even where TLS is required, so that the guard can tell
/// it why it is refused. Also returns whether it speaks PostgreSQL's protocol.
async fn open(
    tcp: TcpStream,
    port: Port,
    node: Arc<Context>,
    guard: Guard,
    has_door: bool,
) -> io::Result<(Connection, bool)> {
    let info = ConnectionInfo {
        id: ConnectionId(rand::random()),
        port,
        security: Security::PlainText,
        opened: Instant::now(),
        address: tcp.peer_addr().ok(),
    };
    let has_certs = node.settings.certs.is_some();
    let mut first = [u8::MAX];
    if has_certs || has_door {
        tcp.peek(&mut first).await?;
    }
    let stream = Either::Left(Socket::new(tcp)?);
    let connection = Connection {
        stream,
        info,
        node,
        guard,
    };
    if !has_certs || first != [TLS_HANDSHAKE] {
        return Ok((connection, first == [POSTGRES_OPENING]));
    }
    let connection = with_tls(connection).await?;
    let is_postgres = matches!(&connection.stream, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(POSTGRES_ALPN));
    Ok((connection, is_postgres))
}

async fn with_tls(
    Connection {
        stream,
        mut info,
        node,
        guard,
    }: Connection,
) -> io::Result<Connection> {
    let (Either::Left(socket), Some(certs)) = (stream, &node.settings.certs) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let tls = certs.acceptor.accept(socket).await?;
    info.security = security_of(&tls);
    let stream = Either::Right(Box::new(tls));
    Ok(Connection {
        stream,
        info,
        node,
        guard,
    })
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

impl Visitor for Connection {
    fn offers_tls(&self) -> bool {
        self.node.settings.certs.is_some() && self.info.security == Security::PlainText
    }

    fn start_tls(self: Box<Self>) -> BoxFuture<'static, io::Result<Box<dyn Visitor>>> {
        Box::pin(async { Ok(Box::new(with_tls(*self).await?) as _) })
    }

    fn needs_token(&self) -> withy_model::Result<bool> {
        self.guard.needs_token(self.info)
    }

    fn admit(&self, secret: String) -> BoxFuture<'static, withy_model::Result<Arc<dyn Pass>>> {
        Box::pin(self.guard.clone().admit_visitor(self.info, secret))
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
