//! Accepting connections, with TLS if the node has certificates, and noting what each has shown.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{Stream, StreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};
use withy_client::Socket;

use crate::access::{Certs, Door, Pass, Proof};
use crate::host::Host;
use crate::stalls::Stalls;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const HANDSHAKES_AT_ONCE: usize = 16_384;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) struct Connection {
    stream: Either<Socket, Box<TlsStream<Socket>>>,
    pass: Pass,
    stalls: Arc<Stalls>,
}

/// A connection that fails before it is made is dropped in silence.
pub(super) fn accept(
    host: &Arc<Host>,
    listener: TcpListener,
    door: Door,
) -> impl Stream<Item = io::Result<Connection>> + use<> {
    let acceptor = host.tuning.certs.as_ref().map(|certs| certs.acceptor.clone());
    let stalls = host.stalls.clone();
    let greet = move |accepted: io::Result<TcpStream>| {
        let acceptor = acceptor.clone();
        let stalls = stalls.clone();
        async move { timeout(HANDSHAKE_TIME, open(accepted?, acceptor, door, stalls)).await? }
    };
    // Trying again at once would spin while the process has no file descriptor to spare.
    let pace = async |accepted: io::Result<TcpStream>| {
        if accepted.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
        accepted
    };
    let opened = TcpIncoming::from(listener).then(pace).map(greet).buffer_unordered(HANDSHAKES_AT_ONCE);
    opened.filter(|it| future::ready(it.is_ok()))
}

/// A caller in plain text gets a connection even where TLS is required, so that the guard can tell it why not.
async fn open(
    stream: TcpStream,
    acceptor: Option<TlsAcceptor>,
    door: Door,
    stalls: Arc<Stalls>,
) -> io::Result<Connection> {
    let opened = Instant::now();
    let mut first = [0];
    if let Some(acceptor) = acceptor
        && stream.peek(&mut first).await? == 1
        && first == [TLS_HANDSHAKE]
    {
        let stream = acceptor.accept(Socket::new(stream)?).await?;
        let is_node = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).is_some_and(Certs::is_of_node);
        let proof = if is_node { Proof::NodeCertificate } else { Proof::Tls };
        return Ok(Connection { stream: Either::Right(stream.into()), pass: Pass { door, proof, opened }, stalls });
    }
    Ok(Connection {
        stream: Either::Left(Socket::new(stream)?),
        pass: Pass { door, proof: Proof::PlainText, opened },
        stalls,
    })
}

impl Connected for Connection {
    type ConnectInfo = Pass;

    fn connect_info(&self) -> Pass {
        self.pass
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, into));
        // After the read, so that no stall can come between this and what was read.
        Poll::Ready(if self.stalls.since(self.pass.opened) { Err(io::ErrorKind::TimedOut.into()) } else { read })
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
