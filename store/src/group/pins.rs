//! A group's *pins*: the snapshots for which its writes keep the versions that they replace.
//!
//! A snapshot needs no pin until something is written after it. So a leader opens one from memory,
//! and its next entry of writes brings the pin along. The *grant* bounds what it may open that way.
//! A new leader, or the new half of a split, cannot know which snapshots those were, and makes one
//! *blanket* pin for all that the grant allowed.

use std::ops::Range;

use withy_model::{Error, Reason, SnapshotId, TableId, limits};
use withy_proto::store::{Grant, Pin, Progress, Promised};

use crate::error::GroupError;
use crate::faults;

/// The id of a blanket pin.
const BLANKET: u64 = 0;
const UNLOGGED_LEASE_MS: u64 = limits::UNLOGGED_LEASE.as_millis() as u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins {
    pub open: Vec<Pin>,
    pub grant: Option<Grant>,
    /// The number under which old versions of rows are stored. It rises when the last pin goes.
    pub(crate) generation: u64,
}

/// The error for a read snapshot that has ended.
pub fn expired() -> Error {
    Error::new(
        Reason::SnapshotExpired,
        "the snapshot was closed, or its lease ran out; open another",
    )
}

/// The error for a read of what a snapshot does not cover.
pub fn not_covered() -> Error {
    Error::invalid("the snapshot was opened without that table, or before that index was ready")
}

/// The ticks that a pin keeps readable. One of level 1 whose tick is not fixed yet keeps all.
fn pinned_ticks(pin: &Pin) -> Range<u64> {
    match (pin.id, pin.tick) {
        (_, 0) => 0..u64::MAX,
        (BLANKET, last) => pin.since..last + 1,
        (_, tick) => tick..tick + 1,
    }
}

impl Pins {
    /// The pins of known snapshots.
    pub fn named(&self) -> impl Iterator<Item = &Pin> {
        self.open.iter().filter(|pin| pin.id != BLANKET)
    }

    /// The pins that keep a snapshot's versions: its own, or else blanket ones.
    pub fn keeping(&self, snapshot: SnapshotId) -> Vec<&Pin> {
        let is_own = |pin: &&Pin| {
            let has_tick = snapshot.tick.is_none_or(|tick| tick == pin.tick);
            pin.id == snapshot.number && pin.tick != 0 && has_tick
        };
        if let Some(own) = self.named().find(is_own) {
            return vec![own];
        }
        let has_tick = |pin: &Pin| {
            snapshot
                .tick
                .is_some_and(|it| pinned_ticks(pin).contains(&it))
        };
        let blankets = self.open.iter().filter(|pin| pin.id == BLANKET);
        blankets.filter(|pin| has_tick(pin)).collect()
    }

    /// The tick at which a snapshot reads a table or an index, if the group has all of those
    /// versions. No row has a tick above `clock`.
    pub fn tick_of(
        &self,
        snapshot: SnapshotId,
        table: TableId,
        clock: u64,
    ) -> Result<u64, GroupError> {
        let pins = self.keeping(snapshot);
        let pin = pins.iter().find(|pin| pin.tables.contains(&table.0));
        match (pin, snapshot.tick) {
            (Some(pin), tick) => Ok(tick.unwrap_or(pin.tick)),
            (None, Some(tick)) if clock <= tick => Ok(tick),
            (None, _) if pins.iter().any(|pin| pin.id != BLANKET) => Err(not_covered().into()),
            (None, _) => Err(expired().into()),
        }
    }

    /// The lowest tick that a pin keeps readable, or the highest of all if there is no pin.
    pub(crate) fn oldest_tick(&self) -> u64 {
        let starts = self.open.iter().map(|pin| pinned_ticks(pin).start);
        starts.min().unwrap_or(u64::MAX)
    }

    /// The snapshots that may read a version which was replaced by `tick`. `None` stands for any that an earlier leader
    /// may have opened.
    pub fn older_than(&self, tick: u64) -> impl Iterator<Item = Option<&Pin>> {
        let older = self
            .open
            .iter()
            .filter(move |pin| pinned_ticks(pin).start < tick);
        older.map(|pin| Some(pin).filter(|it| it.id != BLANKET))
    }

    /// Whether a snapshot may need a version of a row that was current for these ticks.
    pub(crate) fn keeps_version(&self, table: TableId, ticks: Range<u64>) -> bool {
        self.open.iter().any(|pin| {
            let pinned = pinned_ticks(pin);
            pin.tables.contains(&table.0) && pinned.start < ticks.end && ticks.start < pinned.end
        })
    }

    /// Whether a leader whose group is at `clock` may open a snapshot without logging it.
    pub fn grants(&self, tables: &[u32], tick: u64, clock: u64) -> bool {
        self.grant.as_ref().is_some_and(|grant| {
            let has = |table: &u32| grant.tables.binary_search(table).is_ok();
            tick <= grant.ceiling.max(clock) && tables.iter().all(has)
        })
    }

    /// Whether an entry of writes that brings no promises would change anything.
    pub(crate) fn is_grant_over(&self, progress: &Progress) -> bool {
        let grant = self.grant.as_ref();
        grant.is_some_and(|grant| grant.expires_ms < progress.age_ms)
    }

