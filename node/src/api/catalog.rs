//! The service `Catalog`.

use std::sync::Arc;

use tonic::{Request, Response, Status};
use withy_model::{Column, Error, IndexSpec, Reason, Result, TableSpec};
use withy_proto::status_of;
use withy_proto::store::ClusterState;
use withy_proto::v1::{self, catalog_server::Catalog};

use super::{Api, attempts_of, page_of};
use crate::gateway::Attempts;
use crate::host::now_micros;
use crate::request_key::RequestKey;
use crate::view::View;
use crate::{catalog, indexes};

type Reply<T> = Result<Response<T>, Status>;

impl Api {
    /// Returns the state that has the change, once every group has it too.
    async fn change_catalog(
        &self,
        key: Result<RequestKey>,
        mut attempts: Attempts,
        edit: impl FnMut(&mut ClusterState) -> Result<()>,
    ) -> Result<Arc<View>> {
        let view = self.0.change_meta(Some(key?), &mut attempts, edit).await?;
        let is_everywhere =
            |later: &View| catalog::number_everywhere(&later.state) >= view.settings.last_catalog_change;
        let unfinished = |_| {
            Error::new(
                Reason::OutcomeUnknown,
                "some group has no majority; the change is made, and reaches it when it has",
            )
        };
        self.0.view_where(&attempts, is_everywhere).await.map_err(unfinished)?;
        Ok(view)
    }
}

fn definition(view: Result<Arc<View>>, name: &str) -> Reply<v1::Table> {
    view.and_then(|view| view.table(name)).map(|table| Response::new((&*table).into())).map_err(status_of)
}

/// An index whose build failed answers with that failure.
fn index_status(view: Result<Arc<View>>, name: &str) -> Reply<v1::Index> {
    let view = view.map_err(status_of)?;
    let failure =
        || view.state.builds.values().filter(|build| build.name == name).find_map(|build| build.failure.clone());
    let (_, index) = view.index(name).map_err(|missing| status_of(failure().map_or(missing, Error::from)))?;
    Ok(Response::new(indexes::describe(&view.state, index)))
}

#[tonic::async_trait]
impl Catalog for Api {
    async fn create_table(&self, request: Request<v1::CreateTableRequest>) -> Reply<v1::Table> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        let table = request.table.clone().unwrap_or_default();
        if !table.indexes.is_empty() || table.index_of != 0 {
            return Err(status_of(Error::invalid("a new table has no indexes; make each with CreateIndex")));
        }
        let spec = TableSpec::try_from(table).map_err(status_of)?;
        self.0.require(spec.newest_feature(), attempts.deadline).await.map_err(status_of)?;
        definition(
            self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, |state| {
                catalog::create(state, spec.clone())
            })
            .await,
            &spec.name,
        )
    }

    async fn get_table(&self, request: Request<v1::GetTableRequest>) -> Reply<v1::Table> {
        definition(self.0.fresh_view(&mut attempts_of(&request)).await, &request.get_ref().name)
    }

    async fn list_tables(&self, request: Request<v1::ListTablesRequest>) -> Reply<v1::ListTablesResponse> {
        let (view, request) =
            (self.0.fresh_view(&mut attempts_of(&request)).await.map_err(status_of)?, request.into_inner());
        let all = view.tables.iter().map(|(name, table)| (name.clone().into_bytes(), v1::Table::from(&**table)));
        let (tables, next_page_token) = page_of(all, 0, request.page_size, &request.page_token).map_err(status_of)?;
        Ok(Response::new(v1::ListTablesResponse { tables, next_page_token }))
    }

    async fn add_column(&self, request: Request<v1::AddColumnRequest>) -> Reply<v1::Table> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        let column = Column::try_from(request.column.clone().unwrap_or_default()).map_err(status_of)?;
        self.0.require(column.newest_feature(), attempts.deadline).await.map_err(status_of)?;
        let edit = |state: &mut _| catalog::add_column(state, &request.table, column.clone(), now_micros() as i64);
        definition(
            self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, edit).await,
            &request.table,
        )
    }

    async fn cache_table(&self, request: Request<v1::CacheTableRequest>) -> Reply<v1::Table> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        let edit = |state: &mut _| catalog::cache_table(state, &request.table, request.cached);
        definition(
            self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, edit).await,
            &request.table,
        )
    }

    async fn publish_tables(&self, request: Request<v1::PublishTablesRequest>) -> Reply<v1::PublishTablesResponse> {
        let attempts = attempts_of(&request);
        let request = request.into_inner();
        let edit = |state: &mut _| catalog::publish(state, &request.table_ids);
        self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, edit).await.map_err(status_of)?;
        Ok(Response::new(v1::PublishTablesResponse {}))
    }

    async fn create_index(&self, request: Request<v1::CreateIndexRequest>) -> Reply<v1::Index> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        let spec = IndexSpec::try_from(request.index.clone().unwrap_or_default()).map_err(status_of)?;
        let rate_rows = request.rate_rows.unwrap_or(indexes::DEFAULT_RATE_ROWS);
        let edit = |state: &mut _| indexes::create(state, spec.clone(), rate_rows);
        index_status(
            self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, edit).await,
            &spec.name,
        )
    }

    async fn get_index(&self, request: Request<v1::GetIndexRequest>) -> Reply<v1::Index> {
        index_status(self.0.fresh_view(&mut attempts_of(&request)).await, &request.get_ref().name)
    }

    async fn list_indexes(&self, request: Request<v1::ListIndexesRequest>) -> Reply<v1::ListIndexesResponse> {
        let (view, request) =
            (self.0.fresh_view(&mut attempts_of(&request)).await.map_err(status_of)?, request.into_inner());
        let all = view.index_ids.iter().filter_map(|(name, &id)| {
            Some((name.clone().into_bytes(), indexes::describe(&view.state, view.index_with_id(id)?.1)))
        });
        let (indexes, next_page_token) = page_of(all, 1, request.page_size, &request.page_token).map_err(status_of)?;
        Ok(Response::new(v1::ListIndexesResponse { indexes, next_page_token }))
    }

    async fn drop_index(&self, request: Request<v1::DropIndexRequest>) -> Reply<v1::DropIndexResponse> {
        let (attempts, waiting, request) = (attempts_of(&request), attempts_of(&request), request.into_inner());
        let edit = |state: &mut _| indexes::begin_drop(state, &request.name);
        self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, edit).await.map_err(status_of)?;
        let is_gone =
            |view: &View| !view.state.builds.values().any(|build| build.name == request.name && build.dropping);
        let unfinished = |_| status_of(Error::new(Reason::OutcomeUnknown, "the index is still being dropped"));
        self.0.view_where(&waiting, is_gone).await.map_err(unfinished)?;
        Ok(Response::new(v1::DropIndexResponse {}))
    }

    async fn drop_table(&self, request: Request<v1::DropTableRequest>) -> Reply<v1::DropTableResponse> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        self.change_catalog(RequestKey::new(&request.request_id, &request), attempts, |state| {
            catalog::drop_table(state, &request.name)
        })
        .await
        .map_err(status_of)?;
        Ok(Response::new(v1::DropTableResponse {}))
    }
}
