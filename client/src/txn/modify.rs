//! Read-modify-write by optimistic concurrency control.
//!
//! One transaction reads the rows, and a second writes on condition that their versions are
//! unchanged. After a conflict both are built anew, following an exponential backoff with full
//! jitter. Failures of nodes are not handled here: the connection retries each transaction.

use tokio::time::{Instant, sleep};
use withy_model::{Error, Reason, Result, Row, Value};

use super::{Txn, TxnOutcome, commit};
use crate::connection::Connection;
use crate::retry::ConflictBackoff;
use crate::rows::Condition;

pub(crate) async fn modify(
    connection: &Connection,
    keys: &[(&str, Vec<Value>)],
    mut change: impl FnMut(&[Option<Row>]) -> Result<Txn>,
) -> Result<TxnOutcome> {
    let timeout = connection.timeout();
    let deadline = Instant::now() + timeout;
    let mut backoff = ConflictBackoff::default();
    loop {
        let rows = commit(connection, reads(keys)).await?.results;
        // The version checks come first, so that a condition of the caller's fails only on rows
        // that are still current.
        let txn = unchanged(keys, &rows).followed_by(change(&rows)?);
        let mut outcome = commit(connection, txn).await?;
        let is_conflict = outcome
            .failed_condition
            .is_some_and(|position| position < keys.len());
        if !is_conflict {
            outcome.failed_condition = outcome
                .failed_condition
                .map(|position| position - keys.len());
            return Ok(outcome);
        }
        let pause = backoff.next_pause();
        if Instant::now() + pause >= deadline {
            let last = outcome.message;
            let message = format!(
                "others kept changing the rows for {timeout:?}, so nothing was written; \
                 last: {last}"
            );
            return Err(Error::new(Reason::Contended, message));
        }
        sleep(pause).await;
    }
}

fn reads(keys: &[(&str, Vec<Value>)]) -> Txn {
    let mut txn = Txn::default();
    for (table, key) in keys {
        txn = txn.get(table, key.clone());
    }
    txn
}

/// One condition for each key: that its row is still as it was read.
fn unchanged(keys: &[(&str, Vec<Value>)], rows: &[Option<Row>]) -> Txn {
    let mut txn = Txn::default();
    for ((table, key), row) in keys.iter().zip(rows) {
        let condition = match row {
            Some(row) => Condition::version(row.version()),
            None => Condition::absent(),
        };
        txn = txn.when(table, key.clone(), condition);
    }
    txn
}
