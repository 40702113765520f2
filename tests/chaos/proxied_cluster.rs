//! A cluster whose traffic, between nodes and from clients, all passes through the proxies of a
//! [`Network`].

use std::fs;
use std::path::PathBuf;

use super::network::{CLIENTS, Network};
use super::round::Plan;
use crate::harness::{Cluster, Node, Output, Setup, takes_groups};

/// Raft logs are compacted at this small size, so that nodes which were away need snapshots.
const LOG_BYTES: usize = 256 << 10;

pub struct ProxiedCluster {
    pub cluster: Cluster,
    pub network: Network,
    /// The nodes that were removed, which are kept for their logs.
    pub removed: Vec<Node>,
    plan: Plan,
    /// The caller's name, the name of its `via-ADDRESS` fault file, and the proxy's address that
    /// the file holds. They are kept to write the files again after a wipe.
    proxy_routes: Vec<(String, String, String)>,
    artifacts: PathBuf,
}

impl ProxiedCluster {
    pub async fn start(plan: Plan, artifacts: PathBuf) -> Self {
        let cluster = Setup::nodes(0).small_log(LOG_BYTES).prepare();
        let network = Network::new(&cluster.host);
        let mut proxied = Self {
            cluster,
            network,
            removed: Vec::new(),
            plan,
            proxy_routes: Vec::new(),
            artifacts,
        };
        for _ in 0..plan.nodes {
            proxied.add().await.unwrap();
        }
        proxied.cluster.healthy().await;
        proxied
    }

    pub async fn add(&mut self) -> Result<(), Output> {
        let mut node = self.cluster.spare_node(&format!(
            "n{}",
            self.cluster.nodes.len() + self.removed.len()
        ));
        node.environment
            .extend(self.plan.bug.map(|bug| ("WITHY_FAULT_BUG", bug.to_owned())));
        node.address = self
            .network
            .connect(CLIENTS, &node.name, node.dir.clone())
            .await;
        for other in &self.cluster.nodes {
            for (caller, callee) in [(&node, other), (other, &node)] {
                let via = self
                    .network
                    .connect(&caller.name, &callee.name, callee.dir.clone())
                    .await;
                let file = format!("via-{}", callee.address);
                caller.set_fault(&file, &via);
                self.proxy_routes.push((caller.name.clone(), file, via));
            }
        }
        self.cluster.nodes.push(node);
        self.start_blank(self.cluster.nodes.len() - 1).await
    }

    /// Starts a node that has no data: a new one, or one that was wiped.
    pub async fn start_blank(&mut self, index: usize) -> Result<(), Output> {
        let mut seeds = self.cluster.endpoints();
        let address = seeds.remove(index);
        let listen = format!("{}:0", self.cluster.host);
        let node = &mut self.cluster.nodes[index];
        let seeds = seeds.join(",");
        let name = node.name.clone();
        self.proxy_routes
            .iter()
            .filter(|it| it.0 == name)
            .for_each(|(_, file, via)| node.set_fault(file, via));
        let mut flags = vec![
            "--name",
            &name,
            "--listen",
            &listen,
            "--advertise",
            &address,
            "--engine",
            self.plan.engine,
        ];
        flags.extend(["--partitions", "24"]);
        let groups = self.plan.groups.to_string();
        if takes_groups() {
            flags.extend(["--groups", &groups]);
        }
        if !seeds.is_empty() {
            flags.extend(["--join", &seeds]);
        }
        node.launch(&flags);
        node.serving().await
    }
}

impl Drop for ProxiedCluster {
    fn drop(&mut self) {
        for node in self.cluster.nodes.iter().chain(&self.removed) {
            fs::write(
                self.artifacts.join(format!("{}.log", node.name)),
                node.whole_log(),
            )
            .ok();
        }
    }
}
