//! Parses a transaction that is written in JSON, in two phases.
//!
//! [`Script::parse`] checks its shape, with no cluster. [`Script::bind`] then parses its values,
//! once their columns' types are known, so that no digit is lost. An error starts with the path of
//! its part, such as `then[2]`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::value::RawValue;
use withy_client::{Condition, Txn, Update};
use withy_model::{Error, Result, Row, Table, Value, json_fields};

use crate::flags::retention::parse_ttl;
use crate::flags::values::{check_key_width, parse_filters};

/// Definitions, by the names that [`Script::tables`] gives.
pub type Tables = HashMap<String, Table>;

/// A transaction whose values are not parsed yet: its conditions, then its operations.
pub struct Script<'a>(Vec<Part<'a>>);

/// A condition or an operation.
struct Part<'a> {
    /// Its path in the script, such as `then[2]`.
    place: String,
    table: String,
    verb: Verb,
    fields: Fields<'a>,
}

#[derive(Clone, Copy)]
enum Verb {
    If,
    Get,
    Put,
    Update,
    Delete,
}

/// The fields of an object, each as unparsed JSON.
struct Fields<'a>(Vec<(String, &'a str)>);

impl<'a> Script<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let top = Fields::parse(text, &["if", "then"])
            .map_err(|error| error.context("the transaction"))?;
        let mut parts = Vec::new();
        for list in ["if", "then"] {
            let listed =
                items(top.get(list).unwrap_or("[]")).map_err(|error| error.context(list))?;
            for (index, json) in listed.into_iter().enumerate() {
                let place = format!("{list}[{index}]");
                let part = if list == "if" {
                    Part::parse(&place, Verb::If, json)
                } else {
                    operation(&place, json)
                };
                parts.push(part.map_err(|error| error.context(place))?);
            }
        }
        if parts.is_empty() {
            return Err(Error::invalid(
                "the transaction is empty: it needs something in \"if\" or \"then\"",
            ));
        }
        Ok(Self(parts))
    }

    /// The names of the tables whose definitions [`Self::bind`] needs.
    pub fn tables(&self) -> BTreeSet<&str> {
        self.0.iter().map(|part| part.table.as_str()).collect()
    }

    /// Reads the values as their columns' types.
    pub fn bind(&self, tables: &Tables) -> Result<Txn> {
        let mut txn = Txn::default();
        for part in &self.0 {
            let added = part.add_to(txn, &tables[&part.table]);
            txn = added.map_err(|error| error.context(&part.place))?;
        }
        Ok(txn)
    }
}

/// Parses an item of `then`, an object whose only field is named for the operation.
fn operation<'a>(place: &str, json: &'a str) -> Result<Part<'a>> {
    let Fields(fields) = Fields::parse(json, &["get", "put", "update", "delete"])?;
    let [(name, body)] = fields.as_slice() else {
        return Err(Error::invalid(
            "an operation has exactly one of \"get\", \"put\", \"update\" and \"delete\"",
        ));
    };
    let verb = match name.as_str() {
        "get" => Verb::Get,
        "put" => Verb::Put,
        "update" => Verb::Update,
        _ => Verb::Delete,
    };
    Part::parse(place, verb, body)
}

impl<'a> Part<'a> {
    fn parse(place: &str, verb: Verb, json: &'a str) -> Result<Self> {
        let known: &[&str] = match verb {
            Verb::If => &["table", "key", "exists", "version", "where"],
            Verb::Get | Verb::Delete => &["table", "key"],
            Verb::Put => &["table", "row", "ttl"],
            Verb::Update => &["table", "key", "set", "add", "ttl", "no_ttl"],
        };
        let fields = Fields::parse(json, known)?;
        let table = fields.read("table", "a string", serde_json::from_str::<String>)?;
        Ok(Self {
            place: place.to_owned(),
            table: table.unwrap_or_else(|| "kv".to_owned()),
            verb,
            fields,
        })
    }

