//! A watch gives every change to the rows that it asks for, however they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use withy_client::{
    Change, Client, Comparison, Condition, Filter, Op, Partitioning, Row, Scan, TableClient, Txn,
    Update, Value, Watch, Watcher, Write, parse_columns,
};

use super::{changes_until, hashed, lines, next_changes, put_item, sorted_lines};
use crate::harness::{
    Cluster, Setup, WorkerPool, create_items, create_table, fill, filler, int_in, item, key,
    scan_values,
};

#[tokio::test]
async fn a_watch_gives_the_changes_that_it_asks_for_and_no_others() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    check_bounds(&client).await;
    check_prefix(&client).await;
    check_filters(&client).await;
    check_added_column(&client).await;
}

async fn check_bounds(client: &Client) {
    let table = create_items(client, "bounded", hashed(), 3).await;
    let mut whole = table.watch(Watch::default()).await.unwrap();
    let mut one_key = table.watch(Watch::default().equal(2)).await.unwrap();
    let mut range = table.watch(Watch::default().from(1).to(3)).await.unwrap();
    let mut version: u64 = 0;
    for id in 0..4 {
        version = version.max(put_item(&table, id, 9).await);
    }
    let all = [
        "put 0: 0 to 9",
        "put 1: 1 to 9",
        "put 2: 2 to 9",
        "put 3: none to 9",
    ];
    assert_eq!(sorted_lines(&changes_until(&mut whole, version).await), all);
    let in_range = changes_until(&mut range, version).await;
    assert_eq!(sorted_lines(&in_range), all[1..3]);
    let at_key = changes_until(&mut one_key, version).await;
    assert_eq!(lines(&at_key), all[2..3]);
    assert_eq!(at_key[0].key, key(2));
}

async fn check_prefix(client: &Client) {
    let mut watcher = client.watch(Watch::default().prefix("a/")).await.unwrap();
    let inside = client.put("a/1", "in").await.unwrap();
    let mut version = inside;
    for outside in ["a", "a0", "b/1"] {
        version = version.max(client.put(outside, "out").await.unwrap());
    }
    let changes = changes_until(&mut watcher, version).await;
    assert_eq!(changes.len(), 1, "{changes:?}");
    assert_eq!(changes[0].key, [Value::from("a/1")]);
    assert_eq!(changes[0].version, inside);
    let row = changes[0].row.as_ref().unwrap();
    assert_eq!(row.get("value"), Some(&Value::Bytes(b"in".to_vec())));
}

/// A change is given if its row passes before it, or after it.
async fn check_filters(client: &Client) {
    let table = create_items(client, "filtered", hashed(), 1).await;
    let large = Filter::new("size", Comparison::GreaterOrEqual, 5);
    let mut watcher = table.watch(Watch::default().filter(large)).await.unwrap();
    let mut version: u64 = 0;
    for size in [1, 5, 6, 2, 3] {
        version = put_item(&table, 0, size).await;
    }
    assert_eq!(
        lines(&changes_until(&mut watcher, version).await),
        ["put 0: 1 to 5", "put 0: 5 to 6", "put 0: 6 to 2"]
    );
}

async fn check_added_column(client: &Client) {
    let table = create_items(client, "widened", hashed(), 1).await;
    let mut watcher = table.watch(Watch::default()).await.unwrap();
    let column = parse_columns("late int default 2").unwrap().remove(0);
    client.add_column("widened", column).await.unwrap();
    let update = Update::default().set("late", 3);
    let updated = table.update(key(0), update, Condition::default()).await;
    let changes = changes_until(&mut watcher, updated.unwrap().version()).await;
    assert_eq!(changes.len(), 1, "{changes:?}");
    assert_eq!(int_in(changes[0].old.as_ref().unwrap(), "late"), 2);
    assert_eq!(int_in(changes[0].row.as_ref().unwrap(), "late"), 3);
}

