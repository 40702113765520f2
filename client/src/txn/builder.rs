//! [`Txn`]: building a transaction, and turning it into a request. No I/O.

use std::sync::Arc;
use std::time::Duration;

use withy_model::{Error, LOCK_TABLE, Result, Row, Table, Value};
use withy_proto::encode_all;
use withy_proto::v1;
use withy_proto::v1::txn_request::{self, operation::Kind};

use crate::connection::new_request_id;
use crate::lock::LockGuard;
use crate::retry::Effect;
use crate::routing::Definitions;
use crate::rows::{Condition, Update, delete_message, key_of, named_row, put_message};

/// A transaction, for [`Client::txn`](crate::Client::txn). Its gets see the rows as they were
/// before its writes, which are applied in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Txn {
    conditions: Vec<Check>,
    /// Each with the name of its table.
    operations: Vec<(String, Operation)>,
}

/// A condition on one row.
#[derive(Clone, Debug, PartialEq)]
struct Check {
    table: String,
    key: Vec<Value>,
    condition: Condition,
}

#[derive(Clone, Debug, PartialEq)]
enum Operation {
    Get(Vec<Value>),
    /// With its time to live.
    Put(Row, Option<Duration>),
    Update(Vec<Value>, Update),
    Delete(Vec<Value>),
}

impl Txn {
    /// Lets the transaction commit only if `condition` holds of the row with this key.
    pub fn when(mut self, table: &str, key: Vec<Value>, condition: Condition) -> Self {
        let table = table.to_owned();
        self.conditions.push(Check {
            table,
            key,
            condition,
        });
        self
    }

    /// Lets the transaction commit only while `lock` is still held. The cluster decides that, so it
    /// is safe however long this process has stalled. It counts as one condition.
    pub fn holding(self, lock: &LockGuard) -> Self {
        self.when(LOCK_TABLE, lock.key(), Condition::exists())
    }

    /// Reads the row with this key.
    pub fn get(self, table: &str, key: Vec<Value>) -> Self {
        self.then(table, Operation::Get(key))
    }

    /// Replaces the whole row.
    pub fn put(self, table: &str, row: Row) -> Self {
        self.then(table, Operation::Put(row, None))
    }

    /// Replaces the whole row with one that expires after `ttl`.
    pub fn put_expiring(self, table: &str, row: Row, ttl: Duration) -> Self {
        self.then(table, Operation::Put(row, Some(ttl)))
    }

    /// Changes the row with this key. A missing row fails the whole transaction.
    pub fn update(self, table: &str, key: Vec<Value>, update: Update) -> Self {
        self.then(table, Operation::Update(key, update))
    }

    /// Deletes the row with this key, if there is one.
    pub fn delete(self, table: &str, key: Vec<Value>) -> Self {
        self.then(table, Operation::Delete(key))
    }

    fn then(mut self, table: &str, operation: Operation) -> Self {
        self.operations.push((table.to_owned(), operation));
        self
    }

    /// Appends the conditions and the operations of `other`.
    pub(super) fn followed_by(mut self, other: Self) -> Self {
        self.conditions.extend(other.conditions);
        self.operations.extend(other.operations);
        self
    }

    pub(super) fn sets_expiry(&self) -> bool {
        self.operations
            .iter()
            .any(|(_, operation)| match operation {
                Operation::Put(_, ttl) => ttl.is_some(),
                Operation::Update(_, update) => update.sets_expiry(),
                Operation::Get(_) | Operation::Delete(_) => false,
            })
    }

    pub(super) fn effect(&self) -> Effect {
        let only_reads = self
            .operations
            .iter()
            .all(|(_, operation)| matches!(operation, Operation::Get(_)));
        if only_reads {
            Effect::Reads
        } else {
            Effect::Writes
        }
    }

    /// The table and key of the first condition, or else of the first operation. `None` if the
    /// table is not in `definitions`, or the key is left to a default.
    pub(super) fn first_key(&self, definitions: &Definitions) -> Option<(Arc<Table>, Vec<Value>)> {
        if let Some(check) = self.conditions.first() {
            return Some((definitions.get(&check.table)?, check.key.clone()));
        }
        let (name, operation) = self.operations.first()?;
        let table = definitions.get(name)?;
        let key = match operation {
            Operation::Put(row, _) => key_of(&table, row)?,
            Operation::Get(key) | Operation::Update(key, _) | Operation::Delete(key) => key.clone(),
        };
        Some((table, key))
    }

    /// The name of each table that a condition or an operation uses.
    pub(super) fn table_names(&self) -> impl Iterator<Item = &str> {
        let checked = self.conditions.iter().map(|check| check.table.as_str());
        checked.chain(self.operations.iter().map(|(name, _)| name.as_str()))
    }

    /// The table of each operation, where `definitions` has it.
    pub(super) fn tables(&self, definitions: &Definitions) -> Vec<Option<Arc<Table>>> {
        self.operations
            .iter()
            .map(|(name, _)| definitions.get(name))
            .collect()
    }

    /// Only a transaction that writes gets a request id.
    pub(super) fn into_message(self) -> Result<v1::TxnRequest> {
        let request_id = if self.effect() == Effect::Writes {
            new_request_id()
        } else {
            String::new()
        };
        let mut request = v1::TxnRequest {
            request_id,
            ..Default::default()
        };
        for Check {
            table,
            key,
            condition,
        } in self.conditions
        {
            let key_values = encode_all(non_empty(key)?);
            let condition = Some(condition.into_message().unwrap_or_default());
            request.conditions.push(txn_request::Check {
                table,
                key: Vec::new(),
                key_values,
                condition,
            });
        }
        for (table, operation) in self.operations {
            request.operations.push(txn_request::Operation {
                kind: Some(operation.into_message(table)?),
            });
        }
        Ok(request)
    }
}

impl Operation {
    fn into_message(self, table: String) -> Result<Kind> {
        let always = Condition::default();
        Ok(match self {
            Self::Get(key) => Kind::Get(v1::GetRequest {
                max_staleness: None,
                table,
                key_values: encode_all(non_empty(key)?),
                key: Vec::new(),
            }),
            Self::Put(row, ttl) => Kind::Put(v1::PutRequest {
                table,
                ..put_message(named_row(row)?, ttl, always)?
            }),
            Self::Update(key, update) => Kind::Update(v1::UpdateRequest {
                table,
                ..update.into_message(non_empty(key)?, always)?
            }),
            Self::Delete(key) => Kind::Delete(v1::DeleteRequest {
                table,
                ..delete_message(non_empty(key)?, always)
            }),
        })
    }
}

/// Refuses a key of no values, which the API would take for the empty key of `kv`.
fn non_empty(key: Vec<Value>) -> Result<Vec<Value>> {
    if key.is_empty() {
        Err(Error::invalid(
            "a key needs one value for each of its columns",
        ))
    } else {
        Ok(key)
    }
}
