//! Table definitions, and the shell commands that would create the same tables.

use std::io;

use serde_json::{Value as Json, json};
use withy_client::TableHistory;
use withy_model::{Check, Column, History, Partitioning, Table, Value, View};

use super::{indexes, retention, views};
use crate::output::{self, Output, duration};

const COLUMN_FIELDS: [&str; 4] = ["name", "type", "not_null", "default"];

/// Says what changed in `table`: `sentence` for people, and the new definition for programs.
pub fn print_changed(table: &Table, output: Output, sentence: &str) -> io::Result<()> {
    if output == Output::Table {
        output::paragraph(sentence)
    } else {
        describe(table, output)
    }
}

pub fn print_list(tables: &[Table], views: &[View], output: Output) -> io::Result<()> {
    output.list(
        &["name", "key", "partition", "state"],
        tables
            .iter()
            .map(fields)
            .chain(views.iter().map(views::fields)),
    )
}

/// Prints a table's whole definition. CSV has room only for its columns.
pub fn describe(table: &Table, output: Output) -> io::Result<()> {
    describe_with_history(table, None, output)
}

/// As [`describe`], with the size of the table's history and its watches.
pub fn describe_with_history(
    table: &Table,
    history: Option<&TableHistory>,
    output: Output,
) -> io::Result<()> {
    let columns = table.spec().columns.iter().map(column_fields);
    match output {
        Output::Json => {
            let mut object = fields(table);
            if history.is_some() || table.spec().history.keep().is_none() {
                retention::add_usage(&mut object, history);
            }
            output::line(object)
        }
        Output::Csv => output.list(&COLUMN_FIELDS, columns),
        Output::Table => {
            output::paragraph(headline(table))?;
            output.list(&COLUMN_FIELDS, columns)?;
            print_checks(table)?;
            indexes::print_definitions(table)?;
            retention::print(table, history)?;
            output::paragraph(format_args!("\n{}", commands(table).join("\n")))
        }
    }
}

fn print_checks(table: &Table) -> io::Result<()> {
    let checks = &table.spec().checks;
    if checks.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let row = |check: &Check| json!({"check": check.name, "expression": check.expression});
    Output::Table.list(&["check", "expression"], checks.iter().map(row))
}

fn headline(table: &Table) -> String {
    let key = if table.is_round_robin() {
        "no key".to_owned()
    } else {
        format!("key {}", key_names(table))
    };
    let state = if table.is_hidden() {
        format!(", {}", table.state())
    } else {
        String::new()
    };
    format!(
        "table {}: {key}, {}{state}\n\n",
        table.name(),
        table.partitioning()
    )
}

/// The shell commands that make the same table and indexes.
fn commands(table: &Table) -> Vec<String> {
    let mut commands = Vec::new();
    commands.extend(create_command(table));
    commands.extend(cache_command(table));
    commands.extend(history_command(table));
    for index in table.indexes() {
        commands.extend(indexes::create_command(index.spec()));
    }
    commands
}

fn fields(table: &Table) -> Json {
    let columns: Vec<Json> = table.spec().columns.iter().map(column_fields).collect();
    let checks: Vec<Json> = table.spec().checks.iter().map(check_fields).collect();
    let specs = table.indexes().iter().map(|index| index.spec());
    let index_fields: Vec<Json> = specs.map(indexes::fields).collect();
    json!({
        "name": table.name(),
        "columns": columns,
        "key": table.spec().key,
        "checks": checks,
        "partition": table.partitioning().to_string(),
        "split_at": split_points(table),
        "cached": table.spec().cached,
        "ttl": table.spec().ttl.map(duration),
        "history": table.spec().history.keep().map(duration),
        "history_mode": retention::mode(table.spec().history),
        "state": table.state(),
        "command": create_command(table),
        "indexes": index_fields,
    })
}

fn column_fields(column: &Column) -> Json {
    json!({
        "name": column.name,
        "type": column.type_name(),
        "not_null": column.not_null,
        "default": column.default.as_ref().map(ToString::to_string),
    })
}

fn check_fields(check: &Check) -> Json {
    json!({"name": check.name, "expression": check.expression})
}

fn split_points(table: &Table) -> &[Value] {
    match table.partitioning() {
        Partitioning::Range(points) => points,
        _ => &[],
    }
}

fn key_names(table: &Table) -> String {
    indexes::name_list(&table.spec().key)
}

/// The shell command that makes the same table. There is none if a constant holds a zero byte.
pub fn create_command(table: &Table) -> Option<String> {
    let columns: Vec<_> = table
        .spec()
        .columns
        .iter()
        .map(ToString::to_string)
        .collect();
    let mut flags = vec!["--columns".to_owned(), columns.join(", ")];
    if !table.is_round_robin() {
        flags.extend(["--key".to_owned(), key_names(table)]);
    }
    flags.extend(["--partition".to_owned(), table.partitioning().to_string()]);
    for point in split_points(table) {
        flags.extend(["--split-at".to_owned(), point.to_string()]);
    }
    for check in &table.spec().checks {
        flags.extend(["--check".to_owned(), check.to_string()]);
    }
    if let Some(ttl) = table.spec().ttl {
        flags.extend(["--ttl".to_owned(), duration(ttl)]);
    }
    command_line("create", &[table.name()], &flags)
}

fn cache_command(table: &Table) -> Option<String> {
    if !table.spec().cached {
        return None;
    }
    command_line("cache", &[table.name(), "on"], &[])
}

fn history_command(table: &Table) -> Option<String> {
    let setting = match table.spec().history {
        History::Auto | History::Watched => return None,
        History::Kept(keep) => duration(keep),
        History::Off => "off".to_owned(),
    };
    command_line("set", &[table.name()], &["--history".to_owned(), setting])
}

/// A command of `withy table`, quoted for a shell.
fn command_line(verb: &str, operands: &[&str], flags: &[String]) -> Option<String> {
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    // A name that starts with a hyphen would be taken for a flag, unless it follows `--`.
    let words = if operands[0].starts_with('-') {
        [&flags, &["--"][..], operands].concat()
    } else {
        [operands, &flags].concat()
    };
    let quoted = shlex::try_join(words).ok()?;
    Some(format!("withy table {verb} {quoted}"))
}
