//! The service `Catalog`.

use std::sync::Arc;

use tonic::{Request, Response, Status};
use withy_model::{Column, Error, Reason, Result, TableSpec};
use withy_proto::status_of;
use withy_proto::store::ClusterState;
use withy_proto::v1::{self, catalog_server::Catalog};

use super::{Api, attempts_of, page_of, request_id};
use crate::catalog;
use crate::gateway::Attempts;
use crate::host::now_micros;
use crate::view::View;

type Reply<T> = Result<Response<T>, Status>;

impl Api {
    /// Returns the state that has the change, once every group has it too.
    async fn change_catalog(
        &self,
        id: &str,
        mut attempts: Attempts,
        edit: impl FnMut(&mut ClusterState) -> Result<()>,
    ) -> Result<Arc<View>> {
        let view = self.0.change_meta(Some(request_id(id)?), &mut attempts, edit).await?;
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

#[tonic::async_trait]
impl Catalog for Api {
    async fn create_table(&self, request: Request<v1::CreateTableRequest>) -> Reply<v1::Table> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        let spec = TableSpec::try_from(request.table.unwrap_or_default()).map_err(status_of)?;
        definition(
            self.change_catalog(&request.request_id, attempts, |state| catalog::create(state, spec.clone())).await,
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
        let column = Column::try_from(request.column.unwrap_or_default()).map_err(status_of)?;
        let edit = |state: &mut _| catalog::add_column(state, &request.table, column.clone(), now_micros() as i64);
        definition(self.change_catalog(&request.request_id, attempts, edit).await, &request.table)
    }

    async fn drop_table(&self, request: Request<v1::DropTableRequest>) -> Reply<v1::DropTableResponse> {
        let (attempts, request) = (attempts_of(&request), request.into_inner());
        self.change_catalog(&request.request_id, attempts, |state| catalog::drop_table(state, &request.name))
            .await
            .map_err(status_of)?;
        Ok(Response::new(v1::DropTableResponse {}))
    }
}
