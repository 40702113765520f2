//! The client's copy of the cluster's layout, and which nodes have failed it lately.
//!
//! The nodes and the lookup table are replaced only by a higher version. The endpoints that the
//! user gave are never dropped, so there is always a node to try.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::transport::Channel;
use withy_model::{GroupId, NodeId, Result};
use withy_proto::v1;
use withy_router::Lookup;

use super::load::Load;
use crate::transport::{Tls, open_channel, open_watch_channel};

/// How long after a failed call a node is not chosen as a leader.
const AVOID_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A follower must ask its leader before it answers, and fewer calls then share a request. So it gets a
/// linearizable read only if the leader has this many more.
const LEADER_MARGIN: u32 = 192;

/// A node that can be called.
#[derive(Clone)]
pub(crate) struct Target {
    pub address: Arc<str>,
    pub channel: Channel,
    /// A second connection, which the first watch makes. On it, a backlog of events delays no call.
    pub watch_channel: Arc<Channel>,
    pub load: Arc<Load>,
}

pub(crate) struct Topology {
    /// The endpoints that the user gave, then the addresses that nodes advertise.
    targets: Vec<Target>,
    /// How many of `targets` the user gave.
    endpoint_count: usize,
    tls: Option<Tls>,
    /// The last failure of each address.
    failed_at: HashMap<Arc<str>, Instant>,
    nodes: HashMap<NodeId, Target>,
    leaders: HashMap<GroupId, NodeId>,
    /// The client's own.
    zone: Option<String>,
    zones: BTreeMap<u64, String>,
    /// The version of the layout that `nodes` and `lookup` come from.
    version: u64,
    pub lookup: Arc<Lookup>,
}

impl Target {
    pub fn open(address: &str, tls: Option<&Tls>) -> Result<Self> {
        Ok(Self {
            address: address.trim().into(),
            channel: open_channel(address, tls)?,
            watch_channel: Arc::new(open_watch_channel(address, tls)?),
            load: Arc::default(),
        })
    }
}

impl Topology {
    pub fn new(endpoints: Vec<Target>, tls: Option<Tls>, zone: Option<String>) -> Self {
        Self {
            endpoint_count: endpoints.len(),
            targets: endpoints,
            tls,
            failed_at: HashMap::new(),
            nodes: HashMap::new(),
            leaders: HashMap::new(),
            zone,
            zones: BTreeMap::new(),
            version: 0,
            lookup: Arc::default(),
        }
    }

    /// Takes the leaders from any layout, and the nodes and the lookup table from a newer one.
    pub fn update(&mut self, layout: v1::Layout) {
        for (group, node) in layout.leaders {
            self.set_leader(GroupId(group), NodeId(node));
        }
        if layout.version <= self.version {
            return;
        }
        self.version = layout.version;
        self.zones = layout.zones;
        let groups = layout.groups.into_iter().map(Into::into);
        self.lookup = Arc::new(Lookup::new(layout.hash_partitions, groups));

        // A node that keeps its address keeps its channel.
        let known: HashMap<_, _> = self
            .targets
            .iter()
            .map(|target| (target.address.clone(), target.clone()))
            .collect();
        self.targets.truncate(self.endpoint_count);
        self.nodes.clear();
        for (node, address) in layout.addresses {
            let target = match known.get(&*address) {
                Some(target) => Ok(target.clone()),
                None => Target::open(&address, self.tls.as_ref()),
            };
            if let Ok(target) = target {
                self.add_node(NodeId(node), target);
            }
        }
    }

    fn add_node(&mut self, node: NodeId, target: Target) {
        let endpoints = &self.targets[..self.endpoint_count];
        if !endpoints.iter().any(|it| it.address == target.address) {
            self.targets.push(target.clone());
        }
        self.nodes.insert(node, target);
    }

    /// The node at an address, if the layout has one.
    pub fn at(&self, address: &str) -> Option<Target> {
        self.nodes
            .values()
            .find(|it| *it.address == *address)
            .cloned()
    }

    pub fn set_leader(&mut self, group: GroupId, node: NodeId) {
        self.leaders.insert(group, node);
    }

    pub fn mark_failed(&mut self, target: &Target) {
        self.failed_at
            .insert(target.address.clone(), Instant::now());
    }

