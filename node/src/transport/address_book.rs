//! Where to reach each node.
//!
//! That is the address in the cluster's state, unless the node has called from another. A node on a
//! new address must be reached there before the meta group can record the change. So must a node
//! that this one forgot in a power cut, which undoes what was applied and keeps the log: its vote
//! may be needed to apply that again.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tonic::transport::Channel;
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::peer::peer_client::PeerClient;
use withy_store::faults;

use crate::cluster::{View, ViewCache};
use crate::context::Context;

pub(crate) struct AddressBook {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    moved: RwLock<HashMap<NodeId, Moved>>,
}

/// A node that called from another address than the cluster's state has for it.
struct Moved {
    /// What the state had. Once it has something else, that is newer.
    listed: Option<String>,
    actual: String,
}

/// Where the cluster's state says that other nodes reach this one.
fn listed_address(view: &View, node: NodeId) -> Option<&str> {
    let node = view.state.nodes.get(&node.0)?;
    Some(if node.peer_address.is_empty() {
        &node.address
    } else {
        &node.peer_address
    })
}

impl AddressBook {
    pub fn new(context: Arc<Context>, view: Arc<ViewCache>) -> Self {
        Self {
            context,
            view,
            moved: RwLock::default(),
        }
    }

    pub(super) fn address_of(&self, node: NodeId) -> Result<String> {
        let view = self.view.get();
        let listed = listed_address(&view, node);
        let address = match self.moved.read().get(&node) {
            Some(moved) if moved.listed.as_deref() == listed && !view.was_removed(node) => {
                Some(moved.actual.clone())
            }
            _ => listed.map(str::to_owned),
        };
        let address =
            address.ok_or_else(|| Error::new(Reason::Unreachable, "it is not in the cluster"))?;
        if faults::is_enabled()
            && let Some(relay) = faults::setting(&self.context.folder, &format!("via-{address}"))
        {
            return Ok(relay);
        }
        Ok(address)
    }

    /// A client of a node, with a connection of its own.
    pub fn dial(&self, node: NodeId) -> Result<PeerClient<Channel>> {
        let address = self.address_of(node)?;
        let channel = withy_client::open_channel(&address, self.context.settings.tls())?;
        Ok(PeerClient::new(channel).max_decoding_message_size(usize::MAX))
    }

    /// Notes the address that a node gave when it called.
    pub(super) fn note(&self, node: NodeId, address: &str) {
        let mut moved = self.moved.write();
        let view = self.view.get();
        let listed = listed_address(&view, node);
        if listed == Some(address) || address.is_empty() {
            moved.remove(&node);
        } else {
            moved.insert(
                node,
                Moved {
                    listed: listed.map(str::to_owned),
                    actual: address.to_owned(),
                },
            );
        }
    }
}
