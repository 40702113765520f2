//! The two steps of the migration: before the commit point, and after it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use withy_model::{GroupId, KeyRange, ReplicaId};
use withy_proto::store::LogId;

use super::database::{self, Database};
use crate::disk::Disk;
use crate::engine::{self, EngineKind, Options, Slice, View};
use crate::error::{damaged, decode};
use crate::folders::{LOG, ROWS, remove, swap_in};
use crate::log::{Kind, Logs, Record};

/// How much of the log is copied with one sync.
const COPIED_BYTES: usize = 4 << 20;

/// Writes the parts of format 2 beside those of format 1. If it fails, it leaves none of them.
pub fn prepare(folder: &Path, options: Options) -> io::Result<()> {
    remove_prepared(folder)?;
    let disk = Disk::open(folder)?;
    let outcome = copy_log(&folder.join(LOG), &disk).and_then(|()| match options.engine {
        EngineKind::Fjall => flush_rows(&folder.join(ROWS)),
        EngineKind::Sled => copy_rows(&folder.join(ROWS), options.memory_bytes, &disk),
    });
    if outcome.is_err() {
        remove_prepared(folder)?;
    }
    outcome?;
    File::open(folder)?.sync_all()
}

fn remove_prepared(folder: &Path) -> io::Result<()> {
    for part in [LOG, ROWS] {
        remove(&folder.join(part).with_extension("new"))?;
    }
    Ok(())
}

/// Replaces the parts of format 1 with those that were prepared. It does nothing if there are
/// none.
pub(crate) fn finish(folder: &Path) -> io::Result<()> {
    let rows = folder.join(ROWS);
    if !rows.with_extension("new").try_exists()?
        && let Some(tree) = database::tree_of(&rows)?
    {
        fs::rename(tree, rows.with_extension("new"))?;
    }
    for old in [rows, folder.join(LOG)] {
        for extension in ["mark", "opening"] {
            remove(&old.with_extension(extension))?;
        }
        swap_in(&old)?;
    }
    Ok(())
}

fn flush_rows(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        Database::open(path)?.flush()
    } else {
        Ok(())
    }
}

fn copy_rows(path: &Path, memory_bytes: u64, disk: &Arc<Disk>) -> io::Result<()> {
    engine::wait_for_unlock(path);
    let old = sled::Config::new()
        .path(path)
        .cache_capacity(memory_bytes / 16)
        .open()?;
    let new = engine::open(
        EngineKind::Sled,
        &path.with_extension("new"),
        memory_bytes / 2,
        disk,
    )?;
    new.ingest(View::range(&old, &KeyRange::default(), false))?;
    new.sync()
}

fn copy_log(path: &Path, disk: &Arc<Disk>) -> io::Result<()> {
    if !path.try_exists()? {
        return Ok(());
    }
    let old = Database::open(path)?;
    let new = Logs::open(&path.with_extension("new"), disk)?;
    let mut records = Vec::new();
    let mut bytes = 0;
    // In key order a log's entries come before its cut. So the cut removes those that format 1 had
    // yet to erase.
    for pair in old.under(b"l") {
        let record = pair.and_then(|(key, value)| record_of(&key, value))?;
        bytes += record.encoded_len();
        records.push(record);
        if bytes > COPIED_BYTES {
            write_and_sync(&new, std::mem::take(&mut records))?;
            bytes = 0;
        }
    }
    write_and_sync(&new, records)
}

fn write_and_sync(logs: &Logs, records: Vec<Record>) -> io::Result<()> {
    let (done, synced) = std::sync::mpsc::channel();
    let report = move |result: io::Result<()>| {
        done.send(result).ok();
    };
    logs.write(records, Box::new(report))?;
    synced.recv().map_err(io::Error::other)?
}

/// The record for a pair of the old log. Its key is `l` group(8) replica(8) kind(1), and for an
/// entry its index (8).
fn record_of(mut key: &[u8], value: Slice) -> io::Result<Record> {
    key.try_get_u8()?;
    let log = (GroupId(key.try_get_u64()?), ReplicaId(key.try_get_u64()?));
    let kind = Kind::from_byte(key.try_get_u8()?)
        .ok_or_else(|| damaged("the log is damaged: it has an unknown key"))?;
    let index = match kind {
        Kind::Entry => key.try_get_u64()?,
        Kind::Cut => decode::<LogId>(&*value)?.index,
        Kind::Vote | Kind::Truncate | Kind::Applied => 0,
    };
    Ok(Record {
        log,
        kind,
        index,
        data: Bytes::from_owner(value),
    })
}
