//! A table's recent changes, which all of its watchers on this node share.
//!
//! One task fills the feed, for as long as anyone subscribes. It drops the oldest changes whether or
//! not they were read.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::interval;
use withy_model::{Error, KeyRange, Reason, Result, TableId};

use super::merge::{Batch, Merge};
use super::{Change, Histories, Place};
use crate::context::Context;
use crate::routing::RetryState;

/// What all feeds of a node may take together, and one of them at most.
const FEEDS_BYTES: usize = 64 << 20;
const FEED_BYTES: usize = 8 << 20;
/// A feed ends this long after its last subscriber at most, so that the next finds it running.
const LINGER: Duration = Duration::from_secs(5);

/// The feeds that run, by table.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<TableId, Arc<Feed>>>);

#[derive(Default)]
pub(crate) struct Feed {
    recent: RwLock<Recent>,
    /// Wakes the subscribers. It holds `None` until the feed has begun, and at last why it ended.
    state: watch::Sender<Option<Result<()>>>,
    /// The tick of the newest change, or of the feed's start.
    pub(super) newest: Arc<AtomicU64>,
}

/// Every change from `start` up to `end`.
#[derive(Default)]
struct Recent {
    changes: VecDeque<Arc<Change>>,
    start: Place,
    end: Place,
    bytes: usize,
}

pub(crate) struct Subscription {
    pub(super) feed: Arc<Feed>,
    state: watch::Receiver<Option<Result<()>>>,
}

/// What a feed has from some place on.
pub(crate) enum Found {
    /// Every change up to this place.
    Changes(Vec<Arc<Change>>, Place),
    /// It no longer reaches back that far.
    Behind,
}

pub(super) fn stopping() -> Error {
    Error::new(Reason::Unreachable, "the node is stopping")
}

impl Recent {
    fn add(&mut self, batch: Batch, limit_bytes: usize) {
        // Whatever its size, the newest batch stays for those who have kept up.
        while self.bytes > limit_bytes
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.start = oldest.place.following();
        }
        self.bytes += batch.changes.iter().map(Change::bytes).sum::<usize>();
        self.changes.extend(batch.changes.into_iter().map(Arc::new));
        self.end = batch.end;
    }
}

impl Feeds {
    /// The table's history must be on.
    pub async fn subscribe(
        self: &Arc<Self>,
        context: &Context,
        histories: &Histories,
        table: TableId,
    ) -> Result<Subscription> {
        let mut subscription = {
            let mut running = self.0.lock();
            let feed = running.entry(table).or_insert_with(|| {
                let feed = Arc::<Feed>::default();
                context.spawn(self.clone().run(feed.clone(), histories.clone(), table));
                feed
            });
            Subscription {
                feed: feed.clone(),
                state: feed.state.subscribe(),
            }
        };
        let begun = subscription.state.wait_for(Option::is_some);
        let begun = context.stop.run_until_cancelled(begun).await;
        let state = begun.and_then(|state| state.ok()?.clone());
        state.ok_or_else(stopping)??;
        Ok(subscription)
    }

    async fn run(self: Arc<Self>, feed: Arc<Feed>, histories: Histories, table: TableId) {
        if let Err(error) = self.fill(&feed, histories, table).await {
            self.0.lock().remove(&table);
            feed.state.send_replace(Some(Err(error)));
        }
    }

    /// Returns once it has removed the feed for want of subscribers.
    async fn fill(&self, feed: &Feed, histories: Histories, table: TableId) -> Result<()> {
        let start = histories.present(table).await?;
        feed.newest.store(start.tick - 1, Ordering::Relaxed);
        *feed.recent.write() = Recent {
            start: start.clone(),
            end: start.clone(),
            ..Recent::default()
        };
        feed.state.send_replace(Some(Ok(())));
        let mut merge = Merge::new(histories.clone(), table, KeyRange::default(), start, 0);
        let mut checks = interval(LINGER);
        checks.reset();
        loop {
            tokio::select! {
                batch = merge.next() => {
                    let limit_bytes = FEED_BYTES.min(FEEDS_BYTES / self.0.lock().len());
                    feed.add(batch?, limit_bytes);
                }
                _ = checks.tick() => {
                    if self.remove_if_unused(feed, table) {
                        return Ok(());
                    }
                    // A history that was turned off must end its watches, and not come back.
                    let definition = histories.table(table)?;
                    if definition.history_kept().is_some() {
                        histories.keep_on(&definition, &RetryState::new(LINGER / 5)).await.ok();
                    }
                }
            }
        }
    }

    fn remove_if_unused(&self, feed: &Feed, table: TableId) -> bool {
        let mut running = self.0.lock();
        feed.state.receiver_count() == 0 && running.remove(&table).is_some()
    }
}

impl Feed {
    fn add(&self, batch: Batch, limit_bytes: usize) {
        let newest = batch.changes.last().map(|change| change.place.tick);
        // The last change of a batch that ended within a tick is known to be the last only now.
        let was_within_tick = !self.recent.read().end.key.is_empty();
        self.recent.write().add(batch, limit_bytes);
        self.newest
            .fetch_max(newest.unwrap_or(0), Ordering::Relaxed);
        if newest.is_some() || was_within_tick {
            self.state.send_modify(|_| {});
        }
    }
}

impl Subscription {
    /// Where the changes begin that the feed has yet to get.
    pub fn end(&self) -> Place {
        self.feed.recent.read().end.clone()
    }

    /// Up to `limit` changes from `place` on. Fails if there are none, and the feed has ended.
    pub fn read(&mut self, place: &Place, limit: usize) -> Result<Found> {
        let state = self.state.borrow_and_update().clone();
        let recent = self.feed.recent.read();
        if *place < recent.start {
            return Ok(Found::Behind);
        }
        let first = recent.changes.partition_point(|it| it.place < *place);
        let changes: Vec<_> = recent.changes.range(first..).take(limit).cloned().collect();
        if let Some(Err(error)) = state.filter(|_| changes.is_empty()) {
            return Err(error);
        }
        let next = recent.changes.get(first + changes.len());
        let end = next.map_or(&recent.end, |next| &next.place).max(place);
        Ok(Found::Changes(changes, end.clone()))
    }

    /// Returns once there may be more than the last read found.
    pub async fn changed(&mut self) {
        self.state.changed().await.ok();
    }
}
