//! Combined attempts: several transactions that would conflict share one two-phase commit.
//!
//! They take *turns*. A participant evaluates each turn on the writes of those before it, as if all
//! were going to commit, and stops at the first that is refused or must wait for an attempt of its
//! own. The home then commits the turns up to the first that any group stopped at.
//!
//! Whether a turn stops depends only on its own keys, which are locked. So a prepare that is
//! repeated, even in parts after a split, stops no later than the intents of the first one allow.

use std::collections::HashMap;
use std::io;

use withy_model::stored;
use withy_proto::store::operation::Action;
use withy_proto::store::{Answer, Operation};

use crate::engine::Slice;
use crate::write::{EntryWriter, EvaluatedBatch, RowEffect, Target};

/// A later turn stops at a row over this size, since an intent holds the row once for each turn.
const TURN_ROW_BYTES: usize = 8 << 10;

/// What a participant's operations would do.
pub(super) struct Turns<'a> {
    /// In order of turn. Each key that has one is to be locked.
    pub effects: Vec<(u32, RowEffect<'a>)>,
    /// One for each operation.
    pub answers: Vec<Answer>,
}

/// Whether the operation's result holds the version of its row, which an earlier turn's write does
/// not have yet.
fn needs_version(operation: &Operation) -> bool {
    let condition = operation.condition.as_ref();
    matches!(operation.action, Some(Action::Read(_)))
        || condition.is_some_and(|it| it.version.is_some())
}

fn is_large(effect: &RowEffect<'_>) -> bool {
    let old_bytes = effect.old.as_ref().map_or(0, |row| row.len());
    old_bytes.max(effect.new_bytes()) > TURN_ROW_BYTES
}

/// `operations` are in order of turn.
pub(super) fn evaluate<'a>(
    writer: &mut EntryWriter<'a>,
    targets: Vec<Target<'a>>,
    operations: &[Operation],
) -> io::Result<Turns<'a>> {
    let first_turn = operations.partition_point(|it| it.turn == 0);
    let mut targets = targets.into_iter();
    let first_targets = targets.by_ref().take(first_turn).collect();
    let first = writer.evaluate(first_targets, &operations[..first_turn])?;
    let mut turns = Turns {
        effects: first.effects.into_iter().map(|it| (0, it)).collect(),
        answers: first.answers,
    };
    let mut written = HashMap::<Vec<u8>, Option<Slice>>::new();
    let mut noted = 0;
    for turn in operations[first_turn..].chunk_by(|a, b| a.turn == b.turn) {
        if turns.answers.iter().any(|it| it.refusal.is_some()) {
            break;
        }
        for (_, effect) in &turns.effects[noted..] {
            if let Some(new) = &effect.new {
                let row = new.as_ref().map(|body| stored::join(0, body).into());
                written.insert(effect.target.row_key(&effect.key), row);
            }
        }
        noted = turns.effects.len();
        let targets: Vec<_> = targets.by_ref().take(turn.len()).collect();
        let lacks_version = targets.iter().zip(turn).any(|(target, operation)| {
            needs_version(operation) && written.contains_key(&target.row_key(&operation.key))
        });
        let read = |key: &[u8]| match written.get(key) {
            Some(row) => Ok(row.clone()),
            None => writer.read(key),
        };
        let EvaluatedBatch {
            effects,
            mut answers,
        } = EvaluatedBatch::new(targets.clone(), turn, read)?;
        writer.note_tables(&targets, &mut answers);
        let must_wait = lacks_version || effects.iter().any(is_large);
        for mut effect in effects {
            if must_wait {
                effect.new = None;
            }
            turns.effects.push((turn[0].turn, effect));
        }
        if must_wait {
            break;
        }
        turns.answers.extend(answers);
    }
    let untried = &operations[turns.answers.len()..];
    turns.answers.extend(untried.iter().map(|it| Answer {
        number: it.number,
        again: true,
        ..Answer::default()
    }));
    Ok(turns)
}
