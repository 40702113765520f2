//! The cluster's state: its nodes, Raft groups, tables and tokens.
//!
//! One Raft group, the *meta group*, holds that state as a single versioned message,
//! `ClusterState`. Every node has a replica of it, and reads its copy through a [`ViewCache`]. A
//! change is a pure function that edits the message; `routing::MetaClient` commits it by
//! compare-and-swap.
//!
//! The state says what each group is *wanted* to be, and what its leader last *reported*. Leaders
//! work to close the gap, as in a Kubernetes reconciliation loop.

pub(crate) mod alter;
pub(crate) mod catalog;
mod extent;
pub(crate) mod functions;
pub(crate) mod indexes;
pub(crate) mod level;
mod live_tokens;
pub(crate) mod members;
pub(crate) mod moves;
pub(crate) mod orders;
mod report;
mod request_key;
pub(crate) mod reshapes;
pub(crate) mod retention;
mod rights;
pub(crate) mod serials;
pub(crate) mod stand_ins;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod tokens;
pub(crate) mod truncate;
mod view;
mod view_cache;
pub(crate) mod views;

mod first_state;

pub use self::extent::Extent;
pub(crate) use self::first_state::first_state;
pub(crate) use self::live_tokens::LiveTokens;
pub(crate) use self::report::{ClusterReport, Detail};
pub(crate) use self::request_key::RequestKey;
pub use self::rights::TableRights;
pub(crate) use self::view::{View, node_name};
pub(crate) use self::view_cache::ViewCache;
