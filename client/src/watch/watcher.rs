//! [`Watcher`], which hands out the events of a watch one at a time.

use std::sync::Arc;
use std::{fmt, vec};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::bytes::Bytes;
use withy_model::{Error, Result, Table, levels};
use withy_proto::WatchResponse;

use super::decoder::Decoder;
use super::feed::Feed;
use super::{Change, Progress, Watch, WatchEvent};
use crate::admin::status::require_level;
use crate::connection::{Connection, check_size};

/// A watch that has begun. Dropping it ends the watch.
///
/// It gives each change once and in order of version. If its node fails or falls silent, it goes on
/// at another, and tries for as long as it is read. It fails only when no node could go on: with
/// `CursorExpired`, `TableNotFound` or `TableChanged`, say, or because its token was revoked. Every
/// later read then fails alike.
///
/// ```no_run
/// # async fn example(client: withy_client::Client) -> withy_client::Result<()> {
/// let settings = withy_client::Watch::default().prefix("settings/").initial();
/// let mut watcher = client.watch(settings).await?;
/// loop {
///     let change = watcher.next_change().await?;
///     println!("{} is now {:?}", change.key[0], change.row);
/// }
/// # }
/// ```
pub struct Watcher {
    feed: Feed,
    decoder: Decoder,
    /// What is left of the last message: its events, and then its `complete_version`.
    events: vec::IntoIter<Bytes>,
    mark: Option<u64>,
    failure: Option<Error>,
}

impl Watcher {
    pub(crate) async fn start(
        connection: &Connection,
        table: Arc<Table>,
        watch: Watch,
    ) -> Result<Self> {
        let request = watch.into_message(table.name())?;
        check_size(&request)?;
        require_level(connection, levels::HISTORY).await?;
        let (feed, first) = Feed::open(connection, request).await?;
        Ok(Self {
            feed,
            decoder: Decoder::new(table),
            events: first.events.into_iter(),
            mark: Some(first.complete_version),
            failure: None,
        })
    }

    /// Waits for the next change or mark of progress. The first is a mark of where the watch began.
    ///
    /// It may be cancelled, as in `select!`, and loses nothing.
    pub async fn next(&mut self) -> Result<WatchEvent> {
        loop {
            if let Some(change) = self.take_change()? {
                return Ok(WatchEvent::Change(change));
            }
            if let Some(complete_version) = self.mark.take() {
                return Ok(WatchEvent::Progress(Progress {
                    cursor: self.feed.cursor().to_owned(),
                    complete_version,
                }));
            }
            let received = self.feed.next().await;
            self.accept(received);
        }
    }

    /// As [`next`](Self::next), and skips the marks of progress.
    pub async fn next_change(&mut self) -> Result<Change> {
        loop {
            if let Some(change) = self.take_change()? {
                return Ok(change);
            }
            self.mark = None;
            let received = self.feed.next().await;
            self.accept(received);
        }
    }

    /// The events of [`next`](Self::next) as a stream, which ends after an error.
    pub fn into_stream(self) -> BoxStream<'static, Result<WatchEvent>> {
        stream::try_unfold(self, Self::unfold).boxed()
    }

    async fn unfold(mut self) -> Result<Option<(WatchEvent, Self)>> {
        let event = Self::next(&mut self).await?;
        Ok(Some((event, self)))
    }

    /// The next change of the last message, unless the watch has failed.
    fn take_change(&mut self) -> Result<Option<Change>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let Some(event) = self.events.next() else {
            return Ok(None);
        };
        let decoded = self.decoder.decode(&event);
        if let Err(error) = &decoded {
            self.failure = Some(error.clone());
        }
        decoded.map(Some)
    }

    fn accept(&mut self, received: Result<WatchResponse>) {
        match received {
            Ok(message) => {
                self.events = message.events.into_iter();
                self.mark = Some(message.complete_version);
            }
            Err(error) => self.failure = Some(error),
        }
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}
