//! The definition that a file is loaded under: inferred from all its rows, or that of a table that exists.

use withy_model::{Column, ColumnDefault, Error, Partitioning, Result, Table, TableId, TableSpec};

use crate::dialect::Dialect;
use crate::event::PROGRESS_ROWS;
use crate::number::measure;
use crate::profile::Profile;
use crate::record::Record;
use crate::source::Source;
use crate::{Event, ImportOptions, Stage};

fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// Reads the whole file, and defines a table called `name` that holds it.
pub(crate) fn infer(source: &Source, name: &str, report: &dyn Fn(Event)) -> Result<Table> {
    let options = &source.options;
    let mut records = source.records()?;
    let mut dialect = Dialect::new(options);
    let mut record = Record::default();
    let mut profiles: Vec<Profile> = Vec::new();
    let mut rows = 0u64;
    while records.read(&mut record)? {
        profiles.resize_with(records.names().len(), Profile::default);
        for cell in record.cells() {
            profiles[cell.field].observe(cell, record.line, &mut dialect).map_err(|error| {
                error.context(format_args!("line {}, column {}", record.line, records.names()[cell.field]))
            })?;
        }
        rows += 1;
        if rows.is_multiple_of(PROGRESS_ROWS) {
            report(source.progress(Stage::Inferring));
        }
    }
    let names = records.names();
    if names.is_empty() {
        return Err(Error::invalid(format!("the file is empty, so it gives no columns for a new table {name}")));
    }
    profiles.resize_with(names.len(), Profile::default);

    let mut notices = Vec::new();
    if names.iter().filter(|name| measure(name).is_some()).count() * 2 >= names.len() {
        notices.push("the first line was taken as the header, though it holds numbers; a file needs one".to_owned());
    }
    let mut given = options.columns.clone();
    let mut columns = Vec::new();
    for (field, profile) in names.iter().zip(&profiles) {
        let is_key = options.key.iter().any(|name| is_same_name(name, field));
        columns.push(match given.iter().position(|column| is_same_name(&column.name, field)) {
            Some(place) => given.remove(place),
            None => Column::new(field, profile.decide(field, is_key, &mut notices)?),
        });
    }
    if let Some(column) = given.iter().find(|column| column.default.is_none()) {
        let problem = format!("--columns names {}, which the file lacks and which has no default", column.name);
        return Err(records.explain_name(Error::invalid(problem)));
    }
    columns.extend(given);

    // Checked without a key first, so that a fault in the file's names is not taken for one in the flags.
    let keyless = TableSpec::new(name, columns.clone(), &[] as &[&str]);
    let keyless = Table::new(TableId::default(), 0, keyless).map_err(|error| Error::invalid(error.message))?;
    keyless.positions(options.key.iter().map(String::as_str)).map_err(|error| error.context("--key"))?;
    let mut spec = TableSpec::new(name, columns, &options.key);
    if let Some(partitioning) = &options.partitioning {
        spec = spec.partitioned(partitioning.clone());
    }
    let table = Table::new(TableId::default(), 0, spec)?;
    notices.into_iter().for_each(|notice| report(Event::Notice(notice)));
    Ok(table)
}

/// Whether all that `asked` says is true of `stored`. It need not say everything.
fn agrees(asked: &Column, stored: &Column) -> bool {
    let is_same_default = match &asked.default {
        None => true,
        Some(ColumnDefault::Constant(value)) if value.is_null() => stored.default.is_none(),
        // As text, since NaN does not equal itself.
        Some(default) => stored.default.as_ref().map(ToString::to_string) == Some(default.to_string()),
    };
    asked.ty == stored.ty && is_same_default && (stored.not_null || !asked.not_null)
}

/// Refuses flags that describe another table than the one that exists. Those that agree let a command be run again.
pub(crate) fn confirm(table: &Table, options: &ImportOptions) -> Result<()> {
    let differs = |what: String, flag: &str| {
        Error::invalid(format!("table {} exists with {what}; leave out {flag}, or name a new table", table.name()))
    };
    let key = &table.spec().key;
    let is_same_key = key.len() == options.key.len() && key.iter().zip(&options.key).all(|(a, b)| is_same_name(a, b));
    if !options.key.is_empty() && !is_same_key {
        let what = if key.is_empty() { "no key".to_owned() } else { format!("the key {}", key.join(",")) };
        return Err(differs(what, "--key"));
    }
    let is_same_partitioning = match (&options.partitioning, table.partitioning()) {
        (None, _) | (Some(Partitioning::Range(_)), Partitioning::Range(_)) => true,
        (Some(asked), stored) => {
            Table::new(table.id(), table.version(), table.spec().clone().partitioned(asked.clone()))
                .is_ok_and(|other| other.partitioning() == stored)
        }
    };
    if !is_same_partitioning {
        return Err(differs(format!("the partitioning {}", table.partitioning()), "--partition"));
    }
    for asked in &options.columns {
        let stored = &table.columns()[table.position(&asked.name).map_err(|error| error.context("--columns"))?];
        if !agrees(asked, stored) {
            return Err(differs(format!("the column {stored}"), "--columns"));
        }
    }
    Ok(())
}
