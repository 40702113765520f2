//! Transactions: conditions, reads and writes over any keys of any tables, all at one instant or not at all.

use withy_model::{Error, Result, Row, Value};
use withy_proto::encode_all;
use withy_proto::v1::txn_request::{self, operation::Kind};
use withy_proto::v1::{self, kv_client::KvClient};

use crate::retry::{Aim, Effect, method, new_request_id};
use crate::rows::{check_size, key_of, named_row, row_from};
use crate::write::{delete_message, put_message};
use crate::{Client, Condition, Update};

/// What [`Client::txn`] is to do. Its gets see the rows as they were before its writes, which are applied in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Txn {
    conditions: Vec<(String, Vec<Value>, Condition)>,
    operations: Vec<(String, Operation)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Operation {
    Get(Vec<Value>),
    Put(Row),
    Update(Vec<Value>, Update),
    Delete(Vec<Value>),
}

/// What became of a transaction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TxnOutcome {
    /// False if a condition did not hold, in which case nothing was written.
    pub committed: bool,
    /// The place of the first condition that did not hold, from 0.
    pub failed_condition: Option<usize>,
    /// Why it did not hold, for people.
    pub message: String,
    /// One for each operation, if it committed. A get gives the row, a put and an update give it as stored, and a
    /// delete gives just a version. A get or a delete that found no row gives `None`.
    ///
    /// Columns are in their table's order if the client has opened that table, and else in order of name.
    pub results: Vec<Option<Row>>,
}

impl Txn {
    /// Lets it commit only if `condition` holds of the row with this key.
    pub fn when(mut self, table: &str, key: Vec<Value>, condition: Condition) -> Self {
        self.conditions.push((table.to_owned(), key, condition));
        self
    }

    pub fn get(self, table: &str, key: Vec<Value>) -> Self {
        self.then(table, Operation::Get(key))
    }

    /// Replaces the whole row.
    pub fn put(self, table: &str, row: Row) -> Self {
        self.then(table, Operation::Put(row))
    }

    /// A missing row fails the whole transaction.
    pub fn update(self, table: &str, key: Vec<Value>, update: Update) -> Self {
        self.then(table, Operation::Update(key, update))
    }

    pub fn delete(self, table: &str, key: Vec<Value>) -> Self {
        self.then(table, Operation::Delete(key))
    }

    fn then(mut self, table: &str, operation: Operation) -> Self {
        self.operations.push((table.to_owned(), operation));
        self
    }

    /// Appends the conditions and the operations of `other`.
    pub(crate) fn followed_by(mut self, other: Self) -> Self {
        self.conditions.extend(other.conditions);
        self.operations.extend(other.operations);
        self
    }

    fn effect(&self) -> Effect {
        let only_reads = self.operations.iter().all(|(_, operation)| matches!(operation, Operation::Get(_)));
        if only_reads { Effect::Reads } else { Effect::Writes }
    }

    /// `None` if the client does not know the first key's table, or the key does not suit it.
    fn aim(&self, client: &Client) -> Option<Aim> {
        let definitions = &client.shared.definitions;
        let (table, key) = match self.conditions.first() {
            Some((name, key, _)) => (definitions.get(name)?, key.clone()),
            None => {
                let (name, operation) = self.operations.first()?;
                let table = definitions.get(name)?;
                let key = match operation {
                    Operation::Put(row) => key_of(&table, row)?,
                    Operation::Get(key) | Operation::Update(key, _) | Operation::Delete(key) => key.clone(),
                };
                (table, key)
            }
        };
        Some(client.near(&table, &table.encode_key(key).ok()?))
    }

    fn into_message(self) -> Result<v1::TxnRequest> {
        let request_id = if self.effect() == Effect::Writes { new_request_id() } else { String::new() };
        let mut request = v1::TxnRequest { request_id, ..Default::default() };
        for (table, key, condition) in self.conditions {
            let key_values = encode_all(unless_empty(key)?);
            let condition = Some(condition.into_message().unwrap_or_default());
            request.conditions.push(txn_request::Check { table, key: Vec::new(), key_values, condition });
        }
        for (table, operation) in self.operations {
            request.operations.push(txn_request::Operation { kind: Some(operation.into_message(table)?) });
        }
        Ok(request)
    }
}

impl Operation {
    fn into_message(self, table: String) -> Result<Kind> {
        let always = Condition::default();
        Ok(match self {
            Self::Get(key) => {
                Kind::Get(v1::GetRequest { table, key_values: encode_all(unless_empty(key)?), key: Vec::new() })
            }
            Self::Put(row) => Kind::Put(v1::PutRequest { table, ..put_message(named_row(row)?, always) }),
            Self::Update(key, update) => {
                Kind::Update(v1::UpdateRequest { table, ..update.into_message(unless_empty(key)?, always)? })
            }
            Self::Delete(key) => {
                Kind::Delete(v1::DeleteRequest { table, ..delete_message(unless_empty(key)?, always) })
            }
        })
    }
}

/// The API would take a key of no values for the empty key of `kv`.
fn unless_empty(key: Vec<Value>) -> Result<Vec<Value>> {
    if key.is_empty() { Err(Error::invalid("a key needs one value for each of its columns")) } else { Ok(key) }
}

impl Client {
    /// Runs a transaction, strictly serializably and once.
    ///
    /// A condition that does not hold is an outcome. A write that is refused is an error, and nothing is written.
    pub async fn txn(&self, txn: Txn) -> Result<TxnOutcome> {
        let (aim, effect) = (txn.aim(self).unwrap_or(Aim::Any), txn.effect());
        let tables: Vec<_> = txn.operations.iter().map(|(name, _)| self.shared.definitions.get(name)).collect();
        let request = txn.into_message()?;
        check_size(&request)?;
        let reply = self.call(aim, effect, request, method!(KvClient::txn)).await?;
        if reply.committed && reply.results.len() != tables.len() {
            return Err(Error::internal("a node's reply lacks a result"));
        }
        let mut results = Vec::with_capacity(reply.results.len());
        for (result, table) in reply.results.into_iter().zip(tables) {
            results.push(match result.version {
                0 => None,
                version => Some(row_from(table.as_deref(), result.row.unwrap_or_default())?.with_version(version)),
            });
        }
        let failed_condition = reply.failed_condition.map(|place| place as usize);
        Ok(TxnOutcome { committed: reply.committed, failed_condition, message: reply.message, results })
    }
}
