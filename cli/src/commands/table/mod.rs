//! `withy table`: creates, lists, describes, changes and drops tables.

mod create;
mod reshape;

use serde_json::json;
use withy_client::{Alter, Alteration, Client, JobControl, TableUpdate};
use withy_model::{Column, History, Stage, parse_columns};

use self::create::Definition;
use self::reshape::Repartition;
use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::readable::Readable;
use crate::flags::retention::{TableTtl, parse_history, parse_table_ttl};
use crate::output::{Output, progress};
use crate::reports::{retention, table_jobs, tables, views};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a table
    Create(Definition),
    /// List the tables and views
    List,
    /// Show a table's definition, indexes, history and watches, and the commands that make the same
    Describe {
        /// The name of a table or a view
        table: String,
    },
    /// Append a column. Stored rows read its default
    AddColumn {
        /// The table's name
        table: String,
        /// The column, such as 'size int default 0'
        column: String,
    },
    /// Give a table another name. Its indexes, views and tokens follow
    Rename {
        /// The table's name
        table: String,
        /// The new name
        name: String,
    },
    /// Give a column another name
    RenameColumn {
        /// The table's name
        table: String,
        /// The column's name
        column: String,
        /// The new name
        name: String,
    },
    /// Remove a column at once. Its space comes back in the background
    DropColumn {
        /// The table's name
        table: String,
        /// The column's name
        column: String,
    },
    /// Give a table another key or partitioning, while it is read and written
    ///
    /// A job copies the rows, and goes on without this command. If a row does not fit, the table
    /// stays as it was. What is not given stays, as far as it can. The wait has no limit unless
    /// --timeout is given.
    Repartition(Repartition),
    /// Show the latest job on a table: a repartition, or an ALTER TABLE that reads the rows
    Job {
        /// The table's name
        table: String,
        /// Wait for its end, and fail if it does
        #[arg(long)]
        wait: bool,
    },
    /// Pause the job on a table, or the builds of its indexes
    Pause {
        /// The table's name
        table: String,
    },
    /// Go on with what was paused, or change its rate
    Resume {
        /// The table's name
        table: String,
        /// The most rows a second; 0 means no limit
        #[arg(long, value_name = "ROWS")]
        rate: Option<u32>,
    },
    /// End the job on a table, or the builds of its indexes. The table stays as it was
    Cancel {
        /// The table's name
        table: String,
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
            tables::print_list(&client.tables().await?, &client.views().await?, output)?;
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
        Action::Rename { table, name } => {
            let sentence = format!("renamed table {table} to {name}");
            alter(&table, Alteration::Rename(name), &sentence, context).await?;
        }
        Action::RenameColumn {
            table,
            column,
            name,
        } => {
            let sentence = format!("renamed column {column} of table {table} to {name}");
            alter(
                &table,
                Alteration::RenameColumn { column, name },
                &sentence,
                context,
            )
            .await?;
        }
        Action::DropColumn { table, column } => {
            let sentence = format!("dropped column {column} of table {table}");
            alter(&table, Alteration::DropColumn(column), &sentence, context).await?;
        }
        Action::Repartition(args) => reshape::repartition(args, context).await?,
        Action::Job { table, wait } => reshape::show_job(&table, wait, context).await?,
        Action::Pause { table } => reshape::control(&table, JobControl::Pause, context).await?,
        Action::Resume { table, rate } => {
            reshape::control(&table, JobControl::Resume(rate), context).await?
        }
        Action::Cancel { table } => reshape::control(&table, JobControl::Cancel, context).await?,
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

/// Makes a change that takes no job.
async fn alter(
    table: &str,
    alteration: Alteration,
    sentence: &str,
    context: &Context,
) -> Result<(), Failure> {
    let client = context.connect().await?;
    let outcome = client.alter_table(Alter::new(table, [alteration])).await?;
    Ok(tables::print_changed(
        &outcome.table,
        context.output,
        sentence,
    )?)
}

async fn describe(client: &Client, name: &str, output: Output) -> Result<(), Failure> {
    let found = Readable::open(client, name, true).await?;
    if let Readable::View(view) = &found {
        return Ok(views::describe(view.definition(), output)?);
    }
    let table = found.shape();
    if table.stage() != Stage::Live
        && let Ok(job) = client.table_job(name).await
    {
        progress::notice(table_jobs::sentence(&job));
    }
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
