//! Storing a block of a bulk load: one tick for all rows, no answers, and no look-up for each row.
//!
//! A row whose key is taken is left out, so a repeat of a block does nothing and needs no request
//! id. A load sorts its rows, so a run of them mostly falls where the table has none, which one seek
//! shows. Only otherwise is each key looked up.
//!
//! A block that is copied from another table brings each row's version, and is told of a taken key.

use std::io;
use std::ops::Bound::Included;

use bytes::Bytes;
use withy_model::{KeyRange, Table, block, stored};
use withy_proto::peer::Done;
use withy_proto::store::Request;

use super::{EntryWriter, RequestResult, Target};
use crate::error::{GroupError, damaged};
use crate::group::GroupMeta;

/// A seek costs about as much as this many look-ups.
const SEEK_ROWS: usize = 16;

fn follows(a: &Row<'_>, b: &Row<'_>) -> bool {
    a.target.partition == b.target.partition && a.key < b.key
}

struct Row<'a> {
    target: Target<'a>,
    key: &'a [u8],
    body: &'a [u8],
}

/// Stores all of `block`, or nothing if the group does not own every row.
pub(crate) fn store(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    block: &[u8],
) -> RequestResult {
    let rows = match place(writer.meta, request, block) {
        Ok(rows) => rows,
        Err(error) => return Ok(Err(error)),
    };
    let tick = writer.next_tick(0);
    for run in rows.chunk_by(follows) {
        let are_free = run.len() >= SEEK_ROWS && is_vacant(writer, run)?;
        for Row { target, key, body } in run {
            if are_free || writer.read(&target.row_key(key))?.is_none() {
                writer.store_new(*target, key, body, tick)?;
            }
        }
    }
    Ok(Ok(Done::default()))
}

/// As [`store`], for rows that are stored as they come, with their versions.
pub(crate) fn store_copied(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    block: &[u8],
) -> RequestResult {
    let rows = match place(writer.meta, request, block) {
        Ok(rows) => rows,
        Err(error) => return Ok(Err(error)),
    };
    let mut done = Done::default();
    for run in rows.chunk_by(follows) {
        let are_free = run.len() >= SEEK_ROWS && is_vacant(writer, run)?;
        for &Row {
            target,
            key,
            body: row,
        } in run
        {
            let stored = if are_free {
                None
            } else {
                writer.read(&target.row_key(key))?
            };
            let reported = match stored {
                Some(stored)
                    if is_same_row(target.table, key, &stored, row).map_err(damaged)? =>
                {
                    &mut done.repeated
                }
                Some(_) => &mut done.taken,
                None => {
                    let (version, body) = stored::split(row).map_err(damaged)?;
                    writer.store_new(target, key, body, version)?;
                    continue;
                }
            };
            reported.get_or_insert_with(|| Bytes::copy_from_slice(key));
        }
    }
    Ok(Ok(done))
}

/// Two copies of one row may be encoded with different versions of the table's definition.
fn is_same_row(table: &Table, key: &[u8], one: &[u8], other: &[u8]) -> withy_model::Result<bool> {
    let read = |row| {
        let (version, body) = stored::split(row)?;
        let values = table.decode_row(key, body)?;
        Ok::<_, withy_model::Error>((version, table.reencode_body(&values)))
    };
    Ok(read(one)? == read(other)?)
}

fn place<'a>(
    meta: &'a GroupMeta,
    request: &Request,
    block: &'a [u8],
) -> Result<Vec<Row<'a>>, GroupError> {
    let table = meta.table(request.table, request.table_version)?;
    let place = |(key, body)| {
        let partition = meta.partition_of(table, key)?;
        let target = Target { table, partition };
        Ok(Row { target, key, body })
    };
    block::rows(block).map(|row| place(row?)).collect()
}

/// Whether no row lies from the first key of `run` to its last, in the engine or in this entry.
fn is_vacant(writer: &EntryWriter<'_>, run: &[Row<'_>]) -> io::Result<bool> {
    let [first, last] = [&run[0], &run[run.len() - 1]].map(|row| row.target.row_key(row.key));
    let bounds = (Included(&first[..]), Included(&last[..]));
    if writer.batch.range::<[u8], _>(bounds).next().is_some() {
        return Ok(false);
    }
    let span = KeyRange {
        start: first,
        end: Some([&last[..], &[0]].concat()),
    };
    let view = writer.group.engine.view();
    let stored = view.range(&span, false).next().transpose()?;
    Ok(stored.is_none())
}
