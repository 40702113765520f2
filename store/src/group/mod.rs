//! The state of this node's replica of one group: what it owns, how far it has applied its log, and
//! what it keeps in memory to answer quickly.

mod audit;
pub(crate) mod dues;
pub(crate) mod feed;
pub(crate) mod history;
pub(crate) mod locks;
mod meta;
mod pins;
pub(crate) mod recent;
mod request_index;
pub(crate) mod spans;
mod state;
pub(crate) mod usage;

pub use self::meta::GroupMeta;
pub(crate) use self::meta::{decode_tables, known_level};
pub use self::pins::{Pins, expired, not_covered};
pub(crate) use self::state::{ApplyState, ReplicaState};
