//! `withy cluster`: changes the number of replicas, and recovers from a lost majority.

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{counted, progress};
use crate::reports;
use crate::wait::health;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Change the cluster's settings
    Set {
        /// The copies of each partition, from 1 to 9. Replicas are added or dropped in the
        /// background
        #[arg(long, value_name = "N")]
        replicas: u32,

        /// Wait until the cluster is healthy with that many, with no limit unless --timeout is
        /// given
        #[arg(long)]
        wait: bool,
    },
    /// Go on without nodes that are gone for good, after the loss of a majority
    ///
    /// Without --yes it shows what may be lost, and changes nothing. With it, each stranded group
    /// is rebuilt from its most advanced survivor, and the dead nodes can never come back. Every
    /// other node must be up.
    Recover {
        /// The nodes that are gone for good
        #[arg(long, required = true, value_name = "NAME,..", value_delimiter = ',')]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        dead: Vec<String>,

        /// Do it, though acknowledged writes may be lost
        #[arg(long)]
        yes: bool,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let output = context.output;
    match args.action {
        Action::Set { replicas, wait } => {
            client.set_replicas(replicas).await?;
            if wait {
                let status = health::wait(Some(client), Some(replicas), context).await?;
                health::check(&status, Some(replicas))?;
            }
            let count = counted(replicas.into(), "replica");
            let ending = if wait {
                ", and is healthy"
            } else {
                "; `withy status` shows how far it is"
            };
            let sentence = format!("the cluster now aims for {count} of each partition{ending}");
            Ok(output.report(&json!({"replicas": replicas}), sentence)?)
        }
        Action::Recover { dead, yes } => {
            let label = if yes {
                "recovering"
            } else {
                "asking the survivors"
            };
            let spinner = progress::spinner(label);
            let recovery = if yes {
                client.recover(&dead[..]).await?
            } else {
                client.plan_recovery(&dead[..]).await?
            };
            spinner.finish_and_clear();
            Ok(reports::recovery::print(&recovery, &dead, output)?)
        }
    }
}
