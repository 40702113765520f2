//! The state of this node's replica of one group: what it owns, how far it has applied its log, and
//! what it keeps in memory to answer quickly.

mod audit;
pub(crate) mod locks;
mod meta;
mod request_index;
pub(crate) mod spans;
mod state;
pub(crate) mod usage;

pub use self::meta::{GroupMeta, expired};
pub(crate) use self::meta::{PRESENT, decode_tables, known_level};
pub(crate) use self::state::{ApplyState, ReplicaState};
