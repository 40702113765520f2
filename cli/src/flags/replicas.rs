//! The flags of `get`, `scan` and `find` that say which replica may answer.

use std::time::Duration;

use withy_client::Client;

use super::{Context, parse_duration};
use crate::exit::Failure;

#[derive(clap::Args)]
pub struct Replicas {
    /// Let a replica answer alone, even with no majority, from a state that is at most this old
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub max_staleness: Option<Duration>,

    /// Read from a replica in this zone, if there is one
    #[arg(long)]
    zone: Option<String>,
}

impl Replicas {
    pub async fn connect(&self, context: &Context) -> Result<Client, Failure> {
        let options = context.options_in(self.zone.as_deref())?;
        let client = context.connect_with(options).await?;
        Ok(match self.max_staleness {
            Some(staleness) => client.with_max_staleness(staleness).await?,
            None => client,
        })
    }
}
