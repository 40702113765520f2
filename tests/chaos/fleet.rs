//! A cluster whose nodes reach each other, and are reached, only through the [`Network`].

use std::fs;
use std::path::PathBuf;

use super::network::{CLIENTS, Network};
use crate::harness::{Cluster, Node, Output, Setup};

/// Logs are cut often, so that nodes which were away need snapshots.
const LOG_BYTES: usize = 256 << 10;

pub struct Fleet {
    pub cluster: Cluster,
    pub network: Network,
    /// They keep their logs.
    pub removed: Vec<Node>,
    engine: &'static str,
    bug: Option<&'static str>,
    /// For each node's name, the `via` files of its folder.
    detours: Vec<(String, String, String)>,
    evidence: PathBuf,
}

impl Fleet {
    pub async fn start(nodes: usize, engine: &'static str, bug: Option<&'static str>, evidence: PathBuf) -> Self {
        let cluster = Setup::nodes(0).small_log(LOG_BYTES).prepare();
        let network = Network::new(&cluster.host);
        let mut fleet = Self { cluster, network, removed: Vec::new(), engine, bug, detours: Vec::new(), evidence };
        for _ in 0..nodes {
            fleet.add().await.unwrap();
        }
        fleet.cluster.healthy().await;
        fleet
    }

    pub async fn add(&mut self) -> Result<(), Output> {
        let mut node = self.cluster.spare_node(&format!("n{}", self.cluster.nodes.len() + self.removed.len()));
        node.environment.extend(self.bug.map(|bug| ("WITHY_FAULT_BUG", bug.to_owned())));
        node.address = self.network.connect(CLIENTS, &node.name, node.dir.clone()).await;
        for other in &self.cluster.nodes {
            for (caller, callee) in [(&node, other), (other, &node)] {
                let via = self.network.connect(&caller.name, &callee.name, callee.dir.clone()).await;
                let file = format!("via-{}", callee.address);
                caller.set_fault(&file, &via);
                self.detours.push((caller.name.clone(), file, via));
            }
        }
        self.cluster.nodes.push(node);
        self.start_blank(self.cluster.nodes.len() - 1).await
    }

    /// Starts a node that has no data: a new one, or one that was wiped.
    pub async fn start_blank(&mut self, index: usize) -> Result<(), Output> {
        let mut seeds = self.cluster.endpoints();
        let (address, listen) = (seeds.remove(index), format!("{}:0", self.cluster.host));
        let (node, seeds) = (&mut self.cluster.nodes[index], seeds.join(","));
        let name = node.name.clone();
        self.detours.iter().filter(|it| it.0 == name).for_each(|(_, file, via)| node.set_fault(file, via));
        let mut flags = vec!["--name", &name, "--listen", &listen, "--advertise", &address, "--engine", self.engine];
        flags.extend(["--partitions", "24"]);
        if !seeds.is_empty() {
            flags.extend(["--join", &seeds]);
        }
        node.launch(&flags);
        node.serving().await
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for node in self.cluster.nodes.iter().chain(&self.removed) {
            fs::write(self.evidence.join(format!("{}.log", node.name)), node.whole_log()).ok();
        }
    }
}
