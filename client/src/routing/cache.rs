//! Looking up where a request goes. A lookup never waits for the network: on a miss it asks for a
//! refresh in the background, and the request goes to any node, which forwards it.

use parking_lot::RwLock;
use tokio::sync::mpsc;
use withy_model::{GroupId, KeyRange, NodeId, Table, TableId};
use withy_proto::v1;

use super::{Reading, Target, Topology};

/// Where a request goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    AnyNode,
    /// The group's leader, which forwards whatever belongs to another node.
    ViaLeader(GroupId),
    /// The group's leader, which answers `STALE_ROUTE` if it has lost the lead.
    Leader(GroupId),
    /// For a read: this node, which answers from its own replica or else forwards.
    Replica(NodeId),
}

impl Destination {
    /// The same for a batch, which a node never refuses for lack of the lead.
    pub fn for_batch(self) -> Self {
        match self {
            Self::Leader(group) => Self::ViaLeader(group),
            other => other,
        }
    }
}

/// The node that one attempt goes to.
pub(crate) struct Hop {
    pub target: Target,
    /// Whether to ask the node not to forward the request.
    pub is_direct: bool,
}

/// The [`Topology`] that all of a client's requests share.
pub(crate) struct RouteCache {
    topology: RwLock<Topology>,
    refresh: mpsc::Sender<()>,
}

impl RouteCache {
    /// Also returns the channel on which it asks for a fresh layout. That holds one message, so
    /// that many stale requests cause one refresh.
    pub fn new(topology: Topology) -> (Self, mpsc::Receiver<()>) {
        let topology = RwLock::new(topology);
        let (refresh, requests) = mpsc::channel(1);
        (Self { topology, refresh }, requests)
    }

    pub fn request_refresh(&self) {
        // A full channel means that a refresh is on its way.
        self.refresh.try_send(()).ok();
    }

    /// The group that owns the encoded `key`, if that is known.
    pub fn group_of(&self, table: &Table, key: &[u8]) -> Option<GroupId> {
        let route = self.topology.read().lookup.route(table, key);
        if route.is_none() {
            self.request_refresh();
        }
        route.map(|route| route.group)
    }

    /// The group in which a scan of a range table begins, if that is known.
    pub fn first_group(&self, table: TableId, keys: &KeyRange, reverse: bool) -> Option<GroupId> {
        let route = self
            .topology
            .read()
            .lookup
            .first_range(table, keys, reverse);
        if route.is_none() && !keys.is_empty() {
            self.request_refresh();
        }
        route.map(|route| route.group)
    }

    /// The destination of a request for the one row at `key`.
    pub fn for_row(&self, table: &Table, key: &[u8]) -> Destination {
        self.group_of(table, key)
            .map_or(Destination::AnyNode, Destination::Leader)
    }

    /// The destination of a request that starts at `key`, and may need other groups too.
    pub fn starting_at(&self, table: &Table, key: &[u8]) -> Destination {
        match self.group_of(table, key) {
            Some(group) if !group.is_everywhere() => Destination::ViaLeader(group),
            _ => Destination::AnyNode,
        }
    }

    /// The destination of a request whose rows are not known. If one group holds all partitions,
    /// that is its leader.
    pub fn for_any_rows(&self) -> Destination {
        let topology = self.topology.read();
        let groups = topology.lookup.groups().map(|it| it.group);
        let mut data_groups = groups.filter(|group| !group.is_everywhere());
        match (data_groups.next(), data_groups.next()) {
            (Some(group), None) => Destination::ViaLeader(group),
            _ => Destination::AnyNode,
        }
    }

    /// Where a read goes in place of `usual`: to the least busy replica, in the client's zone first. It counts as
    /// under way there while the [`Reading`] lasts.
    pub fn for_read(&self, usual: Destination, is_stale: bool) -> (Destination, Option<Reading>) {
        let topology = self.topology.read();
        let group = match usual {
            Destination::ViaLeader(group) | Destination::Leader(group) => Some(group),
            // A client that reads little keeps to the endpoints that it was given.
            _ if !topology.has_zone() && topology.any().load.reads() == 0 => {
                return (usual, Some(topology.any().load.begin()));
            }
            _ => None,
        };
        let Some((node, target)) = topology.reader(group, is_stale) else {
            return (usual, None);
        };
        let is_usual = !is_stale && group.is_some_and(|it| topology.is_leader(it, node));
        let destination = if is_usual {
            usual
        } else {
            Destination::Replica(node)
        };
        (destination, Some(target.load.begin()))
    }

    pub fn node_at(&self, address: &str) -> Option<Target> {
        self.topology.read().at(address)
    }

    /// Chooses the node for an attempt. Any node stands in for a leader that is unknown or has just
    /// failed.
    pub fn pick(&self, destination: Destination) -> Hop {
        let topology = self.topology.read();
        let leader = match destination {
            Destination::AnyNode => None,
            Destination::ViaLeader(group) | Destination::Leader(group) => topology.leader(group),
            Destination::Replica(node) => topology.node(node).cloned(),
        };
        let needs_leader = matches!(destination, Destination::Leader(_));
        let is_direct = needs_leader && leader.is_some();
        let target = leader.unwrap_or_else(|| topology.any());
        drop(topology);
        if needs_leader && !is_direct {
            self.request_refresh();
        }
        Hop { target, is_direct }
    }

    pub fn update(&self, layout: v1::Layout) {
        self.topology.write().update(layout);
    }

    pub fn set_leader(&self, group: GroupId, node: NodeId) {
        self.topology.write().set_leader(group, node);
    }

    /// Makes the next requests prefer other nodes.
    pub fn mark_failed(&self, target: &Target) {
        self.topology.write().mark_failed(target);
    }
}
