//! From the messages of the service `Kv` to the gateway's requests. Keys and values are moved, not
//! copied.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use withy_indexer::Bounds;
use withy_model::{Error, RequestId, Result, Value, check_ttl};
use withy_proto::v1::txn_request::{self, Check};
use withy_proto::v1::{self, update_request, write};
use withy_proto::{decode_all, decode_duration};

use super::lists::page_size;
use crate::gateway::snapshots::{DEFAULT_LEASE, Snapshot};
use crate::gateway::{
    Action, Condition, Expiry, Key, Operation, RowInput, ScanRequest, misshapen_row,
};

pub(super) fn key(plain: Vec<u8>, values: Vec<v1::Value>) -> Result<Key> {
    if values.is_empty() {
        Ok(Key::Plain(plain))
    } else if plain.is_empty() {
        Ok(Key::Values(decode_all(values)?))
    } else {
        Err(Error::invalid("give either key or key_values"))
    }
}

fn named_values(columns: BTreeMap<String, v1::Value>) -> Result<Vec<(String, Value)>> {
    columns
        .into_iter()
        .map(|(name, value)| Ok((name, value.try_into()?)))
        .collect()
}

fn row(key: Vec<u8>, value: Vec<u8>, row: Option<v1::Row>) -> Result<RowInput> {
    let Some(row) = row else {
        return Ok(RowInput::Plain { key, value });
    };
    if !key.is_empty() || !value.is_empty() {
        return Err(Error::invalid("give either key and value, or row"));
    }
    match (
        row.columns.is_empty(),
        row.values.is_empty(),
        row.packed_values.is_empty(),
    ) {
        (_, true, true) => Ok(RowInput::Named(named_values(row.columns)?)),
        (true, false, true) => Ok(RowInput::Listed(decode_all(row.values)?)),
        (true, true, false) => Ok(RowInput::Packed(row.packed_values)),
        _ => Err(misshapen_row()),
    }
}

fn operation(table: String, action: Action, condition: Option<v1::Condition>) -> Result<Operation> {
    let condition = match condition {
        Some(v1::Condition {
            exists,
            version,
            filters,
        }) => Some(Condition {
            exists,
            version,
            filters: decode_all(filters)?,
        }),
        None => None,
    };
    Ok(Operation {
        table,
        action,
        condition,
        expiry: Expiry::Usual,
    })
}

pub(super) fn ttl(message: prost_types::Duration) -> Result<Duration> {
    check_ttl(decode_duration("a time to live", message)?)
}

pub(super) fn no_ttl_is_false() -> Error {
    Error::invalid("no_ttl must be true, or be left out")
}

pub(super) fn bounds(
    equal: Vec<v1::Value>,
    prefix: Option<v1::Value>,
    from: Vec<v1::Value>,
    to: Vec<v1::Value>,
) -> Result<Bounds> {
    Ok(Bounds {
        equal: decode_all(equal)?,
        prefix: prefix.map(Value::try_from).transpose()?,
        from: decode_all(from)?,
        to: decode_all(to)?,
    })
}

fn not_the_batchs() -> Error {
    Error::invalid("the table and request_id of a write must be empty or the batch's")
}

