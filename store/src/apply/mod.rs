//! Applying a group's committed log entries to its state.
//!
//! Each entry becomes one atomic batch of the engine, which includes the entry's id. So after a
//! crash the rows are as they were at some entry, and Raft goes on from there. Applying is
//! deterministic: its result depends on the entry and the group's state alone.
//!
//! An entry either holds writes, or is a command that may change the group's metadata.

mod applier;
mod catalog;
mod entry;
mod history;
mod meta_update;
mod pins;
mod request;
mod reset;
mod split;
mod sweep;
mod writes;

pub(crate) use self::applier::Applier;
pub(crate) use self::entry::DecodedEntry;
pub(crate) use self::sweep::sweep_old_versions;
