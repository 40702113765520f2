//! From a client's writes to the operations that groups log. Whatever can be refused without the row is refused here.

use bytes::Bytes;
use withy_model::{Error, Feature, Origin, Result, Table, TableId, Value, levels, packed};
use withy_proto::store::operation::Action;
use withy_proto::store::{Operation, Update, update};
use withy_proto::v1::{self, write::Kind};
use withy_proto::{decode_all, encode_all};

use crate::request_key::RequestKey;

/// Defaults can make rows far larger than the request that names them.
pub(super) const BUILT_BYTES: usize = 64 << 20;

/// A key as a request names it: a plain key of `kv`, or one value for each column.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub plain: &'a [u8],
    pub values: &'a [v1::Value],
}

/// The writes of one request.
pub(crate) struct Writes<'a> {
    pub key: RequestKey,
    pub table: &'a str,
    pub writes: &'a [v1::Write],
    pub column_names: &'a [String],
    /// Whether the answers to typed puts and to updates are to hold the stored rows.
    pub returns_rows: bool,
}

impl Key<'_> {
    pub fn encode(self, table: &Table) -> Result<Bytes> {
        let values = match (self.plain, self.values) {
            (plain, []) => vec![plain_key(table, plain)?],
            ([], values) => decode_all(values)?,
            _ => return Err(Error::invalid("give either key or key_values")),
        };
        table.encode_key(values).map(Bytes::from)
    }
}

/// Checks a client's filters, and gives them values of their columns' own types, which every release reads alike.
pub(super) fn normalize_filters(table: &Table, filters: &[v1::Filter]) -> Result<Vec<v1::Filter>> {
    Ok(encode_all(table.normalize(decode_all(filters.iter().cloned())?)?))
}

/// A client's condition, as it is logged.
pub(super) fn normalize_condition(table: &Table, condition: Option<&v1::Condition>) -> Result<Option<v1::Condition>> {
    let Some(condition) = condition else { return Ok(None) };
    let filters = normalize_filters(table, &condition.filters)?;
    Ok(Some(v1::Condition { exists: condition.exists, version: condition.version, filters }))
}

/// The feature that keeps a cluster of the first level from logging these operations, if there is one.
pub(super) fn newest_feature<'a>(operations: impl Iterator<Item = &'a Operation>) -> Option<Feature> {
    let mut values = operations.flat_map(|operation| {
        let changes = if let Some(Action::Update(update)) = &operation.action { &update.changes[..] } else { &[] };
        let filters = operation.condition.iter().flat_map(|condition| &condition.filters);
        changes.iter().flat_map(|change| &change.value).chain(filters.flat_map(|filter| &filter.value))
    });
    let is_json_null = |value: &v1::Value| matches!(&value.kind, Some(v1::value::Kind::JsonValue(it)) if it == "null");
    values.any(is_json_null).then_some(levels::JSON_NULL)
}

fn plain_key(table: &Table, key: &[u8]) -> Result<Value> {
    if table.id() != TableId::KV {
        return Err(Error::invalid(format!("{} is a typed table, so it needs key_values or a row", table.name())));
    }
    str::from_utf8(key).map(Value::from).map_err(|_| Error::invalid("a key of kv must be UTF-8"))
}

