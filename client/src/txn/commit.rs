//! Sending a transaction, and reading its outcome.

use std::collections::HashSet;
use std::sync::Arc;

use withy_model::{Error, Result, Row, Table, levels};
use withy_proto::v1::{self, kv_client::KvClient};

use super::Txn;
use crate::admin::status::require_level;
use crate::connection::{Connection, check_size, method};
use crate::routing::{Destination, Shape};
use crate::rows::found_row;

/// What became of a transaction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TxnOutcome {
    /// False if a condition did not hold, in which case nothing was written.
    pub committed: bool,
    /// The position of the first condition that did not hold, from 0.
    pub failed_condition: Option<usize>,
    /// Why that condition did not hold, for people.
    pub message: String,
    /// One for each operation, if the transaction committed. A get gives the row, a put and an
    /// update give it as stored, and a delete gives just a version. A get or a delete that found no
    /// row gives `None`.
    ///
    /// Columns are in their table's order if the client has opened that table, and else in order of
    /// name.
    pub results: Vec<Option<Row>>,
}

pub(crate) async fn commit(connection: &Connection, txn: Txn) -> Result<TxnOutcome> {
    if txn.sets_expiry() {
        require_level(connection, levels::EXPIRY).await?;
    }
    let destination = coordinator(connection, &txn).unwrap_or(Destination::AnyNode);
    let effect = txn.effect();
    let tables = txn.tables(connection.definitions());
    let held: HashSet<_> = txn
        .table_names()
        .filter_map(|it| connection.definitions().get(it))
        .map(|it| Shape::of(&it))
        .collect();
    let connection = connection.holding(held);
    let request = txn.into_message()?;
    check_size(&request)?;
    let reply = connection
        .call(destination, effect, request, method!(KvClient::txn))
        .await?;
    outcome_from(reply, tables)
}

/// The leader of the first key's group coordinates the transaction, so sending it there saves a
/// hop. `None` if the client does not know that key's table, or the key does not suit it.
fn coordinator(connection: &Connection, txn: &Txn) -> Option<Destination> {
    let (table, key) = txn.first_key(connection.definitions())?;
    let key = table.encode_key(key).ok()?;
    Some(connection.routes().starting_at(&table, &key))
}

/// `tables` has one entry for each operation, and gives the order of its result's columns.
fn outcome_from(reply: v1::TxnResponse, tables: Vec<Option<Arc<Table>>>) -> Result<TxnOutcome> {
    if reply.committed && reply.results.len() != tables.len() {
        return Err(Error::internal("a node's reply lacks a result"));
    }
    let mut results = Vec::with_capacity(reply.results.len());
    for (result, table) in reply.results.into_iter().zip(tables) {
        if result.version == 0 {
            results.push(None);
        } else {
            results.push(Some(found_row(table.as_deref(), result)?));
        }
    }
    Ok(TxnOutcome {
        committed: reply.committed,
        failed_condition: reply.failed_condition.map(|position| position as usize),
        message: reply.message,
        results,
    })
}
