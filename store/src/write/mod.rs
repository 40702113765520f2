//! Evaluating operations on rows, and putting their results into the batch of a log entry.
//!
//! An operation is first worked out in memory as a [`RowEffect`], and written only if nothing
//! refuses it. The result depends on the log entry and the group's state alone, so every replica
//! gets the same.

pub(crate) mod answer;
pub(crate) mod block;
pub(crate) mod dry_run;
mod effect;
mod entry_writer;
mod evaluation;
mod history;
pub(crate) mod obstacles;
mod target;
mod unique;

pub(crate) use self::effect::RowEffect;
pub use self::effect::digest;
pub(crate) use self::entry_writer::{ApplyEffects, EntryWriter, GlobalEntry, RequestResult};
pub(crate) use self::evaluation::EvaluatedBatch;
pub use self::evaluation::too_many_rows;
pub(crate) use self::history::HistoryWriter;
pub(crate) use self::target::{Target, targets};
