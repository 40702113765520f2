//! `withy query`: lists the running statements and open transactions, and cancels one.

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use withy_client::QueryInfo;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{Output, progress};

const FIELDS: [&str; 9] = [
    "id",
    "text",
    "client",
    "token",
    "node",
    "state",
    "waits_for",
    "age_ms",
    "memory_bytes",
];
const FOR_PEOPLE: [&str; 7] = ["id", "node", "client", "state", "age", "memory", "text"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the running statements and open transactions of all nodes, the oldest first
    List {
        /// List the slowest statements of the last hour instead
        #[arg(long)]
        slowest: bool,
    },
    /// End a statement on every node, and roll its transaction back
    Cancel {
        /// As `withy query list` shows it
        id: String,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    let client = context.connect().await?;
    match args.action {
        Action::List { slowest } => {
            let all = client.queries().await?;
            let listed = if slowest { &all.slowest } else { &all.running };
            if output == Output::Table {
                output.list(&FOR_PEOPLE, listed.iter().map(for_people))?;
            } else {
                output.list(&FIELDS, listed.iter().map(fields))?;
            }
            for node in &all.unreachable {
                progress::notice(format_args!(
                    "note: node {node} does not answer, so its statements are missing"
                ));
            }
        }
        Action::Cancel { id } => {
            client.cancel_query(&id).await?;
            output.report(
                &json!({"id": id, "cancelled": true}),
                format_args!("cancelled {id}"),
            )?;
        }
    }
    Ok(())
}

fn fields(query: &QueryInfo) -> Json {
    json!({
        "id": query.id,
        "text": query.text,
        "client": query.client,
        "token": query.token,
        "node": query.node,
        "state": query.state,
        "waits_for": query.waits_for,
        "age_ms": query.age.as_millis() as u64,
        "memory_bytes": query.memory_bytes,
    })
}

fn for_people(query: &QueryInfo) -> Json {
    let mut row = fields(query);
    if let Some(what) = &query.waits_for {
        row["state"] = json!(format!("waiting for {what}"));
    }
    if let Some(token) = &query.token {
        row["client"] = json!(format!("{token} at {}", query.client));
    }
    row["text"] = json!(Vec::from_iter(query.text.split_whitespace()).join(" "));
    row["age"] = json!(format!("{:.1?}", query.age));
    row["memory"] = json!(ByteSize(query.memory_bytes).to_string());
    row
}
