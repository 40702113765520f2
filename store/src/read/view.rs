//! Multi-version reads: a group's rows as they are, or as they were at a snapshot's tick.
//!
//! Only the latest version of a row lies under the row's key. While a snapshot is pinned, a write
//! keeps the version that it replaces, under the key and its own tick. So the version that was
//! current at a tick is the one that was written by then and, if at all, replaced later.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use withy_model::{Index, KeyRange, SnapshotId, Table, TableId, stored};

use crate::engine::{Pairs, Slice, View};
use crate::error::GroupError;
use crate::group::feed::Changes;
use crate::group::{ApplyState, ReplicaState};
use crate::keys;

pub(crate) struct ReadView<'a> {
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
    /// Whether nothing was written since.
    is_latest: bool,
}

struct OldVersion {
    /// The engine's key of its row.
    key: Slice,
    row: Slice,
    replaced_at: u64,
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
    /// A view of a table or a local index at `snapshot`, or with none of the present.
    pub fn new(
        group: &'a ReplicaState,
        snapshot: Option<SnapshotId>,
        table: TableId,
    ) -> Result<Self, GroupError> {
        let mut view = Self {
            view: group.engine.view(),
            as_of: None,
            _applying: None,
        };
        let Some(snapshot) = snapshot else {
            return Ok(view);
        };
        // A row and its old version must be seen together.
        if !view.view.is_frozen() {
            view._applying = Some(group.applying.lock());
        }
        // An entry publishes its pins, then its clock, and then its rows. They are read in reverse.
        let clock = group.stamped.load(Ordering::SeqCst);
        let meta = group.meta();
        view.as_of = Some(AsOf {
            generation: meta.pins.generation,
            tick: meta.pins.tick_of(snapshot, table, clock)?,
            is_latest: snapshot.tick.is_some_and(|tick| clock <= tick),
        });
        Ok(view)
    }

    /// The past that differs from the view's present, if one is read.
    fn past(&self) -> Option<AsOf> {
        self.as_of.filter(|it| !it.is_latest)
    }

    /// The rows of a span in order. It also adds to `later` each key that it passes, and that was
    /// written after the view's tick, in as far as any open snapshot can tell.
    pub fn for_each(
        &self,
        span: &KeyRange,
        later: &mut Changes,
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut note = |key: &[u8], tick: u64| {
            let last = later.entry(key.to_vec()).or_default();
            *last = tick.max(*last);
        };
        let mut passed = span.clone();
        let mut newer = Vec::new();
        for pair in self.merged(span, false, |key, tick| newer.push((key, tick))) {
            let (key, row) = pair?;
            if visit(&key, &row).is_break() {
                passed.end = Some(key.to_vec());
                break;
            }
        }
        let Some(as_of) = self.past() else {
            return Ok(());
        };
        for (key, tick) in newer.iter().filter(|(key, _)| passed.contains(key)) {
            note(key, *tick);
        }
        for version in self.old_versions(as_of, &passed, false) {
            let version = version?;
            note(&version.key, version.replaced_at);
        }
        Ok(())
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        let latest = self.view.get(key)?;
        let Some(as_of) = self.past() else {
            return Ok(latest);
        };
        if let Some(row) = latest.filter(|row| is_written_by(row, as_of.tick)) {
            return Ok(Some(row));
        }
        // Of the versions that were replaced after the tick, only the first can be older than it.
        let later = KeyRange {
            start: keys::old_version(as_of.generation, key, as_of.tick + 1),
            end: Some(keys::old_version(as_of.generation, key, u64::MAX)),
        };
        let first = self.view.range(&later, false).next().transpose()?;
        let first = first.filter(|(found, _)| found.len() == later.start.len());
        let row = first.map(|(_, row)| row);
        Ok(row.filter(|row| is_written_by(row, as_of.tick)))
    }

    /// The old versions that were replaced after `as_of`.
    fn old_versions(
        &self,
        as_of: AsOf,
        span: &KeyRange,
        reverse: bool,
    ) -> impl Iterator<Item = io::Result<OldVersion>> + use<'_, 'a> {
        // The tick after a key can take it past a bound that is the key and one more byte.
        let wider = KeyRange {
            start: span.start.clone(),
            end: span.end.as_ref().map(|end| [end, &[0xff][..]].concat()),
        };
        let prefix = keys::old_versions(as_of.generation);
        let versions = self.view.range(&wider.under(&prefix), reverse);
        let span = span.clone();
        versions.filter_map(move |pair| {
            let (key, row) = match pair {
                Ok(pair) => pair,
                Err(cause) => return Some(Err(cause)),
            };
            let row_key = &key[prefix.len()..key.len() - 8];
            let replaced_at = keys::last_number(&key);
            (replaced_at > as_of.tick && span.contains(row_key)).then(|| {
                Ok(OldVersion {
                    key: Slice::new(row_key),
                    row,
                    replaced_at,
                })
            })
        })
    }

    /// The rows of a span in order.
    pub fn range(&self, span: &KeyRange, reverse: bool) -> Pairs<'_> {
        self.merged(span, reverse, |_, _| {})
    }

    /// In the past, a span is a merge of the latest versions that are old enough with the old
    /// versions. `on_newer` gets the key and the tick of each latest version that is left out.
    fn merged<'v>(
        &'v self,
        span: &KeyRange,
        reverse: bool,
        mut on_newer: impl FnMut(Slice, u64) + 'v,
    ) -> Pairs<'v> {
        let latest = self.view.range(span, reverse);
        let Some(as_of) = self.past() else {
            return latest;
        };
        let is_visible = move |pair: &io::Result<(Slice, Slice)>| match pair {
            Ok((key, row)) if !is_written_by(row, as_of.tick) => {
                on_newer(key.clone(), stored::split(row).map_or(0, |(tick, _)| tick));
                false
            }
            _ => true,
        };
        let current = move |version: io::Result<OldVersion>| match version {
            Ok(it) => is_written_by(&it.row, as_of.tick).then_some(Ok((it.key, it.row))),
            Err(cause) => Some(Err(cause)),
        };
        let mut latest = latest.filter(is_visible).peekable();
        let old = self.old_versions(as_of, span, reverse);
        let mut old = old.filter_map(current).peekable();
        Box::new(std::iter::from_fn(move || {
            match (latest.peek(), old.peek()) {
                (Some(Ok((a, _))), Some(Ok((b, _)))) if (b < a) != reverse => old.next(),
                (None, _) | (_, Some(Err(_))) => old.next(),
                _ => latest.next(),
            }
        }))
    }
}
