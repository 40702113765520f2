//! A transaction in one request: reads, checks and writes on any tables, applied together or not at
//! all.
//!
//! All of it goes to the leader of its first key's group, which coordinates it as `crate::txn`
//! describes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use withy_model::{Error, Origin, RequestId, Result, Table, TableId};
use withy_proto::peer::{call, reply};
use withy_proto::store::request::Step;
use withy_proto::store::{self, Answer, Commit, Request};

use super::build::{BUILT_BYTES, Builder, applied, newest_feature};
use super::{Applied, Expiry, Gateway, Operation, Subject, recall};
use crate::cluster::RequestKey;
use crate::context::now_micros;
use crate::routing::{AttemptError, RetryState, mismatched, retry};

#[derive(Debug)]
pub enum TxnOutcome {
    /// For each operation, the definition to read its row with, and what it gave.
    Committed(Vec<(Arc<Table>, Applied)>),
    /// Nothing was written, because of the operation at `index`.
    Refused { index: usize, error: Error },
}

/// An operation as it is logged, with its table.
type Built = (Arc<Table>, store::Operation);

pub(crate) async fn transact(
    gateway: &Gateway,
    key: RequestKey,
    operations: &[Operation],
    retry: &mut RetryState,
) -> Result<TxnOutcome> {
    if operations.is_empty() {
        return Ok(TxnOutcome::Committed(Vec::new()));
    }
    let expiring = operations
        .iter()
        .filter(|it| matches!(it.expiry, Expiry::After(_)));
    for table in expiring.map(|it| &it.table).collect::<BTreeSet<_>>() {
        let own = operations.iter().filter(|it| it.table == *table);
        gateway.allow_expiry(table, &[], own, retry).await?;
    }
    // Every attempt keeps the first one's start, so that wait-die lets it through in the end.
    let start_micros = now_micros();
    retry!(
        retry,
        attempt(gateway, key, operations, start_micros, retry)
    )
}

async fn attempt(
    gateway: &Gateway,
    key: RequestKey,
    operations: &[Operation],
    start_micros: u64,
    retry: &mut RetryState,
) -> Result<TxnOutcome, AttemptError> {
    let built = build_all(gateway, key, operations, retry).await;
    if let Some(outcome) = recalled(gateway, key, operations, retry).await? {
        return Ok(outcome);
    }
    let built = built.map_err(|error| retry.final_error(error))?;
    let logged = || built.iter().map(|(_, operation)| operation);
    let feature = newest_feature(logged());
    let required = gateway.reports.require(feature, retry.deadline).await;
    required.map_err(|error| retry.final_error(error))?;

    let view = gateway.router.view();
    let (first_table, first) = &built[0];
    let home = view
        .lookup
        .route(first_table, &first.key)
        .ok_or_else(AttemptError::unrouted)?
        .group;
    let request = call::Kind::Write(Request {
        id: key.id_bytes(),
        digest: key.digest_at(view.level).unwrap_or(0),
        operations: logged().cloned().collect(),
        step: Some(Step::Commit(Commit {
            atomic: true,
            ..Commit::default()
        })),
        start_micros,
        ..Request::default()
    });
    match gateway
        .router
        .call_leader(home, request, retry.deadline)
        .await
    {
        Ok(reply::Kind::Done(done)) => Ok(outcome(operations, built, done.answers)?),
        Ok(_) => Err(mismatched().into()),
        Err(error) => {
            retry.note_failed_write(&error);
            Err(AttemptError::Group(home, error))
        }
    }
}

/// The transaction's outcome, if it had one before a table of it got a new shape.
async fn recalled(
    gateway: &Gateway,
    key: RequestKey,
    operations: &[Operation],
    retry: &RetryState,
) -> Result<Option<TxnOutcome>, AttemptError> {
    let view = gateway.router.view();
    let homes = operations
        .iter()
        .filter_map(|it| recall::old_home(&view, key, &it.table, retry));
    let Some(retired) = homes.max() else {
        return Ok(None);
    };
    let answers = Box::pin(recall::answers(gateway, key, retired, retry.deadline)).await?;
    if let Some(refused) = refusal(&answers) {
        return Ok(Some(refused));
    }
    let mut results = Vec::new();
    for (operation, answer) in operations.iter().zip(answers) {
        let table = view.table_with_id(TableId(answer.table));
        let Some(table) = table.filter(|it| retry.rights.allows(it)) else {
            return Ok(None);
        };
        let builder = Builder::new(table, &[], true);
        results.push((
            table.clone(),
            recall::result(table, &builder, key, operation, answer)?,
        ));
    }
    Ok((results.len() == operations.len()).then_some(TxnOutcome::Committed(results)))
}

/// Builds the operations table by table, and returns them in the request's order.
async fn build_all(
    gateway: &Gateway,
    key: RequestKey,
    operations: &[Operation],
    retry: &mut RetryState,
) -> Result<Vec<Built>> {
    let mut by_table = BTreeMap::<&str, Vec<(u32, &Operation)>>::new();
    for (number, operation) in (0..).zip(operations) {
        by_table
            .entry(&operation.table)
            .or_default()
            .push((number, operation));
    }
    let now_micros = now_micros() as i64;
    let mut built = Vec::new();
    let mut bytes_so_far = 0;
    for (name, operations) in by_table {
        let build = |table: &Table| {
            let builder = Builder::new(table, &[], true);
            let mut logged = Vec::new();
            let mut bytes = bytes_so_far;
            for &(number, operation) in &operations {
                let origin = Origin {
                    request: key.id,
                    number,
                    now_micros,
                };
                let mut operation = builder.build(operation, origin)?;
                operation.table = table.id().0;
                operation.table_version = table.version();
                bytes += operation.encoded_len();
                if bytes > BUILT_BYTES {
                    return Err(Error::limit(
                        "with their defaults, the rows of the transaction are over the limit of 64 MiB",
                    ));
                }
                logged.push(operation);
            }
            Ok((logged, bytes))
        };
        let subject = Subject::new(name, operations.iter().any(|it| it.1.gives_key()));
        let (table, (logged, bytes)) = gateway.with_table(subject, retry, build).await?;
        built.extend(
            logged
                .into_iter()
                .map(|operation| (table.clone(), operation)),
        );
        bytes_so_far = bytes;
    }
    built.sort_by_key(|(_, operation)| operation.number);
    Ok(built)
}

fn refusal(answers: &[Answer]) -> Option<TxnOutcome> {
    let [answer] = answers else {
        return None;
    };
    Some(TxnOutcome::Refused {
        index: answer.number as usize,
        error: answer.refusal.clone()?.into(),
    })
}

fn outcome(
    operations: &[Operation],
    built: Vec<Built>,
    answers: Vec<Answer>,
) -> Result<TxnOutcome> {
    if let Some(refused) = refusal(&answers) {
        return Ok(refused);
    }
    if answers.len() != operations.len() {
        return Err(RequestId::reused());
    }
    let mut results = Vec::with_capacity(answers.len());
    for ((operation, (table, logged)), answer) in operations.iter().zip(built).zip(answers) {
        let returns_row = Builder::new(&table, &[], true).returns_row_of(operation);
        let applied = applied(&table, answer, returns_row.then_some(&logged))?;
        results.push((table, applied));
    }
    Ok(TxnOutcome::Committed(results))
}