impl Writes<'_> {
    /// One result for each write.
    pub(super) fn build(&self, table: &Table, now_micros: i64) -> Result<Vec<Result<Operation>>> {
        let shared = table.positions(self.column_names.iter().map(String::as_str));
        let mut bytes = 0;
        let build = |(write, number): (&v1::Write, u32)| {
            let operation = self.operation(table, write, &shared, Origin { request: self.key.id, number, now_micros });
            if let Ok(Operation { action: Some(Action::Put(body)), .. }) = &operation {
                bytes += body.len();
            }
            match bytes {
                ..=BUILT_BYTES => Ok(operation),
                _ => Err(Error::limit("with their defaults, the rows of the batch are over the limit of 64 MiB")),
            }
        };
        self.writes.iter().zip(0..).map(build).collect()
    }

    pub(super) fn operation(
        &self,
        table: &Table,
        write: &v1::Write,
        shared: &Result<Vec<usize>>,
        origin: Origin,
    ) -> Result<Operation> {
        let (own_table, own_id, condition, (key, action, echo)) = match &write.kind {
            Some(Kind::Put(it)) => (&it.table, &it.request_id, &it.condition, put(table, it, shared, &origin)?),
            Some(Kind::Delete(it)) => {
                let key = Key { plain: &it.key, values: &it.key_values }.encode(table)?;
                (&it.table, &it.request_id, &it.condition, (key, Action::Delete(true), false))
            }
            Some(Kind::Update(it)) => {
                let key = Key { plain: &it.key, values: &it.key_values }.encode(table)?;
                (&it.table, &it.request_id, &it.condition, (key, Action::Update(changes(table, it)?), true))
            }
            None => return Err(Error::invalid("a write must be a put, a delete or an update")),
        };
        if !own_table.is_empty() && own_table != table.name()
            || !own_id.is_empty() && own_id.parse() != Ok(self.key.id.0)
        {
            return Err(Error::invalid("the table and request_id of a write must be empty or the batch's"));
        }
        Ok(Operation {
            number: origin.number,
            key,
            action: Some(action),
            condition: normalize_condition(table, condition.as_ref())?,
            echo: echo && self.returns_rows,
            ..Operation::default()
        })
    }
}

/// The key, the action, and whether a retry would make another row.
fn put(
    table: &Table,
    put: &v1::PutRequest,
    shared: &Result<Vec<usize>>,
    origin: &Origin,
) -> Result<(Bytes, Action, bool)> {
    let filled = match &put.row {
        None => table.fill(&[0, 1], vec![plain_key(table, &put.key)?, Value::Bytes(put.value.clone())], origin)?,
        Some(_) if !put.key.is_empty() || !put.value.is_empty() => {
            return Err(Error::invalid("give either key and value, or row"));
        }
        Some(row) if row.values.is_empty() && row.packed_values.is_empty() => {
            let positions = table.positions(row.columns.keys().map(String::as_str))?;
            table.fill(&positions, decode_all(row.columns.values())?, origin)?
        }
        Some(row) => {
            let positions = shared.as_ref().map_err(Clone::clone)?;
            let values = match (row.columns.len(), row.values.len(), &row.packed_values[..]) {
                (0, 0, bytes) => packed::unpack(bytes, positions.len())?,
                (0, count, []) if count == positions.len() => decode_all(&row.values)?,
                _ => return Err(Error::invalid("a row has either columns, or one of values for each of column_names")),
            };
            table.fill(positions, values, origin)?
        }
    };
    Ok((
        table.row_key(&filled.values)?.into(),
        Action::Put(table.encode_body(&filled.values)?.into()),
        filled.used_clock,
    ))
}

fn changes(table: &Table, request: &v1::UpdateRequest) -> Result<Update> {
    let named = || request.set.iter().map(|it| (it, false)).chain(request.add.iter().map(|it| (it, true)));
    let positions = table.positions(named().map(|((name, _), _)| name.as_str()))?;
    if positions.is_empty() {
        return Err(Error::invalid("an update needs a column to set or to add to"));
    }
    let change = |(((_, value), add), position): (((_, &v1::Value), bool), usize)| {
        let column = &table.columns()[position];
        let value = column.admit(value.try_into()?)?;
        if table.key().contains(&position) {
            return Err(column.blame(Error::invalid("it is part of the key; put a new row and delete the old one")));
        }
        if add && (!column.ty.is_number() || value.is_null()) {
            return Err(column.blame(Error::invalid("only a number can be added, and only to a number column")));
        }
        Ok(update::Change { position: position as u32, value: Some(value.into()), add })
    };
    Ok(Update { changes: named().zip(positions).map(change).collect::<Result<_>>()? })
}
