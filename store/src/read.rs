//! Reads of named keys. The caller has passed the group's read barrier, and waited for intents.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use withy_indexer::owner_of;
use withy_model::{Error, Index, Table, TableId, limits};
use withy_proto::peer::{self, Detour, detour};

use crate::{Group, Shape, keys};

pub(crate) fn unreadable(cause: io::Error) -> Detour {
    Error::internal(format!("a node cannot read its rows: {cause}")).into()
}

/// The local index that a call names, if it names one.
pub(crate) fn local_index(table: &Table, id: u32) -> Result<Option<&Index>, Detour> {
    (id != 0).then(|| table.index(TableId(id)).ok_or_else(|| detour::Kind::OtherDefinition.into())).transpose()
}

impl Group {
    /// Runs `read` until one shape held from its start to its end.
    pub(crate) fn under_one_shape<T>(&self, read: impl Fn(&Shape) -> Result<T, Detour>) -> Result<T, Detour> {
        loop {
            let shape = self.shape();
            let result = read(&shape);
            if Arc::ptr_eq(&shape, &self.shape.borrow()) {
                return result;
            }
        }
    }

    pub fn get(&self, call: &peer::Get) -> Result<peer::Found, Detour> {
        self.under_one_shape(|shape| {
            let table = shape.table(call.table, call.table_version)?;
            let index = local_index(table, call.index)?;
            let tick = shape.tick_of(call.snapshot, index.map_or(table.id(), Index::id))?;
            let rows = self.reading(shape, tick);
            let mut bytes = 0;
            let read = |key: &Bytes| {
                let key = match index {
                    Some(index) => {
                        keys::entry(index.id(), shape.partition_of(table, &owner_of(index, key, &[])?)?, key)
                    }
                    None => keys::row(table.id(), shape.partition_of(table, key)?, key),
                };
                let is_torn = call.snapshot == 0 && crate::is_planted("torn-read");
                let row = if is_torn { self.engine.get(&key) } else { rows.get(&key) }.map_err(unreadable)?;
                bytes += row.as_ref().map_or(0, |row| row.len());
                if bytes > limits::REQUEST_BYTES {
                    return Err(Error::limit("the rows are over the limit of 16 MiB for one batch get").into());
                }
                Ok(row.map(Bytes::from_owner).unwrap_or_default())
            };
            Ok(peer::Found { rows: call.keys.iter().map(read).collect::<Result<_, Detour>>()? })
        })
    }
}
