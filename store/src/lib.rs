//! What a node keeps on disk: the row engine, the Raft log, and each group's state machine. It uses
//! no network.
//!
//! An `io::Error` from here is a local fault, after which the node must stop. A refusal is a value,
//! usually a [`GroupError`].
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `error`, `keys`, `folders` | Errors, the engine's keys, the parts of a node's folder |
//! | [`faults`] | Fault injection for tests |
//! | [`cluster_state`] | Changes to the meta group's state |
//! | `raft_types` | openraft's types and their encodings |
//! | `disk` | Accounting for free space |
//! | `engine` | The ordered map on disk |
//! | `clearing` | Garbage collection of rows that no group owns |
//! | `log` | The Raft logs |
//! | [`migration`] | Upgrading a folder of format 1 |
//! | `group` | The state of one replica of a group |
//! | `read` | Gets, scans and histories |
//! | `write` | Evaluating operations, and putting their rows into a batch |
//! | `txn` | A group's steps in two-phase commit |
//! | `handle` | [`Group`], the public face of a replica |
//! | `span_source` | What a cache reads and follows of a replica |
//! | `replicas` | The registry of the node's replicas |
//! | `apply` | Applying log entries |
//! | `snapshot` | Sending and installing Raft snapshots |
//! | `store` | [`Store`], which opens all of these |
//! | [`raft`] | The state machine that openraft drives |
//!
//! Some words recur:
//!
//! - A *tick* is a value of a group's hybrid logical clock. A row's version is the tick of its last
//!   write.
//! - A *pin* is a group's note of an open read snapshot, for which it keeps old versions of rows.
//! - A transaction's *home* is the group that owns its first key, the *home key*. The transaction
//!   record lies with that key.
//! - A *level* is a version of the protocol between nodes.
//! - A *span* is a range of keys.

mod apply;
mod clearing;
pub mod cluster_state;
mod disk;
mod engine;
mod error;
pub mod faults;
mod folders;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod handle;
mod keys;
mod log;
pub mod migration;
pub mod raft;
mod raft_types;
mod read;
mod replicas;
mod snapshot;
mod span_source;
mod store;
#[cfg(test)]
mod tests;
mod txn;
mod write;

pub use disk::{Disk, Reservation};
pub use engine::{EngineKind, Options};
pub use error::GroupError;
pub use folders::FORMAT;
pub use group::feed::{Changes, Feed};
pub use group::{GroupMeta, Pins, expired, not_covered};
pub use handle::Group;
pub use log::Log;
pub use raft::state_machine::StateMachine;
pub use read::{DUE_ROWS, cursor_expired};
pub use snapshot::{Export, SnapshotData, Spool};
pub use span_source::{SpanSource, SpanVersion};
pub use store::Store;
pub use txn::is_bare;
pub use write::obstacles::Rivals;
pub use write::{digest, too_many_rows};
