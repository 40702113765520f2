//! `withy scan`: streams or counts the rows that match.

use crate::context::Context;
use crate::failure::Failure;
use crate::listing::{Listing, Source};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    listing: Listing,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let table = client.table(&args.target.table).await?;
    args.listing.print(&client, Source::Table(&table), context.output).await.map(drop)
}
