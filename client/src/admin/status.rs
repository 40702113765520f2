//! The health of the cluster and of its nodes, and its *level*: the version of the protocol that
//! every member speaks, which gates new features during a rolling upgrade.

use tokio::time::timeout;
use withy_model::{Feature, Result, levels};
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::optional::unless_empty;
use crate::connection::{Connection, method};

/// The cluster's health, as the node that answered sees it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Status {
    pub cluster_id: String,
    /// Whether each Raft group has a leader and as many voters as the cluster's size allows, all up
    /// and caught up.
    pub healthy: bool,
    /// How many more nodes may fail, whichever they are, with every group keeping a majority.
    pub can_lose: u32,
    pub unavailable_groups: u32,
    /// Whether a rebalance plan would move no replica.
    pub balanced: bool,
    /// How many copies of each partition the cluster is set to keep.
    pub replicas: u32,
    pub hash_partitions: u32,
    /// The version of the protocol that every member speaks. It rises by itself once all are
    /// upgraded.
    pub level: u32,
    /// Why the cluster is not healthy, for people.
    pub problems: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

/// One node in a [`Status`].
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub id: u64,
    pub name: String,
    pub address: String,
    /// `up`, `down`, `draining` (also once it is empty) or `standby`. Later releases may add
    /// states.
    pub state: String,
    pub zone: Option<String>,
    /// Its share of the data is in proportion to this.
    pub weight: f64,
    /// The partitions that it has a replica of, replicated tables left out.
    pub partitions: u32,
    /// The groups that it leads.
    pub leaders: u32,
    /// The encoded size of its rows, before compression.
    pub bytes: u64,
    /// It is draining, holds no partition and has no vote, so it may be stopped.
    pub drained: bool,
    /// The rows in the snapshots of partitions that it installed since it started, measured as
    /// `bytes` is.
    pub bytes_received: u64,
    /// The replicas that it runs, those of the two groups on every node included.
    pub replicas: u32,
    /// The keys that transactions have locked in those replicas, and the commits that are still
    /// being resolved.
    pub intents: u64,
    /// The most snapshots that are open in one of those replicas.
    pub snapshots: u32,
    /// The release that it runs. Empty while it is down, or if the node that answered is of the
    /// first release.
    pub version: String,
    /// The highest level that this release speaks, or 0 where the version is empty.
    pub level: u32,
}

pub(crate) async fn fetch(connection: &Connection) -> Result<Status> {
    let request = v1::GetStatusRequest {};
    let it = connection
        .read(request, method!(ClusterClient::get_status))
        .await?;
    Ok(Status {
        cluster_id: it.cluster_id,
        healthy: it.healthy,
        can_lose: it.can_lose,
        unavailable_groups: it.unavailable_groups,
        balanced: it.balanced,
        replicas: it.replicas,
        hash_partitions: it.hash_partitions,
        level: it.level.max(levels::FIRST),
        problems: it.problems,
        nodes: it.nodes.into_iter().map(node_from).collect(),
    })
}

/// Fails unless the cluster has the feature's level. Call it before sending a field of that
/// feature: a node of a lower level would ignore the field, and report success.
///
/// A level never falls, so the cluster is asked only until it has been seen at this one.
pub(crate) async fn require_level(connection: &Connection, feature: Feature) -> Result<()> {
    if connection.level().has(feature) {
        return Ok(());
    }
    // Boxed, so that the future of a put stays small.
    Box::pin(ask_for_level(connection, feature)).await
}

async fn ask_for_level(connection: &Connection, feature: Feature) -> Result<()> {
    let known = connection.level();
    // Of many calls that begin together, the first asks for all. One that waited too long asks too.
    let _turn = timeout(connection.timeout(), known.turn_to_ask()).await;
    if known.has(feature) {
        return Ok(());
    }
    let status = fetch(connection).await?;
    known.raise(status.level);
    if status.level >= feature.level {
        return Ok(());
    }
    let behind: Vec<_> = status
        .nodes
        .iter()
        .filter(|node| node.level < feature.level)
        .map(|node| node.name.as_str())
        .collect();
    Err(feature.not_reached(&behind))
}

fn node_from(node: v1::NodeStatus) -> NodeStatus {
    NodeStatus {
        id: node.id,
        name: node.name,
        address: node.address,
        state: node.state,
        zone: unless_empty(node.zone),
        weight: node.weight,
        partitions: node.partitions,
        leaders: node.leaders,
        bytes: node.bytes,
        drained: node.drained,
        bytes_received: node.bytes_received,
        replicas: node.replicas,
        intents: node.intents,
        snapshots: node.snapshots,
        version: node.version,
        level: node.level,
    }
}
