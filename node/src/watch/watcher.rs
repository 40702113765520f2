//! One watch: where it stands, and what it is sent next.
//!
//! It does nothing until its client has taken the message before, and between two messages it holds
//! one change at most.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use withy_indexer::Bounds;
use withy_model::{BoundFilter, Error, Filter, KeyRange, Reason, Result, Table, table_changed};
use withy_proto::{encode_all, v1};
use withy_store::cursor_expired;

use super::cursor::Cursor;
use super::feed::{Feeds, Found, Subscription, stopping};
use super::initial::{Initial, InitialSource};
use super::merge::Merge;
use super::{Change, Histories, Place};
use crate::context::Context;
use crate::context::watches::OpenWatch;
use crate::gateway::Gateway;
use crate::routing::RetryState;

/// A watch with nothing to send says how far it is this often.
const PROGRESS_PAUSE: Duration = Duration::from_millis(500);
/// The most changes that a watcher takes from the feed at once.
const FEED_CHANGES: usize = 1_024;
/// So many watchers of a node read a page for themselves at once.
const OWN_READS: usize = 8;

pub(crate) struct WatchRequest {
    pub table: String,
    pub bounds: Bounds,
    pub filters: Vec<Filter>,
    pub start: Start,
}

pub(crate) enum Start {
    Now,
    Initial,
    After(Cursor),
}

/// Takes the changes of one message. It knows how large they are in the client's protocol.
pub(crate) trait EventSink: Send {
    /// `is_last` says that the watch has no further change with this tick.
    fn push(&mut self, table: &Table, change: &Change, is_last: bool) -> Result<()>;
    fn is_empty(&self) -> bool;
    fn is_full(&self) -> bool;
}

/// What the watches of a node share.
pub(crate) struct Watches {
    source: InitialSource,
    feeds: Arc<Feeds>,
    own_reads: Semaphore,
}

pub(crate) struct Watcher {
    table_name: String,
    /// As the table's lineage had it when the watch began.
    changed_at: u64,
    watches: Arc<Watches>,
    keys: KeyRange,
    filters: Vec<BoundFilter>,
    /// The same, for the groups.
    sent_filters: Vec<v1::Filter>,
    /// Where the next read begins.
    cursor: Cursor,
    /// A change that was read, and may or may not be the last with its tick.
    held: Option<Arc<Change>>,
    /// `None` while initial rows are left if their snapshot must be opened again.
    initial: Option<Initial>,
    subscription: Subscription,
    listed: OpenWatch,
}

impl Watches {
    pub fn new(context: Arc<Context>, gateway: Arc<Gateway>, histories: Histories) -> Self {
        Self {
            source: InitialSource::new(context, gateway, histories),
            feeds: Arc::default(),
            own_reads: Semaphore::new(OWN_READS),
        }
    }

    /// The changes of a table from about now on. Its history is turned on if need be.
    pub async fn subscribe(&self, table: &Table, retry: &RetryState) -> Result<Subscription> {
        let InitialSource {
            context, histories, ..
        } = &self.source;
        histories.keep_on(table, retry).await?;
        self.feeds.subscribe(context, histories, table.id()).await
    }

    /// Returns once the watch has begun.
    pub async fn open(
        self: &Arc<Self>,
        request: WatchRequest,
        retry: &mut RetryState,
    ) -> Result<Watcher> {
        let InitialSource {
            context, histories, ..
        } = &self.source;
        let view = histories.meta.fresh_view(retry).await?;
        let table = retry.rights.table(&view, &request.table)?;
        table.check_published()?;
        if !request.bounds.is_empty() {
            retry.check_key(&table)?;
        }
        let Bounds {
            equal,
            prefix,
            from,
            to,
        } = &request.bounds;
        let keys = table.key_range(equal, prefix.clone(), from, to)?;
        let filters = table.normalize(request.filters)?;
        if let Start::After(cursor) = &request.start {
            check_cursor(cursor, &table)?;
        }
        let subscription = self.subscribe(&table, retry).await?;
        let id = table.id();
        let listed = context.watches.open(id, subscription.feed.newest.clone())?;
        let at = |is_initial, place| Cursor {
            table: id,
            is_initial,
            place,
        };
        let mut initial = None;
        let cursor = match request.start {
            Start::Now => at(false, histories.present(id).await?),
            Start::Initial => {
                let opened = initial.insert(self.source.open(id, keys.clone(), None).await?);
                at(
                    true,
                    Place {
                        tick: opened.tick,
                        key: Bytes::new(),
                    },
                )
            }
            Start::After(cursor) => cursor,
        };
        Ok(Watcher {
            watches: self.clone(),
            table_name: request.table,
            changed_at: table.spec().lineage.changed_at,
            keys,
            filters: table.bind(filters.clone())?,
            sent_filters: encode_all(filters),
            cursor,
            held: None,
            initial,
            subscription,
            listed,
        })
    }
}

fn check_cursor(cursor: &Cursor, table: &Table) -> Result<()> {
    if cursor.table != table.id() {
        let message = format!(
            "the cursor is not of table {}, or that was truncated, copied into a new shape, or dropped and made again",
            table.name()
        );
        return Err(Error::new(Reason::TableChanged, message));
    }
    table
        .spec()
        .history
        .keep()
        .map(drop)
        .ok_or_else(cursor_expired)
}

