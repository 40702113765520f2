//! The default engine: fjall's LSM tree, with no journal.
//!
//! The Raft log is the write-ahead log, so a batch goes to the memtable alone and a sync flushes
//! that. A batch never spans two memtables, so a crash keeps each whole. withy runs the flushes and
//! compactions itself, since fjall's workers would write whether or not the disk has room.
//!
//! In this module a *table* is one of the tree's sorted files (an SSTable), a *level* is one of the
//! tree's, and a *version* is one set of tables.

mod compaction;
mod engine;
mod error;
mod flush;
mod gaps;
mod reclaim;
mod tree;
mod views;

pub(crate) use self::engine::Lsm;
pub(crate) use self::error::from_lsm_error;
