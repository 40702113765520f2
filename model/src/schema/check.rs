//! The rules that a table's definition must meet. The order of the checks decides which error a
//! user sees first.

use std::collections::{BTreeMap, HashMap};

use super::{
    Column, ColumnDefault, EXPIRY_COLUMN, ExpiryColumn, Partitioning, Table, TableSpec, check_ttl,
};
use crate::{Error, Result, Value, excerpt, limits};

/// Checks a name. `what` is the kind of thing that has it, such as `table`.
pub(super) fn name(what: &str, name: &str) -> Result<()> {
    if name.len() > limits::NAME_BYTES {
        let message = format!(
            "the {what} name {} is over the limit of {} bytes",
            excerpt(name),
            limits::NAME_BYTES
        );
        return Err(Error::limit(message));
    }
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "the {what} name {} is empty, has space around it, or holds a control character",
            excerpt(name)
        )));
    }
    Ok(())
}

/// Checks what can be checked before the key's columns are looked up, and normalizes the defaults.
pub(super) fn spec(spec: &mut TableSpec) -> Result<()> {
    name("table", &spec.name)?;
    if let Some(load) = &spec.load {
        name("load", &load.id)?;
    }
    spec.ttl.map(check_ttl).transpose()?;
    spec.history.check()?;
    if spec.columns.is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    let dropped = spec.lineage.dropped.len();
    if (spec.columns.len() + dropped).max(spec.key.len()) > limits::COLUMNS {
        let why = match dropped {
            0 => String::new(),
            _ => format!(", with the {dropped} that were dropped since its rows were last copied"),
        };
        return Err(Error::limit(format!(
            "the table is over the limit of {} columns{why}",
            limits::COLUMNS
        )));
    }
    for column in &mut spec.columns {
        column.check()?;
    }
    let is_round_robin = spec.partitioning == Partitioning::RoundRobin;
    if spec.key.is_empty() && !is_round_robin {
        return Err(Error::invalid(
            "a table with no key is round-robin; give it a key",
        ));
    }
    if !spec.key.is_empty() && is_round_robin {
        return Err(Error::invalid(
            "a round-robin table has no key; leave the key out",
        ));
    }
    Ok(())
}

/// Users may name a column `_expires`, but a table cannot have both.
pub(super) fn expiry_column(spec: &TableSpec, expiry: ExpiryColumn) -> Result<()> {
    let names = spec.columns.iter().map(|column| &column.name);
    let mut names = names.chain(&spec.key);
    if names.any(|name| name.eq_ignore_ascii_case(EXPIRY_COLUMN)) {
        return Err(Error::invalid(format!(
            "the rows of table {} cannot expire, since it has a column {EXPIRY_COLUMN} of its own",
            spec.name
        )));
    }
    if expiry.position > spec.columns.len() {
        return Err(Error::invalid("the expiry column lies past the last one"));
    }
    Ok(())
}

/// Each column's position, by its name as written and by its name in lower case. Refuses two names
/// that differ only in case.
pub(super) fn positions_by_name(columns: &[Column]) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::new();
    for (position, column) in columns.iter().enumerate().filter(|it| !it.1.is_dropped) {
        let earlier = positions.insert(column.name.to_lowercase(), position);
        if earlier.is_some() {
            return Err(Error::invalid(format!(
                "two columns are named {}",
                column.name
            )));
        }
        positions.insert(column.name.clone(), position);
    }
    Ok(positions)
}

/// Checks the partitioning of a table whose key is set, and returns it normalized.
pub(super) fn partitioning(table: &Table) -> Result<Partitioning> {
    let partitioning = match table.partitioning() {
        Partitioning::Hash(names) => Partitioning::Hash(hashed_columns(table, names)?),
        Partitioning::Range(points) => Partitioning::Range(split_points(table, points)?),
        other @ (Partitioning::RoundRobin | Partitioning::Replicated) => return Ok(other.clone()),
    };
    for column in table.key_columns().take(table.partition_columns()) {
        if column.default == Some(ColumnDefault::Now) {
            return Err(column.blame(Error::invalid(
                "it decides the partition, so it cannot default to now(): a retry could land \
                 elsewhere",
            )));
        }
    }
    Ok(partitioning)
}

/// The names as the key spells them, or none if they are the whole key.
fn hashed_columns(table: &Table, names: &[String]) -> Result<Vec<String>> {
    let key = &table.spec().key;
    let hashed = table.positions(names.iter().map(String::as_str))?;
    if !table.key().starts_with(&hashed) {
        let key = key.join(",");
        return Err(Error::invalid(format!(
            "the hashed columns must be the first ones of the key {key}"
        )));
    }
    if names.len() == table.key().len() {
        return Ok(Vec::new());
    }
    Ok(key[..names.len()].to_vec())
}

/// The points converted to the type of the key's first column, in key order and without repeats.
fn split_points(table: &Table, points: &[Value]) -> Result<Vec<Value>> {
    if points.len() > limits::SPLIT_POINTS {
        return Err(Error::limit(format!(
            "over the limit of {} split points",
            limits::SPLIT_POINTS
        )));
    }
    let first_column = &table.columns()[table.key()[0]];
    let mut by_key = BTreeMap::new();
    for point in points {
        let value = first_column.admit_any_length(point.clone())?;
        by_key.insert(table.encode_key_prefix([value.clone()])?, value);
    }
    Ok(by_key.into_values().collect())
}