    /// Takes in what an entry of writes brings. The entry has every snapshot that was opened under
    /// the grant, so that may end here.
    pub(crate) fn keep_promises(&mut self, promised: Promised, progress: &mut Progress) {
        if self.is_grant_over(progress) {
            self.grant = None;
        }
        for pin in promised.open {
            self.pin(pin, progress);
        }
        self.open.retain(|pin| !promised.closed.contains(&pin.id));
        if promised.ceiling > 0 {
            let grant = self.grant.get_or_insert_default();
            grant.ceiling = grant.ceiling.max(promised.ceiling);
            grant.expires_ms = progress.age_ms + UNLOGGED_LEASE_MS;
        }
        if !faults::is_planted("no-floor") {
            progress.clock = progress.clock.max(promised.floor);
        }
    }

    fn pin(&mut self, mut pin: Pin, progress: &Progress) {
        pin.expires_ms += progress.age_ms;
        if let Some(own) = self.open.iter_mut().find(|it| it.id == pin.id) {
            own.expires_ms = pin.expires_ms;
            return;
        }
        let snapshot = SnapshotId {
            number: pin.id,
            tick: Some(pin.tick),
        };
        let has_versions = |&id: &u32| self.tick_of(snapshot, TableId(id), progress.clock).is_ok();
        if !pin.tables.iter().all(has_versions) {
            return;
        }
        let grant = self.grant.get_or_insert_default();
        grant.expires_ms = progress.age_ms + UNLOGGED_LEASE_MS;
        grant.tables.extend(&pin.tables);
        grant.tables.sort_unstable();
        grant.tables.dedup();
        self.open.push(pin);
    }

    /// Takes over from a leader whose unlogged snapshots are unknown. Returns false if it can have
    /// had none.
    pub(crate) fn inherit_grant(&mut self, progress: &mut Progress) -> bool {
        let Some(grant) = self.grant.take() else {
            return false;
        };
        let since = progress.clock;
        progress.clock = since.max(grant.ceiling);
        self.open.push(Pin {
            id: BLANKET,
            tables: grant.tables,
            since,
            tick: progress.clock,
            expires_ms: progress.age_ms + UNLOGGED_LEASE_MS,
        });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: TableId = TableId(2);

    fn at(number: u64, tick: u64) -> SnapshotId {
        let tick = Some(tick);
        SnapshotId { number, tick }
    }

    fn opening(id: u64, tick: u64, ceiling: u64) -> Promised {
        let pin = Pin {
            id,
            tables: vec![TABLE.0],
            tick,
            expires_ms: 100,
            ..Pin::default()
        };
        Promised {
            open: vec![pin],
            floor: tick,
            ceiling,
            ..Promised::default()
        }
    }

    /// A group at the tick 60, which has a pin there, and may promise up to 90.
    fn granted() -> (Pins, Progress) {
        let mut pins = Pins::default();
        let mut progress = Progress::default();
        pins.keep_promises(opening(1, 60, 90), &mut progress);
        (pins, progress)
    }

    #[test]
    fn a_snapshot_with_no_pin_is_readable_until_something_is_written_after_it() {
        let (mut pins, mut progress) = granted();
        assert_eq!(progress.clock, 60);
        assert!(pins.tick_of(at(2, 70), TABLE, 70).is_ok());
        assert!(pins.tick_of(at(2, 70), TABLE, 71).is_err());
        assert!(pins.tick_of(at(1, 60), TABLE, 71).is_ok());

        progress.clock = 71;
        pins.keep_promises(opening(2, 70, 0), &mut progress);
        assert_eq!(pins.named().count(), 1, "it came too late");
    }

    #[test]
    fn a_successor_starts_above_the_ceiling_and_keeps_every_tick_below() {
        let (mut pins, mut progress) = granted();
        pins.open.clear();
        assert!(pins.grants(&[2], 90, 60));
        assert!(!pins.grants(&[2], 91, 60) && !pins.grants(&[2, 3], 90, 60));

        assert!(pins.inherit_grant(&mut progress));
        assert_eq!((progress.clock, &pins.grant), (90, &None));
        let is_readable = |tick| pins.tick_of(at(5, tick), TABLE, 200).is_ok();
        assert_eq!(
            [59, 60, 90, 91].map(is_readable),
            [false, true, true, false]
        );
        let keeps = |ticks| pins.keeps_version(TABLE, ticks);
        assert_eq!(
            [10..60, 10..61, 90..95, 91..95].map(keeps),
            [false, true, true, false]
        );
    }

    #[test]
    fn a_grant_ends_once_no_snapshot_has_used_it_for_a_lease() {
        let (mut pins, mut progress) = granted();
        for (age_ms, is_granted) in [(UNLOGGED_LEASE_MS, true), (UNLOGGED_LEASE_MS + 1, false)] {
            progress.age_ms = age_ms;
            pins.keep_promises(Promised::default(), &mut progress);
            assert_eq!(pins.grant.is_some(), is_granted);
        }
    }
}