#[tokio::test]
async fn every_kind_of_write_to_every_kind_of_table_shows() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    for (name, partitioning) in [
        ("hashed", hashed()),
        ("ranged", Partitioning::Range(key(4))),
        ("everywhere", Partitioning::Replicated),
    ] {
        let table = create_items(&client, name, partitioning, 1).await;
        let mut watcher = table.watch(Watch::default().initial()).await.unwrap();
        expect(&mut watcher, &["row 0: none to 0"]).await;
        check_single_writes(&table, &mut watcher).await;
        check_bulk_writes(&cluster, &table, &mut watcher).await;
        check_expiry(&table, &mut watcher).await;
    }
    check_round_robin(&client).await;
}

/// Checks the next changes, in any order.
async fn expect(watcher: &mut Watcher, expected: &[&str]) {
    let changes = next_changes(watcher, expected.len()).await;
    assert_eq!(sorted_lines(&changes), expected);
}

async fn check_single_writes(table: &TableClient, watcher: &mut Watcher) {
    let always = Condition::default;
    let version = put_item(table, 1, 5).await;
    // Neither a write that is refused nor a delete of nothing is a change.
    let refused = table.put(item(1, 0), Condition::absent()).await;
    assert!(refused.is_err());
    assert_eq!(table.delete(key(99), always()).await, Ok(false));
    let one_more = Update::default().plus("size", 1);
    let updated = table.update(key(1), one_more, always()).await.unwrap();
    assert_eq!(table.delete(key(1), always()).await, Ok(true));

    let changes = next_changes(watcher, 3).await;
    assert_eq!(
        lines(&changes),
        ["put 1: none to 5", "put 1: 5 to 6", "delete 1: 6 to none"]
    );
    assert_eq!(changes[0].version, version);
    assert_eq!(changes[1].version, updated.version());
    assert!(changes[2].version > updated.version());
    assert!(changes.iter().all(|change| change.last));
}

async fn check_bulk_writes(cluster: &Cluster, table: &TableClient, watcher: &mut Watcher) {
    let name = table.definition().name();
    let batch = vec![
        Write::Delete(key(0), Condition::default()),
        Write::Put(item(2, 2), Condition::default()),
    ];
    assert!(table.batch_write(batch).await.iter().all(Result::is_ok));
    expect(watcher, &["delete 0: 0 to none", "put 2: none to 2"]).await;

    let txn = Txn::default()
        .update(name, key(2), Update::default().set("size", 3))
        .put(name, item(4, 4));
    assert!(cluster.client().await.txn(txn).await.unwrap().committed);
    expect(watcher, &["put 2: 2 to 3", "put 4: none to 4"]).await;

    fs::write(cluster.path("more.csv"), "id,size,note\n5,5,a\n6,6,b\n").unwrap();
    let import = format!("import more.csv --table {name}");
    cluster.run(&import).await.exits(0);
    expect(watcher, &["put 5: none to 5", "put 6: none to 6"]).await;

    if cfg!(feature = "sql") {
        let insert = format!("sql 'insert into {name} (id, size) values (7, 7), (8, 8)'");
        cluster.run(&insert).await.exits(0);
        expect(watcher, &["put 7: none to 7", "put 8: none to 8"]).await;
    }
}

/// Nobody reads the row, so it is the sweeper that ends it.
async fn check_expiry(table: &TableClient, watcher: &mut Watcher) {
    let ttl = Duration::from_millis(50);
    let stored = table.put_expiring(item(9, 9), ttl, Condition::default());
    let expiry = stored.await.unwrap().expiry();
    assert!(expiry.is_some());
    let changes = next_changes(watcher, 2).await;
    assert_eq!(lines(&changes), ["put 9: none to 9", "expire 9: 9 to none"]);
    assert_eq!(changes[0].row.as_ref().unwrap().expiry(), expiry);
    assert_eq!(changes[1].old.as_ref().unwrap().expiry(), expiry);
}

async fn check_round_robin(client: &Client) {
    let columns = "id int, size int, note text";
    let table = create_table(client, "dealt", columns, &[], Partitioning::RoundRobin).await;
    put_item(&table, 1, 1).await;
    let mut watcher = table.watch(Watch::default().initial()).await.unwrap();
    expect(&mut watcher, &["row 1: none to 1"]).await;
    put_item(&table, 2, 2).await;
    let put = next_changes(&mut watcher, 1).await;
    assert_eq!(lines(&put), ["put 2: none to 2"]);
    let deleted = table.delete(put[0].key.clone(), Condition::default()).await;
    assert_eq!(deleted, Ok(true));
    expect(&mut watcher, &["delete 2: 2 to none"]).await;
}

