//! `withy rebalance`: plans how to even out the nodes, and runs and steers the job that does it.

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use crate::exit::Failure;
use crate::flags::Context;
use crate::{reports, wait};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each node's share before and after a rebalance, and the steps. No data moves
    Plan,
    /// Start a job that runs a plan. It goes on without this command
    Apply {
        /// The id from `withy rebalance plan`; a stale plan is refused [default: a fresh plan]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        plan_id: Option<String>,

        /// Show progress until the job ends, with no limit unless --timeout is given
        #[arg(long)]
        wait: bool,

        /// The most that all moves together copy in a second; 0 means no limit [default: 64MiB]
        #[arg(long, value_name = "SIZE")]
        rate: Option<ByteSize>,
    },
    /// Show how far the job is
    Status,
    /// Pause the job. Copies that are under way start again after a resume
    Pause,
    /// Let a paused job go on, or change the rate of one that runs
    Resume {
        /// The most that all moves together copy in a second; 0 means no limit [default: as it was]
        #[arg(long, value_name = "SIZE")]
        rate: Option<ByteSize>,
    },
    /// End the job and every unfinished drain. Finished moves stay
    Cancel,
    /// Set whether a healthy cluster that is out of balance starts a job by itself
    Auto {
        /// It is off in a new cluster
        #[arg(value_parser = ["on", "off"])]
        setting: String,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let output = context.output;
    let job = match args.action {
        Action::Plan => {
            let plan = client.plan_rebalance().await?;
            return Ok(reports::plan::print(&plan, output)?);
        }
        Action::Apply {
            plan_id,
            wait: waits,
            rate,
        } => {
            let job = client
                .apply_rebalance(plan_id.as_deref(), rate.map(|size| size.0))
                .await?;
            if waits {
                return wait::job::wait(&client, job, context).await;
            }
            job
        }
        Action::Status => client.rebalance_status().await?,
        Action::Pause => client.pause_rebalance().await?,
        Action::Resume { rate } => client.resume_rebalance(rate.map(|size| size.0)).await?,
        Action::Cancel => client.cancel_rebalance().await?,
        Action::Auto { setting } => {
            let on = setting == "on";
            client.set_auto_rebalance(on).await?;
            return Ok(output.report(
                &json!({"auto": on}),
                format_args!("automatic rebalancing is {setting}"),
            )?);
        }
    };
    Ok(reports::job::print(&job, output)?)
}
