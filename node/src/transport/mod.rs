//! Connections to other nodes.
//!
//! All groups share one multiplexed gRPC stream to each peer, the *link*. Raft snapshots and the
//! rows of queries use connections of their own, so that they never queue in front of Raft's
//! messages.

mod address_book;
pub(crate) mod handshake;
mod link;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tonic::transport::Channel;
use withy_model::{NodeId, Result};
use withy_proto::peer::{Call, reply};
use withy_store::GroupError;

pub(crate) use self::address_book::AddressBook;
use self::link::{Link, Outgoing};
use crate::cluster::ViewCache;
use crate::context::Context;

pub(crate) struct Transport {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    addresses: Arc<AddressBook>,
    /// The queue of each peer's link.
    links: RwLock<HashMap<NodeId, mpsc::UnboundedSender<Outgoing>>>,
    /// The connections for queries, each with the address that it was made to.
    bulk_channels: Mutex<HashMap<NodeId, (String, Channel)>>,
    /// How many calls this node has made to others.
    pub calls: Counter,
}

impl Transport {
    pub fn new(context: Arc<Context>, view: Arc<ViewCache>, addresses: Arc<AddressBook>) -> Self {
        Self {
            context,
            view,
            addresses,
            links: RwLock::default(),
            bulk_channels: Mutex::default(),
            calls: Counter::default(),
        }
    }

    /// Makes one call to another node. A call that was never sent fails with `NotLeader`, since the
    /// caller does the same in both cases: it tries another node.
    pub async fn call(
        &self,
        node: NodeId,
        call: Call,
        deadline: Instant,
    ) -> Result<reply::Kind, GroupError> {
        self.calls.inc();
        let (reply, replied) = oneshot::channel();
        let outgoing = Outgoing {
            call,
            deadline,
            reply,
        };
        self.link(node)
            .send(outgoing)
            .map_err(|_| GroupError::NotLeader(None))?;
        match timeout_at(deadline, replied).await {
            Ok(Ok(reply::Kind::Error(error))) => Err(error.into()),
            Ok(Ok(reply)) => Ok(reply),
            _ => Err(GroupError::Unknown),
        }
    }

    /// The queue of the link to a node. The first call starts the link's task.
    fn link(&self, node: NodeId) -> mpsc::UnboundedSender<Outgoing> {
        if let Some(queue) = self.links.read().get(&node) {
            return queue.clone();
        }
        let open = || {
            let (sender, queue) = mpsc::unbounded_channel();
            let link = Link {
                context: self.context.clone(),
                view: self.view.clone(),
                addresses: self.addresses.clone(),
                node,
            };
            self.context.spawn(link.run(queue));
            sender
        };
        self.links.write().entry(node).or_insert_with(open).clone()
    }

    /// The one connection to a node that all queries share.
    pub fn bulk_channel(&self, node: NodeId) -> Result<Channel> {
        let address = self.addresses.address_of(node)?;
        let mut channels = self.bulk_channels.lock();
        if let Some((_, channel)) = channels.get(&node).filter(|(known, _)| *known == address) {
            return Ok(channel.clone());
        }
        // The connection's task goes on the node's runtime, so that its pings do not wait for a
        // query.
        let _entered = self.context.runtime.enter();
        let channel = withy_client::open_bulk_channel(&address, self.context.settings.tls())?;
        channels.insert(node, (address, channel.clone()));
        Ok(channel)
    }
}
