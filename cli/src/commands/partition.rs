//! `withy partition`: where partitions and rows lie.

use serde_json::json;
use withy_model::Value;

use crate::arguments::unmarked;
use crate::context::Context;
use crate::failure::Failure;
use crate::target::Target;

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
        #[arg(long, short)]
        table: Option<String>,
    },
    /// Show the partition that holds a key, or that would
    Locate {
        /// The key; the columns that decide the partition are enough
        #[arg(required = true, value_parser = unmarked)]
        key: Vec<String>,

        #[command(flatten)]
        target: Target,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let partitions = match args.action {
        Action::List { table: None } => context.connect().await?.partitions().await?,
        Action::List { table: Some(table) } => Target { table }.open(context).await?.partitions().await?,
        Action::Locate { key, target } => {
            vec![target.open(context).await?.locate(key.into_iter().map(Value::Text).collect()).await?]
        }
    };
    let mut names = vec!["id", "group", "nodes", "leader", "rows", "bytes"];
    if partitions.iter().any(|partition| partition.table.is_some()) {
        names.extend(["table", "from", "to"]);
    }
    Ok(context.output.list(&names, partitions.iter().map(|partition| json!(partition)))?)
}
