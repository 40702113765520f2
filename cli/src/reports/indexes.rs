//! Index definitions and the state of their builds, and the shell commands that would create the
//! same indexes.

use std::io;

use serde_json::{Value as Json, json};
use withy_client::IndexStatus;
use withy_model::{IndexKind, IndexSpec, Table, parse_terms, quote_name};

use crate::output::{self, Output};

const FIELDS: [&str; 11] = [
    "name",
    "table",
    "columns",
    "kind",
    "partition",
    "unique",
    "include",
    "state",
    "rows_done",
    "rows_total",
    "where",
];

pub fn print_list(indexes: &[IndexStatus], output: Output) -> io::Result<()> {
    if output != Output::Table {
        return output.list(&FIELDS, indexes.iter().map(status_fields));
    }
    let rows = indexes.iter().map(|index| {
        let mut row = for_people(&index.spec);
        row["state"] = json!(match index.state.as_str() {
            "building" => format!("building: {} of {} rows", index.rows_done, index.rows_total),
            state => state.to_owned(),
        });
        row
    });
    output.list(
        &[
            "name", "table", "columns", "kind", "unique", "include", "state",
        ],
        rows,
    )
}

pub fn print_created(index: &IndexStatus, output: Output) -> io::Result<()> {
    if output != Output::Table {
        return output.list(&FIELDS, [status_fields(index)]);
    }
    let spec = &index.spec;
    let what = format!(
        "index {} on {} ({}; {})",
        spec.name,
        spec.table,
        term_list(&spec.columns),
        kind_in_words(spec)
    );
    output::paragraph(match index.state.as_str() {
        "ready" => format!("built {what}"),
        _ => format!("started to build {what}; `withy index list` shows how far it is"),
    })
}

/// Prints a table's indexes for people, after a blank line, if it has any.
pub fn print_definitions(table: &Table) -> io::Result<()> {
    if table.indexes().is_empty() {
        return Ok(());
    }
    output::line("")?;
    let rows = table.indexes().iter().map(|index| {
        let mut row = for_people(index.spec());
        row["index"] = json!(index.spec().name);
        row
    });
    Output::Table.list(&["index", "columns", "kind", "unique", "include"], rows)
}

/// An index's definition as a JSON object.
pub fn fields(spec: &IndexSpec) -> Json {
    let (kind, partition) = kind_and_partition(spec);
    json!({
        "name": spec.name,
        "table": spec.table,
        "columns": spec.columns,
        "kind": kind,
        "partition": partition,
        "unique": spec.unique,
        "include": spec.include,
        "where": spec.condition,
        "command": create_command(spec),
    })
}

fn status_fields(index: &IndexStatus) -> Json {
    let mut object = fields(&index.spec);
    object["state"] = json!(index.state);
    object["rows_done"] = json!(index.rows_done);
    object["rows_total"] = json!(index.rows_total);
    object
}

/// [`fields`] for the table form, where one column gives both the kind and the partitioning.
fn for_people(spec: &IndexSpec) -> Json {
    let mut object = fields(spec);
    object["kind"] = json!(kind_in_words(spec));
    object
}

fn kind_and_partition(spec: &IndexSpec) -> (&'static str, Option<&'static str>) {
    match spec.kind {
        IndexKind::Local => ("local", None),
        IndexKind::GlobalHash => ("global", Some("hash")),
        IndexKind::GlobalRange => ("global", Some("range")),
    }
}

fn kind_in_words(spec: &IndexSpec) -> String {
    let kind = match kind_and_partition(spec) {
        (kind, Some(partition)) => format!("{kind} by {partition}"),
        (kind, None) => kind.to_owned(),
    };
    match &spec.condition {
        Some(condition) => format!("{kind}, where {condition}"),
        None => kind,
    }
}

/// What an index is on, as `--on` takes it.
fn term_list(items: &[String]) -> String {
    let spell = |item: &String| {
        let is_expression =
            item.contains(['(', '>']) && parse_terms(item).is_ok_and(|it| it == [item.as_str()]);
        if is_expression {
            item.clone()
        } else {
            quote_name(item).into_owned()
        }
    };
    let list = Vec::from_iter(items.iter().map(spell)).join(",");
    Some(list)
        .filter(|it| parse_terms(it).is_ok_and(|it| it == items))
        .unwrap_or_else(|| name_list(items))
}

/// Column names as a flag takes them: with commas between, and quoted where needed.
pub(super) fn name_list(columns: &[String]) -> String {
    columns
        .iter()
        .map(|name| quote_name(name))
        .collect::<Vec<_>>()
        .join(",")
}

/// The shell command that makes the same index. There is none if a name holds a zero byte.
pub fn create_command(spec: &IndexSpec) -> Option<String> {
    let (kind, partition) = kind_and_partition(spec);
    // A name that starts with a hyphen would be taken for a flag, unless it follows `=` or `--`.
    let mut flags = if spec.table.starts_with('-') {
        vec![format!("--table={}", spec.table)]
    } else {
        vec!["--table".to_owned(), spec.table.clone()]
    };
    flags.extend([
        "--on".to_owned(),
        term_list(&spec.columns),
        format!("--{kind}"),
    ]);
    if let Some(partition) = partition {
        flags.extend(["--partition".to_owned(), partition.to_owned()]);
    }
    if spec.unique {
        flags.push("--unique".to_owned());
    }
    if !spec.include.is_empty() {
        flags.extend(["--include".to_owned(), name_list(&spec.include)]);
    }
    flags.extend(spec.condition.as_ref().map(|it| format!("--where={it}")));
    let flags = shlex::try_join(flags.iter().map(String::as_str)).ok()?;
    let name = shlex::try_quote(&spec.name).ok()?;
    Some(if spec.name.starts_with('-') {
        format!("withy index create {flags} -- {name}")
    } else {
        format!("withy index create {name} {flags}")
    })
}
