//! `withy scan`: streams or counts the rows that match.

use crate::exit::Failure;
use crate::flags::listing::{Listing, Source};
use crate::flags::retention::open_table;
use crate::flags::{Context, Target};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    listing: Listing,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let table = open_table(&client, &args.target.table, args.listing.names_expiry()).await?;
    let source = Source::Table(&table);
    args.listing.print(&client, source, context.output).await?;
    Ok(())
}
