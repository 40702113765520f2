//! A change to one row, and its place in the order of a table's changes.

use std::sync::OnceLock;

use bytes::Bytes;
use withy_model::{BoundFilter, Result, Table, stored};
use withy_proto::peer::history_page;

/// Where changes begin: with those of this tick whose keys are not below this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub tick: u64,
    pub key: Bytes,
}

impl Place {
    /// The first place after all changes with this tick.
    pub fn after_tick(tick: u64) -> Self {
        Self {
            tick: tick.saturating_add(1),
            key: Bytes::new(),
        }
    }

    /// The next place.
    pub fn following(&self) -> Self {
        Self {
            tick: self.tick,
            key: [&self.key[..], &[0]].concat().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    Put,
    Delete,
    Expire,
    /// No change, but a row of the first snapshot. Its place has the snapshot's tick.
    Row,
}

pub(crate) struct Change {
    pub op: Op,
    pub place: Place,
    /// The row's version and body, before and after.
    pub old: Option<(u64, Bytes)>,
    pub new: Option<(u64, Bytes)>,
    /// Its form in the clients' protocol, which the first watcher to send it leaves for the others.
    pub encoded: OnceLock<Bytes>,
}

/// The version and the body of a stored row, which is empty if there is none.
pub(super) fn split_row(row: &Bytes) -> Result<Option<(u64, Bytes)>> {
    if row.is_empty() {
        return Ok(None);
    }
    let (version, body) = stored::split(row)?;
    Ok(Some((version, row.slice_ref(body))))
}

impl Change {
    pub(super) fn new(change: history_page::Change) -> Result<Self> {
        let history_page::Change { tick, key, entry } = change;
        let entry = entry.unwrap_or_default();
        let op = match (entry.body.is_empty(), entry.expired) {
            (false, _) => Op::Put,
            (true, false) => Op::Delete,
            (true, true) => Op::Expire,
        };
        Ok(Self {
            op,
            place: Place { tick, key },
            old: split_row(&entry.old)?,
            new: (op == Op::Put).then_some((tick, entry.body)),
            encoded: OnceLock::new(),
        })
    }

    /// About what it takes in memory, with its encoded form.
    pub(super) fn bytes(&self) -> usize {
        let bodies = self.old.iter().chain(&self.new).map(|(_, body)| body.len());
        256 + 4 * self.place.key.len() + 2 * bodies.sum::<usize>()
    }

    /// Whether the row passes all filters before the change, or after it.
    pub(super) fn passes(&self, table: &Table, filters: &[BoundFilter]) -> Result<bool> {
        if filters.is_empty() {
            return Ok(true);
        }
        let is_tested = |position| filters.iter().any(|it| it.position == position);
        let mut row = Vec::new();
        for (_, body) in self.new.iter().chain(&self.old) {
            table.decode_into(&self.place.key, body, is_tested, &mut row)?;
            if filters.iter().all(|filter| filter.matches(&row)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
