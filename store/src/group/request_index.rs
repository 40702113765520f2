//! Finds the write records that may hold a request id, so that a retried request takes effect once.
//!
//! A *write record* holds the ids and answers of one log entry. A busy group remembers millions of
//! ids, so memory keeps only a short hash of each, and the answers stay on disk.

use std::collections::VecDeque;

use hashbrown::HashTable;
use withy_proto::store::Record;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub(crate) struct RequestIndex {
    /// The hash of an id, and the low bits of its record's number.
    index: HashTable<(u32, u32)>,
    /// The hashes, in the order of their records.
    hashes: VecDeque<u32>,
    /// For each record, oldest first: the group's age when it was made, and how many ids it has.
    records: VecDeque<(u64, u32)>,
}

fn hash(id: &[u8]) -> u32 {
    xxh3_64(id) as u32
}

/// Widens a hash by Fibonacci hashing, since hashbrown uses both the high and the low bits of 64.
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl RequestIndex {
    /// Adds the newest record.
    pub fn remember(&mut self, number: u64, record: &Record) {
        for request in &record.requests {
            let hash = hash(&request.id);
            self.index
                .insert_unique(spread(hash), (hash, number as u32), |item| spread(item.0));
            self.hashes.push_back(hash);
        }
        self.records
            .push_back((record.age_ms, record.requests.len() as u32));
    }

    /// The group's age when the oldest record was made.
    pub fn oldest_age_ms(&self) -> Option<u64> {
        self.records.front().map(|it| it.0)
    }

    /// The numbers of the records that may hold `id`. `first` is that of the oldest record, and
    /// gives them their high bits.
    pub fn candidates(&self, id: &[u8], first: u64) -> Vec<u64> {
        let hash = hash(id);
        let found = self
            .index
            .iter_hash(spread(hash))
            .filter(|item| item.0 == hash);
        found
            .map(|item| first + u64::from(item.1.wrapping_sub(first as u32)))
            .collect()
    }

    /// Forgets the oldest record, which is `number`, if it was made before `age_ms`. Returns
    /// whether it did.
    pub fn forget_before(&mut self, number: u64, age_ms: u64) -> bool {
        let Some((_, ids)) = self.records.pop_front_if(|(made, _)| *made < age_ms) else {
            return false;
        };
        for hash in self.hashes.drain(..ids as usize) {
            if let Ok(entry) = self
                .index
                .find_entry(spread(hash), |&item| item == (hash, number as u32))
            {
                entry.remove();
            }
        }
        if self.records.is_empty() {
            // Gives the memory back.
            *self = Self::default();
        }
        true
    }
}
