//! The changes that tables keep for watches: their size, and how far behind each watch is.

use withy_model::{Result, levels};
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::status::require_level;
use crate::connection::{Connection, method};

/// One table's history, as far as the nodes that answered know it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct TableHistory {
    pub table: String,
    /// The size of one copy, before compression.
    pub bytes: u64,
    /// The furthest behind first, and at most 100 of each node.
    pub watches: Vec<WatchStatus>,
    /// How many watches there are in all.
    pub watch_count: u64,
}

/// An open watch in a [`TableHistory`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct WatchStatus {
    /// The name of the node that serves it.
    pub node: String,
    /// Distinct among that node's watches.
    pub id: u64,
    /// About how old the first change is that it has yet to be sent; 0 if there is none.
    pub lag_ms: u64,
}

pub(crate) async fn list(connection: &Connection) -> Result<Vec<TableHistory>> {
    require_level(connection, levels::HISTORY).await?;
    let request = v1::ListHistoriesRequest {};
    let listed = connection
        .read(request, method!(ClusterClient::list_histories))
        .await?;
    Ok(listed.histories.into_iter().map(history_from).collect())
}

fn history_from(history: v1::TableHistory) -> TableHistory {
    let watches = history.watches.into_iter().map(|it| WatchStatus {
        node: it.node,
        id: it.id,
        lag_ms: it.lag_ms,
    });
    TableHistory {
        table: history.table,
        bytes: history.bytes,
        watches: watches.collect(),
        watch_count: history.watch_count,
    }
}
