//! The cluster's health and placement.

use withy_model::{Error, Feature, Result, Value, levels};
use withy_proto::decode_all;
use withy_proto::encode_all;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::retry::{Aim, Effect, method};
use crate::{Client, TableClient};

/// The cluster as one node finds it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Status {
    pub cluster_id: String,
    /// Each group has a leader and as many voters as the cluster's size allows, all up and caught up.
    pub healthy: bool,
    /// How many more nodes may fail, whichever they are, with every group keeping a majority.
    pub can_lose: u32,
    pub unavailable_groups: u32,
    /// Whether a plan would move no replica.
    pub balanced: bool,
    pub replicas: u32,
    pub hash_partitions: u32,
    /// What every member speaks. It rises by itself once all are upgraded.
    pub level: u32,
    /// Why the cluster is not healthy, for people.
    pub problems: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub id: u64,
    pub name: String,
    pub address: String,
    /// `up`, `down`, `draining` (also once it is empty) or `standby`. Later releases may add states.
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
    /// The rows in the snapshots of partitions that it installed since it started, measured as `bytes` is.
    pub bytes_received: u64,
    /// The replicas that it runs, those of the two groups on every node included.
    pub replicas: u32,
    /// The keys that transactions have locked in those replicas, and the commits that are still being settled.
    pub intents: u64,
    /// The most snapshots that are open in one of those replicas.
    pub snapshots: u32,
    /// The release that it runs. Empty while it is down, or if the node that answered is of the first release.
    pub version: String,
    /// The highest level that this release speaks, or 0 where the version is empty.
    pub level: u32,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Partition {
    pub id: u32,
    pub group: u64,
    /// The names of the nodes that hold it.
    pub nodes: Vec<String>,
    pub leader: Option<String>,
    pub rows: u64,
    pub bytes: u64,
    /// For a range: its table.
    pub table: Option<String>,
    /// For a range: its lowest key. Empty means no bound.
    pub from: Vec<Value>,
    /// For a range: the key that it stays below. Empty means no bound.
    pub to: Vec<Value>,
    /// Whether it was placed by hand, so that plans leave it where it is.
    pub pinned: bool,
}

/// The API spells a missing name or remark as empty text.
pub(crate) fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

impl Client {
    /// Works without a majority.
    pub async fn status(&self) -> Result<Status> {
        let it =
            self.call(Aim::Any, Effect::Reads, v1::GetStatusRequest {}, method!(ClusterClient::get_status)).await?;
        let node = |node: v1::NodeStatus| NodeStatus {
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
        };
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
            nodes: it.nodes.into_iter().map(node).collect(),
        })
    }

    /// Fails unless the cluster has the feature's level. It comes before a field that an older node would ignore.
    #[doc(hidden)]
    pub async fn require_level(&self, feature: Feature) -> Result<()> {
        let status = self.status().await?;
        if status.level >= feature.level {
            return Ok(());
        }
        let behind = status.nodes.iter().filter(|node| node.level < feature.level);
        Err(feature.not_reached(&behind.map(|node| node.name.as_str()).collect::<Vec<_>>()))
    }

    /// Every partition, with the rows of all tables.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        self.list_partitions(v1::ListPartitionsRequest::default()).await
    }

    pub(crate) async fn list_partitions(&self, mut request: v1::ListPartitionsRequest) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        loop {
            let page =
                self.call(Aim::Any, Effect::Reads, request.clone(), method!(ClusterClient::list_partitions)).await?;
            for it in page.partitions {
                partitions.push(Partition {
                    id: it.id,
                    group: it.group,
                    nodes: it.nodes,
                    leader: unless_empty(it.leader),
                    rows: it.rows,
                    bytes: it.bytes,
                    table: unless_empty(it.table),
                    from: decode_all(it.from)?,
                    to: decode_all(it.to)?,
                    pinned: it.pinned,
                });
            }
            if page.next_page_token.is_empty() {
                return Ok(partitions);
            }
            request.page_token = page.next_page_token;
        }
    }
}

impl TableClient {
    /// The partitions that can hold this table's rows, with what they hold of it.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        self.client.list_partitions(v1::ListPartitionsRequest { table: self.name(), ..Default::default() }).await
    }

    /// The partition that holds `key`, or that would. The columns that decide the partition are enough.
    pub async fn locate(&self, key: Vec<Value>) -> Result<Partition> {
        if key.is_empty() {
            return Err(Error::invalid("locating a row needs its key"));
        }
        let request =
            v1::ListPartitionsRequest { table: self.name(), key_values: encode_all(key), ..Default::default() };
        self.client.list_partitions(request).await?.pop().ok_or_else(|| Error::internal("no partition holds the key"))
    }
}
