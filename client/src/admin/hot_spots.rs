//! Hot partitions, hot keys and skewed tables: where the load goes, and how evenly data is spread.

use withy_model::{Result, Value};
use withy_proto::decode_all;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::optional::unless_empty;
use crate::connection::{Connection, method};

/// Where the reads and writes of named keys went in the last minute, estimated from samples.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct HotSpots {
    /// The ten busiest, busiest first.
    pub partitions: Vec<HotPartition>,
    /// Up to ten keys that stand out, busiest first.
    pub keys: Vec<HotKey>,
    /// Every table that holds rows, in order of name.
    pub tables: Vec<TableSkew>,
}

/// The load on one table's rows in one partition.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct HotPartition {
    pub id: u32,
    pub table: String,
    pub leader: Option<String>,
    pub reads_per_second: f64,
    pub writes_per_second: f64,
    /// Its part of the table's load, from 0 to 1.
    pub share: f64,
    /// Whether ever-rising keys, such as timestamps, go to it.
    pub rising: bool,
    /// Advice for people, or `None` if all is well.
    pub remedy: Option<String>,
}

/// The load on one row.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct HotKey {
    pub table: String,
    pub key: Vec<Value>,
    pub partition: u32,
    /// Reads and writes.
    pub per_second: f64,
    /// Its part of the table's load, from 0 to 1.
    pub share: f64,
    /// Advice for people, or `None` if all is well.
    pub remedy: Option<String>,
}

/// How evenly one table's rows are spread over its partitions.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct TableSkew {
    pub table: String,
    /// The partitions that can hold its rows.
    pub partitions: u32,
    /// The encoded size of one copy.
    pub bytes: u64,
    pub largest_partition: u32,
    /// The largest partition's bytes over the mean; 1 is even.
    pub skew: f64,
    /// Advice for people, or `None` if all is well.
    pub remedy: Option<String>,
}

pub(crate) async fn fetch(connection: &Connection) -> Result<HotSpots> {
    let request = v1::GetHotSpotsRequest {};
    let it = connection
        .read(request, method!(ClusterClient::get_hot_spots))
        .await?;
    Ok(HotSpots {
        partitions: it.partitions.into_iter().map(partition_from).collect(),
        keys: it.keys.into_iter().map(key_from).collect::<Result<_>>()?,
        tables: it.tables.into_iter().map(skew_from).collect(),
    })
}

fn partition_from(it: v1::HotPartition) -> HotPartition {
    HotPartition {
        id: it.id,
        table: it.table,
        leader: unless_empty(it.leader),
        reads_per_second: it.reads_per_second,
        writes_per_second: it.writes_per_second,
        share: it.share,
        rising: it.rising,
        remedy: unless_empty(it.remedy),
    }
}

fn key_from(it: v1::HotKey) -> Result<HotKey> {
    Ok(HotKey {
        table: it.table,
        key: decode_all(it.key)?,
        partition: it.partition,
        per_second: it.per_second,
        share: it.share,
        remedy: unless_empty(it.remedy),
    })
}

fn skew_from(it: v1::TableSkew) -> TableSkew {
    TableSkew {
        table: it.table,
        partitions: it.partitions,
        bytes: it.bytes,
        largest_partition: it.largest_partition,
        skew: it.skew,
        remedy: unless_empty(it.remedy),
    }
}
