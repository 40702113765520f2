//! Listing, locating, splitting and moving single partitions. A partition is the unit of placement:
//! one hash bucket, or one key range of one table.

use withy_model::{Error, Result, Value, levels};
use withy_proto::v1::{self, cluster_client::ClusterClient};
use withy_proto::{decode_all, encode_all};

use super::optional::unless_empty;
use super::rebalance::{Rebalance, job_from};
use super::status::require_level;
use crate::connection::{Connection, method, new_request_id};

/// One hash bucket or one key range, with where it lies and how much it holds.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Partition {
    pub id: u32,
    /// The Raft group that owns it.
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

pub(crate) async fn all(connection: &Connection) -> Result<Vec<Partition>> {
    list(connection, v1::ListPartitionsRequest::default()).await
}

pub(crate) async fn of_table(connection: &Connection, table: &str) -> Result<Vec<Partition>> {
    let request = v1::ListPartitionsRequest {
        table: table.to_owned(),
        ..Default::default()
    };
    list(connection, request).await
}

pub(crate) async fn of_index(connection: &Connection, index: &str) -> Result<Vec<Partition>> {
    require_level(connection, levels::INDEX_PARTITIONS).await?;
    let request = v1::ListPartitionsRequest {
        index: index.to_owned(),
        ..Default::default()
    };
    list(connection, request).await
}

pub(crate) async fn locate(
    connection: &Connection,
    table: &str,
    key: Vec<Value>,
) -> Result<Partition> {
    if key.is_empty() {
        return Err(Error::invalid("locating a row needs its key"));
    }
    let request = v1::ListPartitionsRequest {
        table: table.to_owned(),
        key_values: encode_all(key),
        ..Default::default()
    };
    let mut found = list(connection, request).await?;
    found
        .pop()
        .ok_or_else(|| Error::internal("no partition holds the key"))
}

/// Fetches every page of the listing.
async fn list(
    connection: &Connection,
    mut request: v1::ListPartitionsRequest,
) -> Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    loop {
        let page = connection
            .read(request.clone(), method!(ClusterClient::list_partitions))
            .await?;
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

pub(crate) async fn split_table(
    connection: &Connection,
    table: &str,
    at: Vec<Value>,
) -> Result<()> {
    let request = v1::SplitPartitionRequest {
        table: table.to_owned(),
        at: encode_all(at),
        ..Default::default()
    };
    split(connection, request).await
}

pub(crate) async fn split_index(
    connection: &Connection,
    index: &str,
    at: Vec<Value>,
) -> Result<()> {
    require_level(connection, levels::INDEX_PARTITIONS).await?;
    let request = v1::SplitPartitionRequest {
        index: index.to_owned(),
        at: encode_all(at),
        ..Default::default()
    };
    split(connection, request).await
}

async fn split(connection: &Connection, request: v1::SplitPartitionRequest) -> Result<()> {
    connection
        .write(request, method!(ClusterClient::split_partition))
        .await?;
    Ok(())
}

pub(crate) async fn move_replica(
    connection: &Connection,
    id: u32,
    from: &str,
    to: &str,
) -> Result<Rebalance> {
    let request = v1::MovePartitionRequest {
        id,
        from: from.to_owned(),
        to: to.to_owned(),
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::move_partition))
        .await?;
    Ok(job_from(job))
}

pub(crate) async fn release(connection: &Connection, id: u32) -> Result<()> {
    let request = v1::ReleasePartitionRequest {
        id,
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(ClusterClient::release_partition))
        .await?;
    Ok(())
}
