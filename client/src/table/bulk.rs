//! Many writes at once, by scatter-gather.
//!
//! The writes are sorted by Raft group and cut into requests. Groups are written in parallel, and
//! each group's requests one after another, so writes to one key keep their order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use prost::Message;
use withy_model::{
    Error, GroupId, Reason, Result, Row, Table, TableId, Value, levels, limits, packed,
};
use withy_proto::v1::{self, write::Kind};

use crate::admin::status::require_level;
use crate::batcher::send_batch;
use crate::connection::Connection;
use crate::routing::Destination;
use crate::routing::RouteCache;
use crate::rows::{Condition, Write, delete_message, key_of, named_row, put_message};
use crate::scan::{self, Scan, Source};

/// The most bytes of writes in one request, unless a single write is larger.
const REQUEST_BYTES: usize = 2 << 20;
/// How many rows [`delete_matching`] deletes at a time.
const DELETE_ROWS: usize = 2_000;

/// The writes of one request.
#[derive(Default)]
struct Chunk {
    /// The position of each write in the caller's list.
    positions: Vec<usize>,
    writes: Vec<v1::Write>,
    bytes: usize,
}

/// Returns the version or the error of each write. With `hidden_table`, nodes refuse the writes
/// unless that table is still hidden.
pub(super) async fn write(
    connection: &Connection,
    table: &Table,
    writes: Vec<Write>,
    hidden_table: Option<TableId>,
) -> Vec<Result<u64>> {
    if writes.iter().any(Write::sets_expiry)
        && let Err(error) = require_level(connection, levels::EXPIRY).await
    {
        return vec![Err(error); writes.len()];
    }
    let mut results = vec![Ok(0); writes.len()];
    let names = shared_names(&writes);
    let groups = groups_of(connection.routes(), table, &writes);
    let mut by_group: BTreeMap<Option<GroupId>, Vec<Chunk>> = BTreeMap::new();
    for (position, (write, group)) in writes.into_iter().zip(groups).enumerate() {
        match encode(write, &names) {
            Ok(write) => append(by_group.entry(group).or_default(), position, write),
            Err(error) => results[position] = Err(error),
        }
    }

    let template = v1::BatchWriteRequest {
        table: table.name().to_owned(),
        column_names: names.to_vec(),
        hidden_table_id: hidden_table.map(|id| id.0),
        ..Default::default()
    };
    let mut sequences = Vec::with_capacity(by_group.len());
    for (group, chunks) in by_group {
        sequences.push(send_in_order(connection, group, &template, chunks));
    }
    let sent = join_all(sequences).await;
    for (position, result) in sent.into_iter().flatten() {
        results[position] = result.map(|written| written.version);
    }
    results
}

/// Returns each write's result, with its position in the caller's list.
async fn send_in_order(
    connection: &Connection,
    group: Option<GroupId>,
    template: &v1::BatchWriteRequest,
    chunks: Vec<Chunk>,
) -> Vec<(usize, Result<v1::WriteResult>)> {
    let mut done = Vec::new();
    for Chunk {
        positions, writes, ..
    } in chunks
    {
        let request = v1::BatchWriteRequest {
            writes,
            ..template.clone()
        };
        let destination = group.map_or(Destination::AnyNode, Destination::ViaLeader);
        let results = send_batch(connection, destination, request).await;
        done.extend(positions.into_iter().zip(results));
    }
    done
}

/// The column names of the first put. A request carries them once for all rows that share them.
fn shared_names(writes: &[Write]) -> Arc<[String]> {
    for write in writes {
        if let Write::Put(row, _) | Write::PutExpiring(row, ..) = write {
            return row.names().clone();
        }
    }
    Arc::default()
}

/// The group of each write, or else `None` for all. A write whose key only a node can work out may
/// share it with any other, so then all must go in one sequence.
fn groups_of(routes: &RouteCache, table: &Table, writes: &[Write]) -> Vec<Option<GroupId>> {
    let mut groups: Vec<_> = writes
        .iter()
        .map(|write| group_of(routes, table, write))
        .collect();
    if groups.contains(&None) {
        groups.fill(None);
    }
    groups
}

fn group_of(routes: &RouteCache, table: &Table, write: &Write) -> Option<GroupId> {
    let key: Vec<Value> = match write {
        Write::Put(row, _) | Write::PutExpiring(row, ..) => key_of(table, row)?,
        Write::Update(key, ..) | Write::Delete(key, _) => key.clone(),
    };
    routes.group_of(table, &table.encode_key(key).ok()?)
}

fn encode(write: Write, names: &Arc<[String]>) -> Result<v1::Write> {
    let kind = match write {
        Write::Put(row, condition) => encode_put(row, None, condition, names)?,
        Write::PutExpiring(row, ttl, condition) => encode_put(row, Some(ttl), condition, names)?,
        Write::Update(key, update, condition) => Kind::Update(update.into_message(key, condition)?),
        Write::Delete(key, condition) => Kind::Delete(delete_message(key, condition)),
    };
    Ok(v1::Write { kind: Some(kind) })
}

/// A row with exactly the columns `names` is sent as packed values, without names.
fn encode_put(
    row: Row,
    ttl: Option<Duration>,
    condition: Condition,
    names: &Arc<[String]>,
) -> Result<Kind> {
    let message = if Arc::ptr_eq(row.names(), names) || row.names() == names {
        v1::Row {
            packed_values: packed::pack(row.values()),
            ..Default::default()
        }
    } else {
        named_row(row)?
    };
    Ok(Kind::Put(put_message(message, ttl, condition)?))
}

/// Adds `write` to the last chunk, or to a new one if that is full.
fn append(chunks: &mut Vec<Chunk>, position: usize, write: v1::Write) {
    let bytes = write.encoded_len();
    if chunks.last().is_none_or(|chunk| {
        chunk.bytes + bytes > REQUEST_BYTES || chunk.writes.len() == limits::BATCH_ROWS
    }) {
        chunks.push(Chunk::default());
    }
    if let Some(chunk) = chunks.last_mut() {
        chunk.bytes += bytes;
        chunk.positions.push(position);
        chunk.writes.push(write);
    }
}

/// Scans for keys, and deletes each row on condition that it still passes the scan's filters.
/// Returns how many were deleted.
pub(super) async fn delete_matching(
    connection: &Connection,
    table: &Table,
    mut scan: Scan,
) -> Result<u64> {
    scan.columns = table
        .key_columns()
        .map(|column| column.name.clone())
        .collect();
    let condition = Condition::matches(scan.filters.clone());
    let source = Source::of_table(&connection.with_staleness(Duration::ZERO), table, &scan);
    let mut found = scan::rows(source, scan).try_chunks(DELETE_ROWS);
    let mut deleted = 0;
    loop {
        let rows = match found.try_next().await {
            Ok(Some(rows)) => rows,
            Ok(None) => return Ok(deleted),
            Err(failed) => return Err(stopped_after(deleted, failed.1)),
        };
        let writes = rows
            .into_iter()
            .map(|row| Write::Delete(row.into_values(), condition.clone()))
            .collect();
        let results = write(connection, table, writes, None).await;
        deleted += results.iter().flatten().count() as u64;
        let mut errors = results.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| error.reason != Reason::ConditionFailed) {
            return Err(stopped_after(deleted, error));
        }
    }
}

fn stopped_after(deleted: u64, error: Error) -> Error {
    match deleted {
        0 => error,
        _ => error.context(format_args!("stopped after deleting {deleted} rows")),
    }
}
