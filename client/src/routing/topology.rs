//! The client's copy of the cluster's layout, and which nodes have failed it lately.
//!
//! The nodes and the lookup table are replaced only by a higher version. The endpoints that the
//! user gave are never dropped, so there is always a node to try.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::transport::Channel;
use withy_model::{GroupId, NodeId, Result};
use withy_proto::v1;
use withy_router::Lookup;

use crate::transport::{Tls, open_channel, open_watch_channel};

/// How long after a failed call a node is not chosen as a leader.
const AVOID_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A node that can be called.
#[derive(Clone)]
pub(crate) struct Target {
    pub address: Arc<str>,
    pub channel: Channel,
    /// A second connection, which the first watch makes. On it, a backlog of events delays no call.
    pub watch_channel: Arc<Channel>,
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
        })
    }
}

impl Topology {
    pub fn new(endpoints: Vec<Target>, tls: Option<Tls>) -> Self {
        Self {
            endpoint_count: endpoints.len(),
            targets: endpoints,
            tls,
            failed_at: HashMap::new(),
            nodes: HashMap::new(),
            leaders: HashMap::new(),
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
        self.nodes
            .get(self.leaders.get(&group)?)
            .filter(|target| !self.failed_lately(target))
            .cloned()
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
