//! Multi-version reads: a group's rows as they are, or as they were at a snapshot's tick.
//!
//! Only the latest version of a row lies under the row's key. While a snapshot is pinned, a write
//! keeps the version that it replaces, under the key and its own tick. So the version that was
//! current at a tick is the one that was written by then and, if at all, replaced later.

use std::io;

use parking_lot::MutexGuard;
use withy_model::{Index, KeyRange, Table, TableId, stored};

use crate::engine::{Pairs, Slice, View};
use crate::error::GroupError;
use crate::group::{ApplyState, GroupMeta, PRESENT, ReplicaState};
use crate::keys;

pub(super) struct ReadView<'a> {
    view: Box<dyn View>,
    /// `None` for a read of the present.
    as_of: Option<AsOf>,
    /// Holds up applying during a read of the past, if the engine's views are not frozen.
    _applying: Option<MutexGuard<'a, ApplyState>>,
}

/// A point in the past.
#[derive(Clone, Copy)]
struct AsOf {
    /// The generation under which its old versions lie.
    generation: u64,
    tick: u64,
}

/// The local index that a call names. As in the call, the id 0 names none.
pub(super) fn local_index(table: &Table, id: u32) -> Result<Option<&Index>, GroupError> {
    if id == 0 {
        return Ok(None);
    }
    let index = table.index(TableId(id));
    index.map(Some).ok_or(GroupError::OtherDefinition)
}

/// Whether a row was written at or below `tick`. One that is too short to hold its tick is passed
/// on, for its reader to refuse.
fn is_written_by(row: &[u8], tick: u64) -> bool {
    stored::split(row).map_or(true, |(written, _)| written <= tick)
}

impl<'a> ReadView<'a> {
    /// `tick` comes from [`GroupMeta::tick_of`].
    pub fn new(group: &'a ReplicaState, meta: &GroupMeta, tick: u64) -> Self {
        let as_of = (tick != PRESENT).then_some(AsOf {
            generation: meta.generation,
            tick,
        });
        // A row and its old version must be seen together, so the view is taken between entries.
        let applying = as_of.map(|_| group.applying.lock());
        let view = group.engine.view();
        let applying = applying.filter(|_| !view.is_frozen());
        Self {
            view,
            as_of,
            _applying: applying,
        }
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        let latest = self.view.get(key)?;
        let Some(as_of) = self.as_of else {
            return Ok(latest);
        };
        if let Some(row) = latest.filter(|row| is_written_by(row, as_of.tick)) {
            return Ok(Some(row));
        }
        let mut old = self.old_versions(as_of, &KeyRange::prefix(key), false);
        Ok(old.next().transpose()?.map(|(_, row)| row))
    }

    /// The old versions that were current at `as_of`, under the keys of their rows.
    fn old_versions(&self, as_of: AsOf, span: &KeyRange, reverse: bool) -> Pairs<'_> {
        // The tick after a key can take it past a bound that is the key and one more byte.
        let wider = KeyRange {
            start: span.start.clone(),
            end: span.end.as_ref().map(|end| [end, &[0xff][..]].concat()),
        };
        let prefix = keys::old_versions(as_of.generation);
        let versions = self.view.range(&wider.under(&prefix), reverse);
        let span = span.clone();
        Box::new(versions.filter_map(move |pair| {
            let (key, row) = match pair {
                Ok(pair) => pair,
                Err(cause) => return Some(Err(cause)),
            };
            let row_key = &key[prefix.len()..key.len() - 8];
            let replaced_at = keys::last_number(&key);
            let was_current = replaced_at > as_of.tick && is_written_by(&row, as_of.tick);
            (was_current && span.contains(row_key)).then(|| Ok((Slice::new(row_key), row)))
        }))
    }

    /// The rows of a span in order. In the past, that is a merge of the latest versions that are
    /// old enough with the old versions.
    pub fn range(&self, span: &KeyRange, reverse: bool) -> Pairs<'_> {
        let latest = self.view.range(span, reverse);
        let Some(as_of) = self.as_of else {
            return latest;
        };
        let is_visible = move |pair: &io::Result<(Slice, Slice)>| {
            pair.as_ref()
                .map_or(true, |(_, row)| is_written_by(row, as_of.tick))
        };
        let mut latest = latest.filter(is_visible).peekable();
        let mut old = self.old_versions(as_of, span, reverse).peekable();
        Box::new(std::iter::from_fn(move || {
            match (latest.peek(), old.peek()) {
                (Some(Ok((a, _))), Some(Ok((b, _)))) if (b < a) != reverse => old.next(),
                (None, _) | (_, Some(Err(_))) => old.next(),
                _ => latest.next(),
            }
        }))
    }
}
