//! Point reads: the rows, or the entries of a local index, with given keys.

use bytes::Bytes;
use withy_indexer::owner_of;
use withy_model::{Error, Index, Table, limits};
use withy_proto::peer::{Found, Get};

use super::view::{ReadView, local_index};
use crate::error::{GroupError, unreadable};
use crate::group::{GroupMeta, ReplicaState};
use crate::{faults, keys};

pub(crate) fn get(group: &ReplicaState, call: &Get) -> Result<Found, GroupError> {
    group.with_stable_meta(|meta| try_get(group, meta, call))
}

fn try_get(group: &ReplicaState, meta: &GroupMeta, call: &Get) -> Result<Found, GroupError> {
    let table = meta.table_to_read(call.table, call.table_version, call.snapshot == 0)?;
    let index = local_index(table, call.index)?;
    let source = index.map_or(table.id(), Index::id);
    let view = ReadView::new(group, call.snapshot_id(), source)?;
    let mut rows = Vec::with_capacity(call.keys.len());
    let mut bytes = 0;
    for key in &call.keys {
        let key = engine_key(meta, table, index, key)?;
        let row = if call.snapshot == 0 && faults::is_planted("torn-read") {
            group.engine.get(&key)
        } else {
            view.get(&key)
        };
        let row = row.map_err(unreadable)?;
        bytes += row.as_ref().map_or(0, |row| row.len());
        if bytes > limits::REQUEST_BYTES {
            let error = Error::limit("the rows are over the limit of 16 MiB for one batch get");
            return Err(error.into());
        }
        rows.push(row.map(Bytes::from_owner).unwrap_or_default());
    }
    Ok(Found { rows })
}

/// Where a row is stored, or an entry of `index`, which lies in the partition of its row.
fn engine_key(
    meta: &GroupMeta,
    table: &Table,
    index: Option<&Index>,
    key: &[u8],
) -> Result<Vec<u8>, GroupError> {
    let Some(index) = index else {
        return Ok(keys::row(table.id(), meta.partition_of(table, key)?, key));
    };
    let partition = meta.partition_of(table, &owner_of(index, key, &[])?)?;
    Ok(keys::index_entry(index.id(), partition, key))
}
