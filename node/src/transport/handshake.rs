//! The headers that open each stream between nodes: the cluster, the caller, and the node it means.
//!
//! Addresses are reused, so without them a wiped or replaced node could vote as the one that it
//! replaced. They prevent mistakes, not attacks: with TLS, only the holder of a node certificate
//! gets as far as this check.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Request;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use withy_model::{ClusterId, Error, Field, NodeId, Reason, Result};
use withy_proto::CLUSTER_HEADER;

use super::AddressBook;
use crate::cluster::{View, ViewCache};
use crate::context::{Context, refounding};

const FROM: &str = "withy-from";
const TO: &str = "withy-to";
const ADDRESS: &str = "withy-address";
const PROTOCOL: &str = "withy-protocol";
const OWN_PROTOCOL: u64 = 1;
/// Calls from another cluster are logged no more often than this.
const WARNING_PAUSE: Duration = Duration::from_secs(10);

/// The error that tells a node that it is no longer a member.
pub(crate) fn removed(view: &View, node: Option<NodeId>) -> Error {
    let error = Error::new(
        Reason::NodeRemoved,
        "this node was removed from its cluster; to join again, start with an empty folder",
    );
    let is_lost = node.is_none_or(|it| view.settings.lost_nodes.contains(&it.0));
    if is_lost {
        error.with(Field::Cause, "recovery")
    } else {
        error
    }
}

/// A request with the one header that a node has before it joins.
pub(crate) fn with_protocol<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(PROTOCOL, OWN_PROTOCOL.into());
    request
}

/// A request with all headers. With no `to`, it is for whichever node has the address.
pub(crate) fn introduce<T>(context: &Context, to: Option<NodeId>, message: T) -> Request<T> {
    let mut request = with_protocol(message);
    let headers = request.metadata_mut();
    let settings = &context.settings;
    let address = settings.peer_address.as_ref().unwrap_or(&settings.address);
    for (name, text) in [
        (CLUSTER_HEADER, &context.cluster.to_string()),
        (ADDRESS, address),
    ] {
        if let Ok(value) = AsciiMetadataValue::try_from(text) {
            headers.insert(name, value);
        }
    }
    headers.insert(FROM, context.id.0.into());
    headers.insert(TO, to.map_or(0, |node| node.0).into());
    request
}

fn text<'a>(headers: &'a MetadataMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn node(headers: &MetadataMap, name: &str) -> Option<NodeId> {
    text(headers, name)
        .parse()
        .ok()
        .filter(|&id| id != 0)
        .map(NodeId)
}

pub(crate) fn check_protocol(headers: &MetadataMap) -> Result<()> {
    match text(headers, PROTOCOL).parse().unwrap_or(0) {
        OWN_PROTOCOL => Ok(()),
        other => Err(Error::invalid(format!(
            "that node speaks only protocol {OWN_PROTOCOL}, and the caller {other}"
        ))),
    }
}

/// The receiving side of the handshake.
pub(crate) struct PeerCheck {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    addresses: Arc<AddressBook>,
    /// When a call from another cluster was last logged.
    last_warning: Mutex<Option<Instant>>,
}

impl PeerCheck {
    pub fn new(context: Arc<Context>, view: Arc<ViewCache>, addresses: Arc<AddressBook>) -> Self {
        Self {
            context,
            view,
            addresses,
            last_warning: Mutex::default(),
        }
    }

    /// Returns the caller, if it is a member of this cluster that means this node.
    pub fn recognize(&self, headers: &MetadataMap) -> Result<NodeId> {
        let own_cluster = self.context.cluster;
        let cluster = text(headers, CLUSTER_HEADER);
        let from = node(headers, FROM);
        let to = node(headers, TO);
        if cluster != own_cluster.to_string() {
            // A greeting to a `--join` address names no node, so it does not claim this one as a
            // member.
            let claimant = from.and(to).and(cluster.parse().ok()).map(ClusterId);
            self.note_other_cluster(cluster, claimant);
            let message = format!("the node at that address is in cluster {own_cluster}");
            return Err(Error::new(Reason::WrongCluster, message));
        }
        check_protocol(headers)?;
        let from = from
            .filter(|&from| !self.view.get().was_removed(from))
            .ok_or_else(|| removed(&self.view.get(), from))?;
        if to.is_some_and(|to| to != self.context.id) {
            return Err(Error::new(
                Reason::Unreachable,
                "another node has that address now",
            ));
        }
        self.addresses.note(from, text(headers, ADDRESS));
        Ok(from)
    }

    /// `claimant` is the caller's cluster, if that takes this node for one of its members.
    fn note_other_cluster(&self, cluster: &str, claimant: Option<ClusterId>) {
        // The lock also keeps two calls from marking the folder at once.
        let mut last_warning = self.last_warning.lock();
        let was_always_alone = self.view.get().settings.last_node == 1;
        if let Some(claimant) = claimant.filter(|_| was_always_alone) {
            refounding::stop_if_mistaken(&self.context, claimant);
        }
        if self.context.stop.is_cancelled() {
            return;
        }
        if last_warning.is_none_or(|at| at.elapsed() > WARNING_PAUSE) {
            *last_warning = Some(Instant::now());
            tracing::error!(
                "cluster {cluster:?} keeps calling this address, but this node is in cluster {}. \
                 If its folder was wiped, stop it, empty the folder and start it with --join",
                self.context.cluster
            );
        }
    }
}
