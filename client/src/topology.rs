//! The client's picture of the cluster: nodes, lookup table and leaders. It may be stale, which costs a hop.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::transport::Channel;
use withy_model::{GroupId, NodeId, Result};
use withy_proto::v1;
use withy_router::Lookup;

use crate::{Tls, open_channel};

/// How long a node that failed a call is passed over.
const SHUN: Duration = Duration::from_secs(2);

/// A node that can be called.
#[derive(Clone)]
pub(crate) struct Target {
    pub address: Arc<str>,
    pub channel: Channel,
}

pub(crate) struct Topology {
    /// The endpoints that the user gave, then the addresses that nodes advertise.
    targets: Vec<Target>,
    endpoints: usize,
    tls: Option<Tls>,
    failed_at: HashMap<Arc<str>, Instant>,
    nodes: HashMap<NodeId, Target>,
    leaders: HashMap<GroupId, NodeId>,
    version: u64,
    pub lookup: Arc<Lookup>,
}

impl Target {
    pub fn open(address: &str, tls: Option<&Tls>) -> Result<Self> {
        Ok(Self { address: address.trim().into(), channel: open_channel(address, tls)? })
    }
}

impl Topology {
    pub fn new(endpoints: Vec<Target>, tls: Option<Tls>) -> Self {
        Self {
            endpoints: endpoints.len(),
            targets: endpoints,
            tls,
            failed_at: HashMap::new(),
            nodes: HashMap::new(),
            leaders: HashMap::new(),
            version: 0,
            lookup: Arc::default(),
        }
    }

    pub fn learn(&mut self, layout: v1::Layout) {
        self.leaders.extend(layout.leaders.into_iter().map(|(group, node)| (GroupId(group), NodeId(node))));
        if layout.version <= self.version {
            return;
        }
        self.version = layout.version;
        self.lookup = Arc::new(Lookup::new(layout.hash_partitions, layout.groups.into_iter().map(Into::into)));
        let known: HashMap<_, _> = self.targets.iter().map(|target| (target.address.clone(), target.clone())).collect();
        self.targets.truncate(self.endpoints);
        self.nodes.clear();
        for (node, address) in layout.addresses {
            let Some(target) = known.get(&*address).cloned().or_else(|| Target::open(&address, self.tls.as_ref()).ok())
            else {
                continue;
            };
            if !self.targets[..self.endpoints].iter().any(|endpoint| endpoint.address == target.address) {
                self.targets.push(target.clone());
            }
            self.nodes.insert(NodeId(node), target);
        }
    }

    pub fn set_leader(&mut self, group: GroupId, node: NodeId) {
        self.leaders.insert(group, node);
    }

    pub fn shun(&mut self, target: &Target) {
        self.failed_at.insert(target.address.clone(), Instant::now());
    }

    fn is_shunned(&self, target: &Target) -> bool {
        !self.failed_at.is_empty() && self.failed_at.get(&target.address).is_some_and(|at| at.elapsed() < SHUN)
    }

    pub fn leader(&self, group: GroupId) -> Option<Target> {
        self.nodes.get(self.leaders.get(&group)?).filter(|target| !self.is_shunned(target)).cloned()
    }

    /// The first node that never failed, or else the one that failed longest ago.
    pub fn any(&self) -> Target {
        let best = self.targets.iter().min_by_key(|target| self.failed_at.get(&target.address));
        best.expect("a client has at least one endpoint").clone()
    }
}