    fn add_to(&self, txn: Txn, table: &Table) -> Result<Txn> {
        let name = table.name();
        Ok(match self.verb {
            Verb::If => txn.when(name, self.key(table)?, self.condition(table)?),
            Verb::Get => txn.get(name, self.key(table)?),
            Verb::Put => {
                let row = Row::from_json(self.fields.require("row")?, table)?;
                match self.ttl()? {
                    Some(ttl) => txn.put_expiring(name, row, ttl),
                    None => txn.put(name, row),
                }
            }
            Verb::Update => txn.update(name, self.key(table)?, self.update(table)?),
            Verb::Delete => txn.delete(name, self.key(table)?),
        })
    }

    fn key(&self, table: &Table) -> Result<Vec<Value>> {
        let values = items(self.fields.require("key")?)?;
        check_key_width(table, values.len())?;
        let cells = table.key_columns().zip(values);
        cells
            .map(|(column, json)| {
                Value::from_json(json, column.ty).map_err(|error| column.blame(error))
            })
            .collect()
    }

    fn ttl(&self) -> Result<Option<Duration>> {
        let expected = "a string such as \"30s\"";
        let text = self
            .fields
            .read("ttl", expected, serde_json::from_str::<String>)?;
        let ttl = text.as_deref().map(parse_ttl).transpose();
        ttl.map_err(|why| Error::invalid(why).context("ttl"))
    }

    fn condition(&self, table: &Table) -> Result<Condition> {
        let exists = self
            .fields
            .read("exists", "true or false", serde_json::from_str::<bool>)?;
        let version = self
            .fields
            .read("version", "a whole number", serde_json::from_str::<u64>)?;
        let filters = self.fields.get("where");
        let mut condition = match (exists, version, filters) {
            (None, None, None) => {
                return Err(Error::invalid(
                    "a condition needs \"exists\", \"version\" or \"where\"",
                ));
            }
            (Some(false), None, None) => Condition::absent(),
            (Some(false), ..) => {
                return Err(Error::invalid(
                    "\"version\" and \"where\" need a row, so \"exists\" cannot be false",
                ));
            }
            (_, Some(version), _) => Condition::version(version),
            _ => Condition::exists(),
        };
        for json in items(filters.unwrap_or("[]"))? {
            let text: String = serde_json::from_str(json).map_err(|_| {
                Error::invalid(
                    "\"where\" must be a string such as \"size >= 10\", or a list of them",
                )
            })?;
            for filter in parse_filters(table, &text)? {
                condition = condition.and(filter);
            }
        }
        Ok(condition)
    }

    fn update(&self, table: &Table) -> Result<Update> {
        let cells = |name: &str| {
            Row::from_json(self.fields.get(name).unwrap_or("{}"), table)
                .map_err(|error| error.context(name))
        };
        let set = cells("set")?;
        let add = cells("add")?;
        let no_ttl = self
            .fields
            .read("no_ttl", "true or false", serde_json::from_str::<bool>)?;
        let mut update = match (self.ttl()?, no_ttl == Some(true)) {
            (Some(_), true) => {
                return Err(Error::invalid(
                    "an update takes \"ttl\" or \"no_ttl\", not both",
                ));
            }
            (Some(ttl), false) => Update::default().ttl(ttl),
            (None, true) => Update::default().no_ttl(),
            (None, false) if set.values().is_empty() && add.values().is_empty() => {
                return Err(Error::invalid(
                    "an update needs a column in \"set\" or \"add\", or \"ttl\" or \"no_ttl\"",
                ));
            }
            (None, false) => Update::default(),
        };
        for (column, value) in set.iter() {
            update = update.set(column, value.clone());
        }
        for (column, delta) in add.iter() {
            update = update.plus(column, delta.clone());
        }
        Ok(update)
    }
}

