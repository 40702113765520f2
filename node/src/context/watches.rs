//! The watches that this node serves, and how far behind each is, for reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use withy_model::{Error, Result, TableId, limits};
use withy_proto::v1::TableHistory;
use withy_proto::v1::table_history::Watch;

use super::now_micros;

/// The most watches of one table that a report names.
const REPORTED: usize = 100;

#[derive(Default)]
pub(crate) struct OpenWatches {
    last_id: AtomicU64,
    by_id: Mutex<BTreeMap<u64, Arc<Lag>>>,
}

struct Lag {
    table: TableId,
    /// The tick of the table's newest change that this node knows.
    newest: Arc<AtomicU64>,
    /// The watch has been sent all changes below this tick.
    sent: AtomicU64,
    /// When it last had all that there were.
    caught_up_micros: AtomicU64,
}

/// A watch's entry, until it is dropped.
pub(crate) struct OpenWatch {
    all: Arc<OpenWatches>,
    id: u64,
    lag: Arc<Lag>,
}

impl Lag {
    /// A tick is about the time of its write.
    fn ms(&self) -> u64 {
        let sent = self.sent.load(Ordering::Relaxed);
        if sent > self.newest.load(Ordering::Relaxed) {
            return 0;
        }
        let since = sent.max(self.caught_up_micros.load(Ordering::Relaxed));
        now_micros().saturating_sub(since) / 1_000
    }
}

impl OpenWatches {
    pub fn open(self: &Arc<Self>, table: TableId, newest: Arc<AtomicU64>) -> Result<OpenWatch> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= limits::WATCHES {
            return Err(Error::limit(format!(
                "the node is at the limit of {} watches",
                limits::WATCHES
            )));
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let lag = Arc::new(Lag {
            table,
            newest,
            sent: AtomicU64::new(u64::MAX),
            caught_up_micros: AtomicU64::new(0),
        });
        by_id.insert(id, lag.clone());
        let all = self.clone();
        Ok(OpenWatch { all, id, lag })
    }

    /// The ids and tables of the watches that have yet to be sent some change below the tick that `until` gives.
    pub fn behind(&self, until: impl Fn(TableId) -> Option<u64>) -> Vec<(u64, TableId)> {
        let by_id = self.by_id.lock();
        let behind = by_id.iter().filter(|(_, lag)| {
            until(lag.table).is_some_and(|tick| lag.sent.load(Ordering::Relaxed) < tick)
        });
        behind.map(|(&id, lag)| (id, lag.table)).collect()
    }

    /// By the id of the table. The names are left out.
    pub fn report(&self) -> BTreeMap<u32, TableHistory> {
        let mut tables = BTreeMap::<u32, TableHistory>::new();
        for (&id, lag) in self.by_id.lock().iter() {
            tables.entry(lag.table.0).or_default().watches.push(Watch {
                id,
                lag_ms: lag.ms(),
                ..Watch::default()
            });
        }
        for table in tables.values_mut() {
            table.watch_count = table.watches.len() as u64;
            table.watches.sort_by_key(|it| std::cmp::Reverse(it.lag_ms));
            table.watches.truncate(REPORTED);
        }
        tables
    }
}

impl OpenWatch {
    /// Notes that all changes below `tick` were sent.
    pub fn note_sent(&self, tick: u64) {
        self.lag.sent.store(tick, Ordering::Relaxed);
        if tick > self.lag.newest.load(Ordering::Relaxed) {
            let now = now_micros();
            self.lag.caught_up_micros.store(now, Ordering::Relaxed);
        }
    }
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.all.by_id.lock().remove(&self.id);
    }
}
