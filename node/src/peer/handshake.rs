//! The headers that open each stream between nodes, so that no node takes another for one that it is not.

use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic::{Request, Status};
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::peer::peer_client::PeerClient;
use withy_proto::{CLUSTER_HEADER, status_of};

use crate::host::Host;

const FROM: &str = "withy-from";
const TO: &str = "withy-to";
const PROTOCOL: &str = "withy-protocol";
const OWN_PROTOCOL: u64 = 1;

impl Host {
    /// A client with a connection of its own.
    pub(super) fn dial(&self, node: NodeId) -> Result<PeerClient<Channel>> {
        let view = self.view();
        let known =
            view.state.nodes.get(&node.0).ok_or_else(|| Error::new(Reason::Unreachable, "it is not in the cluster"))?;
        Ok(PeerClient::new(withy_client::open_channel(&known.address)?).max_decoding_message_size(usize::MAX))
    }

    pub(super) fn introduce<T>(&self, to: NodeId, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        if let Ok(cluster) = AsciiMetadataValue::try_from(self.cluster.to_string()) {
            headers.insert(CLUSTER_HEADER, cluster);
        }
        for (name, number) in [(FROM, self.id.0), (TO, to.0), (PROTOCOL, OWN_PROTOCOL)] {
            headers.insert(name, number.into());
        }
        request
    }

    /// Returns the caller, if it is a member of this cluster that means this node.
    pub(super) fn recognize(&self, headers: &MetadataMap) -> Result<NodeId, Status> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let number = |name| text(name).parse::<u64>().unwrap_or(0);
        let (cluster, from) = (text(CLUSTER_HEADER), NodeId(number(FROM)));
        let error = if cluster != self.cluster.to_string() {
            self.complain_of(cluster);
            Error::new(Reason::WrongCluster, format!("the node at that address is in cluster {}", self.cluster))
        } else if number(PROTOCOL) != OWN_PROTOCOL {
            Error::invalid(format!("that node speaks only protocol {OWN_PROTOCOL}"))
        } else if self.view().was_removed(from) {
            Error::new(
                Reason::NodeRemoved,
                "this node was removed from its cluster; to join again, start with an empty folder",
            )
        } else if number(TO) != self.id.0 {
            Error::new(Reason::Unreachable, "another node has that address now")
        } else {
            return Ok(from);
        };
        Err(status_of(error))
    }

    fn complain_of(&self, cluster: &str) {
        let mut last = self.peers.complained.lock();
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