impl<'a> Fields<'a> {
    /// Refuses a field that is not one of the `known`.
    fn parse(object: &'a str, known: &[&str]) -> Result<Self> {
        let fields = json_fields(object)?;
        if let Some((name, _)) = fields
            .iter()
            .find(|(name, _)| !known.contains(&name.as_str()))
        {
            return Err(Error::invalid(format!(
                "unknown field {name:?}; the fields here are {}",
                known.join(", ")
            )));
        }
        Ok(Self(fields))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(field, _)| field == name)
            .map(|(_, json)| *json)
    }

    fn require(&self, name: &str) -> Result<&'a str> {
        self.get(name)
            .ok_or_else(|| Error::invalid(format!("the field {name:?} is missing")))
    }

    /// Parses the field `name`, if it is there. `expected` describes its type in the error.
    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> serde_json::Result<T>,
    ) -> Result<Option<T>> {
        self.get(name)
            .map(parse)
            .transpose()
            .map_err(|_| Error::invalid(format!("{name:?} must be {expected}")))
    }
}

/// The items of a list. Any other value stands for a list of itself.
fn items(json: &str) -> Result<Vec<&str>> {
    if !json.starts_with('[') {
        return Ok(vec![json]);
    }
    let list: Vec<&RawValue> =
        serde_json::from_str(json).map_err(|cause| Error::invalid(cause.to_string()))?;
    Ok(list.into_iter().map(RawValue::get).collect())
}

#[cfg(test)]
mod tests {
    use withy_model::{Comparison, Filter, TableId, TableSpec, Type, parse_columns};

    use super::*;

    fn read(text: &str) -> Result<Txn> {
        let spec = TableSpec::new(
            "t",
            parse_columns("id int, sum decimal(30,2)").unwrap(),
            &["id"],
        );
        let tables = [Table::kv(), Table::new(TableId(2), 1, spec).unwrap()];
        Script::parse(text)?.bind(
            &tables
                .into_iter()
                .map(|table| (table.name().to_owned(), table))
                .collect(),
        )
    }

    #[test]
    fn values_are_read_as_their_columns_types() {
        let text = r#"{
            "then": [
                {"update": {"table": "t", "key": ["7"], "add": {"sum": 12345678901234567890.25}}},
                {"delete": {"key": "a"}}
            ],
            "if": [{"table": "t", "key": [7], "version": 3, "where": "sum > 1"}]
        }"#;
        let sum = Value::parse(
            "12345678901234567890.25",
            "decimal(30,2)".parse::<Type>().unwrap(),
        )
        .unwrap();
        let expected = Txn::default()
            .when(
                "t",
                vec![Value::Int(7)],
                Condition::version(3).and(Filter::new("sum", Comparison::Greater, "1")),
            )
            .update("t", vec![Value::Int(7)], Update::default().plus("sum", sum))
            .delete("kv", vec![Value::from("a")]);
        assert_eq!(read(text).unwrap(), expected);
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        for (text, start) in [
            (
                r#"{"else": []}"#,
                r#"the transaction: unknown field "else""#,
            ),
            (r#"{"if": [{"key": ["a"]}]}"#, "if[0]: a condition needs"),
            (
                r#"{"if": [{"key": ["a"], "exists": 1}]}"#,
                r#"if[0]: "exists" must be true or false"#,
            ),
            (
                r#"{"then": [{"get": {"key": ["a"]}}, {"put": {"key": ["a"]}}]}"#,
                r#"then[1]: unknown field "key""#,
            ),
            (
                r#"{"then": [{"get": {"key": []}}]}"#,
                "then[0]: the key of kv is (key)",
            ),
            (
                r#"{"then": [{"update": {"key": ["a"], "ttl": "0s"}}]}"#,
                "then[0]: ttl: a time to live must be",
            ),
            (r#"{"then": [{}]}"#, "then[0]: an operation has exactly one"),
        ] {
            let message = read(text).unwrap_err().message;
            assert!(message.starts_with(start), "{message}");
        }
    }
}