impl Watcher {
    /// Where to go on after all that was sent.
    pub fn cursor(&self) -> Cursor {
        let mut cursor = self.cursor.clone();
        if let Some(held) = &self.held {
            cursor.place = held.place.clone();
        }
        cursor
    }

    /// Fills the sink with the next changes. With none it returns after a pause, as a mark of
    /// progress.
    pub async fn next(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let context = self.watches.source.context.clone();
        let mut stop = pin!(context.stop.cancelled());
        let until = Instant::now() + PROGRESS_PAUSE;
        loop {
            if context.is_leaving() {
                return Err(stopping());
            }
            let is_caught_up = tokio::select! {
                biased;
                stepped = self.step(sink) => stepped.map_err(|error| self.explain(error))?,
                () = &mut stop => return Err(stopping()),
            };
            self.listed.note_sent(self.cursor.place.tick);
            if !sink.is_empty() || Instant::now() >= until {
                return Ok(());
            }
            if is_caught_up {
                timeout_at(until, self.subscription.changed()).await.ok();
            }
        }
    }

    /// Tells a table that was truncated, and so is made anew, from one that is gone.
    fn explain(&self, error: Error) -> Error {
        let view = self.watches.source.histories.meta.view();
        let name = &self.table_name;
        if error.reason != Reason::TableNotFound || view.table(name).is_err() {
            return error;
        }
        let message = format!("table {name} was truncated, or dropped and made again");
        Error::new(Reason::TableChanged, message)
    }

    /// Returns whether there was nothing to read.
    async fn step(&mut self, sink: &mut impl EventSink) -> Result<bool> {
        if self.cursor.is_initial {
            Box::pin(self.read_initial(sink)).await?;
            return Ok(false);
        }
        let (changes, end) = match self.subscription.read(&self.cursor.place, FEED_CHANGES)? {
            Found::Changes(changes, end) => (changes, end),
            Found::Behind => Box::pin(self.read_history()).await?,
        };
        let is_caught_up = changes.is_empty() && end >= self.subscription.end();
        self.send(changes, end, sink)?;
        Ok(is_caught_up)
    }

    /// Events name their columns, so only filters, which hold on to theirs, keep a watch from going on in
    /// a new shape.
    fn table(&self) -> Result<Arc<Table>> {
        let table = self.watches.source.histories.table(self.cursor.table)?;
        if table.spec().lineage.changed_at != self.changed_at && !self.filters.is_empty() {
            let what = "has had a name changed or a column dropped; watch on from the last cursor";
            return Err(table_changed(table.name(), what));
        }
        Ok(table)
    }

    async fn read_history(&mut self) -> Result<(Vec<Arc<Change>>, Place)> {
        let _turn = self.watches.own_reads.acquire().await;
        let histories = self.watches.source.histories.clone();
        let Cursor { table, place, .. } = self.cursor.clone();
        let goal = self.subscription.end().tick - 1;
        let batch = Merge::new(histories, table, self.keys.clone(), place, goal)
            .next()
            .await?;
        Ok((batch.changes.into_iter().map(Arc::new).collect(), batch.end))
    }

    /// `changes` are all from the cursor up to `end`.
    fn send(
        &mut self,
        changes: Vec<Arc<Change>>,
        end: Place,
        sink: &mut impl EventSink,
    ) -> Result<()> {
        let table = self.table()?;
        self.cursor.place = end;
        for change in changes {
            if !self.keys.contains(&change.place.key) || !change.passes(&table, &self.filters)? {
                continue;
            }
            if let Some(held) = self.held.take() {
                sink.push(&table, &held, held.place.tick < change.place.tick)?;
            }
            if sink.is_full() {
                self.cursor.place = change.place.clone();
                return Ok(());
            }
            self.held = Some(change);
        }
        match self
            .held
            .take_if(|it| it.place.tick < self.cursor.place.tick)
        {
            Some(last) => sink.push(&table, &last, true),
            None => Ok(()),
        }
    }

    async fn read_initial(&mut self, sink: &mut impl EventSink) -> Result<()> {
        self.table()?;
        let watches = self.watches.clone();
        let Cursor { table, place, .. } = self.cursor.clone();
        let keys = self.keys.resumed(&place.key, false);
        let initial = match self.initial.take() {
            Some(initial) => initial,
            None => {
                watches
                    .source
                    .open(table, keys.clone(), Some(place.tick))
                    .await?
            }
        };
        let _turn = watches.own_reads.acquire().await;
        let page = watches
            .source
            .page(&initial, table, &keys, &self.sent_filters);
        let (rows, mut rest) = match page.await {
            Err(error) if error.reason == Reason::SnapshotExpired => return Ok(()),
            page => page?,
        };
        let definition = self.table()?;
        for row in rows {
            if sink.is_full() {
                rest = Some(row.place.key);
                break;
            }
            if row.passes(&definition, &self.filters)? {
                sink.push(&definition, &row, false)?;
            }
        }
        self.cursor.is_initial = rest.is_some();
        self.cursor.place = match rest {
            Some(key) => Place { key, ..place },
            None => Place::after_tick(place.tick),
        };
        self.initial = self.cursor.is_initial.then_some(initial);
        Ok(())
    }
}
