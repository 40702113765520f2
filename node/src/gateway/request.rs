//! Reads and writes of single rows, as a client asks for them and before they meet their table.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use withy_model::{Error, Filter, Result, Table, TableId, Value, packed};
use withy_proto::store::Pair;
use withy_proto::v1;

#[derive(Clone, Debug)]
pub enum Key {
    /// A key of the built-in table `kv`.
    Plain(Vec<u8>),
    /// One value for each column of the table's key.
    Values(Vec<Value>),
}

impl Key {
    pub(super) fn encode(&self, table: &Table) -> Result<Bytes> {
        let values = match self {
            Self::Plain(key) => vec![plain_key(table, key)?],
            Self::Values(values) => values.clone(),
        };
        table.encode_key(values).map(Bytes::from)
    }
}

pub(super) fn plain_key(table: &Table, key: &[u8]) -> Result<Value> {
    if table.id() != TableId::KV {
        let name = table.name();
        return Err(Error::invalid(format!(
            "{name} is a typed table, so it needs key_values or a row"
        )));
    }
    let text = str::from_utf8(key).map_err(|_| Error::invalid("a key of kv must be UTF-8"))?;
    Ok(Value::from(text))
}

/// The row of a put. Columns that it leaves out get their defaults.
#[derive(Clone, Debug)]
pub enum RowInput {
    /// A row of `kv`.
    Plain {
        key: Vec<u8>,
        value: Vec<u8>,
    },
    Named(Vec<(String, Value)>),
    /// One value for each of the batch's column names.
    Listed(Vec<Value>),
    /// The same, in the encoding of [`packed`].
    Packed(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Only tests the condition.
    Check(Key),
    Get(Key),
    Put(RowInput),
    Update {
        key: Key,
        set: Vec<(String, Value)>,
        add: Vec<(String, Value)>,
    },
    Delete(Key),
}

/// What must hold of a row for an operation to be applied. Every part that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub exists: Option<bool>,
    pub version: Option<u64>,
    pub filters: Vec<Filter>,
}

/// What a put or an update does to its row's expiry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expiry {
    /// A put gives it the table's time to live, or none. An update leaves it.
    #[default]
    Usual,
    After(Duration),
    Never,
}

#[derive(Clone, Debug)]
pub struct Operation {
    /// Empty means `kv`. A batch names its table once, and ignores this.
    pub table: String,
    pub action: Action,
    pub condition: Option<Condition>,
    pub expiry: Expiry,
}

impl Operation {
    /// Whether it gives a key's values by their position. A put names its columns.
    pub(super) fn gives_key(&self) -> bool {
        !matches!(self.action, Action::Put(_))
    }

    /// Appends bytes that are equal for equal operations, and differ otherwise. A retry may come to
    /// a node of another release, so they must not change within a level.
    pub(crate) fn fingerprint(&self, out: &mut Vec<u8>) {
        let mut list = |tag: u8, values: &[Value]| {
            out.push(tag);
            out.extend((values.len() as u64).to_le_bytes());
            out.extend(packed::pack(values));
        };
        let bytes = |bytes: &[u8]| Value::Bytes(bytes.to_vec());
        let named = |pairs: &[(String, Value)]| -> Vec<Value> {
            pairs
                .iter()
                .flat_map(|(name, value)| [Value::from(name.as_str()), value.clone()])
                .collect()
        };
        let key = |key: &Key| match key {
            Key::Plain(key) => vec![Value::Null, bytes(key)],
            Key::Values(values) => values.clone(),
        };
        list(b'T', &[Value::from(self.table.as_str())]);
        match &self.action {
            Action::Check(it) => list(b'C', &key(it)),
            Action::Get(it) => list(b'G', &key(it)),
            Action::Delete(it) => list(b'D', &key(it)),
            Action::Put(RowInput::Plain { key, value }) => list(b'P', &[bytes(key), bytes(value)]),
            Action::Put(RowInput::Named(columns)) => list(b'N', &named(columns)),
            Action::Put(RowInput::Listed(values)) => list(b'L', values),
            Action::Put(RowInput::Packed(packed)) => list(b'K', &[bytes(packed)]),
            Action::Update { key: it, set, add } => {
                list(b'U', &key(it));
                list(b'=', &named(set));
                list(b'+', &named(add));
            }
        }
        match self.expiry {
            Expiry::Usual => {}
            Expiry::After(ttl) => list(b'E', &[Value::Int(ttl.as_micros() as i64)]),
            Expiry::Never => list(b'E', &[]),
        }
        if let Some(Condition {
            exists,
            version,
            filters,
        }) = &self.condition
        {
            let exists = exists.map_or(Value::Null, Value::Bool);
            let version = version.map_or(Value::Null, |it| Value::Int(it as i64));
            list(b'?', &[exists, version]);
            for filter in filters {
                let message = v1::Filter::from(filter.clone());
                list(b'F', &[Value::Bytes(message.encode_to_vec())]);
            }
        }
    }
}

/// What an operation gave.
#[derive(Debug)]
pub struct Applied {
    /// The version that it wrote. `None` if it wrote nothing, as in deleting a row that is not
    /// there.
    pub version: Option<u64>,
    /// The key and the row as they are stored, if they were read or asked for.
    pub row: Option<Pair>,
    /// The definition to read the row with, if that is an earlier shape of the request's table.
    pub table: Option<Arc<Table>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_that_differ_in_any_part_have_different_fingerprints() {
        let key = |number| Key::Values(vec![Value::Int(number)]);
        let column = || vec![("n".to_owned(), Value::Int(1))];
        let on = |table: &str, action, condition| Operation {
            table: table.to_owned(),
            action,
            condition,
            expiry: Expiry::Usual,
        };
        let version = |version| {
            Some(Condition {
                version: Some(version),
                ..Condition::default()
            })
        };
        let operations = [
            on("a", Action::Check(key(1)), None),
            on("b", Action::Check(key(1)), None),
            on("a", Action::Check(key(2)), None),
            on("a", Action::Check(key(1)), version(1)),
            on("a", Action::Check(key(1)), version(2)),
            on("a", Action::Delete(key(1)), None),
            on("a", Action::Put(RowInput::Named(column())), None),
            on(
                "a",
                Action::Update {
                    key: key(1),
                    set: column(),
                    add: Vec::new(),
                },
                None,
            ),
            on(
                "a",
                Action::Update {
                    key: key(1),
                    set: Vec::new(),
                    add: column(),
                },
                None,
            ),
        ];
        let fingerprint = |operation: &Operation| {
            let mut bytes = Vec::new();
            operation.fingerprint(&mut bytes);
            bytes
        };
        let distinct: std::collections::BTreeSet<_> = operations.iter().map(fingerprint).collect();
        assert_eq!(distinct.len(), operations.len());
    }
}
