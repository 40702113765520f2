//! Replaying a table's changes on its shadow, an *interval* of ticks at a time.
//!
//! An interval takes two passes. The first deletes the rows that give up a key or a unique value, and the
//! second puts each row as the interval leaves it. So two rows that trade values never meet, and any that
//! do meet had those values at the same time. An interval's end is logged before it is begun, so that a
//! successor takes just the same again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use withy_model::{Conversion, Converted, Error, KeyRange, Reason, Result, Table};
use withy_proto::store::Operation;
use withy_proto::store::operation::Action;
use withy_proto::v1::Condition;
use withy_store::faults;

use super::work::{Halt, Work, key_taken, unfit};
use crate::cluster::RequestKey;
use crate::gateway::write;
use crate::watch::{Change, Merge, Place};

/// An interval has no more changes than this, unless it is a single tick. That has each row only once, and
/// so can be replayed in parts.
const CHUNK_BYTES: usize = 1 << 20;
/// What a change counts for beside its rows.
const CHANGE_BYTES: usize = 256;

/// The changes with ticks above `from`, up to and with `to`.
struct Changes {
    merge: Merge,
    read: std::vec::IntoIter<Change>,
    to: u64,
    has_ended: bool,
}

impl Changes {
    fn new(work: &Work<'_>, from: u64, to: u64) -> Self {
        let histories = work.parts.histories.clone();
        let start = Place::after_tick(from);
        Self {
            merge: Merge::new(histories, work.source_id(), KeyRange::default(), start, to),
            read: Vec::new().into_iter(),
            to,
            has_ended: false,
        }
    }

    /// The next changes, up to the first with which they are over the limit. Returns whether they are.
    async fn chunk(&mut self) -> Result<(Vec<Change>, bool)> {
        let mut chunk = Vec::new();
        let mut bytes = 0;
        while bytes <= CHUNK_BYTES {
            match self.read.next() {
                Some(change) if change.place.tick <= self.to => {
                    let rows = change.old.iter().chain(&change.new);
                    bytes += CHANGE_BYTES
                        + change.place.key.len()
                        + rows.map(|it| it.1.len()).sum::<usize>();
                    chunk.push(change);
                }
                _ if self.has_ended => break,
                _ => {
                    let batch = self.merge.next().await?;
                    self.has_ended = batch.end.tick > self.to;
                    self.read = batch.changes.into_iter();
                }
            }
        }
        Ok((chunk, bytes > CHUNK_BYTES))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Deletes,
    Puts,
}

/// Replays the next interval toward `goal`, which all groups must have passed or can promise.
pub(super) async fn advance(work: &mut Work<'_>, goal: u64) -> Result<(), Halt> {
    let from = work.job.tick.unwrap_or_default();
    let is_repeat = work.job.next_tick > from;
    let mut to = if is_repeat { work.job.next_tick } else { goal };
    let (mut first, mut is_long) = Changes::new(work, from, to).chunk().await?;
    let Some((earliest, latest)) = first.first().zip(first.last()) else {
        work.job.tick = Some(to);
        return Ok(());
    };
    if is_long {
        to = earliest.place.tick.max(latest.place.tick - 1);
        is_long = to == latest.place.tick;
        first.retain(|change| change.place.tick <= to);
    }
    checkpoint(work, from, to).await?;
    for pass in [Pass::Deletes, Pass::Puts] {
        if is_long {
            let mut changes = Changes::new(work, from, to);
            let mut has_more = true;
            while has_more {
                let chunk;
                (chunk, has_more) = changes.chunk().await?;
                apply(work, pass, &chunk, is_repeat).await?;
            }
        } else {
            apply(work, pass, &first, is_repeat).await?;
        }
        work.pause_for_test("reshape-replay").await;
    }
    Ok(checkpoint(work, to, to).await?)
}

async fn checkpoint(work: &mut Work<'_>, tick: u64, next_tick: u64) -> Result<()> {
    let edited = work.edit(|_, job| {
        job.tick = Some(tick);
        job.next_tick = next_tick;
        Ok(())
    });
    edited.await
}

/// The first and the last change of each row.
fn by_row(chunk: &[Change]) -> BTreeMap<&Bytes, (&Change, &Change)> {
    let mut rows = BTreeMap::new();
    for change in chunk {
        match rows.entry(&change.place.key) {
            Entry::Vacant(new) => drop(new.insert((change, change))),
            Entry::Occupied(known) => known.into_mut().1 = change,
        }
    }
    rows
}

/// Whether a put of `new` replaces `old`, and leaves its unique values where they are.
fn stays_in_place(target: &Table, old: &Converted, new: &Converted) -> bool {
    let mut unique = target.unique_indexes().flat_map(|index| index.inputs());
    old.key == new.key && unique.all(|&it| old.values[it] == new.values[it])
}

/// With `is_repeat`, a key that is taken may be so by the very row that is put.
async fn apply(work: &Work<'_>, pass: Pass, chunk: &[Change], is_repeat: bool) -> Result<(), Halt> {
    let source = work.source()?;
    let target = &*work.target;
    let conversion = Conversion::new(&source, target)?;
    let mut operations = Vec::new();
    let mut source_keys = Vec::new();
    for (key, (first, last)) in by_row(chunk) {
        // A row that did not suit the target was never in it.
        let old = first
            .old
            .as_ref()
            .and_then(|(_, body)| conversion.convert(key, body).ok());
        let new = last
            .new
            .as_ref()
            .map(|(_, body)| conversion.convert(key, body));
        let new = new
            .transpose()
            .map_err(|cause| unfit(&source, key, cause))?;
        let stays = old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| stays_in_place(target, old, new));
        let operation = match (pass, old, new) {
            _ if stays && faults::is_planted("stale-copy") => continue,
            (Pass::Deletes, Some(old), _) if !stays => Operation {
                key: old.key.into(),
                action: Some(Action::Delete(true)),
                ..Operation::default()
            },
            (Pass::Puts, _, Some(new)) => Operation {
                key: new.key.into(),
                action: Some(Action::Put(new.body.into())),
                condition: (!stays && !is_repeat).then(|| Condition {
                    exists: Some(false),
                    ..Condition::default()
                }),
                copied_version: last.place.tick,
                ..Operation::default()
            },
            _ => continue,
        };
        operations.push(operation);
        source_keys.push(key);
    }
    if operations.is_empty() || !work.copies() {
        return Ok(());
    }
    let build = |current: &Table| match current.version() == target.version() {
        true => Ok(operations.clone()),
        false => Err(Error::new(
            Reason::Refused,
            "the shadow has another definition",
        )),
    };
    let key = RequestKey::new(None, "", Vec::new);
    let results = write::write_built(&work.parts.gateway, target.id(), Some(key), &build).await?;
    for ((result, operation), key) in results.into_iter().zip(&operations).zip(source_keys) {
        let Err(error) = result else { continue };
        return Err(match error.reason {
            Reason::ConditionFailed => unfit(&source, key, key_taken(target, &operation.key)),
            _ if error.is_index_refusal() => unfit(&source, key, error),
            _ => error.into(),
        });
    }
    Ok(())
}
