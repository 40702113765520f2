//! Writes the rows of one piece to their table: in blocks if that is hidden, and otherwise as puts.

use std::sync::Arc;

use futures::{TryStreamExt, stream};
use withy_client::{Condition, TableClient, Write};
use withy_model::{EXPIRY_COLUMN, Reason, Result, Row, Table, Value};

use crate::backup::format::piece::Records;
use crate::bulk::BulkLoad;

const CHUNK_ROWS: usize = 6_000;
const CHUNK_BYTES: usize = 2 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;

/// `table` is the definition that `records` are encoded with.
pub(super) async fn load_piece(
    target: &TableClient,
    table: &Table,
    records: &Records,
    hash_partitions: u32,
) -> Result<()> {
    let current = target.definition();
    if current.is_hidden() && current.indexes().is_empty() {
        let mut bulk = BulkLoad::new(current.clone(), hash_partitions);
        for row in records.rows(table) {
            let mut row = row?;
            current.admit(&mut row)?;
            if !bulk.push(row) {
                break;
            }
        }
        return bulk.finish()?.send(target, |_| {}).await;
    }
    let mut names: Vec<String> = table.columns().iter().map(|it| it.name.clone()).collect();
    // A put that did not name `_expires` would get the target's time to live.
    if current.expiry_position().is_some() && table.expiry_position().is_none() {
        names.push(EXPIRY_COLUMN.to_owned());
    }
    let names: Arc<[String]> = names.into();
    let mut rows = records.rows(table);
    let chunks = std::iter::from_fn(|| next_chunk(&mut rows, &names).transpose());
    stream::iter(chunks)
        .try_for_each_concurrent(CHUNKS_IN_FLIGHT, |writes| send(target, writes))
        .await
}

/// A row gets NULL for the last of `names` if it has no value for that.
fn next_chunk(
    rows: &mut impl Iterator<Item = Result<Vec<Value>>>,
    names: &Arc<[String]>,
) -> Result<Option<Vec<Write>>> {
    let mut writes = Vec::new();
    let mut size_bytes = 0;
    while writes.len() < CHUNK_ROWS && size_bytes < CHUNK_BYTES {
        let Some(mut values) = rows.next().transpose()? else {
            break;
        };
        values.resize(names.len(), Value::Null);
        for value in &values {
            size_bytes += size_of::<Value>() + value.size_bytes();
        }
        let row = Row::new(names.clone(), values)?;
        writes.push(Write::Put(row, Condition::absent()));
    }
    Ok((!writes.is_empty()).then_some(writes))
}

/// A key that is taken is no error: an earlier attempt loaded that row, or someone else wrote it.
async fn send(target: &TableClient, writes: Vec<Write>) -> Result<()> {
    for result in target.load(writes).await {
        if let Err(error) = result
            && error.reason != Reason::ConditionFailed
        {
            return Err(error);
        }
    }
    Ok(())
}
