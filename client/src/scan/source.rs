//! What a scan reads, and which node its pages go to.
//!
//! A scan that begins in one known group goes to that group's leader, which saves a hop. Any other
//! goes to any node, and so does one that does not suit its table: the node says what is wrong.

use withy_model::{Index, Partitioning, Table, Value};

use super::{Scan, Stats};
use crate::connection::Connection;
use crate::routing::{Destination, RouteCache};

/// The table or index that a [`Scan`] is read from.
pub(crate) struct Source {
    pub connection: Connection,
    pub destination: Destination,
    pub table: String,
    /// The name of the index to go through.
    pub index: Option<String>,
    pub stats: Option<Stats>,
}

impl Source {
    pub fn of_table(connection: &Connection, table: &Table, scan: &Scan) -> Self {
        let destination = start_in_table(connection.routes(), table, scan);
        Self {
            connection: connection.clone(),
            destination: destination.unwrap_or(Destination::AnyNode),
            table: table.name().to_owned(),
            index: None,
            stats: None,
        }
    }

    /// Each page is added to `stats`, if they are given.
    pub fn of_index(
        connection: &Connection,
        table: &Table,
        index: &Index,
        scan: &Scan,
        stats: Option<Stats>,
    ) -> Self {
        let destination = start_in_index(connection.routes(), table, index, &scan.equal);
        Self {
            connection: connection.clone(),
            destination: destination.unwrap_or(Destination::AnyNode),
            // The table may be renamed.
            table: String::new(),
            index: Some(index.spec().name.clone()),
            stats,
        }
    }
}

/// `None` if the scan starts in many groups at once, or does not suit the table.
fn start_in_table(routes: &RouteCache, table: &Table, scan: &Scan) -> Option<Destination> {
    if matches!(table.partitioning(), Partitioning::Range(_)) {
        let keys = table
            .key_range(&scan.equal, scan.prefix.clone(), &scan.from, &scan.to)
            .ok()?;
        let group = routes.first_group(table.id(), &keys, scan.reverse)?;
        return Some(Destination::ViaLeader(group));
    }
    let key = table.encode_key_prefix(scan.equal.clone()).ok()?;
    let names_partition = table.partition_key(&key).is_some();
    names_partition.then(|| routes.starting_at(table, &key))
}

/// `None` if the values name no partition, or do not suit the index.
fn start_in_index(
    routes: &RouteCache,
    table: &Table,
    index: &Index,
    equal: &[Value],
) -> Option<Destination> {
    if !index.is_local() {
        let term = index.encode_lookup(equal).ok()?;
        return Some(routes.starting_at(index.entries(), &Index::entry_key(&term, &[])));
    }
    // A local index lies with its rows, so `equal` must fix every column that decides their
    // partition.
    let mut partition_values = Vec::new();
    for column in table.key().iter().take(table.partition_columns()) {
        let position = index.positions().position(|it| it == Some(*column))?;
        partition_values.push(equal.get(position)?.clone());
    }
    let key = table.encode_key_prefix(partition_values).ok()?;
    Some(routes.starting_at(table, &key))
}
