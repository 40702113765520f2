//! A watch goes on from any cursor at any node, or says why it cannot. It never skips in silence.

use withy_client::{
    Client, Condition, History, Reason, Result, TableClient, TableUpdate, Watch, Watcher,
};

use super::node_watch::{Event, NodeWatch};
use super::time::{HOUR, patiently};
use super::{changes_until, hashed, lines, next_changes, put_item, sorted_lines};
use crate::harness::{Cluster, Setup, assert_refused, create_items, key};

#[tokio::test]
async fn a_watch_goes_on_from_any_cursor_at_any_node() {
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    check_initial_cursor(&client).await;
    check_each_node(&cluster, &client).await;

    // Whichever node serves the watch, it is killed in its turn.
    let table = create_items(&client, "lasting", hashed(), 1).await;
    let mut watcher = table.watch(Watch::default()).await.unwrap();
    for node in 0..3 {
        cluster.nodes[node].kill();
        let size = node as i64 + 1;
        let version = put_item(&table, 0, size).await;
        let changes = changes_until(&mut watcher, version).await;
        assert_eq!(lines(&changes), [format!("put 0: {node} to {size}")]);
        cluster.restart(&[node]).await;
        cluster.healthy().await;
    }
}

/// The rest of the initial rows are those of the first snapshot, whatever was written since.
async fn check_initial_cursor(client: &Client) {
    let table = create_items(client, "items", hashed(), 5).await;
    let mut first = table.watch(Watch::default().initial()).await.unwrap();
    let rows = next_changes(&mut first, 5).await;
    drop(first);
    assert_eq!(table.delete(key(3), Condition::default()).await, Ok(true));
    for (id, size) in [(0, 7), (2, 7), (2, 8), (5, 7)] {
        put_item(&table, id, size).await;
    }

    let midway = Watch::default().after(rows[1].cursor.as_str());
    let mut resumed = table.watch(midway).await.unwrap();
    let rest = next_changes(&mut resumed, 3).await;
    assert_eq!(
        lines(&rest),
        ["row 2: none to 2", "row 3: none to 3", "row 4: none to 4"]
    );
    assert_eq!(rest, rows[2..]);
    assert_eq!(
        sorted_lines(&next_changes(&mut resumed, 5).await),
        [
            "delete 3: 3 to none",
            "put 0: 0 to 7",
            "put 2: 2 to 7",
            "put 2: 7 to 8",
            "put 5: none to 7"
        ]
    );
}

async fn check_each_node(cluster: &Cluster, client: &Client) {
    let table = create_items(client, "roaming", hashed(), 1).await;
    let cursor = NodeWatch::begin(&cluster.nodes[0], "roaming")
        .await
        .cursor();
    let mut written = Vec::new();
    for id in 0..20 {
        written.push(Event::put(put_item(&table, id, 1).await, id));
    }
    written.sort();
    for node in &cluster.nodes {
        let mut watch = NodeWatch::after(node, "roaming", &cursor).await;
        assert_eq!(watch.until(written[19].version).await.unwrap(), written);
    }
}

#[tokio::test]
async fn a_watch_that_cannot_go_on_says_why() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", hashed(), 1).await;
    let mut watcher = table.watch(Watch::default()).await.unwrap();
    put_item(&table, 0, 1).await;
    let cursor = next_changes(&mut watcher, 1).await.remove(0).cursor;
    let after = |cursor: &str| Watch::default().after(cursor);

    let mut flipped = cursor.clone();
    flipped.replace_range(8..9, if &cursor[8..9] == "A" { "B" } else { "A" });
    for damaged in [flipped.as_str(), &cursor[..cursor.len() - 2], "!", "AAAA"] {
        let refused = table.watch(after(damaged)).await;
        assert_refused(refused, Reason::InvalidArgument, "not a cursor");
    }
    let of_kv = client.watch(after(&cursor)).await;
    assert_refused(of_kv, Reason::TableChanged, "kv");

    set_history(&client, History::Off).await;
    assert_eq!(end_of(Ok(watcher)).await, Reason::CursorExpired);
    assert_refused(table.watch(Watch::default()).await, Reason::Refused, "off");
    // This write is in no history, so the cursor must not come back to life.
    put_item(&table, 0, 2).await;
    let table = set_history(&client, History::Kept(HOUR)).await;
    let resumed = table.watch(after(&cursor)).await;
    assert_eq!(end_of(resumed).await, Reason::CursorExpired);

    let watcher = table.watch(Watch::default()).await.unwrap();
    client.drop_table("items").await.unwrap();
    assert_eq!(end_of(Ok(watcher)).await, Reason::TableNotFound);
    let of_none = table.watch(after(&cursor)).await;
    assert_refused(of_none, Reason::TableNotFound, "items");
    let again = create_items(&client, "items", hashed(), 1).await;
    let of_another = again.watch(after(&cursor)).await;
    assert_refused(of_another, Reason::TableChanged, "made again");
}

async fn set_history(client: &Client, history: History) -> TableClient {
    let update = TableUpdate::default().history(history);
    client.set_table("items", update).await.unwrap()
}

/// Why a watch failed to begin, or ended. It must give no change first.
async fn end_of(opened: Result<Watcher>) -> Reason {
    match opened {
        Ok(mut watcher) => patiently(watcher.next_change()).await.unwrap_err().reason,
        Err(error) => error.reason,
    }
}
