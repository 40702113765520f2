//! The Raft logs of a node's replicas.
//!
//! All logs share one series of append-only files, the *segments*. One thread writes them, so that
//! all groups share each sync (group commit). An index in memory says where each record lies.
//!
//! To *cut* a log is to compact it: its oldest entries go, once the synced rows have their effects.

mod index;
mod memory;
mod record;
mod replica_log;
mod segments;
mod shared;
mod writer;

pub(crate) use self::record::{Kind, Record};
pub use self::replica_log::Log;
pub(crate) use self::shared::Logs;
