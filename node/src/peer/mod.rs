//! Calls between nodes.

mod calls;
mod handshake;
mod link;
mod network;
mod service;
mod snapshot;

use std::collections::HashMap;

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use withy_model::NodeId;

pub(crate) use network::Network;
pub(crate) use service::server;

/// What a node keeps about its dealings with others.
#[derive(Default)]
pub(crate) struct Peers {
    links: RwLock<HashMap<NodeId, link::Queue>>,
    /// When a stranger's call was last logged.
    complained: Mutex<Option<Instant>>,
    /// The time up to which snapshots have used their allowance of bytes.
    paced_until: Mutex<Option<Instant>>,
}
