//! A socket whose writes wait until the runtime has nothing else ready, and then go out together.
//!
//! HTTP/2 flushes after nearly every message, and that system call is most of what a small request costs. No timer is
//! involved, so a lone request is not delayed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const BUFFER_BYTES: usize = 128 << 10;

pub struct Socket {
    incoming: OwnedReadHalf,
    outgoing: DuplexStream,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let ((incoming, wire), (outgoing, written)) = (stream.into_split(), tokio::io::duplex(BUFFER_BYTES));
        tokio::spawn(send(written, wire));
        Ok(Self { incoming, outgoing })
    }
}

/// Ends once the socket is dropped and all is sent. If it fails, so does the socket's next write.
async fn send(mut written: DuplexStream, mut wire: OwnedWriteHalf) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(4 << 10);
    while written.read_buf(&mut buffer).await? > 0 {
        tokio::task::yield_now().await;
        while buffer.len() < BUFFER_BYTES && matches!(written.read_buf(&mut buffer).now_or_never(), Some(Ok(1..))) {}
        wire.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.incoming).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.outgoing).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.outgoing).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.outgoing).poll_shutdown(context)
    }
}
