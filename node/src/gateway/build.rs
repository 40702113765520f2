//! From a client's operations to those that groups log, and from their answers back. All is pure.
//!
//! Defaults are filled in and rows are encoded here, once, so that every replica stores the same
//! bytes. Whatever can be refused without reading the row is refused here.

use std::borrow::Cow;

use bytes::Bytes;
use withy_model::{
    Error, Feature, Filter, Origin, Reason, Result, Table, Value, levels, packed, stored,
};
use withy_proto::store::operation::Action as Logged;
use withy_proto::store::{self, Answer, Pair, Update, update};
use withy_proto::{encode_all, v1};

use super::request::plain_key;
use super::{Action, Applied, Condition, Expiry, Operation, RowInput};

/// The limit on one request's rows as they are logged. Defaults can make them far larger than the
/// request that names them.
pub(super) const BUILT_BYTES: usize = 64 << 20;

/// Builds the operations of one request on one table.
pub(super) struct Builder<'a> {
    table: &'a Table,
    /// The positions of the columns that listed and packed rows have.
    listed: Result<Vec<usize>>,
    /// Whether the answers to typed puts and to updates are to hold the stored rows.
    returns_rows: bool,
}

impl<'a> Builder<'a> {
    pub fn new(table: &'a Table, column_names: &[String], returns_rows: bool) -> Self {
        Self {
            table,
            listed: table.positions(column_names.iter().map(String::as_str)),
            returns_rows,
        }
    }

    pub fn build(&self, operation: &Operation, origin: Origin) -> Result<store::Operation> {
        let table = self.table;
        // Whether only the group can say what row is stored.
        let mut echo = false;
        let mut ttl = match operation.expiry {
            Expiry::After(ttl) => Some(ttl),
            Expiry::Usual | Expiry::Never => None,
        };
        let (key, action) = match &operation.action {
            Action::Check(key) => (key.encode(table)?, Logged::Check(true)),
            Action::Get(key) => (key.encode(table)?, Logged::Read(true)),
            Action::Delete(key) => (key.encode(table)?, Logged::Delete(true)),
            Action::Update { key, set, add } => {
                echo = true;
                (
                    key.encode(table)?,
                    Logged::Update(update_of(table, set, add, operation.expiry)?),
                )
            }
            Action::Put(row) => {
                let (positions, values) = self.given(row)?;
                let filled = table.fill(&positions, values, &origin)?;
                let has_expiry = table
                    .expiry_position()
                    .is_some_and(|it| positions.contains(&it));
                if has_expiry && ttl.is_some() {
                    return Err(expiry_given_twice());
                }
                // A load stores its rows as they are, unless they replace a table's.
                if !has_expiry && (!table.is_hidden() || table.is_stand_in()) {
                    ttl = ttl.or(table.spec().ttl);
                }
                // An earlier attempt, which may be the one that was applied, had another time.
                echo = filled.used_clock || ttl.is_some();
                let key = Bytes::from(table.row_key(&filled.values)?);
                (key, Logged::Put(table.encode_body(&filled.values)?.into()))
            }
        };
        let condition = operation
            .condition
            .as_ref()
            .map(|it| condition_of(table, it));
        Ok(store::Operation {
            number: origin.number,
            key,
            action: Some(action),
            condition: condition.transpose()?,
            echo: echo && self.returns_rows,
            ttl_micros: ttl.map_or(0, |ttl| ttl.as_micros() as u64),
            ..store::Operation::default()
        })
    }

    /// The client has the value of a plain put, and no default can have added to it.
    pub fn returns_row_of(&self, operation: &Operation) -> bool {
        self.returns_rows && !matches!(operation.action, Action::Put(RowInput::Plain { .. }))
    }

    /// The positions of the columns that a put names, and their values.
    fn given(&self, row: &RowInput) -> Result<(Cow<'_, [usize]>, Vec<Value>)> {
        Ok(match row {
            RowInput::Plain { key, value } => {
                let values = vec![plain_key(self.table, key)?, Value::Bytes(value.clone())];
                (Cow::Borrowed(&[0, 1][..]), values)
            }
            RowInput::Named(columns) => {
                let names = columns.iter().map(|(name, _)| name.as_str());
                let values = columns.iter().map(|(_, value)| value.clone()).collect();
                (self.table.positions(names)?.into(), values)
            }
            RowInput::Listed(values) if values.len() == self.listed()?.len() => {
                (self.listed()?.into(), values.clone())
            }
            RowInput::Listed(_) => return Err(misshapen_row()),
            RowInput::Packed(bytes) => {
                let values = packed::unpack(bytes, self.listed()?.len())?;
                (self.listed()?.into(), values)
            }
        })
    }

    fn listed(&self) -> Result<&[usize]> {
        self.listed.as_deref().map_err(Clone::clone)
    }
}

pub(crate) fn misshapen_row() -> Error {
    Error::invalid("a row has either columns, or one of values for each of column_names")
}

/// Checks a client's filters, and gives them values of their columns' own types, which every
/// release reads alike.
pub(super) fn filters_of(table: &Table, filters: &[Filter]) -> Result<Vec<v1::Filter>> {
    Ok(encode_all(table.normalize(filters.to_vec())?))
}

fn condition_of(table: &Table, condition: &Condition) -> Result<v1::Condition> {
    Ok(v1::Condition {
        exists: condition.exists,
        version: condition.version,
        filters: filters_of(table, &condition.filters)?,
    })
}

fn expiry_given_twice() -> Error {
    Error::invalid("give either a time to live or a value for _expires")
}

