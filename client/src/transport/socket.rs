//! A TCP socket with write coalescing: writes are buffered until the runtime has no other task
//! ready, and then go out together.
//!
//! HTTP/2 flushes after nearly every message, and that system call is most of what a small request
//! costs. No timer is involved, so a lone request is not delayed. A socket with nothing to send
//! holds no buffer.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{io, mem};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;

const BUFFER_BYTES: usize = 64 << 10;
/// How long one buffer may take to go out. HTTP/2's keepalive cannot end a connection that it is
/// unable to write to.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// A TCP stream whose writes are sent by a background task. Flushing it does nothing.
pub struct Socket {
    incoming: OwnedReadHalf,
    outgoing: Arc<Mutex<Outgoing>>,
}

/// The buffer between the socket, which fills it, and the [`send`] task, which empties it.
#[derive(Default)]
struct Outgoing {
    bytes: Vec<u8>,
    /// No more is accepted: the socket was shut down or dropped, or sending failed.
    is_closed: bool,
    /// The task to wake: the socket's writer while `bytes` is full, or [`send`] while it is empty.
    waiter: Option<Waker>,
}

impl Outgoing {
    fn wake(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        self.waiter = Some(context.waker().clone());
        Poll::Pending
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.wake();
    }

    fn poll_accept(&mut self, context: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = BUFFER_BYTES - self.bytes.len();
        if room == 0 {
            return self.wait(context);
        }
        let accepted = &bytes[..bytes.len().min(room)];
        self.bytes.extend_from_slice(accepted);
        self.wake();
        Poll::Ready(Ok(accepted.len()))
    }

    /// Waits for bytes to send. Gives false once the buffer is closed and empty.
    fn poll_has_bytes(&mut self, context: &Context<'_>) -> Poll<bool> {
        if self.bytes.is_empty() && !self.is_closed {
            self.wait(context)
        } else {
            Poll::Ready(!self.bytes.is_empty())
        }
    }

    fn take(&mut self) -> Vec<u8> {
        self.wake();
        mem::take(&mut self.bytes)
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        Self::with_write_timeout(stream, WRITE_TIMEOUT)
    }

    fn with_write_timeout(stream: TcpStream, write_timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (incoming, wire) = stream.into_split();
        let outgoing = Arc::<Mutex<Outgoing>>::default();
        tokio::spawn(send(outgoing.clone(), wire, write_timeout));
        Ok(Self { incoming, outgoing })
    }
}

/// Writes the buffer to the network until the socket is closed and all is sent. If it fails, so
/// does the socket's next write.
async fn send(outgoing: Arc<Mutex<Outgoing>>, mut wire: OwnedWriteHalf, write_timeout: Duration) {
    while poll_fn(|context| outgoing.lock().poll_has_bytes(context)).await {
        tokio::task::yield_now().await;
        let bytes = outgoing.lock().take();
        let written = timeout(write_timeout, wire.write_all(&bytes)).await;
        if !matches!(written, Ok(Ok(()))) {
            outgoing.lock().close();
            return;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.lock().close();
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.incoming).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.outgoing.lock().poll_accept(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().close();
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    async fn pair(write_timeout: Duration) -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let socket = Socket::with_write_timeout(near, write_timeout).unwrap();
        let (far, _) = listener.accept().await.unwrap();
        (socket, far)
    }

    #[tokio::test]
    async fn all_that_is_written_arrives_before_the_end_and_leaves_no_buffer() {
        let (mut socket, mut far) = pair(WRITE_TIMEOUT).await;
        let sent = (0..3_000_000)
            .map(|it| (it % 251) as u8)
            .collect::<Vec<_>>();
        let outgoing = socket.outgoing.clone();
        let write = async {
            socket.write_all(&sent).await.unwrap();
            drop(socket);
        };
        let mut received = Vec::new();
        let ((), read) = tokio::join!(write, far.read_to_end(&mut received));
        read.unwrap();
        assert!(received == sent);
        assert_eq!(outgoing.lock().bytes.capacity(), 0);
    }

    #[tokio::test]
    async fn a_write_that_waits_fails_when_the_other_end_goes() {
        let (mut socket, mut far) = pair(WRITE_TIMEOUT).await;
        let leave = async move { far.read_u8().await.unwrap() };
        let mut endless = tokio::io::repeat(7);
        let (written, first) = tokio::join!(tokio::io::copy(&mut endless, &mut socket), leave);
        assert_eq!(written.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        assert_eq!(first, 7);
    }

    #[tokio::test]
    async fn a_write_fails_when_the_other_end_stays_and_reads_nothing() {
        let (mut socket, _far) = pair(Duration::from_millis(50)).await;
        let written = timeout(
            WRITE_TIMEOUT,
            tokio::io::copy(&mut tokio::io::repeat(7), &mut socket),
        )
        .await;
        assert_eq!(
            written.unwrap().unwrap_err().kind(),
            io::ErrorKind::BrokenPipe
        );
    }
}
