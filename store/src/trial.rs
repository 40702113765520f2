//! Operations that are taken together, worked out before anything is written and in bounded memory.

use std::collections::HashMap;
use std::io;

use withy_model::{Error, Index, Result, Table, limits, stored};
use withy_proto::store::{self, Answer, Operation};

use crate::damaged;
use crate::effect::{Effect, Target, note};
use crate::engine::Slice;

/// The old rows, the new rows and the index entries of one group's part of a transaction.
const TOUCHED_BYTES: usize = 128 << 20;

pub(crate) struct Trial<'a> {
    pub effects: Vec<Effect<'a>>,
    /// One for each operation.
    pub answers: Vec<Answer>,
}

pub fn too_many_rows() -> Error {
    Error::limit("the rows that the transaction returns are over the limit of 16 MiB")
}

/// All that a transaction needs of an index's old entry is whose it is, and its included columns may be large.
fn owner_only(entries: &Table, key: &[u8], entry: &[u8]) -> Result<Slice> {
    let ((tick, body), mut cells) = (stored::split(entry)?, Vec::new());
    entries.decode_into(key, body, |position| position == Index::OWNER, &mut cells)?;
    Ok(stored::join(tick, &entries.reencode_body(&cells)).into())
}

impl<'a> Trial<'a> {
    pub fn new(
        targets: Vec<Target<'a>>,
        operations: &[Operation],
        read: impl Fn(&[u8]) -> io::Result<Option<Slice>>,
    ) -> io::Result<Self> {
        let (mut effects, mut answers, mut returned_bytes, mut touched_bytes) = (Vec::new(), Vec::new(), 0, 0);
        let too_large =
            || Error::limit("the rows and index entries that the transaction touches are over the limit of 128 MiB");
        // For each key: its effect, and its last operation.
        let mut places = HashMap::<_, (usize, usize)>::new();
        for (place, (target, operation)) in targets.into_iter().zip(operations).enumerate() {
            let (effect, last) = places.entry((target.table.id(), &operation.key)).or_insert((effects.len(), place));
            if *effect == effects.len() {
                let mut old = read(&target.row_key(&operation.key))?;
                if target.table.index_of().is_some() {
                    old = old
                        .map(|entry| owner_only(target.table, &operation.key, &entry))
                        .transpose()
                        .map_err(damaged)?;
                }
                touched_bytes += old.as_ref().map_or(0, |row| row.len());
                effects.push(Effect::new(target, operation, old));
            }
            *last = place;
            let mut answer = Answer { number: operation.number, ..Answer::default() };
            let result = effects[*effect].perform(operation, &mut answer);
            note(&mut answer, result)?;
            returned_bytes += answer.row.as_ref().map_or(0, |row| row.value.len());
            touched_bytes += effects[*effect].new.iter().flatten().map(|body| body.len()).sum::<usize>();
            answers.push(answer);
            if returned_bytes > limits::REQUEST_BYTES {
                return Ok(Self::refused(operations, too_many_rows()));
            } else if touched_bytes > TOUCHED_BYTES {
                return Ok(Self::refused(operations, too_large()));
            }
        }
        for (effect, last) in places.into_values() {
            if answers[last].refusal.is_none() {
                note(&mut answers[last], effects[effect].finish())?;
            }
            touched_bytes += effects[effect]
                .changes
                .iter()
                .map(|it| it.key.len() + it.body.as_ref().map_or(0, Vec::len))
                .sum::<usize>();
            if touched_bytes > TOUCHED_BYTES {
                return Ok(Self::refused(operations, too_large()));
            }
        }
        Ok(Self { effects, answers })
    }

    fn refused(operations: &[Operation], error: Error) -> Self {
        let answer =
            |it: &Operation| Answer { number: it.number, refusal: Some(error.clone().into()), ..Answer::default() };
        Self { effects: Vec::new(), answers: operations.iter().map(answer).collect() }
    }

    pub fn global_changes(&self) -> Vec<store::Change> {
        self.effects.iter().flat_map(Effect::global_changes).collect()
    }
}
