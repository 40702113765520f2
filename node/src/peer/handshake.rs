//! The headers that open each stream between nodes, so that no node takes another for one that it is not.

use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic::{Request, Status};
use withy_model::{ClusterId, Error, NodeId, Reason, Result};
use withy_proto::peer::peer_client::PeerClient;
use withy_proto::store::Node;
use withy_proto::{CLUSTER_HEADER, status_of};

use crate::host::Host;
use crate::refounding;

const FROM: &str = "withy-from";
const TO: &str = "withy-to";
const ADDRESS: &str = "withy-address";
const PROTOCOL: &str = "withy-protocol";
const OWN_PROTOCOL: u64 = 1;

pub(super) fn removed() -> Error {
    Error::new(Reason::NodeRemoved, "this node was removed from its cluster; to join again, start with an empty folder")
}

/// Where the meta group says that other nodes reach this one.
fn listed(node: &Node) -> &str {
    if node.peer_address.is_empty() { &node.address } else { &node.peer_address }
}

/// A request with the one header that a node has before it joins.
pub(crate) fn in_protocol<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(PROTOCOL, OWN_PROTOCOL.into());
    request
}

pub(super) fn check_protocol(headers: &MetadataMap) -> Result<()> {
    match headers.get(PROTOCOL).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0) {
        OWN_PROTOCOL => Ok(()),
        other => Err(Error::invalid(format!("that node speaks only protocol {OWN_PROTOCOL}, and the caller {other}"))),
    }
}

impl Host {
    fn address_of(&self, node: NodeId) -> Result<String> {
        let view = self.view();
        let known = view.state.nodes.get(&node.0).map(listed);
        let is_current = |(old, _): &&(Option<String>, String)| old.as_deref() == known && !view.was_removed(node);
        let moved = self.peers.moved.read().get(&node).filter(is_current).map(|it| it.1.clone());
        let address = moved.or_else(|| known.map(str::to_owned));
        let address = address.ok_or_else(|| Error::new(Reason::Unreachable, "it is not in the cluster"))?;
        #[cfg(feature = "faults")]
        let address = withy_store::faults::setting(&self.folder, &format!("via-{address}")).unwrap_or(address);
        Ok(address)
    }

    /// A client with a connection of its own.
    pub(super) fn dial(&self, node: NodeId) -> Result<PeerClient<Channel>> {
        let channel = withy_client::open_channel(&self.address_of(node)?, self.tuning.tls())?;
        Ok(PeerClient::new(channel).max_decoding_message_size(usize::MAX))
    }

    /// The one connection to a node that queries share, so that their rows never queue in front of Raft's messages.
    pub fn bulk_channel(&self, node: NodeId) -> Result<Channel> {
        let (address, mut channels) = (self.address_of(node)?, self.peers.bulk.lock());
        if let Some((_, channel)) = channels.get(&node).filter(|(known, _)| *known == address) {
            return Ok(channel.clone());
        }
        // Its pings must not wait behind a query's work.
        let _entered = self.runtime.enter();
        let channel = withy_client::open_bulk_channel(&address, self.tuning.tls())?;
        channels.insert(node, (address, channel.clone()));
        Ok(channel)
    }

    pub fn introduce<T>(&self, to: NodeId, message: T) -> Request<T> {
        let mut request = in_protocol(message);
        let address = self.tuning.peer_address.as_ref().unwrap_or(&self.tuning.address);
        let headers = request.metadata_mut();
        for (name, text) in [(CLUSTER_HEADER, &self.cluster.to_string()), (ADDRESS, address)] {
            AsciiMetadataValue::try_from(text).map(|value| headers.insert(name, value)).ok();
        }
        for (name, number) in [(FROM, self.id.0), (TO, to.0)] {
            headers.insert(name, number.into());
        }
        request
    }

    /// Returns the caller, if it is a member of this cluster that means this node.
    ///
    /// With TLS, the guard lets only the holder of a node certificate get this far.
    pub fn recognize(&self, headers: &MetadataMap) -> Result<NodeId, Status> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let number = |name| text(name).parse::<u64>().unwrap_or(0);
        let (cluster, from) = (text(CLUSTER_HEADER), NodeId(number(FROM)));
        let error = if cluster != self.cluster.to_string() {
            // A greeting to an address of `--join` names no node, and so does not claim that this one is a member.
            let claimant = cluster.parse().ok().map(ClusterId).filter(|_| from.0 != 0 && number(TO) != 0);
            self.meet_stranger(cluster, claimant);
            Error::new(Reason::WrongCluster, format!("the node at that address is in cluster {}", self.cluster))
        } else if let Err(error) = check_protocol(headers) {
            error
        } else if self.view().was_removed(from) {
            removed()
        } else if ![0, self.id.0].contains(&number(TO)) {
            Error::new(Reason::Unreachable, "another node has that address now")
        } else {
            self.note_address(from, text(ADDRESS));
            return Ok(from);
        };
        Err(status_of(error))
    }

    /// A node on a new address must be reached there before the meta group can record that. So must one that this node
    /// forgot in a power cut, which undoes what was applied and keeps the log: its vote may be needed to apply that again.
    fn note_address(&self, node: NodeId, address: &str) {
        let (mut moved, view) = (self.peers.moved.write(), self.view());
        match view.state.nodes.get(&node.0).map(listed) {
            known if known == Some(address) || address.is_empty() => moved.remove(&node),
            known => moved.insert(node, (known.map(str::to_owned), address.to_owned())),
        };
    }

    /// `claimant` is the caller's cluster, if that takes this node for one of its members.
    fn meet_stranger(&self, cluster: &str, claimant: Option<ClusterId>) {
        // The lock also keeps two calls from marking the folder at once.
        let mut last = self.peers.complained.lock();
        if let Some(claimant) = claimant {
            refounding::stop_if_mistaken(self, claimant);
        }
        if self.stop.is_cancelled() {
            return;
        }
        if last.is_none_or(|at| at.elapsed() > Duration::from_secs(10)) {
            *last = Some(Instant::now());
            tracing::error!(
                "cluster {cluster:?} keeps calling this address, but this node is in cluster {}. If its folder was \
                 wiped, stop it, empty the folder and start it with --join",
                self.cluster
            );
        }
    }
}