    fn failed_lately(&self, target: &Target) -> bool {
        !self.failed_at.is_empty()
            && self
                .failed_at
                .get(&target.address)
                .is_some_and(|at| at.elapsed() < AVOID_AFTER_FAILURE)
    }

    /// The group's leader, unless it is unknown or has just failed a call.
    pub fn leader(&self, group: GroupId) -> Option<Target> {
        self.node(*self.leaders.get(&group)?).cloned()
    }

    /// That node, unless it is unknown or has just failed a call.
    pub fn node(&self, node: NodeId) -> Option<&Target> {
        self.nodes
            .get(&node)
            .filter(|target| !self.failed_lately(target))
    }

    /// The least busy voter of a group, or with none the least busy node, in the client's zone if any is.
    pub fn reader(&self, group: Option<GroupId>, is_stale: bool) -> Option<(NodeId, &Target)> {
        let is_leader = |node| match group {
            Some(group) => self.leaders.get(&group) == Some(&node),
            None => self
                .leaders
                .iter()
                .any(|it| !it.0.is_everywhere() && *it.1 == node),
        };
        let descriptor = group.and_then(|it| self.lookup.group(it));
        let votes = |node| descriptor.is_none_or(|it| it.voters().any(|voter| voter.node == node));
        let nodes = self.nodes.iter().map(|(&node, target)| (node, target));
        let usable = nodes.filter(|&(node, target)| votes(node) && !self.failed_lately(target));
        usable.min_by_key(|&(node, target)| {
            let is_far = self.zone.is_some() && self.zones.get(&node.0) != self.zone.as_ref();
            let margin = if is_stale || is_leader(node) {
                0
            } else {
                LEADER_MARGIN
            };
            (is_far, target.load.reads().saturating_add(margin))
        })
    }

    pub fn is_leader(&self, group: GroupId, node: NodeId) -> bool {
        self.leaders.get(&group) == Some(&node)
    }

    pub fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    /// The first node that never failed, or else the one that failed longest ago.
    pub fn any(&self) -> Target {
        let best = self
            .targets
            .iter()
            .min_by_key(|target| self.failed_at.get(&target.address));
        best.expect("a client has at least one endpoint").clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: GroupId = GroupId::FIRST_DATA;

    /// Node 1 leads the group, 2 and 3 follow, and 4 has no replica. Each is in a zone of its number.
    fn topology(zone: Option<&str>) -> Topology {
        let mut topology = Topology::new(Vec::new(), None, zone.map(str::to_owned));
        let member = |node| v1::Member {
            node,
            replica: node,
            voter: true,
        };
        topology.update(v1::Layout {
            version: 1,
            addresses: (1..=4)
                .map(|it| (it, format!("node{it}.invalid:1")))
                .collect(),
            zones: (1..=4).map(|it| (it, it.to_string())).collect(),
            leaders: [(GROUP.0, 1)].into(),
            groups: vec![v1::Descriptor {
                group: GROUP.0,
                members: (1..=3).map(member).collect(),
                ..Default::default()
            }],
            ..Default::default()
        });
        topology
    }

    /// How many of so many reads at once go to each node.
    fn shares(topology: &Topology, reads: usize, is_stale: bool) -> [u32; 4] {
        let begin = |_| {
            topology
                .reader(Some(GROUP), is_stale)
                .unwrap()
                .1
                .load
                .begin()
        };
        let _under_way: Vec<_> = (0..reads).map(begin).collect();
        [1, 2, 3, 4].map(|it| topology.nodes[&NodeId(it)].load.reads())
    }

    #[tokio::test]
    async fn reads_spill_from_a_busy_leader_to_its_followers() {
        let topology = topology(None);
        assert_eq!(shares(&topology, 190, false), [190, 0, 0, 0]);
        assert_eq!(shares(&topology, 222, false), [202, 10, 10, 0]);
        assert_eq!(shares(&topology, 30, true), [10, 10, 10, 0]);
    }

    #[tokio::test]
    async fn the_own_zone_comes_first_if_it_has_a_replica_that_works() {
        assert_eq!(shares(&topology(Some("4")), 9, false), [9, 0, 0, 0]);
        let mut topology = topology(Some("3"));
        assert_eq!(shares(&topology, 99, false), [0, 0, 99, 0]);
        topology.mark_failed(&topology.nodes[&NodeId(3)].clone());
        assert_eq!(shares(&topology, 9, false), [9, 0, 0, 0]);
    }
}
