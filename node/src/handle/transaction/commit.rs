//! Sending a transaction's commit to its home.
//!
//! A row that was read by its key becomes a condition on its version. With only those, the commit is
//! an ordinary transaction in one request. Scans become guards, for [`crate::txn`] to validate.

use std::sync::Arc;

use bytes::Bytes;
use withy_model::{Error, Reason, RequestId, Result, Stage, Table, TableId, Value, limits};
use withy_proto::peer::{Done, call, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_proto::store::{Commit, Operation, Request, TableKey};
use withy_proto::{encode_all, v1};

use super::reads::{ReadSet, Seen};
use super::writes::{Pending, WriteSet};
use super::{conflict, stale_read};
use crate::cluster::RequestKey;
use crate::gateway::recall;
use crate::handle::HandleParts;
use crate::routing::{AttemptError, RetryState, mismatched, retry};

/// What makes a statement take effect once, though each try at it may write other rows. The group of
/// `home` remembers the `result` of the first try that commits, and refuses all later ones.
pub struct Receipt {
    pub id: RequestId,
    /// Equal for all tries at the statement, and for no other.
    pub statement: Vec<u8>,
    /// A key that follows from the statement alone. With none, one is made from the transaction's id.
    pub home: Option<(TableId, Bytes)>,
    pub result: Bytes,
}

/// A key of `kv` that is made from an id. No row is written there.
pub(super) fn anchor(id: RequestId) -> Result<TableKey> {
    let key = Table::kv().encode_key(vec![Value::Text(id.to_string())])?;
    Ok(TableKey {
        table: TableId::KV.0,
        key: key.into(),
    })
}

fn condition_of(seen: Seen) -> v1::Condition {
    match seen {
        Seen::Version(version) => v1::Condition {
            version: Some(version),
            ..v1::Condition::default()
        },
        Seen::Absent | Seen::AtSnapshot => v1::Condition {
            exists: Some(false),
            ..v1::Condition::default()
        },
    }
}

pub(super) fn check(key: TableKey, condition: Option<v1::Condition>) -> Operation {
    Operation {
        table: key.table,
        key: key.key,
        action: Some(Action::Check(true)),
        condition,
        ..Operation::default()
    }
}

/// The operations of a transaction that is not staged, and has no key [`Seen::AtSnapshot`]. Those
/// on tables that it only reads have no version yet.
pub(super) fn operations(mut reads: ReadSet, writes: &WriteSet) -> Vec<Operation> {
    let mut operations = Vec::new();
    for of_table in writes.tables.values() {
        let table = &of_table.table;
        for (key, Pending { row, deltas, .. }) in &of_table.rows {
            let named = Operation {
                table: table.id().0,
                table_version: table.version(),
                key: key.clone(),
                ..Operation::default()
            };
            for delta in deltas {
                operations.push(Operation {
                    action: Some(Action::Update(delta.to_update())),
                    condition: Some(v1::Condition {
                        filters: encode_all(delta.filters.clone()),
                        ..v1::Condition::default()
                    }),
                    ..named.clone()
                });
            }
            if deltas.is_empty() {
                let ttl = table.spec().ttl.filter(|_| row.has_ttl);
                operations.push(Operation {
                    action: Some(row.body.clone().map_or(Action::Delete(true), Action::Put)),
                    condition: reads
                        .keys
                        .remove(&(table.id(), key.clone()))
                        .map(condition_of),
                    ttl_micros: ttl.map_or(0, |ttl| ttl.as_micros() as u64),
                    ..named
                });
            }
        }
    }
    for ((table, key), seen) in reads.keys {
        let table = table.0;
        operations.push(check(TableKey { table, key }, Some(condition_of(seen))));
    }
    operations
}

/// Commits `operations`, of which the first names the home. Returns the receipt that counts.
pub(super) async fn send(
    node: &HandleParts,
    mut operations: Vec<Operation>,
    commit: Commit,
    receipt: Option<Receipt>,
    start_micros: u64,
) -> Result<Option<Bytes>> {
    for (number, operation) in (0..).zip(&mut operations) {
        operation.number = number;
    }
    let (id, statement, result) = match receipt {
        Some(it) => (Some(it.id), it.statement, Some(it.result)),
        None => (None, Vec::new(), None),
    };
    let key = RequestKey::new(id, "statement", || statement);
    let request = Request {
        id: key.id_bytes(),
        digest: key.digest_at(node.router.view().level).unwrap_or(0),
        operations,
        step: Some(Step::Commit(commit)),
        start_micros,
        receipt: result,
        ..Request::default()
    };
    let mut state = RetryState::new(limits::CALL_TIME);
    let mut done = retry!(state, attempt(node, request.clone(), &mut state))?;
    if let Some(refusal) = done.answers.iter_mut().find_map(|it| it.refusal.take()) {
        let error = Error::from(refusal);
        let error = match error.reason {
            Reason::ConditionFailed | Reason::RowNotFound => stale_read(),
            Reason::SerializationFailure => conflict(error),
            _ => error,
        };
        // With a receipt a refusal is not remembered, so an earlier attempt may yet commit.
        return Err(if request.receipt.is_some() {
            state.final_error(error)
        } else {
            error
        });
    }
    Ok(done.answers.pop().and_then(|it| it.receipt))
}

/// The result that `home` remembers under a receipt's id, if it does. It records nothing.
pub(super) async fn look_up(
    node: &HandleParts,
    home: TableKey,
    receipt: Receipt,
    start_micros: u64,
) -> Result<Option<Bytes>> {
    let never = check(home, Some(condition_of(Seen::Version(u64::MAX))));
    let commit = Commit {
        atomic: true,
        ..Commit::default()
    };
    match send(node, vec![never], commit, Some(receipt), start_micros).await {
        Err(error) if error.reason == Reason::SerializationFailure => Ok(None),
        outcome => outcome,
    }
}

/// See [`super::Transaction::recall`]. `name` is in lower case.
pub(super) async fn recall(
    node: &HandleParts,
    name: &str,
    receipt: &Receipt,
) -> Result<Option<Bytes>> {
    let view = node.router.view();
    let mut retired = view.retired.iter();
    let Some(retired) = retired.rfind(|it| it.name().to_lowercase() == name) else {
        return Ok(None);
    };
    let key = RequestKey::new(Some(receipt.id), "statement", || receipt.statement.clone());
    let mut state = RetryState::new(limits::CALL_TIME);
    let answers = retry!(
        state,
        recall::answers(&node.gateway, key, retired.id(), state.deadline)
    )?;
    Ok(answers.into_iter().find_map(|it| it.receipt))
}

async fn attempt(
    node: &HandleParts,
    mut request: Request,
    state: &mut RetryState,
) -> Result<Done, AttemptError> {
    let view = if std::mem::take(&mut state.catalog_is_stale) {
        let view = Box::pin(node.meta.fresh_view(state)).await;
        view.map_err(|error| state.final_error(error))?
    } else {
        node.router.view()
    };
    let changed = || state.final_error(conflict("a table's definition has changed"));
    let live = |id: u32| {
        view.table_with_id(TableId(id))
            .filter(|it| it.stage() != Stage::Retired)
    };
    let version_of = |id: u32| live(id).map(|it| it.version());
    for operation in &mut request.operations {
        let version = version_of(operation.table).ok_or_else(changed)?;
        if ![0, version].contains(&operation.table_version) {
            return Err(changed().into());
        }
        operation.table_version = version;
    }
    if let Some(Step::Commit(Commit {
        guards: Some(guards),
        ..
    })) = &request.step
    {
        for guard in &guards.guards {
            let is_same = |it: &Arc<Table>| {
                [0, it.version()].contains(&guard.table_version)
                    && guard.changed_at == it.spec().lineage.changed_at
            };
            if !live(guard.table).is_some_and(is_same) {
                return Err(changed().into());
            }
        }
    }
    let first = &request.operations[0];
    let table = view.table_with_id(TableId(first.table));
    let route = table.and_then(|table| view.lookup.route(table, &first.key));
    let home = route.ok_or_else(AttemptError::unrouted)?.group;
    match node
        .router
        .call_leader(home, call::Kind::Write(request), state.deadline)
        .await
    {
        Ok(reply::Kind::Done(done)) => Ok(done),
        Ok(_) => Err(mismatched().into()),
        Err(error) => {
            state.note_failed_write(&error);
            Err(AttemptError::Group(home, error))
        }
    }
}
