//! Turning a folder of format 1 into format 2, safely against a crash at any point.
//!
//! [`prepare`] writes what is new beside the old, which a released binary can still open. The caller then marks the
//! folder as format 2, and that is the commit point. [`finish`] swaps the new parts in, at each start until it is done.
//!
//! | Part | Format 1 | Format 2 |
//! |---|---|---|
//! | `log/` | A fjall database | Append-only files, copied from it |
//! | `rows/` on fjall | A fjall database | Its tree alone, once the journal is flushed into it |
//! | `rows/` on sled | Whole values | Values in chunks, copied from it |

mod database;
mod journals;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use withy_model::{GroupId, KeyRange, ReplicaId};
use withy_proto::store::LogId;

use self::database::Database;
use crate::engine::{self, Slice, View};
use crate::folders::{remove, swap_in};
use crate::log::{Kind, Logs, Record};
use crate::store::{LOG, ROWS};
use crate::{Disk, EngineKind, Options, damaged, decode};

/// How much of the log is copied with one sync.
const COPIED_BYTES: usize = 4 << 20;

/// Writes the parts of format 2 beside those of format 1. If it fails, it leaves none of them.
pub fn prepare(folder: &Path, options: Options) -> io::Result<()> {
    let discard = || [LOG, ROWS].iter().try_for_each(|part| remove(&folder.join(part).with_extension("new")));
    discard()?;
    let disk = Disk::open(folder)?;
    let outcome = copy_log(&folder.join(LOG), &disk).and_then(|()| match options.engine {
        EngineKind::Fjall => flush_rows(&folder.join(ROWS)),
        EngineKind::Sled => copy_rows(&folder.join(ROWS), options.memory_bytes, &disk),
    });
    if outcome.is_err() {
        discard()?;
    }
    outcome.and_then(|()| File::open(folder)?.sync_all())
}

/// Replaces the parts of format 1 with those that were prepared. It does nothing if there are none.
pub(crate) fn finish(folder: &Path) -> io::Result<()> {
    let rows = folder.join(ROWS);
    if !rows.with_extension("new").try_exists()?
        && let Some(tree) = database::tree_of(&rows)?
    {
        fs::rename(tree, rows.with_extension("new"))?;
    }
    for old in [rows, folder.join(LOG)] {
        ["mark", "opening"].iter().try_for_each(|beside| remove(&old.with_extension(beside)))?;
        swap_in(&old)?;
    }
    Ok(())
}

fn flush_rows(path: &Path) -> io::Result<()> {
    if path.try_exists()? { Database::open(path)?.flush() } else { Ok(()) }
}

fn copy_rows(path: &Path, memory_bytes: u64, disk: &Arc<Disk>) -> io::Result<()> {
    engine::outwait_lock(path);
    let old = sled::Config::new().path(path).cache_capacity(memory_bytes / 16).open()?;
    let new = engine::open(EngineKind::Sled, &path.with_extension("new"), memory_bytes / 2, disk)?;
    new.ingest(View::range(&old, &KeyRange::default(), false))?;
    new.sync()
}

fn copy_log(path: &Path, disk: &Arc<Disk>) -> io::Result<()> {
    if !path.try_exists()? {
        return Ok(());
    }
    let old = Database::open(path)?;
    let new = Logs::open(&path.with_extension("new"), disk)?;
    let write = |records| {
        let (done, synced) = std::sync::mpsc::channel();
        new.write(records, Box::new(move |result| drop(done.send(result))))?;
        synced.recv().map_err(io::Error::other)?
    };
    let mut records = Vec::new();
    let mut bytes = 0;
    // A log's entries come before its cut, which so removes those that were still to be erased.
    for pair in old.under(b"l") {
        let record = pair.and_then(|(key, value)| record_of(&key, value))?;
        bytes += record.encoded_len();
        records.push(record);
        if bytes > COPIED_BYTES {
            write(std::mem::take(&mut records))?;
            bytes = 0;
        }
    }
    write(records)
}

/// A key is `l` group(8) replica(8) kind(1), and for an entry its index (8).
fn record_of(mut key: &[u8], value: Slice) -> io::Result<Record> {
    key.try_get_u8()?;
    let log = (GroupId(key.try_get_u64()?), ReplicaId(key.try_get_u64()?));
    let kind =
        Kind::from_byte(key.try_get_u8()?).ok_or_else(|| damaged("the log is damaged: it has an unknown key"))?;
    let index = match kind {
        Kind::Entry => key.try_get_u64()?,
        Kind::Cut => decode::<LogId>(&*value)?.index,
        Kind::Vote | Kind::Truncate | Kind::Applied => 0,
    };
    Ok(Record { log, kind, index, data: Bytes::from_owner(value) })
}
