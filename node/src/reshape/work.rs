//! One driver's stretch of work on one job: its tables, its checkpoint, and the ways to end it.

use std::sync::Arc;

use withy_indexer::name_row;
use withy_model::{Error, GroupId, KeyRange, Reason, Result, Table, TableId};
use withy_proto::peer::Position;
use withy_proto::store::{ClusterState, Reshape};

use crate::cluster::{View, catalog, reshapes};
use crate::context::Context;
use crate::gateway::Gateway;
use crate::gateway::scanner::{Found, ScanPlan};
use crate::routing::{MetaClient, RetryState, retry};
use crate::watch::Histories;

#[derive(Clone)]
pub(crate) struct Parts {
    pub context: Arc<Context>,
    pub meta: Arc<MetaClient>,
    pub gateway: Arc<Gateway>,
    pub histories: Histories,
}

impl Parts {
    /// A page of a table's present rows, in any order, with the definition that decodes them.
    pub(super) async fn read_page(
        &self,
        id: TableId,
        start: Position,
        rows: usize,
        wants_values: bool,
    ) -> Result<(Arc<Table>, Found)> {
        let mut state = RetryState::default();
        retry!(state, async {
            let table = self.gateway.table_with_id(id, &mut state).await?;
            let mut plan = ScanPlan::in_any_order(&table, KeyRange::default(), None);
            if wants_values {
                plan.call.columns = (0..table.columns().len() as u32).collect();
            }
            let page = plan.read_page(&self.gateway, Some(start.clone()), rows, state.deadline);
            let found = page.await?;
            Ok((table, found))
        })
    }
}

/// Why work on a job stops short.
#[derive(Debug)]
pub(super) enum Halt {
    /// The job fails.
    Unfit(Error),
    /// Another stretch may get further, once this one's writes are fenced off.
    Interrupted(Error),
}

/// For an error of the cluster. Only a full disk ends the job, which then frees its share.
impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error.reason {
            Reason::DiskFull => Self::Unfit(error),
            _ => Self::Interrupted(error),
        }
    }
}

/// The failure for a row of `source` that does not suit the new shape.
pub(super) fn unfit(source: &Table, key: &[u8], cause: Error) -> Halt {
    let names: Vec<_> = source.key_columns().map(|it| it.name.as_str()).collect();
    let row = format!("the row ({}) = {}", names.join(", "), name_row(source, key));
    let mut failure = cause.context(row);
    if source.is_round_robin() {
        failure.message += "; a filter on _id finds the row";
    }
    Halt::Unfit(failure)
}

pub(super) fn key_taken(target: &Table, key: &[u8]) -> Error {
    let names = target.spec().key.join(", ");
    let values = name_row(target, key);
    let message = format!("another row would have the same key, ({names}) = {values}");
    Error::new(Reason::UniqueViolation, message)
}

pub(super) struct Work<'a> {
    pub parts: &'a Parts,
    pub id: u32,
    /// As of its last checkpoint, but for `tick`, which may have passed a time with no changes since.
    pub job: Reshape,
    /// The shadow, or with none the definition that the rows are checked against. Writes name this very
    /// version, so they stop once another driver has taken over.
    pub target: Arc<Table>,
}

impl<'a> Work<'a> {
    pub fn new(parts: &'a Parts, view: &View, id: u32) -> Result<Self> {
        let job = view.state.reshapes[&id].clone();
        let target = match view.table_with_id(TableId(job.shadow)) {
            Some(shadow) => shadow.clone(),
            None => {
                let source = catalog_table(view, job.table)?;
                Arc::new(reshapes::checked_version(&source, &job)?)
            }
        };
        Ok(Self {
            parts,
            id,
            job,
            target,
        })
    }

    pub fn source_id(&self) -> TableId {
        TableId(self.job.table)
    }

    /// The highest tick up to which the table's changes are known to be complete.
    pub async fn present_tick(&self) -> Result<u64> {
        Ok(self.parts.histories.present(self.source_id()).await?.tick - 1)
    }

    /// The latest definition, which can decode every row and change that this node has read.
    pub fn source(&self) -> Result<Arc<Table>> {
        catalog_table(&self.parts.meta.view(), self.job.table)
    }

    pub fn copies(&self) -> bool {
        self.job.shadow != 0
    }

    /// Commits a change of the job, unless another driver has it by now. `change` may run twice.
    pub async fn edit(
        &mut self,
        change: impl Fn(&mut ClusterState, &mut Reshape) -> Result<()> + Sync,
    ) -> Result<()> {
        let edit = |state: &mut _| reshapes::edit(state, self.id, self.job.driver, &change);
        let view = self
            .parts
            .meta
            .change(None, &mut RetryState::default(), edit)
            .await?;
        let job = view.state.reshapes.get(&self.id);
        let own = job.filter(|it| it.driver == self.job.driver);
        self.job = own
            .cloned()
            .ok_or_else(|| Error::new(Reason::Refused, "the job has moved on"))?;
        Ok(())
    }

    /// Waits until every group has the job's last catalog change.
    pub async fn until_known(&self) -> Result<()> {
        let is_known =
            |view: &View| catalog::number_everywhere(&view.state) >= self.job.catalog_number;
        self.parts
            .meta
            .wait_for(&RetryState::default(), is_known)
            .await
            .map(drop)
    }

    pub async fn pause_for_test(&self, point: &str) {
        self.parts
            .context
            .pause_for_test(point, GroupId::META)
            .await;
    }
}

fn catalog_table(view: &View, id: u32) -> Result<Arc<Table>> {
    let table = view.table_with_id(TableId(id)).cloned();
    table.ok_or_else(|| Error::new(Reason::TableNotFound, "the table was dropped"))
}
