//! `withy table`: creates, lists, describes, changes and drops tables.

use std::io;

use serde_json::{Value as Json, json};
use withy_model::{Column, Error, Partitioning, Table, TableSpec, Value, parse_columns, parse_names, quote_name};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::reports::indexes;

const COLUMN_FIELDS: [&str; 4] = ["name", "type", "not_null", "default"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a table
    Create(Definition),
    /// List the tables
    List,
    /// Show a table's definition and its indexes, and the commands that make the same
    Describe {
        /// The table's name
        table: String,
    },
    /// Append a column. Stored rows read its default
    AddColumn {
        /// The table's name
        table: String,
        /// The column, such as 'size int default 0'
        column: String,
    },
    /// Keep a table's columns in memory for joins and SQL, ahead of those of other tables
    Cache {
        /// The table's name
        table: String,
        #[arg(ignore_case = true)]
        setting: Setting,
    },
    /// Remove a table and all its rows
    Drop {
        /// The table's name
        table: String,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Setting {
    /// Once a query has read them, they stay until their partition is written or a query needs the room
    On,
    /// They also give way to other tables' columns
    Off,
}

#[derive(clap::Args)]
struct Definition {
    /// The table's name
    table: String,

    /// The columns, such as 'id uuid default uuid(), town text not null'
    ///
    /// Types: bool, int, float, decimal(p,s), text, varchar(n), bytes, date, timestamp, uuid, json. A default is a
    /// constant, now() or uuid(). A name with a space goes in double quotes, and a text constant in single quotes.
    #[arg(long)]
    columns: String,

    /// The columns of the key, in order. A table with no key is round-robin
    #[arg(long, value_name = "A,B")]
    key: Option<String>,

    /// hash (of the whole key; the default), hash:A,B (of its leading columns), range, round-robin or replicated
    #[arg(long, value_name = "HOW")]
    partition: Option<Partitioning>,

    /// A boundary between ranges, on the key's first column; repeat it for more. Implies --partition range
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    split_at: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    match args.action {
        Action::Create(definition) => {
            let spec = definition.into_spec()?;
            let created = context.connect().await?.create_table(spec).await?;
            let table = created.definition();
            report(table, output, format!("created table {} ({})", table.name(), table.partitioning()))?;
        }
        Action::List => list(&context.connect().await?.tables().await?, output)?,
        Action::Describe { table } => describe(context.connect().await?.table(&table).await?.definition(), output)?,
        Action::AddColumn { table, column } => {
            let [column] = <[Column; 1]>::try_from(parse_columns(&column)?)
                .map_err(|_| Failure::usage("add one column at a time"))?;
            let sentence = format!("added column {} to table {table}", column.name);
            report(context.connect().await?.add_column(&table, column).await?.definition(), output, sentence)?;
        }
        Action::Cache { table, setting } => {
            let changed = context.connect().await?.cache_table(&table, setting == Setting::On).await?;
            let verb = if setting == Setting::On { "is" } else { "is not" };
            report(changed.definition(), output, format!("table {table} {verb} kept in memory"))?;
        }
        Action::Drop { table } => {
            context.connect().await?.drop_table(&table).await?;
            output.report(&json!({"name": table, "dropped": true}), format_args!("dropped table {table}"))?;
        }
    }
    Ok(())
}

impl Definition {
    fn into_spec(self) -> Result<TableSpec, Error> {
        let key = self.key.as_deref().map(parse_names).transpose()?.unwrap_or_default();
        let spec = TableSpec::new(self.table, parse_columns(&self.columns)?, &key);
        let points: Vec<Value> = self.split_at.into_iter().map(Value::Text).collect();
        match (self.partition, points.is_empty()) {
            (None, true) => Ok(spec),
            (Some(partitioning), true) => Ok(spec.partitioned(partitioning)),
            (None | Some(Partitioning::Range(_)), false) => Ok(spec.partitioned(Partitioning::Range(points))),
            (Some(other), false) => Err(Error::invalid(format!("--split-at needs --partition range, not {other}"))),
        }
    }
}

/// Says what changed; programs get the new definition.
fn report(table: &Table, output: Output, sentence: String) -> io::Result<()> {
    if output == Output::Table { output::paragraph(sentence) } else { describe(table, output) }
}

pub fn list(tables: &[Table], output: Output) -> io::Result<()> {
    output.list(&["name", "key", "partition", "state"], tables.iter().map(fields))
}

pub fn describe(table: &Table, output: Output) -> io::Result<()> {
    let columns = table.spec().columns.iter().map(column_fields);
    match output {
        Output::Json => output::line(fields(table)),
        Output::Csv => output.list(&COLUMN_FIELDS, columns),
        Output::Table => {
            let key = if table.is_round_robin() { "no key".to_owned() } else { format!("key {}", key_names(table)) };
            let state = if table.is_hidden() { format!(", {}", table.state()) } else { String::new() };
            output::paragraph(format_args!("table {}: {key}, {}{state}\n\n", table.name(), table.partitioning()))?;
            output.list(&COLUMN_FIELDS, columns)?;
            indexes::print_definitions(table)?;
            let of_indexes = table.indexes().iter().filter_map(|index| indexes::create_command(index.spec()));
            let own = [create_command(table), cache_command(table)].into_iter().flatten();
            let commands: Vec<String> = own.chain(of_indexes).collect();
            output::paragraph(format_args!("\n{}", commands.join("\n")))
        }
    }
}

fn fields(table: &Table) -> Json {
    json!({
        "name": table.name(),
        "columns": table.spec().columns.iter().map(column_fields).collect::<Vec<_>>(),
        "key": table.spec().key,
        "partition": table.partitioning().to_string(),
        "split_at": split_points(table),
        "cached": table.spec().cached,
        "state": table.state(),
        "command": create_command(table),
        "indexes": table.indexes().iter().map(|index| indexes::fields(index.spec())).collect::<Vec<_>>(),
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

fn split_points(table: &Table) -> &[Value] {
    match table.partitioning() {
        Partitioning::Range(points) => points,
        _ => &[],
    }
}

fn key_names(table: &Table) -> String {
    table.spec().key.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(",")
}

/// The shell command that makes the same table. There is none if a constant holds a zero byte.
fn create_command(table: &Table) -> Option<String> {
    let columns: Vec<_> = table.spec().columns.iter().map(ToString::to_string).collect();
    let mut flags = vec!["--columns".to_owned(), columns.join(", ")];
    if !table.is_round_robin() {
        flags.extend(["--key".to_owned(), key_names(table)]);
    }
    flags.extend(["--partition".to_owned(), table.partitioning().to_string()]);
    flags.extend(split_points(table).iter().flat_map(|point| ["--split-at".to_owned(), point.to_string()]));
    command_line("create", &[table.name()], &flags)
}

fn cache_command(table: &Table) -> Option<String> {
    command_line("cache", &[table.name(), "on"], &[]).filter(|_| table.spec().cached)
}

/// A command of `withy table`, quoted for a shell.
fn command_line(verb: &str, operands: &[&str], flags: &[String]) -> Option<String> {
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let words = match operands[0].starts_with('-') {
        true => [&flags, &["--"][..], operands].concat(),
        false => [operands, &flags].concat(),
    };
    Some(format!("withy table {verb} {}", shlex::try_join(words).ok()?))
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};
    use withy_model::TableId;

    use super::*;

    fn create(command: &str) -> Table {
        let words = shlex::split(command).unwrap();
        let matches = Definition::augment_args(clap::Command::new("create")).try_get_matches_from(&words[2..]).unwrap();
        Table::new(TableId::KV, 1, Definition::from_arg_matches(&matches).unwrap().into_spec().unwrap()).unwrap()
    }

    #[test]
    fn the_described_command_makes_the_same_table() {
        for command in [
            r#"withy table create 'a b' --columns "\"x,y\" int, note text default 'it''s \$5'" --key '"x,y"' --split-at -5"#,
            "withy table create t --columns 'a text, b uuid default uuid()' --key a,b --partition hash:a",
            "withy table create --columns 'at timestamp default now()' -- -t",
        ] {
            let table = create(command);
            assert_eq!(create(&create_command(&table).unwrap()), table);
        }
    }
}
