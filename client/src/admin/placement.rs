//! The settings that steer where partitions lie: those of the cluster, and those of each node.

use withy_model::Result;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::rebalance::{Rebalance, job_from};
use crate::connection::{Connection, method, new_request_id};

/// Changes to one node. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeUpdate {
    /// The node's share of the data is in proportion to this. From 0.001 to 1000.
    pub weight: Option<f64>,
    /// Empty means no zone.
    pub zone: Option<String>,
    /// Lets a standby or drained node hold partitions.
    pub activate: bool,
}

/// A setting that is `None` stays as it is.
pub(crate) async fn update_cluster(
    connection: &Connection,
    replicas: Option<u32>,
    auto_rebalance: Option<bool>,
) -> Result<()> {
    let request = v1::UpdateClusterRequest {
        replicas,
        auto_rebalance,
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(ClusterClient::update_cluster))
        .await?;
    Ok(())
}

pub(crate) async fn update_node(
    connection: &Connection,
    name: &str,
    update: NodeUpdate,
) -> Result<()> {
    let request = v1::UpdateNodeRequest {
        name: name.to_owned(),
        weight: update.weight,
        zone: update.zone,
        activate: update.activate,
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(ClusterClient::update_node))
        .await?;
    Ok(())
}

/// With `remove`, the node leaves the cluster once it is empty.
pub(crate) async fn drain_node(
    connection: &Connection,
    name: &str,
    remove: bool,
) -> Result<Rebalance> {
    let request = v1::DrainNodeRequest {
        name: name.to_owned(),
        remove,
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::drain_node))
        .await?;
    Ok(job_from(job))
}
