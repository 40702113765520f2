//! A group's part in snapshots. While one is pinned, a write keeps the version that it replaces.
//!
//! Old versions lie under the number of the present generation. When the last pin goes they are cleared in the
//! background, and the next pin begins another generation, so it never meets that clearing.

use std::io;
use std::ops::Range;

use parking_lot::MutexGuard;
use withy_model::{Error, KeyRange, Reason, TableId, limits, stored};
use withy_proto::peer::Detour;
use withy_proto::store::{Pin, PinChange, pin_change::Kind};

use crate::apply::Reshaping;
use crate::engine::{Pairs, Slice, View};
use crate::group::Ledger;
use crate::{Group, Shape, keys};

/// The rows of a group as they are, or as they were at a snapshot's tick.
pub(crate) struct Reading<'a> {
    view: Box<dyn View>,
    /// The generation, and the tick.
    cut: Option<(u64, u64)>,
    /// Keeps an engine still whose views are not frozen.
    _applying: Option<MutexGuard<'a, Ledger>>,
}

pub fn expired() -> Error {
    Error::new(Reason::SnapshotExpired, "the snapshot was closed, or its lease ran out; open another")
}

impl Shape {
    /// Whether a snapshot may read a version that was current for these ticks.
    pub(crate) fn keeps(&self, table: TableId, ticks: Range<u64>) -> bool {
        self.pins.iter().any(|pin| pin.tables.contains(&table.0) && (pin.tick == 0 || ticks.contains(&pin.tick)))
    }

    /// Whether the snapshot has its tick here. From then on every version that it reads is in a row or an intent.
    pub fn has_fixed(&self, snapshot: u64) -> bool {
        self.pins.iter().any(|pin| pin.id == snapshot && pin.tick != 0)
    }

    /// The tick at which a table or an index is read. The snapshot 0 is the present.
    pub fn tick_of(&self, snapshot: u64, table: TableId) -> Result<u64, Detour> {
        match self.pins.iter().find(|pin| pin.id == snapshot && pin.tick != 0) {
            _ if snapshot == 0 => Ok(u64::MAX),
            Some(pin) if pin.tables.contains(&table.0) => Ok(pin.tick),
            Some(_) => {
                Err(Error::invalid("the snapshot was opened without that table, or before that index was ready").into())
            }
            None => Err(expired().into()),
        }
    }
}

impl Reshaping {
    pub(crate) fn change_pins(&mut self, group: &Group, ledger: &mut Ledger, change: PinChange) -> io::Result<bool> {
        let (progress, before) = (&mut ledger.progress, group.shape());
        let (pins, expires_ms) = (&mut self.shape.pins, progress.age_ms + change.lease_ms);
        let place = pins.iter().position(|pin| pin.id == change.id);
        match (change.kind, place) {
            (Some(Kind::Open(tables)), None) if pins.len() < limits::SNAPSHOTS => {
                pins.push(Pin { id: change.id, tables: tables.ids, since: progress.clock, tick: 0, expires_ms });
            }
            (Some(Kind::Open(_) | Kind::Renew(_)), Some(place)) => pins[place].expires_ms = expires_ms,
            // A pin that was made anew by a late repeat lacks the versions from before it.
            (Some(Kind::Fix(tick)), Some(place)) if pins[place].since <= tick => {
                (pins[place].tick, pins[place].expires_ms, progress.clock) =
                    (tick, expires_ms, progress.clock.max(tick));
            }
            (Some(Kind::Close(_)), _) => pins.retain(|pin| pin.id != change.id),
            (Some(Kind::Expire(_)), _) => pins.retain(|pin| pin.expires_ms >= progress.age_ms),
            _ => return Ok(false),
        }
        if pins.is_empty() && !before.pins.is_empty() {
            self.shape.generation += 1;
            // Most snapshots see no row replaced, and the spans are as many as tables times partitions.
            let versions = KeyRange::prefix(&keys::old_versions(before.generation));
            if group.engine.view().range(&versions, false).next().transpose()?.is_some() {
                self.abandoned = before.old_spans();
            }
        }
        Ok(true)
    }
}

impl Group {
    /// Whether the lease of some pin has run out.
    pub fn has_expired_pins(&self) -> bool {
        let age_ms = self.progress.borrow().age_ms;
        self.shape().pins.iter().any(|pin| pin.expires_ms < age_ms)
    }

    pub(crate) fn reading(&self, shape: &Shape, tick: u64) -> Reading<'_> {
        // A row and its old version must be seen together.
        let applying = (tick != u64::MAX).then(|| self.ledger.lock());
        let view = self.engine.view();
        Reading {
            cut: applying.as_ref().map(|_| (shape.generation, tick)),
            _applying: applying.filter(|_| !view.is_frozen()),
            view,
        }
    }
}

/// A row too short to hold its tick is passed on, for its reader to refuse.
fn is_written_by(row: &[u8], tick: u64) -> bool {
    stored::split(row).map_or(true, |(written, _)| written <= tick)
}

impl Reading<'_> {
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        match (self.view.get(key)?, self.cut) {
            (row, None) => Ok(row),
            (Some(row), Some((_, tick))) if is_written_by(&row, tick) => Ok(Some(row)),
            (_, Some(cut)) => Ok(self.old(cut, &KeyRange::prefix(key), false).next().transpose()?.map(|(_, row)| row)),
        }
    }

    /// The old versions that were current at the tick, under the keys of their rows.
    fn old(&self, (generation, tick): (u64, u64), keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        // The tick after a key can take it past a bound that is the key and one more byte.
        let wider =
            KeyRange { start: keys.start.clone(), end: keys.end.as_ref().map(|end| [end, &[0xff][..]].concat()) };
        let (prefix, keys) = (keys::old_versions(generation), keys.clone());
        Box::new(self.view.range(&wider.under(&prefix), reverse).filter_map(move |pair| {
            let current = |(key, row): (Slice, Slice)| {
                let own = &key[prefix.len()..key.len() - 8];
                (keys.contains(own) && keys::last_number(&key) > tick && is_written_by(&row, tick))
                    .then(|| (Slice::new(own), row))
            };
            pair.map(current).transpose()
        }))
    }

    pub fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let Some(cut) = self.cut else { return self.view.range(keys, reverse) };
        let is_current =
            move |pair: &io::Result<(Slice, Slice)>| pair.as_ref().map_or(true, |(_, row)| is_written_by(row, cut.1));
        let (mut current, mut old) =
            (self.view.range(keys, reverse).filter(is_current).peekable(), self.old(cut, keys, reverse).peekable());
        Box::new(std::iter::from_fn(move || match (current.peek(), old.peek()) {
            (Some(Ok((a, _))), Some(Ok((b, _)))) if (b < a) != reverse => old.next(),
            (None, _) | (_, Some(Err(_))) => old.next(),
            _ => current.next(),
        }))
    }
}
