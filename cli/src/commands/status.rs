//! `withy status`: the cluster's health, now or once it is good.

use std::io;

use serde_json::json;
use withy_client::{NodeStatus, Status};

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{self, Output, counted};
use crate::reports;
use crate::wait::health;

#[derive(clap::Args)]
pub struct Args {
    /// Wait until the cluster is healthy, with no limit unless --timeout is given
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let status = if args.wait {
        health::wait(None, None, context).await?
    } else {
        context.connect().await?.status().await?
    };
    // An unhealthy cluster decides the exit status, even if stdout is closed.
    let printed = print(&status, context.output);
    health::check(&status, None)?;
    Ok(printed?)
}

fn print(status: &Status, output: Output) -> io::Result<()> {
    let names = node_fields(&status.nodes);
    match output {
        Output::Json => output::line(json!(status)),
        Output::Csv => reports::nodes::print(&status.nodes, &names, output),
        Output::Table => {
            output::paragraph(summary(status))?;
            output::line("")?;
            reports::nodes::print(&status.nodes, &names, output)?;
            if !status.balanced {
                output::line("\n`withy rebalance plan` shows how to even out the nodes.")?;
            }
            Ok(())
        }
    }
}

/// Zones, weights and versions come last, so that the other columns keep their places in CSV.
fn node_fields(nodes: &[NodeStatus]) -> Vec<&'static str> {
    let mut names = vec!["name", "address", "state", "partitions", "leaders", "bytes"];
    if nodes.iter().any(|node| node.zone.is_some()) {
        names.push("zone");
    }
    if nodes.iter().any(|node| node.weight != 1.0) {
        names.push("weight");
    }
    names.push("version");
    names
}

fn summary(status: &Status) -> String {
    let health = if status.healthy {
        "healthy"
    } else {
        "not healthy"
    };
    let margin = match status.unavailable_groups {
        0 => format!("can lose {}", counted(status.can_lose.into(), "node")),
        groups => format!("{} unavailable", counted(groups.into(), "group")),
    };
    let balance = if status.balanced {
        "balanced"
    } else {
        "not balanced"
    };
    let partitions = counted(status.hash_partitions.into(), "hash partition");
    let replicas = counted(status.replicas.into(), "replica");
    let level = status.level;
    let mut lines = vec![
        format!("cluster {}: {health}, {margin}", status.cluster_id),
        format!("{partitions}, {replicas} wanted, {balance}, level {level}"),
    ];
    lines.extend(status.problems.iter().map(|problem| format!("- {problem}")));
    lines.join("\n")
}
