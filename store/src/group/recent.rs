//! The keys that were written since the oldest open snapshot, in bounded memory. With them, checking
//! what a transaction scanned costs as much as the writes since, and not as much as the scan.

use std::collections::VecDeque;

use withy_model::TableId;

use crate::engine::Slice;

const LIMIT_BYTES: usize = 16 << 20;
/// What a noted write takes, apart from its key's bytes.
const WRITE_COST_BYTES: usize = 64;

pub(crate) struct RecentWrite {
    pub table: TableId,
    pub key: Slice,
    pub tick: u64,
}

#[derive(Default)]
pub(crate) struct RecentWrites {
    /// In the order of the log, each with the group's clock after its entry. That is no lower than
    /// its tick, and unlike the ticks of resolved intents it never falls.
    writes: VecDeque<(u64, RecentWrite)>,
    bytes: usize,
    /// Every write above this tick is here, if it was made while a snapshot was pinned.
    complete_after: u64,
}

impl RecentWrites {
    /// For a replica that knows of no write up to `clock`.
    pub fn starting_at(clock: u64) -> Self {
        Self {
            complete_after: clock,
            ..Self::default()
        }
    }

    /// Adds an entry's writes. No snapshot is pinned below `oldest_pinned`.
    pub fn note(&mut self, writes: Vec<RecentWrite>, clock: u64, oldest_pinned: u64) {
        for write in writes {
            self.bytes += WRITE_COST_BYTES + write.key.len();
            self.writes.push_back((clock, write));
        }
        while let Some((at, write)) = self.writes.front()
            && (*at <= oldest_pinned || self.bytes > LIMIT_BYTES)
        {
            self.bytes -= WRITE_COST_BYTES + write.key.len();
            self.complete_after = self.complete_after.max(write.tick);
            self.writes.pop_front();
        }
    }

    /// The keys of a table that were written above `tick`. `None` if some may be missing.
    pub fn since(&self, table: TableId, tick: u64) -> Option<Vec<Slice>> {
        let start = self.writes.partition_point(|(at, _)| *at <= tick);
        let later = self.writes.range(start..).map(|(_, write)| write);
        let own = later.filter(|write| write.table == table && write.tick > tick);
        (self.complete_after <= tick).then(|| own.map(|write| write.key.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(key: &[u8], tick: u64) -> Vec<RecentWrite> {
        let key = Slice::new(key);
        let table = TableId(7);
        vec![RecentWrite { table, key, tick }]
    }

    #[test]
    fn it_gives_all_later_keys_or_says_that_it_cannot() {
        let mut recent = RecentWrites::starting_at(10);
        recent.note(write(b"a", 12), 12, 10);
        recent.note(write(b"resolved", 11), 15, 10);
        recent.note(write(b"c", 16), 16, 10);
        let count = |recent: &RecentWrites, tick| recent.since(TableId(7), tick).map(|it| it.len());
        let counts = [9, 10, 11, 12, 16].map(|tick| count(&recent, tick));
        assert_eq!(counts, [None, Some(3), Some(2), Some(1), Some(0)]);
        assert_eq!(recent.since(TableId(8), 10), Some(Vec::new()));

        recent.note(write(&vec![0; LIMIT_BYTES], 17), 17, 10);
        assert_eq!([16, 17].map(|tick| count(&recent, tick)), [None, Some(0)]);
    }
}
