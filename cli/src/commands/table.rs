//! `withy table`: creates, lists, describes, changes and drops tables.

use std::time::Duration;

use serde_json::json;
use withy_client::{Client, TableUpdate};
use withy_model::{Check, Column, Error, History, Partitioning, TableSpec, Value, parse_columns};

use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::retention::{TableTtl, parse_history, parse_table_ttl, parse_ttl};
use crate::flags::values::optional_names;
use crate::output::Output;
use crate::reports::{retention, tables};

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
    /// Show a table's definition, indexes, history and watches, and the commands that make the same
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
    /// Set a table's time to live, or how long its changes are kept for watches
    Set(Retention),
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
    /// Once a query has read them, they stay until their partition is written or a query needs the
    /// room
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
    /// Types: bool, int, float, decimal(p,s), text, varchar(n), bytes, date, timestamp, uuid, json.
    /// A default is a constant, now() or uuid(), or serial() or identity() for ids that SQL's INSERT
    /// draws. A name with a space goes in double quotes, and a text constant in single quotes.
    #[arg(long)]
    columns: String,

    /// The columns of the key, in order. A table with no key is round-robin
    #[arg(long, value_name = "A,B")]
    key: Option<String>,

    /// hash (of the whole key; the default), hash:A,B (of its leading columns), range, round-robin
    /// or replicated
    #[arg(long, value_name = "HOW")]
    partition: Option<Partitioning>,

    /// A boundary between ranges, on the key's first column; repeat it for more. Implies
    /// --partition range
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    split_at: Vec<String>,

    /// A condition in SQL that no row may violate, such as 'price > 0', or with a name,
    /// 'positive: price > 0'; repeat it for more
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    check: Vec<String>,

    /// Each row that is put with no --ttl of its own expires after this long, such as 30d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_ttl)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
struct Retention {
    /// The table's name
    table: String,

    /// The time to live of each row that is later put with none, such as 30d, or off. Stored rows
    /// keep their expiries
    #[arg(long, value_name = "TIME|off", allow_hyphen_values = true)]
    #[arg(value_parser = parse_table_ttl)]
    ttl: Option<TableTtl>,

    /// How long changes are kept for watches, such as 24h. With off none are, and a watch is
    /// refused. With auto none are until the next watch
    #[arg(long, value_name = "TIME|off|auto", allow_hyphen_values = true)]
    #[arg(value_parser = parse_history)]
    history: Option<History>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    match args.action {
        Action::Create(definition) => {
            let spec = definition.into_spec()?;
            let created = context.connect().await?.create_table(spec).await?;
            let table = created.definition();
            let sentence = format!("created table {} ({})", table.name(), table.partitioning());
            tables::print_changed(table, output, &sentence)?;
        }
        Action::List => {
            let client = context.connect().await?;
            tables::print_list(&client.tables().await?, output)?;
        }
        Action::Describe { table } => {
            describe(&context.connect().await?, &table, output).await?;
        }
        Action::Set(settings) => {
            let update = settings.update()?;
            let client = context.connect().await?;
            let changed = client.set_table(&settings.table, update).await?;
            let table = changed.definition();
            let sentence = format!("table {}: {}", table.name(), retention::summary(table));
            tables::print_changed(table, output, &sentence)?;
        }
        Action::AddColumn { table, column } => {
            let [column] = <[Column; 1]>::try_from(parse_columns(&column)?)
                .map_err(|_| Failure::usage("add one column at a time"))?;
            let sentence = format!("added column {} to table {table}", column.name);
            let changed = context.connect().await?.add_column(&table, column).await?;
            tables::print_changed(changed.definition(), output, &sentence)?;
        }
        Action::Cache { table, setting } => {
            let cached = setting == Setting::On;
            let changed = context.connect().await?.cache_table(&table, cached).await?;
            let verb = if cached { "is" } else { "is not" };
            let sentence = format!("table {table} {verb} kept in memory");
            tables::print_changed(changed.definition(), output, &sentence)?;
        }
        Action::Drop { table } => {
            context.connect().await?.drop_table(&table).await?;
            output.report(
                &json!({"name": table, "dropped": true}),
                format_args!("dropped table {table}"),
            )?;
        }
    }
    Ok(())
}

async fn describe(client: &Client, name: &str, output: Output) -> Result<(), Failure> {
    let found = client.fetch_table(name).await?;
    let table = found.definition();
    let mut history = None;
    if table.spec().history.keep().is_some() {
        let histories = client.histories().await?;
        history = histories.into_iter().find(|it| it.table == table.name());
    }
    Ok(tables::describe_with_history(
        table,
        history.as_ref(),
        output,
    )?)
}

impl Retention {
    fn update(&self) -> Result<TableUpdate, Failure> {
        let update = match self.ttl {
            Some(TableTtl::After(ttl)) => TableUpdate::default().ttl(ttl),
            Some(TableTtl::Off) => TableUpdate::default().no_ttl(),
            None if self.history.is_some() => TableUpdate::default(),
            None => return Err(Failure::usage("give --ttl, --history or both")),
        };
        Ok(match self.history {
            Some(history) => update.history(history),
            None => update,
        })
    }
}

impl Definition {
    fn into_spec(self) -> Result<TableSpec, Error> {
        let key = optional_names(self.key.as_deref())?;
        let mut spec = TableSpec::new(self.table, parse_columns(&self.columns)?, &key);
        spec.ttl = self.ttl;
        spec.checks = self
            .check
            .iter()
            .map(|it| Check::from(it.as_str()))
            .collect();
        let points: Vec<Value> = self.split_at.into_iter().map(Value::Text).collect();
        match (self.partition, points.is_empty()) {
            (None, true) => Ok(spec),
            (Some(partitioning), true) => Ok(spec.partitioned(partitioning)),
            (None | Some(Partitioning::Range(_)), false) => {
                Ok(spec.partitioned(Partitioning::Range(points)))
            }
            (Some(other), false) => Err(Error::invalid(format!(
                "--split-at needs --partition range, not {other}"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};
    use withy_model::{Table, TableId};

    use super::*;

    fn create(command: &str) -> Table {
        let words = shlex::split(command).unwrap();
        let matches = Definition::augment_args(clap::Command::new("create"))
            .try_get_matches_from(&words[2..])
            .unwrap();
        let definition = Definition::from_arg_matches(&matches).unwrap();
        Table::new(TableId::KV, 1, definition.into_spec().unwrap()).unwrap()
    }

    #[test]
    fn the_described_command_makes_the_same_table() {
        for command in [
            concat!(
                "withy table create 'a b'",
                r#" --columns "\"x,y\" int, note text default 'it''s \$5'""#,
                r#" --key '"x,y"' --split-at -5"#,
            ),
            "withy table create t --columns 'a text, b uuid default uuid()' --key a,b --partition \
             hash:a",
            "withy table create t --columns 'a text' --key a --ttl '1d 500ms'",
            "withy table create t --columns 'a int default serial(), b text' --key a \
             --check '-a < 0' --check \"short: b <> 'x: y'\"",
            "withy table create --columns 'at timestamp default now()' -- -t",
        ] {
            let table = create(command);
            assert_eq!(create(&tables::create_command(&table).unwrap()), table);
        }
    }
}
