//! The tables that are measured. Their rows are numbered from 0, and all else in a row follows from
//! its number.

use futures::{Stream, TryStreamExt};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Row, Scan, TableClient, TableSpec, Value, Write,
    parse_columns,
};

use crate::cluster::{Result, wait_for};

pub const FILLING_BYTES: usize = 200;

/// The value of the indexed column. It looks random, and no two rows share one, since each step of
/// the mixing is a bijection.
pub fn tag(number: i64) -> i64 {
    let mixed = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9) as i64
}

pub fn row(number: i64) -> Row {
    let mut filling = vec![0_u8; FILLING_BYTES];
    SmallRng::seed_from_u64(number as u64).fill_bytes(&mut filling);
    Row::from([
        ("id", Value::Int(number)),
        ("tag", Value::Int(tag(number))),
        ("filling", Value::Bytes(filling)),
    ])
}

/// An index on `tag`.
pub fn index(name: &str, table: &str, kind: IndexKind) -> IndexSpec {
    IndexSpec::new(name, table, &["tag"], kind)
}

/// Makes a hash table with its indexes and its first `rows`.
pub async fn create(
    client: &Client,
    name: &str,
    indexes: Vec<IndexSpec>,
    rows: i64,
) -> Result<TableClient> {
    let columns = parse_columns("id int, tag int, filling bytes")?;
    client
        .create_table(TableSpec::new(name, columns, &["id"]))
        .await?;
    for spec in indexes {
        let status = client.create_index(spec).await?;
        client.wait_for_index(&status.spec.name).await?;
    }
    let table = client.table(name).await?;
    let writes = (0..rows)
        .map(|number| Write::Put(row(number), Condition::default()))
        .collect();
    for result in table.batch_write(writes).await {
        result?;
    }
    wait_for_intents(client).await?;
    Ok(table)
}

/// The lookup that finds the row of this number.
pub fn lookup(number: i64) -> Scan {
    Scan::default().equal(tag(number))
}

pub async fn only_row(found: impl Stream<Item = withy_client::Result<Row>>) -> Result<Row> {
    let mut rows: Vec<Row> = found.try_collect().await?;
    let count = rows.len();
    rows.pop()
        .filter(|_| count == 1)
        .ok_or_else(|| format!("a lookup of one row found {count}").into())
}

pub fn check(number: i64, found: &Row) -> Result<()> {
    if found.values() == row(number).values() {
        Ok(())
    } else {
        Err(format!("row {number} came back wrong").into())
    }
}

/// Waits until every intent (a transaction's lock on a key) is resolved, so that one measurement
/// does not pay for another.
pub async fn wait_for_intents(client: &Client) -> Result<()> {
    wait_for("every intent to be settled", async || {
        let status = client.status().await?;
        Ok((status.healthy && status.nodes.iter().all(|node| node.intents == 0)).then_some(()))
    })
    .await
}

pub async fn verify(client: &Client) -> Result<()> {
    wait_for_intents(client).await?;
    let found = client.verify(None, false).await?;
    if found.clean && found.notes.is_empty() && found.entries > 0 {
        return Ok(());
    }
    Err(format!("verify is not clean: {found:?}").into())
}