fn update_of(
    table: &Table,
    set: &[(String, Value)],
    add: &[(String, Value)],
    expiry: Expiry,
) -> Result<Update> {
    let assignments = || set.iter().chain(add);
    let positions = table.positions(assignments().map(|(name, _)| name.as_str()))?;
    if positions.is_empty() && expiry == Expiry::Usual {
        return Err(Error::invalid(
            "an update needs a column to set or to add to",
        ));
    }
    let expiry_position = table.expiry_position().filter(|_| expiry != Expiry::Usual);
    if expiry_position.is_some_and(|it| positions.contains(&it)) {
        return Err(expiry_given_twice());
    }
    let mut changes = Vec::new();
    for ((_, value), position) in assignments().zip(positions) {
        let is_added = changes.len() >= set.len();
        let column = &table.columns()[position];
        let value = column.admit(value.clone())?;
        if table.key().contains(&position) {
            let why = "it is part of the key; put a new row and delete the old one";
            return Err(column.blame(Error::invalid(why)));
        }
        if is_added && (!column.ty.is_number() || value.is_null()) {
            let why = "only a number can be added, and only to a number column";
            return Err(column.blame(Error::invalid(why)));
        }
        changes.push(update::Change {
            position: position as u32,
            value: Some(value.into()),
            add: is_added,
            keeps_null: false,
        });
    }
    if let Some(position) = expiry_position.filter(|_| expiry == Expiry::Never) {
        changes.push(update::Change {
            position: position as u32,
            value: Some(Value::Null.into()),
            ..update::Change::default()
        });
    }
    Ok(Update { changes })
}

/// The feature that keeps a cluster of the first level from logging these operations, if there is
/// one.
pub(super) fn newest_feature<'a>(
    operations: impl Iterator<Item = &'a store::Operation>,
) -> Option<Feature> {
    let mut values = operations.flat_map(|operation| {
        let changes = match &operation.action {
            Some(Logged::Update(update)) => &update.changes[..],
            _ => &[],
        };
        let filters = operation.condition.iter().flat_map(|it| &it.filters);
        let assigned = changes.iter().flat_map(|change| &change.value);
        assigned.chain(filters.flat_map(|filter| &filter.value))
    });
    let is_json_null = |value: &v1::Value| matches!(&value.kind, Some(v1::value::Kind::JsonValue(it)) if it == "null");
    values.any(is_json_null).then_some(levels::JSON_NULL)
}

/// Reads a group's answer. With `put`, it gets the row that the put stored, which the group need
/// not send back.
pub(super) fn applied(
    table: &Table,
    answer: Answer,
    put: Option<&store::Operation>,
) -> Result<Applied> {
    if answer.again {
        return Err(Error::internal(
            "a write to a table with a global index had no coordinator",
        ));
    }
    if let Some(refusal) = answer.refusal {
        return Err(refusal.into());
    }
    let copied_as = table.spec().lineage.copied_as;
    if answer.table != 0 && copied_as.is_some_and(|id| answer.table < id.0) {
        let message =
            "the request was applied before its table got a new shape, too long ago for its answer";
        return Err(Error::new(Reason::OutcomeUnknown, message));
    }
    let own_row = || match put? {
        store::Operation {
            key,
            action: Some(Logged::Put(body)),
            ..
        } => Some(Pair {
            key: key.clone(),
            value: stored::join(answer.tick, body).into(),
        }),
        _ => None,
    };
    Ok(Applied {
        version: (answer.tick != 0).then_some(answer.tick),
        row: answer.row.or_else(own_row),
        table: None,
    })
}

#[cfg(test)]
mod tests {
    use withy_model::{RequestId, TableId, TableSpec, parse_columns};

    use super::*;
    use crate::gateway::Key;

    fn build(action: Action) -> Result<store::Operation> {
        let columns = parse_columns("id int, name text, seen timestamp default now()").unwrap();
        let table = Table::new(TableId(2), 1, TableSpec::new("t", columns, &["id"])).unwrap();
        let operation = Operation {
            table: String::new(),
            action,
            condition: None,
            expiry: Expiry::Usual,
        };
        let origin = Origin {
            request: RequestId::default(),
            number: 0,
            now_micros: 5,
        };
        Builder::new(&table, &["id".to_owned(), "seen".to_owned()], true).build(&operation, origin)
    }

    #[test]
    fn a_put_needs_its_row_echoed_only_if_a_default_read_the_clock() {
        let given = RowInput::Listed(vec![Value::Int(1), Value::Timestamp(5)]);
        let given = build(Action::Put(given)).unwrap();
        let filled = build(Action::Put(RowInput::Named(vec![(
            "id".to_owned(),
            Value::Int(1),
        )])))
        .unwrap();
        assert_eq!(given.action, filled.action);
        assert_eq!([given.echo, filled.echo], [false, true]);
    }

    #[test]
    fn what_needs_no_row_to_be_refused_is_refused() {
        let key = || Key::Values(vec![Value::Int(1)]);
        let one = |name: &str, value| vec![(name.to_owned(), value)];
        for action in [
            Action::Get(Key::Plain(b"plain".to_vec())),
            Action::Put(RowInput::Listed(vec![Value::Int(1)])),
            Action::Update {
                key: key(),
                set: one("id", Value::Int(2)),
                add: Vec::new(),
            },
            Action::Update {
                key: key(),
                set: Vec::new(),
                add: one("name", Value::from("x")),
            },
        ] {
            assert_eq!(build(action).unwrap_err().reason, Reason::InvalidArgument);
        }
    }
}
