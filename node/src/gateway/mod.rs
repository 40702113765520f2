//! Carrying out a client's request from any node.
//!
//! Each kind of request has a file, with a function that takes the [`Gateway`], the request in
//! plain Rust types, and its `RetryState`. One attempt checks the request against its table, splits
//! it by group and calls the leaders; `routing::retry!` repeats that. Nothing here knows the
//! client's protocol.

mod build;
pub(crate) mod every_group;
pub(crate) mod find;
pub(crate) mod get;
pub(crate) mod load;
mod page;
pub(crate) mod page_token;
pub(crate) mod recall;
mod request;
pub(crate) mod scan;
pub(crate) mod scanner;
pub(crate) mod snapshots;
pub(crate) mod txn;
pub(crate) mod write;

use std::sync::Arc;

use withy_model::{Error, Origin, Reason, RequestId, Result, Table, TableId, levels};

pub(crate) use self::build::misshapen_row;
pub(crate) use self::page::{PageEnd, RowSink, ScanRequest};
pub use self::request::{Action, Applied, Condition, Expiry, Key, Operation, RowInput};
use crate::cluster::{View, retention};
use crate::context::Context;
use crate::routing::{MetaClient, Reports, RetryState, Router};

/// For the failure of a change that a request needs first: whatever became of that change, the
/// request itself was not carried out.
pub(crate) fn not_applied(error: Error) -> Error {
    match error.reason {
        Reason::OutcomeUnknown => Error::new(
            Reason::Unreachable,
            "the time ran out before the table's definition was changed for the request",
        ),
        _ => error,
    }
}

/// The table that a request is about.
#[derive(Clone, Copy)]
struct Subject<'a> {
    name: &'a str,
    /// Whether the request gives values for the key by their position.
    gives_keys: bool,
    /// For a read that has begun: the number of the catalog whose shapes it keeps to.
    since: Option<u64>,
}

impl<'a> Subject<'a> {
    fn new(name: &'a str, gives_keys: bool) -> Self {
        Self {
            name,
            gives_keys,
            since: None,
        }
    }

    fn find(self, view: &View, retry: &RetryState) -> Result<Arc<Table>> {
        let mut table = retry.rights.table(view, self.name)?;
        if let Some(since) = self.since {
            table = view.as_of(table, since)?;
        }
        if self.gives_keys {
            retry.check_key(&table)?;
        }
        Ok(table)
    }
}

pub(crate) struct Gateway {
    context: Arc<Context>,
    router: Arc<Router>,
    meta: Arc<MetaClient>,
    reports: Reports,
}

impl Gateway {
    pub fn new(
        context: Arc<Context>,
        router: Arc<Router>,
        meta: Arc<MetaClient>,
        reports: Reports,
    ) -> Self {
        Self {
            context,
            router,
            meta,
            reports,
        }
    }

    /// Before the first valid write with a time to live to a table, gives it the column `_expires`.
    async fn allow_expiry(
        &self,
        table: &str,
        column_names: &[String],
        operations: impl Iterator<Item = &Operation>,
        retry: &RetryState,
    ) -> Result<()> {
        let deadline = retry.deadline;
        let has_column = |table: Arc<Table>| table.expiry_position().is_some();
        let expiring = operations.filter(|it| matches!(it.expiry, Expiry::After(_)));
        let expiring: Vec<_> = expiring.collect();
        if expiring.is_empty() || self.meta.view().table(table).is_ok_and(has_column) {
            return Ok(());
        }
        let view = Box::pin(self.meta.fresh_view(&mut RetryState::until(deadline))).await?;
        let latest = retry.rights.table(&view, table)?;
        if has_column(latest.clone()) {
            return Ok(());
        }
        let changed = latest.with_expiry()?;
        let builder = build::Builder::new(&changed, column_names, false);
        let origin = Origin {
            request: RequestId::default(),
            number: 0,
            now_micros: 0,
        };
        if expiring.iter().all(|it| builder.build(it, origin).is_err()) {
            return Ok(());
        }
        self.reports.require(Some(levels::EXPIRY), deadline).await?;
        let edit = |state: &mut _| retention::allow_expiry(state, table);
        let changed = Box::pin(
            self.meta
                .change(None, &mut RetryState::until(deadline), edit),
        )
        .await;
        changed.map(drop).map_err(not_applied)
    }

    /// What lets any replica answer a client's read of the present. Below level 2 only leaders do.
    fn staleness_micros(&self, retry: &RetryState) -> Option<u64> {
        let is_allowed = self.router.view().level >= levels::FOLLOWER_READS.level;
        is_allowed.then(|| u64::try_from(retry.staleness.as_micros()).unwrap_or(u64::MAX))
    }

    /// A table's definition: this node's, unless it has none or a group has shown that it is stale.
    pub async fn table_with_id(&self, id: TableId, retry: &mut RetryState) -> Result<Arc<Table>> {
        if !std::mem::take(&mut retry.catalog_is_stale)
            && let Some(table) = self.meta.view().table_with_id(id)
        {
            return Ok(table.clone());
        }
        let table = self
            .meta
            .fresh_view(retry)
            .await?
            .table_with_id(id)
            .cloned();
        let message = "a table was dropped, or got a new shape, while it was being read";
        table.ok_or_else(|| Error::new(Reason::TableNotFound, message))
    }

    /// Finds a table that clients may use, and checks a request against it with `build`.
    async fn with_table<T>(
        &self,
        subject: Subject<'_>,
        retry: &mut RetryState,
        build: impl Fn(&Table) -> Result<T>,
    ) -> Result<(Arc<Table>, T)> {
        let checked = move |table: &Table| table.check_published().and_then(|()| build(table));
        self.with_any_table(subject, retry, checked, |_| true).await
    }

    /// As [`with_table`](Self::with_table), for a table that may be hidden while it is loaded.
    ///
    /// This node's catalog may be behind, so a refusal stands only once the latest definition gives
    /// it too. `is_whole` says that a result of `build` holds no refusal of a part.
    async fn with_any_table<T>(
        &self,
        subject: Subject<'_>,
        retry: &mut RetryState,
        build: impl Fn(&Table) -> Result<T>,
        is_whole: impl Fn(&T) -> bool,
    ) -> Result<(Arc<Table>, T)> {
        let mut known = None;
        if !std::mem::take(&mut retry.catalog_is_stale)
            && let Ok(table) = subject.find(&self.meta.view(), retry)
        {
            let built = build(&table);
            known = Some((table, built));
        }
        let is_final = |(table, built): &(Arc<Table>, Result<T>)| {
            // All that `kv` can gain is the column `_expires`.
            let lacks_column = built
                .as_ref()
                .is_err_and(|it| it.reason == Reason::ColumnNotFound);
            built.as_ref().is_ok_and(&is_whole) || table.id() == TableId::KV && !lacks_column
        };
        let (table, built) = match known.take_if(|it| is_final(it)) {
            Some(found) => found,
            None => {
                let latest = subject.find(&*Box::pin(self.meta.fresh_view(retry)).await?, retry)?;
                let same = known.filter(|(table, _)| Arc::ptr_eq(table, &latest));
                same.unwrap_or_else(|| (latest.clone(), build(&latest)))
            }
        };
        if subject.gives_keys && table.id() != TableId::KV {
            retry.hold_key(&table);
        }
        Ok((table, built?))
    }
}
