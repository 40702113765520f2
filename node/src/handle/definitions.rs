//! What a mounted service can change in the catalog. Each call takes effect once for its id.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use prost::Message;
use withy_model::{
    Alteration, Error, Function, IndexSpec, Reason, RequestId, Result, Table, TableSpec,
};
use withy_proto::v1;

use super::HandleParts;
use crate::cluster::alter::AlterRequest;
use crate::cluster::{RequestKey, View, catalog, indexes, reshapes};
use crate::gateway::load;
use crate::routing::RetryState;

#[derive(Clone, Copy)]
pub struct Definitions<'a>(pub(super) &'a HandleParts);

fn alter_key(id: Option<RequestId>, statement: &str) -> RequestKey {
    RequestKey::new(id, "alter table", || statement.into())
}

fn load_key(id: Option<RequestId>, name: &str) -> RequestKey {
    RequestKey::new(id, "create table as", || name.into())
}

impl<'a> Definitions<'a> {
    pub fn create_table(
        self,
        spec: TableSpec,
        indexes: Vec<IndexSpec>,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "create table", || {
                let mut table = v1::Table::from(spec.clone());
                table.indexes = indexes.iter().cloned().map(Into::into).collect();
                table.encode_to_vec()
            });
            let mut retry = RetryState::default();
            self.0
                .catalog
                .create_indexed_table(key, spec, indexes, &mut retry)
                .await
        })
    }

    /// Returns once the index is ready, or its build has failed.
    pub fn create_index(self, spec: IndexSpec, id: Option<RequestId>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "create index", || {
                v1::Index::from(spec.clone()).encode_to_vec()
            });
            let name = spec.name.clone();
            let mut view = self
                .0
                .catalog
                .create_index(key, spec, None, &mut RetryState::default())
                .await?;
            let build_of = |view: &View| {
                view.state
                    .builds
                    .values()
                    .find(|it| it.name == name)
                    .cloned()
            };
            let has_ended = |view: &View| build_of(view).is_none_or(|it| it.failure.is_some());
            while !has_ended(&view) {
                let waited = self
                    .0
                    .meta
                    .wait_for(&RetryState::default(), has_ended)
                    .await;
                view = waited.unwrap_or(view);
            }
            match build_of(&view).and_then(|it| it.failure) {
                Some(failure) => Err(failure.into()),
                None if view.index(&name).is_ok() => Ok(()),
                None => Err(indexes::missing(&name).context("it was dropped while it was built")),
            }
        })
    }

    pub fn drop_index(self, name: &'a str, id: Option<RequestId>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "drop index", || name.into());
            self.0
                .catalog
                .drop_index(key, name, &mut RetryState::default())
                .await
        })
    }

    /// Empties tables by defining them anew. With `restarts`, their serial columns begin again.
    pub fn truncate(
        self,
        tables: &'a [String],
        restarts: bool,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "truncate", || tables.join("\0").into());
            self.0
                .catalog
                .truncate(key, tables, restarts, &mut RetryState::default())
                .await
        })
    }

    pub fn drop_tables(
        self,
        names: &'a [String],
        if_exists: bool,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "drop table", || names.join("\0").into());
            self.0
                .catalog
                .drop_tables(key, names, if_exists, &mut RetryState::default())
                .await
        })
    }

    /// Returns once the change is made, however long its job takes.
    pub fn alter_table(
        self,
        table: String,
        alterations: Vec<Alteration>,
        id: Option<RequestId>,
        statement: &'a str,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let request = AlterRequest {
                table,
                alterations,
                rate_rows: indexes::DEFAULT_RATE_ROWS,
            };
            let mut retry = RetryState::default();
            match self
                .0
                .catalog
                .alter_table(alter_key(id, statement), &request, &mut retry)
                .await?
            {
                (_, Some(job)) => self.wait_for_job(job.id).await,
                (_, None) => Ok(()),
            }
        })
    }

    /// Whether an earlier attempt at [`Self::alter_table`] has made the change, after which the statement
    /// may no longer suit its table. It waits for that attempt's job.
    pub fn was_altered(
        self,
        id: Option<RequestId>,
        statement: &'a str,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let key = alter_key(id, statement);
            let view = self.0.meta.view();
            let was_made = key.is_among(&view.state.recent_requests)?;
            match reshapes::started_by(&view.state, key) {
                Some(job) if was_made => self.wait_for_job(job.id).await.map(|()| true),
                _ => Ok(was_made),
            }
        })
    }

    async fn wait_for_job(self, id: u32) -> Result<()> {
        let describe = |view: &View| {
            let job = view.state.reshapes.get(&id);
            job.map(|job| reshapes::describe(&view.state, id, job))
        };
        let has_ended = |view: &View| describe(view).is_none_or(|it| it.step.is_empty());
        let view = loop {
            if let Ok(view) = self
                .0
                .meta
                .wait_for(&RetryState::default(), has_ended)
                .await
            {
                break view;
            }
        };
        match describe(&view) {
            Some(job) if job.state == "done" => Ok(()),
            Some(v1::TableJob {
                failure: Some(failure),
                ..
            }) => Err(failure.into()),
            Some(_) => Err(Error::new(
                Reason::Refused,
                "the job was cancelled, and the table is as it was",
            )),
            None => Err(Error::new(
                Reason::OutcomeUnknown,
                "the job has ended, and how is forgotten",
            )),
        }
    }

    pub fn create_view(
        self,
        view: withy_model::View,
        replaces: bool,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "create view", || {
                [&*view.name, &view.query].join("\0").into()
            });
            self.0
                .catalog
                .create_view(key, view, replaces, &mut RetryState::default())
                .await
        })
    }

    pub fn create_function(
        self,
        function: Function,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "create function", || {
                function.digest().to_be_bytes().into()
            });
            let mut retry = RetryState::default();
            self.0
                .catalog
                .create_function(key, function, &mut retry)
                .await
        })
    }

    pub fn drop_views(
        self,
        names: &'a [String],
        if_exists: bool,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "drop view", || names.join("\0").into());
            self.0
                .catalog
                .drop_views(key, names, if_exists, &mut RetryState::default())
                .await
        })
    }

    /// Creates the hidden table of a [load](withy_model::Load). `None` if an earlier attempt with this id
    /// has published it.
    pub fn begin_load(
        self,
        spec: TableSpec,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<Option<Arc<Table>>>> {
        Box::pin(async move {
            let mut retry = RetryState::default();
            let view = self.0.meta.fresh_view(&mut retry).await?;
            if load_key(id, &spec.name).is_among(&view.state.recent_requests)? {
                return Ok(None);
            }
            let key = RequestKey::new(None, "", Vec::new);
            self.0
                .catalog
                .create_table(key, spec, &mut retry)
                .await
                .map(Some)
        })
    }

    pub fn load_block(self, table: &'a Table, block: Bytes) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut retry = RetryState::new(withy_model::limits::CALL_TIME);
            load::load_block(&self.0.gateway, table.name(), table.id(), block, &mut retry).await
        })
    }

    /// Keeps a hidden table from being dropped as stalled, for some seconds.
    pub fn prolong_load(self, table: &'a Table) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let edit = |state: &mut _| {
                catalog::beat(state, table.id());
                Ok(())
            };
            self.0
                .meta
                .change(None, &mut RetryState::default(), edit)
                .await
                .ok();
        })
    }

    pub fn publish(self, table: &'a Table, id: Option<RequestId>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = load_key(id, table.name());
            self.0
                .catalog
                .publish_tables(key, &[table.id()], &mut RetryState::default())
                .await
        })
    }

    /// Drops a table unless it is published. If that fails, the cluster drops it as stalled.
    pub fn abandon_load(self, table: &'a Table) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let key = RequestKey::new(None, "", Vec::new);
            let mut retry = RetryState::default();
            self.0
                .catalog
                .drop_table(key, table.name(), Some(table.id()), &mut retry)
                .await
                .ok();
        })
    }
}
