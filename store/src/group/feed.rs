//! Telling a cache which rows were written. A [`Feed`] collects the keys written in some partitions
//! of one table, in bounded memory. A partition that no feed follows costs a write one look-up.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::usage::Slot;
use crate::engine::Slice;
use crate::faults;

/// What a noted key takes, apart from its bytes.
const KEY_COST_BYTES: usize = 64;

/// The engine's keys of rows that were written, each with the tick of its last write.
pub type Changes = HashMap<Vec<u8>, u64>;

pub struct Feed {
    /// `None` once it has missed a write, or may have.
    noted: Mutex<Option<Noted>>,
    limit_bytes: usize,
}

#[derive(Default)]
struct Noted {
    changes: Changes,
    bytes: usize,
}

impl Feed {
    /// The writes since the last call. `None` if the feed has ended: it grew too large, or the
    /// replica's rows were replaced.
    pub(crate) fn take(&self) -> Option<Changes> {
        let mut noted = self.noted.lock();
        Some(std::mem::take(noted.as_mut()?).changes)
    }

    fn note(&self, key: &[u8], tick: u64) {
        let mut guard = self.noted.lock();
        let Some(noted) = guard.as_mut() else {
            return;
        };
        if let Some(last) = noted.changes.get_mut(key) {
            *last = tick.max(*last);
            return;
        }
        noted.changes.insert(key.to_vec(), tick);
        noted.bytes += KEY_COST_BYTES + key.len();
        if noted.bytes > self.limit_bytes {
            *guard = None;
        }
    }
}

pub(crate) struct FollowedWrite {
    pub slot: Slot,
    pub key: Slice,
    pub tick: u64,
}

/// A replica's feeds, by what they follow.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<Slot, Vec<Weak<Feed>>>>);

impl Feeds {
    /// The caller holds the apply lock, so that the feed begins between two entries.
    pub fn follow(&self, slots: impl Iterator<Item = Slot>, limit_bytes: usize) -> Arc<Feed> {
        let feed = Arc::new(Feed {
            noted: Mutex::new(Some(Noted::default())),
            limit_bytes,
        });
        let mut all = self.0.lock();
        for slot in slots {
            let feeds = all.entry(slot).or_default();
            feeds.retain(|it| it.strong_count() > 0);
            feeds.push(Arc::downgrade(&feed));
        }
        feed
    }

    pub fn follows(&self, slot: Slot) -> bool {
        self.0.lock().contains_key(&slot)
    }

    /// Called once the writes are in the engine, and before anyone is told that they are applied.
    pub fn note(&self, writes: Vec<FollowedWrite>) {
        for FollowedWrite { slot, key, tick } in writes {
            if faults::is_planted("missed-change") && tick.is_multiple_of(7) {
                continue;
            }
            let mut all = self.0.lock();
            let feeds = all.entry(slot).or_default();
            feeds.retain(|feed| feed.upgrade().inspect(|it| it.note(&key, tick)).is_some());
            if feeds.is_empty() {
                all.remove(&slot);
            }
        }
    }

    /// Forgets the slots that are gone, such as those of a dropped table.
    pub fn retain(&self, is_kept: impl Fn(Slot) -> bool) {
        self.0.lock().retain(|&slot, feeds| {
            let is_kept = is_kept(slot);
            for feed in feeds.iter().filter(|_| !is_kept).filter_map(Weak::upgrade) {
                *feed.noted.lock() = None;
            }
            is_kept
        });
    }

    pub fn end_all(&self) {
        self.retain(|_| false);
    }
}
