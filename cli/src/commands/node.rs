//! `withy node`: lists, changes, drains and removes nodes.

use serde_json::json;
use withy_client::{Client, NodeUpdate};

use crate::exit::Failure;
use crate::flags::Context;
use crate::reports;
use crate::wait::drain::Drain;

const FIELDS: [&str; 10] = [
    "id",
    "name",
    "address",
    "state",
    "zone",
    "weight",
    "partitions",
    "leaders",
    "bytes",
    "drained",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the nodes
    List,
    /// Change a node's weight, zone or role. No data moves until the next rebalance
    Set {
        /// The node's name
        name: String,

        #[command(flatten)]
        changes: Changes,
    },
    /// Move everything off a node, which stays in the cluster
    Drain(DrainArgs),
    /// Drain a node, then take it out of the cluster for good. Its process stops
    Remove(DrainArgs),
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Changes {
    /// Its share of the data is in proportion to this, from 0.001 to 1000
    #[arg(long)]
    weight: Option<f64>,

    /// Its rack or site; '' means none
    #[arg(long)]
    zone: Option<String>,

    /// Let a standby or drained node hold partitions
    #[arg(long)]
    active: bool,
}

#[derive(clap::Args)]
struct DrainArgs {
    /// The node's name
    name: String,

    /// Show progress until that is done, with no limit unless --timeout is given
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let output = context.output;
    match args.action {
        Action::List => {
            let nodes = client.status().await?.nodes;
            Ok(reports::nodes::print(&nodes, &FIELDS, output)?)
        }
        Action::Set { name, changes } => {
            let mut update = NodeUpdate::default();
            update.weight = changes.weight;
            update.zone = changes.zone;
            update.activate = changes.active;
            client.update_node(&name, update).await?;
            let sentence =
                format!("changed node {name}; `withy rebalance plan` shows what would move");
            Ok(output.report(&json!({"name": name, "changed": true}), sentence)?)
        }
        Action::Drain(drain_args) => drain_node(&client, drain_args, false, context).await,
        Action::Remove(drain_args) => drain_node(&client, drain_args, true, context).await,
    }
}

/// Starts to drain a node, which then also leaves the cluster if `remove` is set.
async fn drain_node(
    client: &Client,
    drain_args: DrainArgs,
    remove: bool,
    context: &Context,
) -> Result<(), Failure> {
    let DrainArgs { name, wait } = drain_args;
    let watched = if wait {
        Some(Drain::of(client, &name, remove).await?)
    } else {
        None
    };
    if remove {
        client.remove_node(&name).await?;
    } else {
        client.drain_node(&name).await?;
    }
    if let Some(drain) = watched {
        drain.wait(client, context).await?;
    }
    let (state, sentence) = match (remove, wait) {
        (false, false) => (
            "draining",
            format!("draining node {name}; `withy rebalance status` shows how far it is"),
        ),
        (true, false) => (
            "removing",
            format!("removing node {name}; `withy rebalance status` shows how far it is"),
        ),
        (false, true) => ("drained", format!("drained node {name}; it may be stopped")),
        (true, true) => ("removed", format!("removed node {name}")),
    };
    Ok(context
        .output
        .report(&json!({"name": name, "state": state}), sentence)?)
}
