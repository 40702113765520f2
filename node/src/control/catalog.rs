//! Schema changes: creating, altering and dropping tables, indexes and views.
//!
//! Each commits an edit from `cluster`, and returns once every group
//! has logged the new definition.

use std::sync::Arc;

use bytes::Bytes;
use withy_model::{
    Alteration, Column, Error, Function, IndexSpec, Load, Reason, Result, Table, TableId,
    TableSpec, levels,
};
use withy_proto::store::ClusterState;
use withy_proto::v1;

use crate::cluster::alter::{AlterRequest, alter};
use crate::cluster::reshapes::{self, Control};
use crate::cluster::retention::{self, Retention};
use crate::cluster::truncate;
use crate::cluster::{
    ClusterReport, Detail, RequestKey, View, catalog, functions, indexes, stand_ins, views,
};
use crate::context::now_micros;
use crate::routing::{MetaClient, Reports, RetryState};

#[derive(Clone)]
pub(crate) struct Catalog {
    meta: Arc<MetaClient>,
    reports: Reports,
}

impl Catalog {
    pub fn new(meta: Arc<MetaClient>, reports: Reports) -> Self {
        Self { meta, reports }
    }

    pub async fn create_table(
        &self,
        key: RequestKey,
        spec: TableSpec,
        retry: &mut RetryState,
    ) -> Result<Arc<Table>> {
        self.reports
            .require(spec.newest_feature(), retry.deadline)
            .await?;
        let edit = |state: &mut _| catalog::create(state, spec.clone());
        catalog::created(
            self.change(key, retry, edit).await?.table(&spec.name)?,
            &spec,
        )
    }

    /// Creates a table together with its indexes, which are ready at once.
    pub async fn create_indexed_table(
        &self,
        key: RequestKey,
        spec: TableSpec,
        index_specs: Vec<IndexSpec>,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.reports
            .require(spec.newest_feature(), retry.deadline)
            .await?;
        let edit = |state: &mut ClusterState| {
            catalog::create(state, spec.clone())?;
            index_specs
                .iter()
                .try_for_each(|it| indexes::create_empty(state, it.clone()))
        };
        self.change(key, retry, edit).await.map(drop)
    }

    pub async fn truncate(
        &self,
        key: RequestKey,
        tables: &[String],
        restarts: bool,
        retry: &mut RetryState,
    ) -> Result<()> {
        let edit = |state: &mut _| truncate::truncate(state, tables, restarts);
        self.change(key, retry, edit).await.map(drop)
    }

    pub async fn add_column(
        &self,
        key: RequestKey,
        table: &str,
        column: Column,
        retry: &mut RetryState,
    ) -> Result<Arc<Table>> {
        self.reports
            .require(column.newest_feature(), retry.deadline)
            .await?;
        let request = AlterRequest {
            table: table.to_owned(),
            alterations: vec![Alteration::AddColumn(column)],
            rate_rows: 0,
        };
        let edit = |state: &mut _| {
            alter(state, &request, Bytes::new(), None, now_micros() as i64).map(drop)
        };
        self.change(key, retry, edit).await?.table(table)
    }

    /// Returns the table's definition, and the job if the change needs one.
    pub async fn alter_table(
        &self,
        key: RequestKey,
        request: &AlterRequest,
        retry: &mut RetryState,
    ) -> Result<(Arc<Table>, Option<v1::TableJob>)> {
        let report = self.report_for_altering(retry).await?;
        let edit = |state: &mut _| {
            alter(
                state,
                request,
                key.id_bytes(),
                Some(&report),
                now_micros() as i64,
            )
            .map(drop)
        };
        let view = self.change(key, retry, edit).await?;
        let job = reshapes::started_by(&view.state, key);
        let new_name = request.alterations.iter().rev().find_map(|it| match it {
            Alteration::Rename(name) => Some(name),
            _ => None,
        });
        Ok((view.table(new_name.unwrap_or(&request.table))?, job))
    }

    /// As [`Self::alter_table`], on a copy of the state.
    pub async fn try_altering(
        &self,
        request: &AlterRequest,
        retry: &mut RetryState,
    ) -> Result<(Arc<Table>, Option<v1::TableJob>)> {
        let report = self.report_for_altering(retry).await?;
        let mut state = ClusterState::clone(&report.view.state);
        let id = alter(
            &mut state,
            request,
            Bytes::new(),
            Some(&report),
            now_micros() as i64,
        )?;
        let job = id.map(|id| reshapes::describe(&state, 0, &state.reshapes[&id]));
        Ok((report.view.table(&request.table)?, job))
    }

    async fn report_for_altering(&self, retry: &mut RetryState) -> Result<ClusterReport> {
        self.reports
            .require(Some(levels::ALTER_TABLE), retry.deadline)
            .await?;
        let view = self.meta.fresh_view(retry).await?;
        Ok(self
            .reports
            .gather_from(view, retry.deadline, Detail::Tables)
            .await)
    }

    pub async fn control_job(
        &self,
        key: RequestKey,
        table: &str,
        action: Option<Control>,
        rate_rows: Option<u32>,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.reports
            .require(Some(levels::ALTER_TABLE), retry.deadline)
            .await?;
        let edit = |state: &mut _| reshapes::control(state, table, action, rate_rows);
        self.change(key, retry, edit).await.map(drop)
    }

    pub async fn create_view(
        &self,
        key: RequestKey,
        view: withy_model::View,
        replaces: bool,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.reports
            .require(Some(levels::VIEWS), retry.deadline)
            .await?;
        let edit = |state: &mut _| views::create(state, view.clone(), replaces);
        self.meta.change(Some(key), retry, edit).await.map(drop)
    }

