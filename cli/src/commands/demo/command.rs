//! The flags of `withy demo`, and the life of its cluster: start it, give the tour, and remove it.

use tokio::signal::unix::SignalKind;

use super::cluster::Cluster;
use super::{sample, tour};
use crate::exit::{Failure, Signals};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to start, from 1 to 9. With 3 or more, the tour also kills one and adds
    /// another
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: u8,

    /// Leave the cluster serving after the tour, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let mut signals = Signals::listen(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ])?;
    let mut cluster = Cluster::new()?;
    let outcome = tokio::select! {
        outcome = start_and_tour(&mut cluster, &args) => outcome,
        signal = signals.next() => Err(Failure::Interrupted(signal)),
    };
    if outcome.is_ok() && args.keep {
        signals.next().await;
    }
    let removed = cluster.remove().await;
    outcome?;
    removed?;
    Ok(output::line(
        "\n# The nodes are stopped and their folder is gone. `withy start` runs a store of your \
         own.",
    )?)
}

async fn start_and_tour(cluster: &mut Cluster, args: &Args) -> Result<(), Failure> {
    let nodes = output::counted(args.nodes.into(), "node");
    output::line(format_args!(
        "# Starting {nodes} in {}",
        cluster.folder().display()
    ))?;
    sample::write(cluster.folder())?;
    for _ in 0..args.nodes {
        cluster.add_node().await?;
    }
    tour::run(cluster).await?;
    if args.keep {
        output::line("\n# The cluster serves until Ctrl-C. To use it from another terminal:")?;
        if cfg!(feature = "sql") {
            output::line(format_args!(
                "psql postgres://{}/withy",
                cluster.endpoints()
            ))?;
        }
        output::line(format_args!(
            "export WITHY_ENDPOINTS={}",
            cluster.endpoints()
        ))?;
    }
    Ok(())
}
