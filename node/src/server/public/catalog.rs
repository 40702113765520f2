//! The service `Catalog`: tables, indexes, views and functions.

use std::sync::Arc;

use tonic::{Request, Status};
use withy_model::{
    Column, Error, History, IndexSpec, Load, LoadKind, Reason, Result, Table, TableId, TableSpec,
};
use withy_proto::v1::control_table_job_request::Action;
use withy_proto::v1::set_table_request::Expiry;
use withy_proto::v1::{self, catalog_server};
use withy_proto::{decode_all, status_of};

use super::lists::page_of;
use super::metadata::{open, request_key, staleness};
use super::{Reply, decode, reply};
use crate::cluster::alter::AlterRequest;
use crate::cluster::reshapes::{self, Control};
use crate::cluster::retention::Retention;
use crate::cluster::{View, indexes};
use crate::control::Catalog;
use crate::routing::{MetaClient, RetryState};

/// The numbers that tie a page token to its list.
const TABLE_LIST: u64 = 0;
const INDEX_LIST: u64 = 1;
const VIEW_LIST: u64 = 2;
const FUNCTION_LIST: u64 = 3;

pub(crate) struct CatalogService {
    pub meta: Arc<MetaClient>,
    pub catalog: Catalog,
}

impl CatalogService {
    /// The latest catalog, as far as the caller may see it.
    async fn view(&self, retry: &mut RetryState) -> Result<Arc<View>, Status> {
        let view = self.meta.fresh_view(retry).await.map_err(status_of)?;
        Ok(view.limited_to(&retry.rights))
    }
}

