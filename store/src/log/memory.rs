//! What one replica's log keeps in memory: its vote, the size of each entry, and the last entries.
//!
//! An entry stays in memory at least until it is synced, so it can be read as soon as it is
//! appended.

use std::collections::VecDeque;
use std::ops::Range;

use openraft::LogIdOptionExt;

use crate::raft_types::{Entry, LogId, Vote, entry_bytes, holds_writes};

/// How much of a log's synced end stays in memory.
const TAIL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Memory {
    /// The last vote that was synced.
    pub vote: Option<Vote>,
    /// The last entry that was cut.
    pub cut: Option<LogId>,
    /// The last entry that is noted as applied.
    pub applied: Option<LogId>,
    /// The index of the first entry, or of the next if there is none.
    pub first: u64,
    /// The size of each entry.
    sizes: VecDeque<u32>,
    /// The sum of `sizes`.
    pub bytes: u64,
    /// The last entries.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    /// Entries below this index are synced.
    pub synced: u64,
    /// The index of the last entry that was appended and holds no writes.
    pub last_non_write: u64,
}

impl Memory {
    /// A log with no entries yet.
    pub fn new(vote: Option<Vote>, cut: Option<LogId>, applied: Option<LogId>) -> Self {
        Self {
            vote,
            cut,
            applied,
            first: cut.next_index(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    /// The index after the last entry.
    pub fn end(&self) -> u64 {
        self.first + self.sizes.len() as u64
    }

    /// The part of `wanted` that the log holds.
    pub fn held(&self, wanted: Range<u64>) -> Range<u64> {
        wanted.start.max(self.first)..wanted.end.min(self.end())
    }

    fn tail_start(&self) -> u64 {
        self.end() - self.tail.len() as u64
    }

    /// The entry at `index`, if it is in memory.
    pub fn cached(&self, index: u64) -> Option<&Entry> {
        let offset = index.checked_sub(self.tail_start())?;
        self.tail.get(offset as usize)
    }

    pub fn push(&mut self, entry: Entry) {
        if self.sizes.is_empty() {
            self.first = entry.log_id.index;
        }
        if !holds_writes(&entry) {
            self.last_non_write = entry.log_id.index;
        }
        let size = entry_bytes(&entry);
        self.sizes.push_back(size as u32);
        self.bytes += size as u64;
        self.tail_bytes += size;
        self.tail.push_back(entry);
    }

    /// Notes that the entries below `end` are synced, and evicts those that overfill the tail.
    pub fn mark_synced(&mut self, end: u64) {
        self.synced = end;
        while self.tail_bytes > TAIL_BYTES && self.tail.len() > 1 && self.tail_start() < self.synced
        {
            self.tail_bytes -= self.tail.pop_front().as_ref().map_or(0, entry_bytes);
        }
    }

    /// Forgets the entries outside `kept`.
    pub fn retain(&mut self, kept: Range<u64>) {
        self.tail.retain(|entry| kept.contains(&entry.log_id.index));
        let before_end = kept.end.saturating_sub(self.first);
        self.sizes
            .truncate(before_end.try_into().unwrap_or(usize::MAX));
        let before_start = kept.start.saturating_sub(self.first) as usize;
        self.sizes.drain(..before_start.min(self.sizes.len()));
        self.first = self.first.max(kept.start);
        self.bytes = self.sizes.iter().copied().map(u64::from).sum();
        self.tail_bytes = self.tail.iter().map(entry_bytes).sum();
    }

    /// The last entry to cut so that about `keep_bytes` stay.
    pub fn cut_point(&self, keep_bytes: u64) -> u64 {
        let kept = count_to_reach(self.sizes.iter().rev(), keep_bytes);
        (self.end() - kept).saturating_sub(1)
    }

    /// The first entries of `wanted`, up to the one with which they reach `limit_bytes`.
    pub fn limited(&self, wanted: Range<u64>, limit_bytes: u64) -> Range<u64> {
        let skipped = wanted.start.saturating_sub(self.first) as usize;
        let length = wanted.end.saturating_sub(wanted.start) as usize;
        let sizes = self.sizes.iter().skip(skipped).take(length);
        wanted.start..wanted.start + count_to_reach(sizes, limit_bytes)
    }
}

/// How many of the first `sizes` it takes to add up to `bytes`, or all if they do not.
fn count_to_reach<'a>(sizes: impl Iterator<Item = &'a u32>, bytes: u64) -> u64 {
    let mut count = 0;
    let mut total = 0;
    for &size in sizes {
        if total >= bytes {
            break;
        }
        total += u64::from(size);
        count += 1;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_reaches_a_limit_is_counted() {
        let counts = [0, 1, 10, 11, 30, 99].map(|bytes| count_to_reach([10; 3].iter(), bytes));
        assert_eq!(counts, [0, 1, 1, 2, 3, 3]);
    }
}
