//! Filling in the answer to an operation.

use std::io;

use withy_model::{Reason, Result, stored};
use withy_proto::store::Answer;

use crate::error::damaged;

/// Stands for the tick in the answer to a write, until [`set_tick`] gives it one.
pub(super) const TICK_PENDING: u64 = 1;

/// Makes the answer a refusal if `result` is an error.
///
/// An internal error means damaged data, which other replicas may not have. As a refusal it would
/// make the replicas differ, so it is a local fault.
pub(crate) fn refuse_on_error(answer: &mut Answer, result: Result<()>) -> io::Result<()> {
    let Err(error) = result else {
        return Ok(());
    };
    if error.reason == Reason::Internal {
        return Err(damaged(error));
    }
    answer.refusal = Some(error.into());
    answer.tick = 0;
    answer.row = None;
    Ok(())
}

/// Gives the answer to a write its tick, and so the row that it echoes. It leaves others alone.
pub(crate) fn set_tick(answer: &mut Answer, tick: u64) {
    if answer.tick != TICK_PENDING {
        return;
    }
    answer.tick = tick;
    if let Some(row) = &mut answer.row {
        row.value = stored::join(tick, &row.value).into();
    }
}

/// The size of the row that an answer returns.
pub(super) fn returned_bytes(answer: &Answer) -> usize {
    answer.row.as_ref().map_or(0, |row| row.value.len())
}
