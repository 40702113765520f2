//! A socket whose writes wait until the runtime has nothing else ready, and then go out together.
//!
//! HTTP/2 flushes after nearly every message, and that system call is most of what a small request costs. No timer is
//! involved, so a lone request is not delayed. A socket with nothing to send holds no buffer.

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
/// How long one buffer may take to go out. HTTP/2's keepalive cannot end a connection that it is unable to write to.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Socket {
    incoming: OwnedReadHalf,
    outgoing: Arc<Mutex<Outgoing>>,
}

#[derive(Default)]
struct Outgoing {
    bytes: Vec<u8>,
    /// No more is accepted: the socket was shut down or dropped, or sending failed.
    is_closed: bool,
    /// The writer while `bytes` is full, or the sender while it is empty.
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

    /// False once it is closed and empty.
    fn poll_has_bytes(&mut self, context: &Context<'_>) -> Poll<bool> {
        if self.bytes.is_empty() && !self.is_closed { self.wait(context) } else { Poll::Ready(!self.bytes.is_empty()) }
    }

    fn take(&mut self) -> Vec<u8> {
        self.wake();
        mem::take(&mut self.bytes)
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        Self::with_patience(stream, PATIENCE)
    }

    fn with_patience(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let ((incoming, wire), outgoing) = (stream.into_split(), Arc::<Mutex<Outgoing>>::default());
        tokio::spawn(send(outgoing.clone(), wire, patience));
        Ok(Self { incoming, outgoing })
    }
}

/// Ends once the socket is closed and all is sent. If it fails, so does the socket's next write.
async fn send(outgoing: Arc<Mutex<Outgoing>>, mut wire: OwnedWriteHalf, patience: Duration) {
    while poll_fn(|context| outgoing.lock().poll_has_bytes(context)).await {
        tokio::task::yield_now().await;
        let bytes = outgoing.lock().take();
        if !matches!(timeout(patience, wire.write_all(&bytes)).await, Ok(Ok(()))) {
            return outgoing.lock().close();
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.lock().close();
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.incoming).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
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

    async fn pair(patience: Duration) -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Socket::with_patience(near, patience).unwrap(), listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn all_that_is_written_arrives_before_the_end_and_leaves_no_buffer() {
        let (mut socket, mut far) = pair(PATIENCE).await;
        let (sent, outgoing) = ((0..3_000_000).map(|it| (it % 251) as u8).collect::<Vec<_>>(), socket.outgoing.clone());
        let write = async {
            socket.write_all(&sent).await.unwrap();
            drop(socket);
        };
        let mut received = Vec::new();
        tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
        assert_eq!(outgoing.lock().bytes.capacity(), 0);
    }

    #[tokio::test]
    async fn a_write_that_waits_fails_when_the_other_end_goes() {
        let (mut socket, mut far) = pair(PATIENCE).await;
        let leave = async move { far.read_u8().await.unwrap() };
        let mut endless = tokio::io::repeat(7);
        let (written, first) = tokio::join!(tokio::io::copy(&mut endless, &mut socket), leave);
        assert_eq!((written.unwrap_err().kind(), first), (io::ErrorKind::BrokenPipe, 7));
    }

    #[tokio::test]
    async fn a_write_fails_when_the_other_end_stays_and_reads_nothing() {
        let (mut socket, _far) = pair(Duration::from_millis(50)).await;
        let written = timeout(PATIENCE, tokio::io::copy(&mut tokio::io::repeat(7), &mut socket)).await;
        assert_eq!(written.unwrap().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
