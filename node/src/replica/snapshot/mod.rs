//! Raft snapshots: copying a group's whole state to a replica that is new or far behind.
//!
//! Not to be confused with the snapshots that readers open, which `gateway::snapshots` has. A copy
//! goes over a connection of its own, at a bounded rate and in bounded memory. The receiver spools
//! it to a file, and installs it only when it is whole.

mod pace;
mod receiver;
mod sender;

pub(crate) use self::receiver::SnapshotReceiver;
pub(crate) use self::sender::SnapshotSender;
