//! Finding the key at which to split a range.

use std::io;

use withy_model::RangePartition;

use crate::engine::Engine;
use crate::keys;

/// The key that has about `lower_bytes` of the range below it, and at least one row. `None` if the
/// range has one row at most.
pub(crate) fn split_point(
    engine: &dyn Engine,
    range: &RangePartition,
    lower_bytes: u64,
) -> io::Result<Option<Vec<u8>>> {
    let prefix = keys::row(range.table, range.id, &[]);
    let mut below = 0;
    let mut point = None;
    for pair in engine.view().range(&range.keys.under(&prefix), false) {
        let (key, row) = pair?;
        let size = (key.len() - prefix.len() + row.len()) as u64;
        point = (below > 0).then_some(key);
        if below >= lower_bytes.max(1) {
            break;
        }
        below += size;
    }
    Ok(point.map(|key| key[prefix.len()..].to_vec()))
}
