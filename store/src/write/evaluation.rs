//! Evaluating operations that succeed or fail together, before anything is written and in bounded
//! memory.

use std::collections::HashMap;
use std::io;

use withy_model::{Error, Index, Result, Table, limits, stored};
use withy_proto::store::{self, Answer, Operation};

use super::answer::{refuse_on_error, returned_bytes};
use super::{RowEffect, Target};
use crate::engine::Slice;
use crate::error::damaged;

/// The limit on the old rows, the new rows and the index entries of one group's part of a
/// transaction.
const TOUCHED_BYTES: usize = 128 << 20;

/// What some operations would do if they were applied together.
pub(crate) struct EvaluatedBatch<'a> {
    /// One for each key.
    pub effects: Vec<RowEffect<'a>>,
    /// One for each operation.
    pub answers: Vec<Answer>,
}

/// Where one key stands in an [`EvaluatedBatch`].
struct KeyPositions {
    effect: usize,
    /// The answer to the last operation on the key, which takes the refusal of an index.
    last_answer: usize,
}

/// The refusal of a transaction whose reads return too much.
pub fn too_many_rows() -> Error {
    Error::limit("the rows that the transaction returns are over the limit of 16 MiB")
}

fn too_much_touched() -> Error {
    Error::limit(
        "the rows and index entries that the transaction touches are over the limit of 128 MiB",
    )
}

/// Strips a stored entry of a global index down to the key of its row. A transaction needs no more
/// of an old entry, whose included columns may be large.
fn owner_only(entries: &Table, key: &[u8], entry: &[u8]) -> Result<Slice> {
    let (tick, body) = stored::split(entry)?;
    let mut cells = Vec::new();
    entries.decode_into(key, body, |position| position == Index::OWNER, &mut cells)?;
    Ok(stored::join(tick, &entries.reencode_body(&cells)).into())
}

impl<'a> EvaluatedBatch<'a> {
    /// Evaluates the operations in order. `read` gives the stored row under an engine key.
    pub fn new(
        targets: Vec<Target<'a>>,
        operations: &[Operation],
        read: impl Fn(&[u8]) -> io::Result<Option<Slice>>,
    ) -> io::Result<Self> {
        let mut effects = Vec::new();
        let mut answers = Vec::new();
        let mut output_bytes = 0;
        let mut touched_bytes = 0;
        let mut keys = HashMap::new();
        for (target, operation) in targets.into_iter().zip(operations) {
            let positions =
                keys.entry((target.table.id(), &operation.key))
                    .or_insert(KeyPositions {
                        effect: effects.len(),
                        last_answer: answers.len(),
                    });
            positions.last_answer = answers.len();
            let is_new_key = positions.effect == effects.len();
            if is_new_key {
                let mut old = read(&target.row_key(&operation.key))?;
                if target.table.index_of().is_some() {
                    old = old
                        .map(|entry| owner_only(target.table, &operation.key, &entry))
                        .transpose()
                        .map_err(damaged)?;
                }
                touched_bytes += old.as_ref().map_or(0, |row| row.len());
                effects.push(RowEffect::new(target, operation, old));
            }
            let effect = &mut effects[positions.effect];
            let mut answer = Answer {
                number: operation.number,
                ..Answer::default()
            };
            let result = effect.perform(operation, &mut answer);
            refuse_on_error(&mut answer, result)?;
            output_bytes += returned_bytes(&answer);
            touched_bytes += effect.new_bytes();
            answers.push(answer);
            if output_bytes > limits::REQUEST_BYTES {
                return Ok(Self::refused(operations, too_many_rows()));
            }
            if touched_bytes > TOUCHED_BYTES {
                return Ok(Self::refused(operations, too_much_touched()));
            }
        }
        for positions in keys.into_values() {
            let effect = &mut effects[positions.effect];
            let answer = &mut answers[positions.last_answer];
            if answer.refusal.is_none() {
                refuse_on_error(answer, effect.derive_index_changes())?;
            }
            touched_bytes += effect.index_bytes();
            if touched_bytes > TOUCHED_BYTES {
                return Ok(Self::refused(operations, too_much_touched()));
            }
        }
        Ok(Self { effects, answers })
    }

    /// No effects, and the same refusal for every operation.
    fn refused(operations: &[Operation], error: Error) -> Self {
        let answer = |it: &Operation| Answer {
            number: it.number,
            refusal: Some(error.clone().into()),
            ..Answer::default()
        };
        Self {
            effects: Vec::new(),
            answers: operations.iter().map(answer).collect(),
        }
    }

    pub fn global_changes(&self) -> Vec<store::Change> {
        self.effects
            .iter()
            .flat_map(RowEffect::global_changes)
            .collect()
    }

    /// The size of the rows in the answers.
    pub fn returned_bytes(&self) -> usize {
        self.answers.iter().map(returned_bytes).sum()
    }
}
