//! `withy status`: the cluster's health, now or once it is good.

use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use withy_client::{Client, Status};
use withy_model::{Error, Reason};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Output, counted, printable};
use crate::progress;

const PAUSE: Duration = Duration::from_millis(200);
const NODE_FIELDS: [&str; 6] = ["name", "address", "state", "partitions", "leaders", "bytes"];

#[derive(clap::Args)]
pub struct Args {
    /// Wait until the cluster is healthy, with no limit unless --timeout is given
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let status = if args.wait { wait(context).await? } else { ask(&mut None, context).await? };
    let printed = print(&status, context.output);
    if !status.healthy {
        let message = match &status.problems[..] {
            [] => "the cluster is not healthy".to_owned(),
            [only] => format!("the cluster is not healthy: {only}"),
            [first, rest @ ..] => format!("the cluster is not healthy: {first}, and {} more", rest.len()),
        };
        return Err(Failure::Unhealthy(message));
    }
    Ok(printed?)
}

/// Connects unless an earlier call did.
async fn ask(connection: &mut Option<Client>, context: &Context) -> Result<Status, Failure> {
    let client = match connection.take() {
        Some(client) => client,
        None => context.connect().await?,
    };
    Ok(connection.insert(client).status().await?)
}

/// Returns a healthy status, or else the last outcome before `--timeout`.
async fn wait(context: &Context) -> Result<Status, Failure> {
    let spinner = progress::spinner("waiting for the cluster");
    let silence = format!("no node answered in time ({})", context.endpoints.join(", "));
    let mut last: Result<Status, Failure> = Err(Error::new(Reason::Unreachable, silence).into());
    let mut connection = None;
    let polling = async {
        loop {
            last = ask(&mut connection, context).await;
            match &last {
                Ok(status) if status.healthy => return,
                Ok(status) => spinner.set_message(printable(&status.problems.join("; ")).into_owned()),
                Err(failure) if failure.is_bad_input() => return,
                Err(_) => spinner.set_message("no node answers"),
            }
            sleep(PAUSE).await;
        }
    };
    timeout(context.timeout.unwrap_or(Duration::MAX), polling).await.ok();
    last
}

fn print(status: &Status, output: Output) -> io::Result<()> {
    match output {
        Output::Json => output::line(json!(status)),
        Output::Csv => output.list(&NODE_FIELDS, status.nodes.iter().map(|node| json!(node))),
        Output::Table => {
            output::paragraph(summary(status))?;
            output::line("")?;
            let nodes = status.nodes.iter().map(|node| {
                let mut fields = json!(node);
                fields["bytes"] = ByteSize(node.bytes).to_string().into();
                fields
            });
            output.list(&NODE_FIELDS, nodes)
        }
    }
}

fn summary(status: &Status) -> String {
    let health = if status.healthy { "healthy" } else { "not healthy" };
    let margin = match status.unavailable_groups {
        0 => format!("can lose {}", counted(status.can_lose.into(), "node")),
        groups => format!("{} unavailable", counted(groups.into(), "group")),
    };
    let mut lines = vec![
        format!("cluster {}: {health}, {margin}", status.cluster_id),
        format!(
            "{}, {} wanted, {}",
            counted(status.hash_partitions.into(), "hash partition"),
            counted(status.replicas.into(), "replica"),
            if status.balanced { "balanced" } else { "not balanced" }
        ),
    ];
    lines.extend(status.problems.iter().map(|problem| format!("- {problem}")));
    lines.join("\n")
}
