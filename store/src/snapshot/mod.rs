//! Raft snapshots: all of a group's keys at one applied entry, as a sequence of chunks.
//!
//! None is kept. A sender reads the engine when a replica needs one. A receiver writes it to a
//! file, which it renames and syncs before it touches any row. So an install that a crash cut short
//! is done again at the next start.

pub(crate) mod chunks;
mod export;
mod folder;
mod overlap;
mod spool;

pub use self::export::Export;
pub use self::folder::SnapshotData;
pub(crate) use self::folder::SnapshotFolder;
pub(crate) use self::overlap::overlapped_group;
pub use self::spool::Spool;