/// The job with this id, or with none the latest on a table.
fn job_status(view: &View, request: &v1::GetTableJobRequest) -> Result<v1::TableJob> {
    let named = (request.id == 0)
        .then(|| view.table(&request.table))
        .transpose()?;
    let is_visible = |origin| {
        !view.rights.is_limited() || view.tables.values().any(|it| it.origin().0 == origin)
    };
    let found = view
        .state
        .reshapes
        .iter()
        .rfind(|&(&id, job)| match &named {
            Some(table) => job.origin == table.origin().0,
            None => id == request.id && is_visible(job.origin),
        });
    let missing = || match &named {
        Some(table) => format!("no job has run on table {} lately", table.name()),
        None => "no such job has run lately".to_owned(),
    };
    let missing = || Error::new(Reason::JobNotFound, missing());
    found
        .map(|(&id, job)| reshapes::describe(&view.state, id, job))
        .ok_or_else(missing)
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
        Err(missing) if view.rights.is_limited() => Err(missing),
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
        retry.staleness = staleness(request.max_staleness)?;
        let view = self.view(&mut retry).await?;
        definition(view.table(&request.name))
    }

    async fn list_tables(
        &self,
        request: Request<v1::ListTablesRequest>,
    ) -> Reply<v1::ListTablesResponse> {
        let (request, mut retry) = open(request);
        let view = self.view(&mut retry).await?;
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

    async fn alter_table(
        &self,
        request: Request<v1::AlterTableRequest>,
    ) -> Reply<v1::AlterTableResponse> {
        let (message, mut retry) = open(request);
        let key = request_key(&message.request_id, &message)?;
        let request = AlterRequest {
            table: message.table,
            alterations: decode_all(message.alterations).map_err(status_of)?,
            rate_rows: message.rate_rows.unwrap_or(indexes::DEFAULT_RATE_ROWS),
        };
        let altered = match message.dry_run {
            true => self.catalog.try_altering(&request, &mut retry).await,
            false => self.catalog.alter_table(key, &request, &mut retry).await,
        };
        reply(altered.map(|(table, job)| v1::AlterTableResponse {
            table: Some((&*table).into()),
            job,
        }))
    }

    async fn get_table_job(&self, request: Request<v1::GetTableJobRequest>) -> Reply<v1::TableJob> {
        let (request, mut retry) = open(request);
        reply(job_status(&*self.view(&mut retry).await?, &request))
    }

    async fn control_table_job(
        &self,
        request: Request<v1::ControlTableJobRequest>,
    ) -> Reply<v1::ControlTableJobResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let action = match Action::try_from(request.action) {
            Ok(Action::Pause) => Some(Control::Pause),
            Ok(Action::Resume) => Some(Control::Resume),
            Ok(Action::Cancel) => Some(Control::Cancel),
            Ok(Action::Unspecified) if request.rate_rows.is_some() => None,
            _ => return reply(Err(Error::invalid("give an action or a rate"))),
        };
        let done =
            self.catalog
                .control_job(key, &request.table, action, request.rate_rows, &mut retry);
        reply(done.await.map(|()| v1::ControlTableJobResponse {}))
    }

    async fn list_views(
        &self,
        request: Request<v1::ListViewsRequest>,
    ) -> Reply<v1::ListViewsResponse> {
        let (request, mut retry) = open(request);
        let view = self.view(&mut retry).await?;
        let all = view
            .stored_views()
            .map(|it| (it.name.to_lowercase().into_bytes(), it.clone()));
        let page = page_of(all, VIEW_LIST, request.page_size, &request.page_token);
        reply(page.map(|(views, next_page_token)| v1::ListViewsResponse {
            views,
            next_page_token,
        }))
    }

    async fn restore_view(&self, request: Request<v1::RestoreViewRequest>) -> Reply<v1::View> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let message = request.view.unwrap_or_default();
        let view = message.clone().try_into().map_err(status_of)?;
        reply(
            self.catalog
                .create_view(key, view, false, &mut retry)
                .await
                .map(|()| message),
        )
    }

    async fn list_functions(
        &self,
        request: Request<v1::ListFunctionsRequest>,
    ) -> Reply<v1::ListFunctionsResponse> {
        let (request, mut retry) = open(request);
        let view = self.view(&mut retry).await?;
        let all = view.state.functions.values();
        let all = all.map(|it| (it.name.clone().into_bytes(), it.clone()));
        let page = page_of(all, FUNCTION_LIST, request.page_size, &request.page_token);
        reply(
            page.map(|(functions, next_page_token)| v1::ListFunctionsResponse {
                functions,
                next_page_token,
            }),
        )
    }

    async fn drop_function(
        &self,
        request: Request<v1::DropFunctionRequest>,
    ) -> Reply<v1::DropFunctionResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let dropped = self.catalog.drop_function(key, &request.name, &mut retry);
        reply(dropped.await.map(|()| v1::DropFunctionResponse {}))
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

    async fn create_stand_in(
        &self,
        request: Request<v1::CreateStandInRequest>,
    ) -> Reply<v1::Table> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let expected = (TableId(request.table_id), request.version);
        let load = Load {
            kind: LoadKind::Import,
            id: request.load_id,
        };
        let table = self
            .catalog
            .create_stand_in(key, &request.table, expected, load, &mut retry)
            .await;
        reply(table.map(|table| (&*table).into()))
    }

    async fn swap_table(
        &self,
        request: Request<v1::SwapTableRequest>,
    ) -> Reply<v1::SwapTableResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let expected = (TableId(request.table_id), request.version);
        let swapped = self
            .catalog
            .swap_table(
                key,
                &request.table,
                expected,
                TableId(request.stand_in_id),
                &mut retry,
            )
            .await;
        reply(swapped.map(|()| v1::SwapTableResponse {}))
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
        retry.staleness = staleness(request.max_staleness)?;
        let view = self.view(&mut retry).await?;
        reply(index_status(&view, &request.name))
    }

    async fn list_indexes(
        &self,
        request: Request<v1::ListIndexesRequest>,
    ) -> Reply<v1::ListIndexesResponse> {
        let (request, mut retry) = open(request);
        let view = self.view(&mut retry).await?;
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