    pub async fn drop_views(
        &self,
        key: RequestKey,
        names: &[String],
        if_exists: bool,
        retry: &mut RetryState,
    ) -> Result<()> {
        let edit = |state: &mut _| views::drop_all(state, names, if_exists);
        self.meta.change(Some(key), retry, edit).await.map(drop)
    }

    pub async fn create_function(
        &self,
        key: RequestKey,
        function: Function,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.reports
            .require(Some(levels::FUNCTIONS), retry.deadline)
            .await?;
        let edit = |state: &mut _| functions::create(state, function.clone());
        self.meta.change(Some(key), retry, edit).await.map(drop)
    }

    pub async fn drop_function(
        &self,
        key: RequestKey,
        name: &str,
        retry: &mut RetryState,
    ) -> Result<()> {
        let edit = |state: &mut _| functions::remove(state, name);
        self.meta.change(Some(key), retry, edit).await.map(drop)
    }

    pub async fn cache_table(
        &self,
        key: RequestKey,
        table: &str,
        cached: bool,
        retry: &mut RetryState,
    ) -> Result<Arc<Table>> {
        let edit = |state: &mut _| catalog::cache_table(state, table, cached);
        self.change(key, retry, edit).await?.table(table)
    }

    pub async fn set_retention(
        &self,
        key: RequestKey,
        table: &str,
        wanted: Retention,
        retry: &mut RetryState,
    ) -> Result<Arc<Table>> {
        let feature = wanted.history.map_or(levels::EXPIRY, |_| levels::HISTORY);
        self.reports.require(Some(feature), retry.deadline).await?;
        let edit = |state: &mut _| retention::set(state, table, wanted);
        self.change(key, retry, edit).await?.table(table)
    }

    /// Shows tables that were hidden while they were loaded, all at once.
    pub async fn publish_tables(
        &self,
        key: RequestKey,
        ids: &[TableId],
        retry: &mut RetryState,
    ) -> Result<()> {
        let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
        self.change(key, retry, |state| catalog::publish(state, &ids))
            .await?;
        Ok(())
    }

    /// `expected` is the id and the version that the table must have.
    pub async fn create_stand_in(
        &self,
        key: RequestKey,
        name: &str,
        expected: (TableId, u32),
        load: Load,
        retry: &mut RetryState,
    ) -> Result<Arc<Table>> {
        self.reports
            .require(Some(levels::REPLACE_TABLE), retry.deadline)
            .await?;
        let view = self
            .change(key, retry, |state| {
                stand_ins::create(state, name, expected, load.clone())
            })
            .await?;
        let mut spec = view.table(name)?.stand_in();
        spec.load = Some(load);
        catalog::created(view.table(&spec.name)?, &spec)
    }

    pub async fn swap_table(
        &self,
        key: RequestKey,
        name: &str,
        expected: (TableId, u32),
        stand_in: TableId,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.reports
            .require(Some(levels::REPLACE_TABLE), retry.deadline)
            .await?;
        self.change(key, retry, |state| {
            stand_ins::swap(state, name, expected, stand_in)
        })
        .await
        .map(drop)
    }

    pub async fn drop_table(
        &self,
        key: RequestKey,
        name: &str,
        hidden: Option<TableId>,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.change(key, retry, |state| catalog::drop_table(state, name, hidden))
            .await?;
        Ok(())
    }

    pub async fn drop_tables(
        &self,
        key: RequestKey,
        names: &[String],
        if_exists: bool,
        retry: &mut RetryState,
    ) -> Result<()> {
        let edit = |state: &mut _| catalog::drop_tables(state, names, if_exists);
        self.change(key, retry, edit).await.map(drop)
    }

    /// Returns a state that has the index. The `IndexBuilder` fills it afterwards.
    pub async fn create_index(
        &self,
        key: RequestKey,
        spec: IndexSpec,
        rate_rows: Option<u32>,
        retry: &mut RetryState,
    ) -> Result<Arc<View>> {
        let rate_rows = rate_rows.unwrap_or(indexes::DEFAULT_RATE_ROWS);
        let table = self.meta.fresh_view(retry).await?.table(&spec.table);
        self.reports
            .require(
                table.ok().and_then(|it| spec.newest_feature(&it)),
                retry.deadline,
            )
            .await?;
        self.change(key, retry, |state| {
            indexes::create(state, spec.clone(), rate_rows)
        })
        .await
    }

    /// Returns once the `IndexBuilder` has finished the drop.
    pub async fn drop_index(
        &self,
        key: RequestKey,
        name: &str,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.change(key, retry, |state| indexes::begin_drop(state, name))
            .await?;
        let is_gone = |view: &View| {
            !view
                .state
                .builds
                .values()
                .any(|build| build.name == name && build.dropping)
        };
        match self.meta.wait_for(retry, is_gone).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::new(
                Reason::OutcomeUnknown,
                "the index is still being dropped",
            )),
        }
    }

    /// Returns the state that has the change, once every group has it too.
    async fn change(
        &self,
        key: RequestKey,
        retry: &mut RetryState,
        edit: impl FnMut(&mut ClusterState) -> Result<()> + Send,
    ) -> Result<Arc<View>> {
        let view = self.meta.change(Some(key), retry, edit).await?;
        let number = view.settings.last_catalog_change;
        let is_everywhere = |later: &View| catalog::number_everywhere(&later.state) >= number;
        match self.meta.wait_for(retry, is_everywhere).await {
            Ok(_) => Ok(view),
            Err(_) => Err(Error::new(
                Reason::OutcomeUnknown,
                "some group has no majority; the change is made, and reaches it when it has",
            )),
        }
    }
}
