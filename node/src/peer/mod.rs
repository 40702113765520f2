//! Calls between nodes.

mod cadence;
mod calls;
mod greeting;
mod handshake;
mod link;
mod network;
mod pace;
mod reads;
mod sender_clock;
mod service;
mod snapshot;

use std::collections::HashMap;

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;
use tonic::transport::Channel;
use withy_model::NodeId;
use withy_proto::peer::Greeting;

pub(crate) use handshake::in_protocol;
pub(crate) use network::Network;
pub(crate) use service::server;

/// What a node keeps about its dealings with others.
#[derive(Default)]
pub(crate) struct Peers {
    links: RwLock<HashMap<NodeId, link::Queue>>,
    /// The connections for queries, each with its address.
    bulk: Mutex<HashMap<NodeId, (String, Channel)>>,
    /// For nodes that called from another address than the meta group has: that one, if any, and the new one.
    moved: RwLock<HashMap<NodeId, (Option<String>, String)>>,
    /// The answer to a greeting that had the highest version.
    pub newest_greeting: RwLock<Greeting>,
    /// When a stranger's call was last logged.
    complained: Mutex<Option<Instant>>,
    /// How many calls this node has made to others.
    pub calls: Counter,
    /// Shared by the snapshots that are no part of a job.
    pace: pace::Pace,
}
