//! A block of a bulk load. It is checked here once, so that replicas can store it unread.
//!
//! Storing a block is idempotent, so each group's part is sent until the group has taken it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use withy_model::{Error, GroupId, Reason, Result, Stage, Table, TableId, block};
use withy_proto::peer::{call, reply};
use withy_proto::store::Request;
use withy_proto::store::request::Step;
use withy_store::GroupError;

use super::{Gateway, Subject};
use crate::context::blocking;
use crate::routing::{AttemptError, RetryState, retry};

/// Adds the rows of `block` whose keys are free to the hidden table with this name and id.
pub(crate) async fn load_block(
    gateway: &Gateway,
    name: &str,
    id: TableId,
    block: Bytes,
    retry: &mut RetryState,
) -> Result<()> {
    let table = hidden_table(gateway, name, id, retry).await?;
    let (definition, rows) = (table.clone(), block.clone());
    let checked = blocking(move || Ok(definition.check_block(&rows))).await;
    checked.map_err(|cause| Error::internal(cause.to_string()))??;
    Load::new(gateway, table, block).run(retry).await.map(drop)
}

/// The rows that a block of a copy has met.
#[derive(Default)]
pub(crate) struct Collisions {
    /// A key under which another row is stored.
    pub taken: Option<Bytes>,
    /// A key under which just such a row is stored, though the block was sent only once.
    pub repeated: Option<Bytes>,
}

/// Adds stored rows, with their versions, to a shadow that still has this definition.
pub(crate) async fn copy_block(
    gateway: &Gateway,
    shadow: Arc<Table>,
    block: Bytes,
) -> Result<Collisions> {
    Load::new(gateway, shadow, block)
        .run(&mut RetryState::default())
        .await
}

async fn hidden_table(
    gateway: &Gateway,
    name: &str,
    id: TableId,
    retry: &mut RetryState,
) -> Result<Arc<Table>> {
    let check = |table: &Table| {
        table.check_still_loading(id)?;
        if !table.indexes().is_empty() {
            let message = format!("table {name} has an index, so it takes no blocks");
            return Err(Error::new(Reason::Refused, message));
        }
        Ok(())
    };
    let (table, ()) = gateway
        .with_any_table(Subject::new(name, false), retry, check, |_| true)
        .await?;
    Ok(table)
}

struct Load<'a> {
    gateway: &'a Gateway,
    /// The definition that the block was checked against.
    table: Arc<Table>,
    /// The parts of the block that no group has taken yet.
    pending: Vec<Bytes>,
    collisions: Collisions,
}

impl<'a> Load<'a> {
    fn new(gateway: &'a Gateway, table: Arc<Table>, block: Bytes) -> Self {
        Self {
            gateway,
            table,
            pending: vec![block],
            collisions: Collisions::default(),
        }
    }

    async fn run(mut self, retry: &mut RetryState) -> Result<Collisions> {
        retry!(retry, self.attempt(retry))?;
        self.collisions.repeated.take_if(|_| retry.maybe_applied);
        Ok(self.collisions)
    }

    fn is_copy(&self) -> bool {
        self.table.stage() == Stage::Shadow
    }

    async fn attempt(&mut self, retry: &mut RetryState) -> Result<(), AttemptError> {
        if retry.catalog_is_stale {
            self.check_definition(retry).await?;
        }
        let parts = self.route()?;
        let deadline = retry.deadline;
        let step = if self.is_copy() {
            Step::CopiedBlock
        } else {
            Step::Block
        };
        let calls = parts.iter().map(|(&group, part)| {
            let request = call::Kind::Write(Request {
                table: self.table.id().0,
                table_version: self.table.version(),
                step: Some(step(part.clone())),
                ..Request::default()
            });
            self.gateway.router.call_leader(group, request, deadline)
        });
        let outcomes = join_all(calls).await;

        self.pending.clear();
        let mut failure = Ok(());
        for ((group, part), outcome) in parts.into_iter().zip(outcomes) {
            if let Ok(reply::Kind::Done(done)) = &outcome {
                let Collisions { taken, repeated } = &mut self.collisions;
                *taken = taken.take().or(done.taken.clone());
                *repeated = repeated.take().or(done.repeated.clone());
            }
            if let Err(error) = outcome {
                retry.maybe_applied |= error == GroupError::Unknown && self.is_copy();
                retry.catalog_is_stale |= error == GroupError::OtherDefinition;
                self.pending.push(part);
                // A refusal ends the request, whatever other groups said.
                if !matches!(failure, Err(AttemptError::Group(_, GroupError::Failed(_)))) {
                    failure = Err(AttemptError::Group(group, error));
                }
            }
        }
        failure
    }

    /// Fails if it is not a group that is behind, but the table that has changed.
    async fn check_definition(&self, retry: &mut RetryState) -> Result<()> {
        let name = self.table.name();
        let latest = match self.is_copy() {
            true => self.gateway.table_with_id(self.table.id(), retry).await?,
            false => hidden_table(self.gateway, name, self.table.id(), retry).await?,
        };
        if latest.version() != self.table.version() {
            let message = format!("table {name} was changed while it was being loaded");
            return Err(Error::new(Reason::Refused, message));
        }
        Ok(())
    }

    /// The pending rows of each group, in their order.
    fn route(&self) -> Result<BTreeMap<GroupId, Bytes>, AttemptError> {
        let view = self.gateway.router.view();
        let mut parts = BTreeMap::<GroupId, Vec<u8>>::new();
        for row in self.pending.iter().flat_map(|part| block::rows(part)) {
            let (key, body) = row?;
            let route = view.lookup.route(&self.table, key);
            let group = route.ok_or_else(AttemptError::unrouted)?.group;
            block::push(parts.entry(group).or_default(), key, body);
        }
        Ok(parts
            .into_iter()
            .map(|(group, part)| (group, part.into()))
            .collect())
    }
}
