//! Where in the segments the live records lie.
//!
//! A record is *live* until a later one replaces it, cuts it off or truncates it. The index does no
//! I/O, and is rebuilt at each start by reading the segments in order.

use std::collections::BTreeMap;

use withy_model::{GroupId, ReplicaId};

use super::record::{Kind, LogKey, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Location {
    pub segment: u64,
    pub offset: u32,
    pub bytes: u32,
}

/// The live records of one replica.
#[derive(Default)]
pub(super) struct Locations {
    pub vote: Option<Location>,
    pub cut: Option<Location>,
    pub applied: Option<Location>,
    pub entries: BTreeMap<u64, Location>,
}

#[derive(Default)]
pub(super) struct Index {
    pub logs: BTreeMap<LogKey, Locations>,
    /// For each segment, the bytes of its live records.
    live_bytes: BTreeMap<u64, u64>,
}

impl Locations {
    fn all(&self) -> impl Iterator<Item = Location> {
        self.vote
            .into_iter()
            .chain(self.cut)
            .chain(self.applied)
            .chain(self.entries.values().copied())
    }
}

impl Index {
    /// Takes in the next record. A live record may come again, from a later segment, which changes
    /// only its location.
    pub fn add(&mut self, record: &Record, location: Location) {
        let log = self.logs.entry(record.log).or_default();
        let mut removed = BTreeMap::new();
        let replaced = match record.kind {
            Kind::Entry => log.entries.insert(record.index, location),
            Kind::Vote => log.vote.replace(location),
            Kind::Applied => log.applied.replace(location),
            Kind::Cut => {
                let kept = log.entries.split_off(&record.index.saturating_add(1));
                removed = std::mem::replace(&mut log.entries, kept);
                log.cut.replace(location)
            }
            // A truncation is never live: it matters only while the entries that it removes are in
            // some segment, and those go no later than its own.
            Kind::Truncate => {
                removed = log.entries.split_off(&record.index);
                Some(location)
            }
        };
        *self.live_bytes.entry(location.segment).or_default() += u64::from(location.bytes);
        self.release(removed.into_values().chain(replaced));
    }

    /// Forgets the logs of a group's replicas up to `last`.
    pub fn forget(&mut self, group: GroupId, last: ReplicaId) {
        let gone: Vec<_> = self
            .logs
            .extract_if((group, ReplicaId(0))..=(group, last), |_, _| true)
            .collect();
        self.release(gone.iter().flat_map(|(_, log)| log.all()));
    }

    /// Takes records that have stopped being live out of their segments' totals.
    fn release(&mut self, locations: impl Iterator<Item = Location>) {
        for location in locations {
            self.live_bytes
                .entry(location.segment)
                .and_modify(|bytes| *bytes -= u64::from(location.bytes));
        }
        while self
            .live_bytes
            .first_key_value()
            .is_some_and(|(_, &bytes)| bytes == 0)
        {
            self.live_bytes.pop_first();
        }
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.values().sum()
    }

    pub fn live_bytes_in(&self, segment: u64) -> u64 {
        self.live_bytes.get(&segment).copied().unwrap_or(0)
    }

    pub fn live_locations_in(&self, segment: u64) -> Vec<Location> {
        self.logs
            .values()
            .flat_map(Locations::all)
            .filter(|location| location.segment == segment)
            .collect()
    }
}
