//! The `--table` flag of the commands that work on `kv` by default.

use clap::builder::NonEmptyStringValueParser;
use withy_client::TableClient;

use super::Context;
use crate::exit::Failure;

#[derive(clap::Args)]
pub struct Target {
    /// The table
    #[arg(long, short, value_name = "TABLE", default_value = "kv")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub table: String,
}

impl Target {
    pub fn is_kv(&self) -> bool {
        self.table == "kv"
    }

    /// Connects, and looks the table up.
    pub async fn open(&self, context: &Context) -> Result<TableClient, Failure> {
        Ok(context.connect().await?.table(&self.table).await?)
    }
}