/// A put, an update or a delete that is part of the request `id`.
pub(super) fn write(write: Option<write::Kind>, id: RequestId) -> Result<Operation> {
    let expiry = match &write {
        Some(write::Kind::Put(v1::PutRequest {
            ttl: Some(given), ..
        })) => Expiry::After(ttl(*given)?),
        Some(write::Kind::Update(update)) => match update.expiry {
            Some(update_request::Expiry::Ttl(given)) => Expiry::After(ttl(given)?),
            Some(update_request::Expiry::NoTtl(true)) => Expiry::Never,
            Some(update_request::Expiry::NoTtl(false)) => return Err(no_ttl_is_false()),
            None => Expiry::Usual,
        },
        _ => Expiry::Usual,
    };
    let (own_id, operation) = match write {
        Some(write::Kind::Put(it)) => {
            let action = Action::Put(row(it.key, it.value, it.row)?);
            (it.request_id, operation(it.table, action, it.condition)?)
        }
        Some(write::Kind::Delete(it)) => {
            let action = Action::Delete(key(it.key, it.key_values)?);
            (it.request_id, operation(it.table, action, it.condition)?)
        }
        Some(write::Kind::Update(it)) => {
            let action = Action::Update {
                key: key(it.key, it.key_values)?,
                set: named_values(it.set)?,
                add: named_values(it.add)?,
            };
            (it.request_id, operation(it.table, action, it.condition)?)
        }
        None => {
            return Err(Error::invalid(
                "a write must be a put, a delete or an update",
            ));
        }
    };
    if !own_id.is_empty() && own_id.parse() != Ok(id.0) {
        return Err(not_the_batchs());
    }
    Ok(Operation {
        expiry,
        ..operation
    })
}

/// One write of a batch on `table`.
pub(super) fn batched_write(message: v1::Write, table: &str, id: RequestId) -> Result<Operation> {
    let operation = write(message.kind, id)?;
    let table = if table.is_empty() { "kv" } else { table };
    if !operation.table.is_empty() && operation.table != table {
        return Err(not_the_batchs());
    }
    Ok(operation)
}

/// A transaction's conditions, and after them its operations.
pub(super) fn transaction(request: v1::TxnRequest, id: RequestId) -> Result<Vec<Operation>> {
    use txn_request::operation::Kind;
    let mut operations = Vec::new();
    for Check {
        table,
        key: plain,
        key_values,
        condition,
    } in request.conditions
    {
        operations.push(operation(
            table,
            Action::Check(key(plain, key_values)?),
            condition,
        )?);
    }
    for part in request.operations {
        operations.push(match part.kind {
            Some(Kind::Get(it)) => {
                operation(it.table, Action::Get(key(it.key, it.key_values)?), None)?
            }
            Some(Kind::Put(it)) => write(Some(write::Kind::Put(it)), id)?,
            Some(Kind::Update(it)) => write(Some(write::Kind::Update(it)), id)?,
            Some(Kind::Delete(it)) => write(Some(write::Kind::Delete(it)), id)?,
            None => write(None, id)?,
        });
    }
    Ok(operations)
}

pub(super) fn scan(mut request: v1::ScanRequest) -> Result<ScanRequest> {
    if request.max_staleness.is_some() && !request.snapshot.is_empty() {
        return Err(Error::invalid(
            "a scan reads a snapshot or has a max_staleness, not both",
        ));
    }
    // These four may differ from page to page.
    request.max_staleness = None;
    let page_rows = page_size(std::mem::take(&mut request.page_size))?;
    let page_token = std::mem::take(&mut request.page_token);
    request.compact = false;
    Ok(ScanRequest {
        fingerprint: request.encode_to_vec(),
        table: request.table,
        bounds: bounds(request.equal, request.prefix, request.from, request.to)?,
        filters: decode_all(request.filters)?,
        columns: request.columns,
        reverse: request.reverse,
        unordered: request.unordered,
        count_only: request.count_only,
        snapshot: snapshot_to_read(&request.snapshot)?,
        page_rows,
        page_token,
    })
}

fn snapshot_to_read(text: &str) -> Result<Option<Snapshot>> {
    let snapshot = (!text.is_empty()).then(|| Snapshot::from_text(text, DEFAULT_LEASE));
    snapshot.transpose()
}

pub(super) fn lease(seconds: u32) -> Result<Duration> {
    match seconds {
        0 => Ok(DEFAULT_LEASE),
        1..=3_600 => Ok(Duration::from_secs(seconds.into())),
        _ => Err(Error::limit(
            "a snapshot's lease is over the limit of 3,600 seconds",
        )),
    }
}

/// With no id it is a snapshot that is not open.
pub(super) fn snapshot(message: &v1::Snapshot) -> Result<Snapshot> {
    Snapshot::from_text(&message.id, lease(message.lease_seconds)?)
}
