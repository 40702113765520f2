//! Creating, watching, listing and dropping indexes.
//!
//! The cluster builds an index in the background, and the client polls to learn when it is ready.

use std::time::Duration;

use tokio::time::sleep;
use withy_model::{IndexSpec, Result, levels};
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::admin::status::require_level;
use crate::connection::{Connection, method, new_request_id};
use crate::retry::is_transient;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// An index, and how far its build is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IndexStatus {
    pub spec: IndexSpec,
    /// `building`, `ready` or `dropping`. Later releases may add states.
    pub state: String,
    /// While it is building: the rows that are done.
    pub rows_done: u64,
    /// While it is building: the rows that the table had at the start.
    pub rows_total: u64,
}

fn status_from(mut it: v1::Index) -> Result<IndexStatus> {
    let state = std::mem::take(&mut it.state);
    let rows_done = it.rows_done;
    let rows_total = it.rows_total;
    Ok(IndexStatus {
        spec: it.try_into()?,
        state,
        rows_done,
        rows_total,
    })
}

/// Without `rate_rows` the build runs at the cluster's default rate.
pub(crate) async fn create(
    connection: &Connection,
    spec: IndexSpec,
    rate_rows: Option<u32>,
) -> Result<IndexStatus> {
    // A node of level 1 would ignore a condition.
    if spec.condition.is_some() {
        require_level(connection, levels::COMPUTED_INDEXES).await?;
    }
    let request = v1::CreateIndexRequest {
        index: Some(spec.into()),
        rate_rows,
        request_id: new_request_id(),
    };
    let index = connection
        .write(request, method!(CatalogClient::create_index))
        .await?;
    connection.routes().request_refresh();
    status_from(index)
}

pub(crate) async fn status(connection: &Connection, name: &str) -> Result<IndexStatus> {
    status_from(fetch(connection, name).await?)
}

pub(super) async fn fetch(connection: &Connection, name: &str) -> Result<v1::Index> {
    let request = v1::GetIndexRequest {
        name: name.to_owned(),
        max_staleness: connection.max_staleness(),
    };
    connection
        .read(request, method!(CatalogClient::get_index))
        .await
}

/// Polls until the index is ready. A transient error does not end the wait.
pub(crate) async fn watch(
    connection: &Connection,
    name: &str,
    mut progress: impl FnMut(&IndexStatus),
) -> Result<IndexStatus> {
    loop {
        match status(connection, name).await {
            Ok(status) if status.state == "ready" => {
                connection.routes().request_refresh();
                return Ok(status);
            }
            Ok(status) => progress(&status),
            Err(error) if is_transient(error.reason) => {}
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(crate) async fn list(connection: &Connection) -> Result<Vec<IndexStatus>> {
    let mut request = v1::ListIndexesRequest::default();
    let mut indexes = Vec::new();
    loop {
        let page = connection
            .read(request.clone(), method!(CatalogClient::list_indexes))
            .await?;
        for index in page.indexes {
            indexes.push(status_from(index)?);
        }
        if page.next_page_token.is_empty() {
            return Ok(indexes);
        }
        request.page_token = page.next_page_token;
    }
}

pub(crate) async fn drop_index(connection: &Connection, name: &str) -> Result<()> {
    let request = v1::DropIndexRequest {
        name: name.to_owned(),
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(CatalogClient::drop_index))
        .await?;
    Ok(())
}
