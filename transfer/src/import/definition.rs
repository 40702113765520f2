//! The table definition that a file is loaded under: inferred from all its rows, or that of an
//! existing table, which the flags must then agree with.

use withy_model::{Column, ColumnDefault, Error, Partitioning, Result, Table, TableId, TableSpec};

use super::event::PROGRESS_ROWS;
use super::source::Source;
use super::{Event, ImportOptions, Stage};
use crate::formats::{Record, RecordReader};
use crate::inference::{Profile, choose_type};
use crate::values::number::count_digits;

fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// Defines a table called `name` that can hold the file. It reads all of that, unless `--columns`
/// or the format gives every type.
pub(super) fn infer(source: &Source, name: &str, report: &dyn Fn(Event)) -> Result<Table> {
    let options = &source.options;
    let mut records = source.records()?;
    let is_declared = |field: &String| {
        options
            .columns
            .iter()
            .any(|it| is_same_name(&it.name, field))
    };
    // JSON Lines have no header, so their fields are known only once they are read.
    let header = records.names();
    let mut profiles = vec![Profile::default(); header.len()];
    if records.types().is_none() && (header.is_empty() || !header.iter().all(is_declared)) {
        profile_fields(source, &mut *records, &mut profiles, report)?;
    }
    let fields = records.names();
    if fields.is_empty() {
        return Err(Error::invalid(format!(
            "the file is empty, so it gives no columns for a new table {name}"
        )));
    }

    let mut notices = Vec::new();
    let numbers = fields.iter().filter_map(|field| count_digits(field));
    if records.types().is_none() && numbers.count() * 2 >= fields.len() {
        notices.push(
            "the first line was taken as the header, though it holds numbers; a file needs one"
                .to_owned(),
        );
    }
    let mut declared = options.columns.clone();
    let mut columns = Vec::new();
    for (number, (field, profile)) in fields.iter().zip(&profiles).enumerate() {
        if let Some(place) = declared.iter().position(|it| is_same_name(&it.name, field)) {
            columns.push(declared.remove(place));
            continue;
        }
        let is_key = options.key.iter().any(|name| is_same_name(name, field));
        let ty = match records.types() {
            Some(types) => types[number],
            None => choose_type(profile, field, is_key, &mut notices)?,
        };
        columns.push(Column::new(field, ty));
    }
    if let Some(column) = declared.iter().find(|column| column.default.is_none()) {
        let problem = format!(
            "--columns names {}, which the file lacks and which has no default",
            column.name
        );
        return Err(records.explain_name(Error::invalid(problem)));
    }
    columns.extend(declared);

    let table = define(name, columns, options)?;
    for notice in notices {
        report(Event::Notice(notice));
    }
    Ok(table)
}

/// Reads `records` to their end, and adds each cell to the profile of its field.
pub(crate) fn profile_fields(
    source: &Source,
    records: &mut dyn RecordReader,
    profiles: &mut Vec<Profile>,
    report: &dyn Fn(Event),
) -> Result<()> {
    let mut dialect = source.options.dialect();
    let mut record = Record::default();
    let mut rows = 0u64;
    loop {
        match records.read(&mut record) {
            Ok(true) => {}
            Ok(false) => break,
            Err(_)
                if source.options.rejects.is_some() && std::mem::take(&mut record.is_malformed) =>
            {
                continue;
            }
            Err(error) => return Err(error),
        }
        let line = record.line;
        profiles.resize_with(records.names().len(), Profile::default);
        for cell in record.cells() {
            if let Err(error) = profiles[cell.field].observe(cell, line, &mut dialect) {
                let name = &records.names()[cell.field];
                return Err(error.context(format_args!("line {line}, column {name}")));
            }
        }
        rows += 1;
        if rows.is_multiple_of(PROGRESS_ROWS) {
            report(source.progress(Stage::Inferring));
        }
    }
    // A header with no rows under it still has fields.
    profiles.resize_with(records.names().len(), Profile::default);
    Ok(())
}

/// The table with these columns, and with the key and partitioning of `options`.
fn define(name: &str, columns: Vec<Column>, options: &ImportOptions) -> Result<Table> {
    // Checked without a key first, so that a fault in the file's names is not taken for one in the
    // flags.
    let keyless = TableSpec::new(name, columns.clone(), &[] as &[&str]);
    let keyless = Table::new(TableId::default(), 0, keyless)
        .map_err(|error| Error::invalid(error.message))?;
    keyless
        .positions(options.key.iter().map(String::as_str))
        .map_err(|error| error.context("--key"))?;
    let mut spec = TableSpec::new(name, columns, &options.key);
    if let Some(partitioning) = &options.partitioning {
        spec = spec.partitioned(partitioning.clone());
    }
    // Rows that are encoded before the table exists must name the version that it will have.
    Table::new(TableId::default(), 1, spec)
}

/// Refuses flags that describe another table than the existing one. Flags that agree are accepted,
/// so that the command which created a table can be run again.
pub(super) fn check_flags_agree(table: &Table, options: &ImportOptions) -> Result<()> {
    let differs = |what: String, flag: &str| {
        Error::invalid(format!(
            "table {} exists with {what}; leave out {flag}, or name a new table",
            table.name()
        ))
    };
    let key = &table.spec().key;
    if !options.key.is_empty() && !is_same_key(key, &options.key) {
        let what = if key.is_empty() {
            "no key".to_owned()
        } else {
            format!("the key {}", key.join(","))
        };
        return Err(differs(what, "--key"));
    }
    if let Some(asked) = &options.partitioning
        && !partitioning_agrees(asked, table)
    {
        let what = format!("the partitioning {}", table.partitioning());
        return Err(differs(what, "--partition"));
    }
    for asked in &options.columns {
        let position = table
            .position(&asked.name)
            .map_err(|error| error.context("--columns"))?;
        let stored = &table.columns()[position];
        if !column_agrees(asked, stored) {
            return Err(differs(format!("the column {stored}"), "--columns"));
        }
    }
    Ok(())
}

fn is_same_key(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_name(a, b))
}

/// Whether `asked` would give `table` the partitioning that it has. The boundaries of ranges are
/// not compared.
fn partitioning_agrees(asked: &Partitioning, table: &Table) -> bool {
    let stored = table.partitioning();
    if let (Partitioning::Range(_), Partitioning::Range(_)) = (asked, stored) {
        return true;
    }
    let spec = table.spec().clone().partitioned(asked.clone());
    Table::new(table.id(), table.version(), spec).is_ok_and(|other| other.partitioning() == stored)
}

/// Whether all that `asked` says is true of `stored`. It need not say everything.
fn column_agrees(asked: &Column, stored: &Column) -> bool {
    let is_same_default = match &asked.default {
        None => true,
        Some(ColumnDefault::Constant(value)) if value.is_null() => stored.default.is_none(),
        // Compared as text, since NaN does not equal itself.
        Some(default) => {
            stored.default.as_ref().map(ToString::to_string) == Some(default.to_string())
        }
    };
    asked.ty == stored.ty && is_same_default && (stored.not_null || !asked.not_null)
}
