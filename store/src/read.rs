//! Reads of named keys. The caller has passed the group's read barrier.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use withy_model::{Error, limits};
use withy_proto::peer::{self, Detour};

use crate::{Group, Shape, keys};

pub(crate) fn unreadable(cause: io::Error) -> Detour {
    Error::internal(format!("a node cannot read its rows: {cause}")).into()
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
            let mut bytes = 0;
            let read = |key: &Bytes| {
                let row = self
                    .engine
                    .get(&keys::row(table.id(), shape.partition_of(table, key)?, key))
                    .map_err(unreadable)?;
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
