//! Finding the table and the partition of each operation of a request.

use withy_model::{PartitionId, Table};
use withy_proto::store::{Operation, Request};

use crate::error::GroupError;
use crate::group::GroupMeta;
use crate::keys;

/// Where an operation's key lies.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub table: &'a Table,
    pub partition: PartitionId,
}

impl Target<'_> {
    /// The engine's key for the row with `key`.
    pub fn row_key(&self, key: &[u8]) -> Vec<u8> {
        keys::row(self.table.id(), self.partition, key)
    }
}

/// The target of every operation. If one has none in this group, the request is refused whole, so
/// that its writes to one key stay in order.
pub(crate) fn targets<'a>(
    meta: &'a GroupMeta,
    request: &Request,
    operations: &[Operation],
) -> Result<Vec<Target<'a>>, GroupError> {
    let mut targets = Vec::with_capacity(operations.len());
    for operation in operations {
        // An operation names a table of its own only in a transaction.
        let table = match operation.table {
            0 => meta.table_to_write(request.table, request.table_version)?,
            own => meta.table_to_write(own, operation.table_version)?,
        };
        let partition = meta.partition_of(table, &operation.key)?;
        targets.push(Target { table, partition });
    }
    Ok(targets)
}
