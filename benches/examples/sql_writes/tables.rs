//! The tables that the clients write: a key `id`, and one number.

use withy_client::{
    Client, Condition, Error, Reason, Row, TableClient, TableSpec, Value, Write, parse_columns,
};

use crate::cluster::{Result, wait_for};

pub fn row(id: i64, column: &str, value: i64) -> Row {
    Row::from([("id", Value::Int(id)), (column, Value::Int(value))])
}

/// Makes a hash table with the keys from 0 to below `rows`, and 0 in `column`.
pub async fn create(client: &Client, name: &str, column: &str, rows: i64) -> Result<TableClient> {
    let columns = parse_columns(&format!("id int, {column} int"))?;
    let spec = TableSpec::new(name, columns, &["id"]);
    let table = client.create_table(spec).await?;
    let puts = (0..rows).map(|id| Write::Put(row(id, column, 0), Condition::default()));
    for result in table.batch_write(puts.collect()).await {
        result?;
    }
    Ok(table)
}

pub fn check_one_written(written: u64) -> withy_client::Result<()> {
    if written == 1 {
        return Ok(());
    }
    let message = format!("a statement for one row wrote {written}");
    Err(Error::new(Reason::Internal, message))
}

/// Waits until every intent (a transaction's lock on a key) is resolved, so that one measurement
/// does not pay for another.
pub async fn wait_for_intents(client: &Client) -> Result<()> {
    wait_for("every intent to be resolved", async || {
        let status = client.status().await?;
        Ok((status.healthy && status.nodes.iter().all(|node| node.intents == 0)).then_some(()))
    })
    .await
}
