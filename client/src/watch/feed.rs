//! The messages of a watch, across as many streams and nodes as it takes.
//!
//! The request always asks for what follows the last message that was handed on.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tonic::{Request, Response, Status, Streaming};
use withy_model::{Reason, Result};
use withy_proto::v1::{self, kv_client::KvClient};
use withy_proto::{WatchResponse, error_of};

use crate::connection::Connection;
use crate::retry::{CallKind, Effect, is_transient};
use crate::routing::{Destination, Target};

/// A node sends a mark every second, so one that is silent for this long is given up.
const SILENCE: Duration = Duration::from_secs(5);
/// The limit doubles up to this while no stream gets a message through. A large one on a slow link
/// would otherwise never arrive.
const LONGEST_SILENCE: Duration = Duration::from_secs(80);
/// The least time from opening one stream to opening the next.
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Feed {
    connection: Connection,
    request: v1::WatchRequest,
    /// `None` once it has broken, until another is open.
    stream: Option<Stream>,
    opened_at: Instant,
    silence_limit: Duration,
}

/// One call of `Watch`.
struct Stream {
    target: Target,
    messages: Streaming<WatchResponse>,
    /// It runs from when the reader first asks for the next message, so that a slow reader does not
    /// take its own pause for the node's.
    silence: Pin<Box<Sleep>>,
    is_awaited: bool,
}

/// Why a stream gives no more messages.
enum Break {
    Silent,
    /// The node ended it with no error.
    Closed,
    Failed(Status),
}

impl Feed {
    /// Opens the first stream, within the client's timeout. Also returns its first message.
    pub async fn open(
        connection: &Connection,
        request: v1::WatchRequest,
    ) -> Result<(Self, WatchResponse)> {
        let mut feed = Self {
            connection: connection.clone(),
            request,
            stream: None,
            opened_at: Instant::now(),
            silence_limit: SILENCE,
        };
        let first = feed.connect().await?;
        Ok((feed, first))
    }

    /// Where the last message ended.
    pub fn cursor(&self) -> &str {
        &self.request.after
    }

    /// Waits for the next message, with no time limit. It may be cancelled, and loses nothing.
    pub async fn next(&mut self) -> Result<WatchResponse> {
        if let Some(stream) = &mut self.stream {
            match stream.next(self.silence_limit).await {
                Ok(message) => {
                    self.silence_limit = SILENCE;
                    self.advance(&message);
                    return Ok(message);
                }
                Err(cause) => self.give_up_stream(cause)?,
            }
        }
        // Boxed, so that the future of a read stays small.
        Box::pin(self.reconnect()).await
    }

    /// Fails if another node would end the watch too.
    fn give_up_stream(&mut self, cause: Break) -> Result<()> {
        let broken = self.stream.take();
        match cause {
            Break::Silent => self.silence_limit = LONGEST_SILENCE.min(self.silence_limit * 2),
            Break::Closed => {}
            Break::Failed(status) => {
                if let Some(error) = error_of(&status).filter(|it| !is_transient(it.reason)) {
                    return Err(error);
                }
            }
        }
        if let Some(stream) = broken {
            self.connection.routes().mark_failed(&stream.target);
            self.connection.routes().request_refresh();
        }
        Ok(())
    }

    async fn reconnect(&mut self) -> Result<WatchResponse> {
        loop {
            sleep_until(self.opened_at + REOPEN_PAUSE).await;
            match self.connect().await {
                // Another cluster has had the nodes' addresses for a whole timeout.
                Err(error) if error.reason == Reason::WrongCluster => return Err(error),
                Err(error) if is_transient(error.reason) => {}
                outcome => return outcome,
            }
        }
    }

    /// Tries nodes until one sends its first message, or the client's timeout has passed.
    async fn connect(&mut self) -> Result<WatchResponse> {
        self.opened_at = Instant::now();
        let kind = CallKind::Ordinary;
        let request = self.request.clone();
        let (stream, first) = self
            .connection
            .call_as(kind, Destination::AnyNode, Effect::Reads, request, attempt)
            .await?;
        self.stream = Some(stream);
        self.advance(&first);
        Ok(first)
    }

    fn advance(&mut self, message: &WatchResponse) {
        if !message.cursor.is_empty() {
            self.request.initial = false;
            self.request.after.clone_from(&message.cursor);
        }
    }
}

async fn attempt(
    target: Target,
    mut request: Request<v1::WatchRequest>,
    _give_up_at: Instant,
) -> Result<Response<(Stream, WatchResponse)>, Status> {
    // The timeout bounds the first message, never the stream.
    request.metadata_mut().remove("grpc-timeout");
    let channel = target.watch_channel.as_ref().clone();
    let mut service = KvClient::new(channel).max_decoding_message_size(usize::MAX);
    let mut messages = service.watch(request).await?.into_inner();
    let Some(first) = messages.message().await? else {
        return Err(Status::unavailable("the watch ended before it began"));
    };
    let stream = Stream {
        target,
        messages,
        silence: Box::pin(sleep(SILENCE)),
        is_awaited: false,
    };
    Ok(Response::new((stream, first)))
}

impl Stream {
    async fn next(&mut self, silence_limit: Duration) -> Result<WatchResponse, Break> {
        if !self.is_awaited {
            self.is_awaited = true;
            self.silence.as_mut().reset(Instant::now() + silence_limit);
        }
        let received = tokio::select! {
            biased;
            received = self.messages.message() => received,
            () = self.silence.as_mut() => return Err(Break::Silent),
        };
        self.is_awaited = false;
        received.map_err(Break::Failed)?.ok_or(Break::Closed)
    }
}
