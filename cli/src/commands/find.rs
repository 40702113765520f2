//! `withy find`: streams or counts the rows that an index finds.

use clap::builder::NonEmptyStringValueParser;
use serde_json::Map;

use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::listing::{Listing, Source};

#[derive(clap::Args)]
pub struct Args {
    /// The index. Its columns are the key that the other flags speak of
    #[arg(long, value_name = "NAME")]
    index: String,

    /// The table that the index must be on [default: whichever it is on]
    #[arg(long, short, value_name = "TABLE", value_parser = NonEmptyStringValueParser::new())]
    table: Option<String>,

    #[command(flatten)]
    listing: Listing,

    /// End stderr with a JSON object that counts the nodes and the partitions of the index that
    /// were read
    #[arg(long)]
    stats: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = args.listing.replicas.connect(context).await?;
    let index = client.index(&args.index).await?;
    let table = index.table().name();
    if let Some(asked) = args.table.as_deref().filter(|&asked| asked != table) {
        return Err(Failure::usage(format!(
            "index {} is on table {table}, not {asked}",
            args.index
        )));
    }
    let ending = args
        .listing
        .print(&client, Source::Index(&index), context.output)
        .await?;
    let mut more = Map::new();
    if let Some(stats) = ending.stats.as_ref().filter(|_| args.stats) {
        more.insert("nodes_contacted".to_owned(), stats.nodes_contacted().into());
        more.insert(
            "index_partitions_read".to_owned(),
            stats.index_partitions_read().into(),
        );
    }
    ending.print(more);
    Ok(())
}
