//! Where in the files the records lie that still count. It is pure, and is rebuilt by reading the files in order.

use std::collections::BTreeMap;

use withy_model::{GroupId, ReplicaId};

use super::record::{Kind, LogKey, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub segment: u64,
    pub offset: u32,
    pub bytes: u32,
}

/// The records of one replica.
#[derive(Default)]
pub(super) struct Places {
    pub vote: Option<Place>,
    pub cut: Option<Place>,
    pub applied: Option<Place>,
    pub entries: BTreeMap<u64, Place>,
}

#[derive(Default)]
pub(super) struct Index {
    pub logs: BTreeMap<LogKey, Places>,
    /// For each segment, the bytes of the records that still count.
    live_bytes: BTreeMap<u64, u64>,
}

impl Places {
    fn all(&self) -> impl Iterator<Item = Place> {
        self.vote.into_iter().chain(self.cut).chain(self.applied).chain(self.entries.values().copied())
    }
}

impl Index {
    /// A record that still counts may come again, from a later segment. That changes only its place.
    pub fn add(&mut self, record: &Record, place: Place) {
        let log = self.logs.entry(record.log).or_default();
        let mut removed = BTreeMap::new();
        let replaced = match record.kind {
            Kind::Entry => log.entries.insert(record.index, place),
            Kind::Vote => log.vote.replace(place),
            Kind::Applied => log.applied.replace(place),
            Kind::Cut => {
                let kept = log.entries.split_off(&record.index.saturating_add(1));
                removed = std::mem::replace(&mut log.entries, kept);
                log.cut.replace(place)
            }
            // It counts only as long as older segments exist, and those go first.
            Kind::Truncate => {
                removed = log.entries.split_off(&record.index);
                Some(place)
            }
        };
        *self.live_bytes.entry(place.segment).or_default() += u64::from(place.bytes);
        self.release(removed.into_values().chain(replaced));
    }

    /// Forgets the logs of a group's replicas up to `last`.
    pub fn forget(&mut self, group: GroupId, last: ReplicaId) {
        let gone: Vec<_> = self.logs.extract_if((group, ReplicaId(0))..=(group, last), |_, _| true).collect();
        self.release(gone.iter().flat_map(|(_, log)| log.all()));
    }

    fn release(&mut self, places: impl Iterator<Item = Place>) {
        for place in places {
            self.live_bytes.entry(place.segment).and_modify(|bytes| *bytes -= u64::from(place.bytes));
        }
        while self.live_bytes.first_key_value().is_some_and(|(_, &bytes)| bytes == 0) {
            self.live_bytes.pop_first();
        }
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.values().sum()
    }

    pub fn live_bytes_in(&self, segment: u64) -> u64 {
        self.live_bytes.get(&segment).copied().unwrap_or(0)
    }

    pub fn live_places_in(&self, segment: u64) -> Vec<Place> {
        self.logs.values().flat_map(Places::all).filter(|place| place.segment == segment).collect()
    }
}
