//! Creating, watching, listing and dropping indexes.

use std::time::Duration;

use tokio::time::sleep;
use withy_model::{IndexSpec, Result};
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::Client;
use crate::retry::{Aim, Effect, is_passing, method, new_request_id};

const PAUSE: Duration = Duration::from_millis(50);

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
    let (state, rows_done, rows_total) = (std::mem::take(&mut it.state), it.rows_done, it.rows_total);
    Ok(IndexStatus { spec: it.try_into()?, state, rows_done, rows_total })
}

impl Client {
    /// Defines an index and starts its build, which goes on in the cluster. See [`Self::wait_for_index`].
    pub async fn create_index(&self, spec: IndexSpec) -> Result<IndexStatus> {
        self.start_index(spec, None).await
    }

    /// The same, but it indexes at most `rate_rows` in a second, not 50,000. 0 means no limit.
    pub async fn create_index_at(&self, spec: IndexSpec, rate_rows: u32) -> Result<IndexStatus> {
        self.start_index(spec, Some(rate_rows)).await
    }

    async fn start_index(&self, spec: IndexSpec, rate_rows: Option<u32>) -> Result<IndexStatus> {
        let request = v1::CreateIndexRequest { index: Some(spec.into()), rate_rows, request_id: new_request_id() };
        let index = self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::create_index)).await?;
        self.shared.want_refresh();
        status_from(index)
    }

    /// For an index whose build failed, it fails as the build did.
    pub async fn index_status(&self, name: &str) -> Result<IndexStatus> {
        status_from(self.get_index(name).await?)
    }

    pub(crate) async fn get_index(&self, name: &str) -> Result<v1::Index> {
        let request = v1::GetIndexRequest { name: name.to_owned() };
        self.call(Aim::Any, Effect::Reads, request, method!(CatalogClient::get_index)).await
    }

    /// Waits until an index is ready, or fails as its build did. It has no time limit, and outlasts failing nodes.
    pub async fn wait_for_index(&self, name: &str) -> Result<IndexStatus> {
        self.watch_index(name, |_| {}).await
    }

    /// The same, and calls `progress` with each status on the way.
    pub async fn watch_index(&self, name: &str, mut progress: impl FnMut(&IndexStatus)) -> Result<IndexStatus> {
        loop {
            match self.index_status(name).await {
                Ok(status) if status.state == "ready" => {
                    self.shared.want_refresh();
                    return Ok(status);
                }
                Ok(status) => progress(&status),
                Err(error) if is_passing(error.reason) => {}
                Err(error) => return Err(error),
            }
            sleep(PAUSE).await;
        }
    }

    /// Every index, in order of name.
    pub async fn indexes(&self) -> Result<Vec<IndexStatus>> {
        let mut request = v1::ListIndexesRequest::default();
        let mut indexes = Vec::new();
        loop {
            let page =
                self.call(Aim::Any, Effect::Reads, request.clone(), method!(CatalogClient::list_indexes)).await?;
            for index in page.indexes {
                indexes.push(status_from(index)?);
            }
            if page.next_page_token.is_empty() {
                return Ok(indexes);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Removes an index, built or not. Nodes free its space afterwards.
    pub async fn drop_index(&self, name: &str) -> Result<()> {
        let request = v1::DropIndexRequest { name: name.to_owned(), request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::drop_index)).await.map(drop)
    }
}