#[tokio::test]
async fn a_transaction_across_groups_has_one_version_and_one_last_change() {
    /// Their changes take several messages.
    const ROWS: usize = 1_500;
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let table = fill(&client, "filled", hashed(), 1).await;
    let partitions = table.partitions().await.unwrap();
    let groups: BTreeSet<u64> = partitions.iter().map(|it| it.group).collect();
    assert!(groups.len() > 1);
    let mut whole = table.watch(Watch::default()).await.unwrap();
    let mut part = table.watch(Watch::default().to(10)).await.unwrap();

    for rows in [20, ROWS] {
        let put = |txn: Txn, id: usize| txn.put("filled", filler(id as i64));
        let txn = (0..rows).fold(Txn::default(), put);
        assert!(client.txn(txn).await.unwrap().committed);
        let stored = table.get(key(0)).await.unwrap().unwrap();
        let changes = changes_until(&mut whole, stored.version()).await;
        assert_one_transaction(&changes, rows, stored.version());
        // The last change of a watch is the last that it asks for.
        let some = changes_until(&mut part, stored.version()).await;
        assert_one_transaction(&some, 10, stored.version());

        let midway = Watch::default().after(changes[rows / 2].cursor.as_str());
        let mut resumed = table.watch(midway).await.unwrap();
        let rest = changes_until(&mut resumed, stored.version()).await;
        assert!(rest == changes[rows / 2 + 1..], "{} follow", rest.len());
    }
}

#[track_caller]
fn assert_one_transaction(changes: &[Change], rows: usize, version: u64) {
    assert_eq!(changes.len(), rows);
    for (id, change) in changes.iter().enumerate() {
        assert_eq!(change.key, key(id as i64));
        assert_eq!(change.version, version);
        assert_eq!(change.last, id + 1 == rows, "row {id}");
    }
}

#[tokio::test]
async fn initial_rows_join_the_changes_with_no_gap_or_repeat() {
    /// More than two pages.
    const ROWS: i64 = 2_500;
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", hashed(), ROWS).await;
    let mut version: u64 = 0;
    let mut watchers = Vec::new();
    let pool = WorkerPool::default();
    let mut turn = 0;
    let writer = pool.repeat(async || {
        turn += 1;
        let txn = Txn::default()
            .put("items", item(turn * 7 % ROWS, turn))
            .delete("items", key((turn * 7 + 1_001) % ROWS));
        let outcome = client.txn(txn).await.unwrap();
        assert!(outcome.committed);
        version = version.max(outcome.results[0].as_ref().unwrap().version());
    });
    let opening = async {
        // The first also turns the history on.
        for _ in 0..3 {
            pool.advance(5).await;
            watchers.push(table.watch(Watch::default().initial()).await.unwrap());
        }
        pool.advance(5).await;
    };
    pool.during(writer, opening).await;

    let expected = scan_values(&table, Scan::default()).await;
    for mut watcher in watchers {
        let changes = changes_until(&mut watcher, version).await;
        let initial = changes.iter().take_while(|it| it.op == Op::Row).count();
        assert!(0 < initial && initial < changes.len());
        assert!(changes[initial..].iter().all(|it| it.op != Op::Row));
        assert!(replay(changes) == expected, "the copy is not the table");
    }
}

/// Builds a copy of a table. Each change must begin from the row that the copy has.
fn replay(changes: Vec<Change>) -> Vec<Vec<Value>> {
    let mut copy = BTreeMap::<i64, Row>::new();
    for change in changes {
        let Value::Int(id) = change.key[0] else {
            panic!("{change:?}");
        };
        assert_eq!(copy.remove(&id), change.old, "row {id}");
        copy.extend(change.row.map(|row| (id, row)));
    }
    copy.into_values().map(Row::into_values).collect()
}
