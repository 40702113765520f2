//! Values in pieces that are small enough for sled to keep safely.
//!
//! | Key | Value |
//! |---|---|
//! | The value's own | `00` and the value; or `01`, id(8) and the number of chunks (4) |
//! | `00` id(8) number(4) | One chunk |
//!
//! An id is never used again, so the chunks that a reader finds all belong to one value.

use std::io;

use crate::engine::{Slice, View};
use crate::error::damaged;

const CHUNK_BYTES: usize = 16 << 10;
const WHOLE: u8 = 0;
const CHUNKED: u8 = 1;
/// The keys of all chunks lie below this.
pub(super) const END: &[u8] = &[1];

/// The keys of the chunks that a stored value names.
fn chunk_keys(stored: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let named = stored
        .strip_prefix(&[CHUNKED])
        .and_then(|rest| rest.split_last_chunk());
    let (id, count) = named.map_or((&[][..], 0), |(id, count)| (id, u32::from_be_bytes(*count)));
    (0..count).map(move |number| [&[0][..], id, &number.to_be_bytes()].concat())
}

/// Adds to `batch` the writes that set `key` to `value`, or remove it. Returns about how large its
/// old value was.
pub(super) fn write(
    database: &sled::Db,
    key: &[u8],
    value: Option<&[u8]>,
    batch: &mut sled::Batch,
) -> io::Result<u64> {
    let old = sled::Tree::get(database, key)?.unwrap_or_default();
    for chunk in chunk_keys(&old) {
        batch.remove(chunk);
    }
    match value {
        None => batch.remove(key),
        Some(value) if value.len() <= CHUNK_BYTES => batch.insert(key, [&[WHOLE], value].concat()),
        Some(value) => {
            let count = value.len().div_ceil(CHUNK_BYTES) as u32;
            let stored = [
                &[CHUNKED][..],
                &database.generate_id()?.to_be_bytes(),
                &count.to_be_bytes(),
            ]
            .concat();
            for (chunk, bytes) in chunk_keys(&stored).zip(value.chunks(CHUNK_BYTES)) {
                batch.insert(chunk, bytes);
            }
            batch.insert(key, stored);
        }
    }
    Ok((old.len() + chunk_keys(&old).count() * CHUNK_BYTES) as u64)
}

/// The value of `key`, given what was just found under it. If a writer replaces the value
/// meanwhile, the newer one is read.
pub(super) fn read(
    database: &sled::Db,
    key: &[u8],
    mut found: Option<Slice>,
) -> io::Result<Option<Slice>> {
    while let Some(stored) = found {
        if let Some(value) = stored.strip_prefix(&[WHOLE]) {
            return Ok(Some(Slice::new(value)));
        }
        let chunks = chunk_keys(&stored).map(|chunk| sled::Tree::get(database, chunk));
        if let Some(chunks) = chunks.collect::<Result<Option<Vec<_>>, _>>()? {
            return Ok(Some(chunks.concat().into()));
        }
        found = View::get(database, key)?;
        if found.as_ref() == Some(&stored) {
            return Err(damaged("a part of a large row is missing"));
        }
    }
    Ok(None)
}
