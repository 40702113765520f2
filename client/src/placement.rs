//! Steering where partitions lie: the cluster's settings, its nodes, and single partitions.

use withy_model::{Result, Value, levels};
use withy_proto::encode_all;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::rebalance::job_from;
use crate::retry::{Aim, Effect, method, new_request_id};
use crate::{Client, Partition, Rebalance, TableClient};

/// Changes to one node. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeUpdate {
    /// From 0.001 to 1000.
    pub weight: Option<f64>,
    /// Empty means no zone.
    pub zone: Option<String>,
    /// Lets a standby or drained node hold partitions.
    pub activate: bool,
}

impl Client {
    /// Sets the copies of each partition, from 1 to 9. Replicas are added or dropped in the background.
    pub async fn set_replicas(&self, replicas: u32) -> Result<()> {
        self.update_cluster(Some(replicas), None).await
    }

    /// Sets whether a healthy cluster that is out of balance starts a job by itself.
    pub async fn set_auto_rebalance(&self, on: bool) -> Result<()> {
        self.update_cluster(None, Some(on)).await
    }

    async fn update_cluster(&self, replicas: Option<u32>, auto_rebalance: Option<bool>) -> Result<()> {
        let request = v1::UpdateClusterRequest { replicas, auto_rebalance, request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::update_cluster)).await.map(drop)
    }

    /// No data moves until the next rebalance.
    pub async fn update_node(&self, name: &str, update: NodeUpdate) -> Result<()> {
        let NodeUpdate { weight, zone, activate } = update;
        let request =
            v1::UpdateNodeRequest { name: name.to_owned(), weight, zone, activate, request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::update_node)).await.map(drop)
    }

    /// Starts to move everything off a node, unless that would cost a copy or a majority.
    ///
    /// It is done once [`status`](Self::status) shows the node as `drained`.
    pub async fn drain_node(&self, name: &str) -> Result<Rebalance> {
        self.empty_node(name, false).await
    }

    /// Starts to drain a node, which then leaves the cluster for good.
    pub async fn remove_node(&self, name: &str) -> Result<Rebalance> {
        self.empty_node(name, true).await
    }

    async fn empty_node(&self, name: &str, remove: bool) -> Result<Rebalance> {
        let request = v1::DrainNodeRequest { name: name.to_owned(), remove, request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::drain_node)).await.map(job_from)
    }

    /// Starts a job that moves one replica between the nodes of these names, and pins the partition there.
    pub async fn move_partition(&self, id: u32, from: &str, to: &str) -> Result<Rebalance> {
        let request =
            v1::MovePartitionRequest { id, from: from.to_owned(), to: to.to_owned(), request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::move_partition)).await.map(job_from)
    }

    /// Lets plans move a pinned partition again.
    pub async fn release_partition(&self, id: u32) -> Result<()> {
        let request = v1::ReleasePartitionRequest { id, request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::release_partition)).await.map(drop)
    }

    /// The partitions that can hold a global index's entries, with what they hold of it.
    pub async fn index_partitions(&self, index: &str) -> Result<Vec<Partition>> {
        self.require_level(levels::INDEX_PARTITIONS).await?;
        self.list_partitions(v1::ListPartitionsRequest { index: index.to_owned(), ..Default::default() }).await
    }

    /// Cuts a range of a global range index in two, at these values of its leading columns.
    pub async fn split_index(&self, index: &str, at: Vec<Value>) -> Result<()> {
        self.require_level(levels::INDEX_PARTITIONS).await?;
        let request = v1::SplitPartitionRequest { index: index.to_owned(), at: encode_all(at), ..Default::default() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::split_partition)).await.map(drop)
    }
}

impl TableClient {
    /// Cuts a range in two at these values of the key's leading columns. A cut that exists changes nothing.
    pub async fn split(&self, at: Vec<Value>) -> Result<()> {
        let request = v1::SplitPartitionRequest { table: self.name(), at: encode_all(at), ..Default::default() };
        self.client.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::split_partition)).await.map(drop)
    }
}
