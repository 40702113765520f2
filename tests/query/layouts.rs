//! Clusters with one copy of each partition, so that a task on the wrong node finds no rows.

use withy_client::Partitioning;

use crate::harness::{Cluster, Setup};

/// By these leading columns of the key, or with none by the whole key.
pub fn hashed(columns: &[&str]) -> Partitioning {
    Partitioning::Hash(columns.iter().map(|&name| name.to_owned()).collect())
}

/// The first node holds every partition until a rebalance.
pub fn one_copy(nodes: usize) -> Setup {
    Setup::nodes(nodes).flag("--replicas", "1")
}

/// Every node holds a share of the hash partitions.
pub async fn spread(setup: Setup) -> Cluster {
    let cluster = setup.start().await;
    cluster.rebalance().await;
    cluster
}

impl Cluster {
    /// Joins nodes until there are this many, and gives each its share.
    pub async fn grow_to(&mut self, nodes: usize) {
        if self.nodes.len() == nodes {
            return;
        }
        while self.nodes.len() < nodes {
            self.add_node(&[]).await;
        }
        self.healthy().await;
        self.rebalance().await;
    }
}
