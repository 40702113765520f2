//! A name that may be a table's or a view's.

use withy_client::{Client, TableClient, ViewClient};
use withy_model::{Error, Reason, Table};

use super::retention::open_table;

pub enum Readable {
    Table(TableClient),
    View(Box<ViewClient>),
}

impl Readable {
    /// If it is neither, the error is the one for a table.
    pub async fn open(client: &Client, name: &str, names_expiry: bool) -> Result<Self, Error> {
        match open_table(client, name, names_expiry).await {
            Err(missing) if missing.reason == Reason::TableNotFound => {
                let view = client.view(name).await.map_err(|_| missing)?;
                Ok(Self::View(Box::new(view)))
            }
            table => table.map(Self::Table),
        }
    }

    pub fn shape(&self) -> &Table {
        match self {
            Self::Table(table) => table.definition(),
            Self::View(view) => view.shape(),
        }
    }
}
