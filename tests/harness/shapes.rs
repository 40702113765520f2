//! Changing a table's shape, and waiting for the job that it takes.

use tokio::time::timeout;
use withy_client::{Alter, Alteration, Client, Result, TableClient, parse_columns};

use super::WORK_PATIENCE;

pub fn new_key(columns: &[&str]) -> Alteration {
    Alteration::SetKey(columns.iter().map(|&name| name.to_owned()).collect())
}

/// `column` is a name and a type.
pub fn retype(column: &str) -> Alteration {
    Alteration::SetType(parse_columns(column).unwrap().remove(0))
}

pub async fn start_job(client: &Client, alter: Alter) -> u32 {
    let outcome = client.alter_table(alter).await.unwrap();
    outcome.job.expect("the change takes a job").id
}

pub async fn finish_job(client: &Client, id: u32) -> Result<()> {
    let ended = timeout(WORK_PATIENCE, client.wait_for_table_job(id)).await;
    ended.expect("the job ends").map(drop)
}

/// Makes the changes, with a job if they take one, and opens the table anew.
pub async fn alter(
    client: &Client,
    table: &str,
    alterations: impl IntoIterator<Item = Alteration>,
) -> Result<TableClient> {
    let outcome = client.alter_table(Alter::new(table, alterations)).await?;
    if let Some(job) = outcome.job {
        finish_job(client, job.id).await?;
    }
    client.fetch_table(outcome.table.name()).await
}
