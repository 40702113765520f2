//! The service `Catalog`: tables and indexes.

use std::sync::Arc;

use tonic::Request;
use withy_model::{Column, Error, History, IndexSpec, Result, Table, TableId, TableSpec};
use withy_proto::status_of;
use withy_proto::v1::set_table_request::Expiry;
use withy_proto::v1::{self, catalog_server};

use super::lists::page_of;
use super::metadata::{open, request_key};
use super::{Reply, decode, reply};
use crate::cluster::retention::Retention;
use crate::cluster::{View, indexes};
use crate::control::Catalog;
use crate::routing::MetaClient;

/// The numbers that tie a page token to its list.
const TABLE_LIST: u64 = 0;
const INDEX_LIST: u64 = 1;

pub(crate) struct CatalogService {
    pub meta: Arc<MetaClient>,
    pub catalog: Catalog,
}

fn definition(table: Result<Arc<Table>>) -> Reply<v1::Table> {
    reply(table.map(|table| v1::Table::from(&*table)))
}

fn retention(request: &v1::SetTableRequest) -> Result<Retention> {
    let ttl = match request.expiry {
        Some(Expiry::Ttl(given)) => Some(Some(decode::ttl(given)?)),
        Some(Expiry::NoTtl(true)) => Some(None),
        Some(Expiry::NoTtl(false)) => return Err(decode::no_ttl_is_false()),
        None => None,
    };
    let history = request.history.map(History::try_from).transpose()?;
    if history == Some(History::Watched) {
        return Err(Error::invalid("only a watch sets a history to WATCHED"));
    }
    Ok(Retention {
        ttl,
        history,
        expiring: request.expiring,
    })
}

/// An index whose build failed answers with that failure.
fn index_status(view: &View, name: &str) -> Result<v1::Index> {
    match view.index(name) {
        Ok((_, index)) => Ok(indexes::describe(&view.state, index)),
        Err(missing) => {
            let mut builds = view
                .state
                .builds
                .values()
                .filter(|build| build.name == name);
            let failure = builds.find_map(|build| build.failure.clone());
            Err(failure.map_or(missing, Error::from))
        }
    }
}

#[tonic::async_trait]
impl catalog_server::Catalog for CatalogService {
    async fn create_table(&self, request: Request<v1::CreateTableRequest>) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let table = request.table.unwrap_or_default();
        if !table.indexes.is_empty() || table.index_of != 0 {
            return reply(Err(Error::invalid(
                "a new table has no indexes; make each with CreateIndex",
            )));
        }
        let spec = TableSpec::try_from(table).map_err(status_of)?;
        definition(self.catalog.create_table(key, spec, &mut retry).await)
    }

    async fn get_table(&self, request: Request<v1::GetTableRequest>) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let view = self.meta.fresh_view(&mut retry).await.map_err(status_of)?;
        definition(view.table(&request.name))
    }

    async fn list_tables(
        &self,
        request: Request<v1::ListTablesRequest>,
    ) -> Reply<v1::ListTablesResponse> {
        let (request, mut retry) = open(request);
        let view = self.meta.fresh_view(&mut retry).await.map_err(status_of)?;
        let all = view
            .tables
            .iter()
            .map(|(name, table)| (name.clone().into_bytes(), v1::Table::from(&**table)));
        let page = page_of(all, TABLE_LIST, request.page_size, &request.page_token);
        reply(
            page.map(|(tables, next_page_token)| v1::ListTablesResponse {
                tables,
                next_page_token,
            }),
        )
    }

    async fn add_column(&self, request: Request<v1::AddColumnRequest>) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let column = Column::try_from(request.column.unwrap_or_default()).map_err(status_of)?;
        definition(
            self.catalog
                .add_column(key, &request.table, column, &mut retry)
                .await,
        )
    }

    async fn cache_table(&self, request: Request<v1::CacheTableRequest>) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        definition(
            self.catalog
                .cache_table(key, &request.table, request.cached, &mut retry)
                .await,
        )
    }

    async fn set_table(&self, request: Request<v1::SetTableRequest>) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let wanted = retention(&request).map_err(status_of)?;
        definition(
            self.catalog
                .set_retention(key, &request.table, wanted, &mut retry)
                .await,
        )
    }

    async fn publish_tables(
        &self,
        request: Request<v1::PublishTablesRequest>,
    ) -> Reply<v1::PublishTablesResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let ids: Vec<_> = request.table_ids.into_iter().map(TableId).collect();
        let published = self.catalog.publish_tables(key, &ids, &mut retry).await;
        reply(published.map(|()| v1::PublishTablesResponse {}))
    }

    async fn drop_table(
        &self,
        request: Request<v1::DropTableRequest>,
    ) -> Reply<v1::DropTableResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let hidden = request.hidden_table_id.map(TableId);
        let dropped = self
            .catalog
            .drop_table(key, &request.name, hidden, &mut retry)
            .await;
        reply(dropped.map(|()| v1::DropTableResponse {}))
    }

    async fn create_index(&self, request: Request<v1::CreateIndexRequest>) -> Reply<v1::Index> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let spec = IndexSpec::try_from(request.index.unwrap_or_default()).map_err(status_of)?;
        let name = spec.name.clone();
        let view = self
            .catalog
            .create_index(key, spec, request.rate_rows, &mut retry)
            .await;
        reply(view.and_then(|view| index_status(&view, &name)))
    }

    async fn get_index(&self, request: Request<v1::GetIndexRequest>) -> Reply<v1::Index> {
        let (request, mut retry) = open(request);
        let view = self.meta.fresh_view(&mut retry).await.map_err(status_of)?;
        reply(index_status(&view, &request.name))
    }

    async fn list_indexes(
        &self,
        request: Request<v1::ListIndexesRequest>,
    ) -> Reply<v1::ListIndexesResponse> {
        let (request, mut retry) = open(request);
        let view = self.meta.fresh_view(&mut retry).await.map_err(status_of)?;
        let all = view.index_ids.iter().filter_map(|(name, &id)| {
            let (_, index) = view.index_with_id(id)?;
            Some((
                name.clone().into_bytes(),
                indexes::describe(&view.state, index),
            ))
        });
        let page = page_of(all, INDEX_LIST, request.page_size, &request.page_token);
        reply(
            page.map(|(indexes, next_page_token)| v1::ListIndexesResponse {
                indexes,
                next_page_token,
            }),
        )
    }

    async fn drop_index(
        &self,
        request: Request<v1::DropIndexRequest>,
    ) -> Reply<v1::DropIndexResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let dropped = self
            .catalog
            .drop_index(key, &request.name, &mut retry)
            .await;
        reply(dropped.map(|()| v1::DropIndexResponse {}))
    }
}
