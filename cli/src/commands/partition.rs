//! `withy partition`: where partitions and rows lie, placing and splitting them by hand, and hot
//! spots.

use std::io;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use withy_client::Partition;
use withy_model::Value;

use crate::exit::Failure;
use crate::flags::negative_numbers::unescape;
use crate::flags::selection::unquoted;
use crate::flags::values::parse_key_prefix;
use crate::flags::{Context, Target};
use crate::output::Output;
use crate::{reports, wait};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List partitions, with their nodes and sizes
    List {
        /// Only this table's partitions and rows [default: those of every table]
        #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
        table: Option<String>,

        /// Only this global index's partitions and entries
        #[arg(long, value_name = "NAME", conflicts_with = "table")]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        index: Option<String>,
    },
    /// Show the partition that holds a key, or that would
    Locate {
        /// The key; the columns that decide the partition are enough
        #[arg(required = true, value_parser = unescape)]
        key: Vec<String>,

        #[command(flatten)]
        target: Target,
    },
    /// Move one replica of a partition, and pin the partition so that plans leave it there
    Move {
        /// The partition
        id: u32,

        /// A node that holds it
        #[arg(long, value_name = "NODE")]
        from: String,

        /// A node that does not
        #[arg(long, value_name = "NODE")]
        to: String,

        /// Return once the job has started, not once it has ended
        #[arg(long)]
        no_wait: bool,
    },
    /// Let plans move a pinned partition again
    Release {
        /// The partition
        id: u32,
    },
    /// Cut a range of a range table, or of a global range index, in two
    Split {
        /// The table
        #[arg(long, short, required_unless_present = "index")]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        table: Option<String>,

        /// The index, whose columns are then the key that --at speaks of
        #[arg(long, value_name = "NAME", conflicts_with = "table")]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        index: Option<String>,

        /// The value of the key's first column where the upper range starts; repeat it for the next
        /// ones
        #[arg(
            long,
            required = true,
            value_name = "VALUE",
            allow_hyphen_values = true
        )]
        #[arg(value_parser = unquoted)]
        at: Vec<String>,
    },
    /// Show the busiest partitions and keys, and the skew of each table, with remedies
    Hot,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let output = context.output;
    match args.action {
        Action::List {
            index: Some(index), ..
        } => list(&client.index_partitions(&index).await?, output)?,
        Action::List { table: None, .. } => list(&client.partitions().await?, output)?,
        Action::List {
            table: Some(table), ..
        } => list(&client.table(&table).await?.partitions().await?, output)?,
        Action::Locate { key, target } => {
            let table = client.table(&target.table).await?;
            let key: Vec<Value> = key.into_iter().map(Value::Text).collect();
            let partition = table.locate(key).await?;
            list(&[partition], output)?;
        }
        Action::Move {
            id,
            from,
            to,
            no_wait,
        } => {
            let job = client.move_partition(id, &from, &to).await?;
            if no_wait {
                reports::job::print(&job, output)?;
            } else {
                wait::job::wait(&client, job, context).await?;
            }
        }
        Action::Release { id } => {
            client.release_partition(id).await?;
            let sentence = format!("released partition {id}; plans may move it again");
            output.report(&json!({"id": id, "pinned": false}), sentence)?;
        }
        Action::Split {
            index: Some(name),
            at,
            ..
        } => {
            let sentence = format!("index {name} now has a boundary at {}", at.join(", "));
            client
                .split_index(&name, at.iter().cloned().map(Value::Text).collect())
                .await?;
            output.report(&json!({"index": name, "at": at}), sentence)?;
        }
        Action::Split { table, at, .. } => {
            let name = table.ok_or_else(|| Failure::usage("a split needs --table or --index"))?;
            let table = client.table(&name).await?;
            let sentence = format!("table {name} now has a boundary at {}", at.join(", "));
            let at = parse_key_prefix(table.definition(), at)?;
            table.split(at.clone()).await?;
            output.report(&json!({"table": name, "at": at}), sentence)?;
        }
        Action::Hot => reports::hot::print(&client.hot_spots().await?, output)?,
    }
    Ok(())
}

/// Prints partitions. The columns for a table and its bounds show only if some partition belongs to
/// one table.
fn list(partitions: &[Partition], output: Output) -> io::Result<()> {
    let mut names = vec!["id", "group", "nodes", "leader", "rows", "bytes", "pinned"];
    if partitions.iter().any(|partition| partition.table.is_some()) {
        names.extend(["table", "from", "to"]);
    }
    output.list(&names, partitions.iter().map(|partition| json!(partition)))
}
