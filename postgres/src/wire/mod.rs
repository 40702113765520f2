//! A stream of messages, with a buffer each way. A future here may be dropped, and loses no byte.

mod frontend;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use withy_model::limits;
use withy_node::handle::Visitor;

pub(crate) use self::frontend::{Bind, Message, Opening, Target};
use crate::failure::{Failure, LIMIT_EXCEEDED, Outcome};
use crate::types::{Field, Format};

/// The most that a client may send at once before it is let in.
pub(crate) const OPENING_BYTES: usize = 10_000;
/// An idle connection keeps no larger buffer than this.
const IDLE_BYTES: usize = 4 << 10;
/// A result is sent in parts of about this size.
const PART_BYTES: usize = 64 << 10;
/// A tag and a length, which counts itself.
const HEADER_BYTES: usize = 5;

pub(crate) struct Wire {
    pub stream: Box<dyn Visitor>,
    input: BytesMut,
    output: BytesMut,
}

impl Wire {
    pub fn new(stream: Box<dyn Visitor>) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
        }
    }

    async fn fill(&mut self, bytes: usize) -> Outcome<()> {
        while self.input.len() < bytes {
            if self.input.is_empty() && self.input.capacity() > IDLE_BYTES {
                self.input = BytesMut::new();
            }
            self.input
                .reserve((bytes - self.input.len()).max(IDLE_BYTES / 2));
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
        }
        Ok(())
    }

    /// The size of the body whose length stands at `start`.
    async fn body_bytes(&mut self, start: usize, most: usize) -> Outcome<usize> {
        self.fill(start + 4).await?;
        let length = (&self.input[start..]).get_u32() as usize;
        match length.checked_sub(4) {
            Some(bytes) if bytes <= most => Ok(bytes),
            Some(bytes) => Err(Failure::new(
                LIMIT_EXCEEDED,
                format!("a message of {bytes} bytes is over the limit of {most}"),
            )
            .fatal()),
            None => Err(Failure::violation("a message is shorter than its length").fatal()),
        }
    }

    async fn take(&mut self, header: usize, body: usize) -> Outcome<Bytes> {
        self.fill(header + body).await?;
        self.input.advance(header);
        let taken = self.input.split_to(body).freeze();
        if body > PART_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(taken)
    }

    pub async fn opening(&mut self) -> Outcome<Opening> {
        let bytes = self.body_bytes(0, OPENING_BYTES).await?;
        frontend::opening(&self.take(4, bytes).await?)
    }

    /// The size of the next message, of which only the header is read.
    pub async fn next_bytes(&mut self) -> Outcome<usize> {
        self.body_bytes(1, limits::REQUEST_BYTES).await
    }

    pub async fn next(&mut self, most_bytes: usize) -> Outcome<Message> {
        let bytes = self.body_bytes(1, most_bytes).await?;
        let tag = self.input[0];
        frontend::message(tag, &self.take(HEADER_BYTES, bytes).await?)
    }

    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// Ends once the client has gone, unless it has sent much ahead.
    pub async fn closed(&mut self) -> Failure {
        while self.input.len() < PART_BYTES {
            if let Err(failure) = self.fill(self.input.len() + 1).await {
                return failure;
            }
        }
        std::future::pending().await
    }

    /// The one byte that answers a request for encryption.
    pub fn send_byte(&mut self, byte: u8) {
        self.output.put_u8(byte);
    }

    pub fn send(&mut self, message: impl pgwire::messages::Message) -> Outcome<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|cause| {
            self.output.truncate(start);
            Failure::new(LIMIT_EXCEEDED, cause.to_string())
        })
    }

    pub fn send_fields(&mut self, fields: &[Field], formats: &[Format]) -> Outcome<()> {
        let describe = |(place, Field { name, ty }): (usize, &Field)| {
            FieldDescription::new(
                name.clone(),
                0,
                0,
                ty.oid(),
                ty.size(),
                -1,
                Format::at(formats, place).code(),
            )
        };
        self.send(RowDescription::new(
            fields.iter().enumerate().map(describe).collect(),
        ))
    }

    pub fn send_failure(&mut self, failure: Failure) -> Outcome<()> {
        let severity = if failure.is_fatal { "FATAL" } else { "ERROR" };
        self.send(ErrorResponse::new(fields_of(severity, failure)))
    }

    pub fn send_notice(&mut self, severity: &str, notice: Failure) -> Outcome<()> {
        self.send(NoticeResponse::new(fields_of(severity, notice)))
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= PART_BYTES
    }

    pub async fn flush(&mut self) -> Outcome<()> {
        let is_large = self.output.capacity() > IDLE_BYTES;
        self.stream.write_all_buf(&mut self.output).await?;
        if is_large {
            self.output = BytesMut::new();
        }
        Ok(self.stream.flush().await?)
    }
}

fn fields_of(severity: &str, failure: Failure) -> Vec<(u8, String)> {
    // A zero byte would end a field, and what follows it would pass for another.
    let clean = |(tag, text): (u8, String)| (tag, text.replace('\0', "\u{fffd}"));
    let first = [
        (b'S', severity),
        (b'V', severity),
        (b'C', failure.sqlstate),
        (b'M', &failure.message),
    ];
    first
        .map(|(tag, text)| (tag, text.to_owned()))
        .into_iter()
        .chain(failure.fields)
        .map(clean)
        .collect()
}
