//! `withy scan`: streams or counts the rows that match.

use crate::exit::Failure;
use crate::flags::listing::{Listing, Source};
use crate::flags::readable::Readable;
use crate::flags::{Context, Target};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    listing: Listing,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = args.listing.replicas.connect(context).await?;
    let table = Readable::open(&client, &args.target.table, args.listing.names_expiry()).await?;
    let source = match &table {
        Readable::Table(table) => Source::Table(table),
        Readable::View(view) => Source::View(view),
    };
    args.listing
        .print(&client, source, context.output)
        .await?
        .print(serde_json::Map::new());
    Ok(())
}
