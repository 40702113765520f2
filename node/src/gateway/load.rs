//! A block of a bulk load. It is checked here once, so that replicas can store it unread.
//!
//! Storing a block is idempotent, so each group's part is sent until the group has taken it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use withy_model::{Error, GroupId, Reason, Result, Table, TableId, block};
use withy_proto::peer::call;
use withy_proto::store::Request;
use withy_proto::store::request::Step;
use withy_store::GroupError;

use super::Gateway;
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
    let mut load = Load {
        gateway,
        table,
        pending: vec![block],
    };
    retry!(retry, load.attempt(retry))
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
    let (table, ()) = gateway.with_any_table(name, retry, check, |_| true).await?;
    Ok(table)
}

struct Load<'a> {
    gateway: &'a Gateway,
    /// The definition that the block was checked against.
    table: Arc<Table>,
    /// The parts of the block that no group has taken yet.
    pending: Vec<Bytes>,
}

impl Load<'_> {
    async fn attempt(&mut self, retry: &mut RetryState) -> Result<(), AttemptError> {
        if retry.catalog_is_stale {
            self.check_definition(retry).await?;
        }
        let parts = self.route()?;
        let deadline = retry.deadline;
        let calls = parts.iter().map(|(&group, part)| {
            let request = call::Kind::Write(Request {
                table: self.table.id().0,
                table_version: self.table.version(),
                step: Some(Step::Block(part.clone())),
                ..Request::default()
            });
            self.gateway.router.call_leader(group, request, deadline)
        });
        let outcomes = join_all(calls).await;

        self.pending.clear();
        let mut failure = Ok(());
        for ((group, part), outcome) in parts.into_iter().zip(outcomes) {
            if let Err(error) = outcome {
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
        let latest = hidden_table(self.gateway, name, self.table.id(), retry).await?;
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
