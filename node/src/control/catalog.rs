//! Schema changes: creating, altering and dropping tables and indexes.
//!
//! Each commits an edit from `cluster::catalog` or `cluster::indexes`, and returns once every group
//! has logged the new definition.

use std::sync::Arc;

use withy_model::{Column, Error, IndexSpec, Reason, Result, Table, TableId, TableSpec, levels};
use withy_proto::store::ClusterState;

use crate::cluster::retention::{self, Retention};
use crate::cluster::truncate;
use crate::cluster::{RequestKey, View, catalog, indexes};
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
        let edit =
            |state: &mut _| catalog::add_column(state, table, column.clone(), now_micros() as i64);
        self.change(key, retry, edit).await?.table(table)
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

    /// Returns a state that has the index. The `IndexBuilder` fills it afterwards.
    pub async fn create_index(
        &self,
        key: RequestKey,
        spec: IndexSpec,
        rate_rows: Option<u32>,
        retry: &mut RetryState,
    ) -> Result<Arc<View>> {
        let rate_rows = rate_rows.unwrap_or(indexes::DEFAULT_RATE_ROWS);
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
