//! Watches, expiry and locks: what a cluster does as time passes and rows change.

mod cursors;
mod expiry;
mod expiry_faults;
mod expiry_readers;
mod lock_faults;
mod locks;
mod node_watch;
mod slow_readers;
pub mod time;
mod watch_faults;
mod watches;

use withy_client::{
    Change, Client, Condition, Partitioning, Row, TableClient, TableSpec, Value, WatchEvent,
    Watcher, parse_columns,
};
use withy_model::EXPIRY_COLUMN;

use self::time::patiently;
use crate::harness::{int_in, item};

fn hashed() -> Partitioning {
    Partitioning::Hash(Vec::new())
}

/// Makes an empty table of items that has the column `_expires`.
async fn create_expiring(client: &Client, name: &str, partitioning: Partitioning) -> TableClient {
    let columns = parse_columns("id int, size int, note text").unwrap();
    let spec = TableSpec::new(name, columns, &["id"]).partitioned(partitioning);
    client.create_table(spec.expiring()).await.unwrap()
}

/// The row with `_expires` named. `None` means never.
fn expiring_at(row: Row, micros: Option<i64>) -> Row {
    let expiry = micros.map_or(Value::Null, Value::Timestamp);
    let cells = row.iter().map(|(name, value)| (name, value.clone()));
    cells.chain([(EXPIRY_COLUMN, expiry)]).collect()
}

/// Puts an item, and returns its version.
async fn put_item(table: &TableClient, id: i64, size: i64) -> u64 {
    let stored = table.put(item(id, size), Condition::default()).await;
    stored.unwrap().version()
}

/// The rows that take space, due or not. It reads none of them.
async fn stored_rows(table: &TableClient) -> u64 {
    let partitions = table.partitions().await.unwrap();
    partitions.iter().map(|partition| partition.rows).sum()
}

async fn next_changes(watcher: &mut Watcher, count: usize) -> Vec<Change> {
    let mut changes = Vec::new();
    while changes.len() < count {
        changes.push(patiently(watcher.next_change()).await.unwrap());
    }
    changes
}

/// All that a watcher gives before it is complete up to `version`.
async fn changes_until(watcher: &mut Watcher, version: u64) -> Vec<Change> {
    patiently(async {
        let mut changes = Vec::new();
        loop {
            match watcher.next().await.unwrap() {
                WatchEvent::Change(change) => changes.push(change),
                WatchEvent::Progress(mark) if mark.complete_version >= version => return changes,
                WatchEvent::Progress(_) => {}
            }
        }
    })
    .await
}

/// A change to an item, with its id and its sizes before and after, as in `put 7: none to 1`.
fn line(change: &Change) -> String {
    let size = |row: Option<&Row>| match row {
        Some(row) => int_in(row, "size").to_string(),
        None => "none".to_owned(),
    };
    let row = change.row.as_ref();
    let old = change.old.as_ref();
    let id = int_in(row.or(old).expect("a change has a row"), "id");
    format!("{} {id}: {} to {}", change.op.name(), size(old), size(row))
}

fn lines(changes: &[Change]) -> Vec<String> {
    changes.iter().map(line).collect()
}

/// For changes whose order is not known, since they lie in different groups.
fn sorted_lines(changes: &[Change]) -> Vec<String> {
    let mut sorted = lines(changes);
    sorted.sort();
    sorted
}
