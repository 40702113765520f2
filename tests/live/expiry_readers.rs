//! A row is gone at its time for every reader, with no help from the sweeper, which is held.
//!
//! A reader removes the due rows that it meets. So each check is given due rows of its own.

use std::fs;
use std::ops::Range;

use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, TableClient, Txn,
    Update, Value, Watch,
};

use super::time::{HOUR, micros, now_micros};
use super::{changes_until, create_expiring, expiring_at, hashed, put_item, stored_rows};
use crate::harness::{
    Cluster, Hold, INDEX_KINDS, SIZES, Setup, assert_refused, build_index, count_found,
    create_table, ensure, eventually, find_values, item, key, put_all, scan_values,
};

/// Each range has one row of each size.
const LASTING: Range<i64> = 0..10;
const DUE: Range<i64> = 10..20;

async fn start_unswept() -> (Cluster, Client, Hold) {
    let cluster = Setup::nodes(3).faults().start().await;
    let hold = Hold::at("sweep", &cluster.nodes);
    let client = cluster.client().await;
    (cluster, client, hold)
}

/// Half of the lasting rows expire in an hour, and the others never.
async fn create_lasting(client: &Client, name: &str, partitioning: Partitioning) -> TableClient {
    let table = create_expiring(client, name, partitioning).await;
    let later = now_micros() + micros(HOUR);
    let row = |id: i64| expiring_at(item(id, id), (id % 2 == 0).then_some(later));
    put_all(&table, LASTING.map(row)).await;
    table
}

fn due(row: Row) -> Row {
    expiring_at(row, Some(now_micros() - micros(HOUR)))
}

async fn put_due(table: &TableClient) {
    put_all(table, DUE.map(|id| due(item(id, id % SIZES)))).await;
}

#[tokio::test]
async fn an_expired_row_is_gone_for_reads_and_writes_of_every_kind_of_table() {
    let (cluster, client, _sweep) = start_unswept().await;
    for (name, partitioning) in [
        ("hashed", hashed()),
        ("ranged", Partitioning::Range(key(15))),
        ("everywhere", Partitioning::Replicated),
    ] {
        let table = create_lasting(&client, name, partitioning).await;
        check_reads(&client, &table).await;
        check_writes(&client, &table).await;

        put_due(&table).await;
        let export = format!("export --table {name} {name}.jsonl");
        cluster.run(&export).await.exits(0);
        let exported = fs::read_to_string(cluster.path(&format!("{name}.jsonl"))).unwrap();
        assert_eq!(exported.lines().count(), 10, "{exported}");
        assert!(!exported.contains("_expires"), "{exported}");

        put_due(&table).await;
        let mut watcher = table.watch(Watch::default().initial()).await.unwrap();
        assert_eq!(changes_until(&mut watcher, 1).await.len(), 10, "{name}");
    }

    // The checks above mean something only if due rows stay until they are met.
    let table = client.table("hashed").await.unwrap();
    put_due(&table).await;
    eventually("the due rows take space", async || {
        let rows = stored_rows(&table).await;
        ensure(rows == 20, rows)
    })
    .await;
}

async fn check_reads(client: &Client, table: &TableClient) {
    let name = table.definition().name();
    let lasting: Vec<_> = LASTING.map(|id| item(id, id).into_values()).collect();
    put_due(table).await;
    assert_eq!(table.get(key(10)).await, Ok(None), "{name}");
    let found = table.batch_get(vec![key(11), key(1)]).await.unwrap();
    assert!(found[0].is_none() && found[1].is_some(), "{found:?}");
    let read = client.txn(Txn::default().get(name, key(12))).await.unwrap();
    assert!(read.results[0].is_none(), "{name}");
    assert_eq!(scan_values(table, Scan::default()).await, lasting);

    put_due(table).await;
    assert_eq!(table.count(Scan::default()).await, Ok(10), "{name}");

    // Due rows do not use up a limit.
    put_due(table).await;
    let mut last_two = Scan::default().limit(2);
    last_two.reverse = true;
    let found = scan_values(table, last_two).await;
    assert_eq!(found, [lasting[9].clone(), lasting[8].clone()]);

    put_due(table).await;
    let snapshot = table.snapshot().await.unwrap();
    let found = scan_values(table, Scan::default().at(&snapshot)).await;
    assert_eq!(found, lasting);
    snapshot.close().await.unwrap();
}

async fn check_writes(client: &Client, table: &TableClient) {
    let name = table.definition().name();
    let always = Condition::default;
    put_due(table).await;
    let replaced = table.put(item(10, 1), Condition::exists()).await;
    assert_eq!(replaced.unwrap_err().reason, Reason::ConditionFailed);
    let renewed = table.update(key(11), Update::default().ttl(HOUR), always());
    assert_eq!(renewed.await.unwrap_err().reason, Reason::RowNotFound);
    assert_eq!(table.delete(key(12), always()).await, Ok(false));
    let guarded = Txn::default()
        .when(name, key(13), Condition::exists())
        .delete(name, key(0));
    assert!(!client.txn(guarded).await.unwrap().committed);

    let taken = table.put(item(14, 1), Condition::absent()).await;
    assert_eq!(taken.unwrap().expiry(), None);
    assert_eq!(table.delete(key(14), always()).await, Ok(true));
}

#[tokio::test]
async fn an_expired_row_is_gone_from_an_index_that_includes_its_columns() {
    let (cluster, client, _sweep) = start_unswept().await;
    let table = create_lasting(&client, "items", hashed()).await;
    for (index, kind) in INDEX_KINDS {
        let spec = IndexSpec::new(index, "items", &["size"], kind).include("note");
        build_index(&client, spec).await.unwrap();
        let of_size = |size: i64| Scan::default().equal(size);
        let notes = |mut scan: Scan| {
            scan.columns = vec!["note".to_owned()];
            scan
        };
        put_due(&table).await;
        let covered = find_values(&client, index, notes(of_size(1))).await;
        assert_eq!(covered, Ok(vec![vec![Value::from("item 1")]]), "{index}");
        let whole = find_values(&client, index, of_size(2)).await;
        assert_eq!(whole, Ok(vec![item(2, 2).into_values()]), "{index}");
        assert_eq!(count_found(&client, index, of_size(3)).await, 1, "{index}");

        put_due(&table).await;
        let snapshot = table.snapshot().await.unwrap();
        let pinned = find_values(&client, index, notes(of_size(4)).at(&snapshot)).await;
        assert_eq!(pinned, Ok(vec![vec![Value::from("item 4")]]), "{index}");
        snapshot.close().await.unwrap();
    }
    put_item(&table, 10, 5).await;
    cluster.verified().await;
}

#[tokio::test]
async fn the_unique_term_of_an_expired_row_can_be_taken() {
    let (cluster, client, _sweep) = start_unswept().await;
    for (word, kind) in INDEX_KINDS {
        check_unique(&client, word, kind).await;
    }
    cluster.verified().await;
}

async fn check_unique(client: &Client, name: &str, kind: IndexKind) {
    let always = Condition::default;
    let is_local = kind == IndexKind::Local;
    let columns = "team int, id int, email text";
    let by_team = Partitioning::Hash(vec!["team".to_owned()]);
    let table = create_table(client, name, columns, &["team", "id"], by_team).await;
    let term: &[&str] = if is_local {
        &["team", "email"]
    } else {
        &["email"]
    };
    let spec = IndexSpec::new(format!("{name}_email"), name, term, kind).unique();
    build_index(client, spec).await.unwrap();
    // The rivals for a global term lie in different partitions.
    let member = |id: i64, email: &str| {
        Row::from([
            ("team", Value::Int(if is_local { 1 } else { id })),
            ("id", Value::Int(id)),
            ("email", Value::from(email)),
        ])
    };
    let holder = table.put_expiring(member(1, "a"), HOUR, always());
    holder.await.unwrap();
    let rival = table.put(member(2, "a"), always()).await;
    assert_refused(rival, Reason::UniqueViolation, "_email");

    let emails = [(3, "b"), (4, "c"), (5, "d")];
    put_all(&table, emails.map(|(id, email)| due(member(id, email)))).await;
    table.put(member(6, "b"), always()).await.unwrap();
    let txn = Txn::default().put(name, member(7, "c"));
    assert!(client.txn(txn).await.unwrap().committed);
    let first = vec![Value::Int(1), Value::Int(1)];
    let update = Update::default().set("email", "d");
    table.update(first, update, always()).await.unwrap();
    assert_eq!(table.count(Scan::default()).await, Ok(3), "{name}");
}

#[cfg(feature = "sql")]
mod sql {
    use withy_client::{Client, QueryStats, Sql, Value};

    use super::{create_lasting, put_due, start_unswept};
    use crate::harness::{ensure, eventually, item, key, put_all};
    use crate::live::time::{now_micros, until_passed};
    use crate::live::{create_expiring, expiring_at, hashed};

    /// Each row as its values with `|` between them.
    async fn ask(client: &Client, statement: &str) -> (Vec<String>, QueryStats) {
        let mut result = client.sql(Sql::new(statement)).await.unwrap();
        let mut lines = Vec::new();
        while let Some(row) = result.next().await.unwrap() {
            let cells: Vec<String> = row.values().iter().map(Value::to_string).collect();
            lines.push(cells.join("|"));
        }
        (lines, result.stats().unwrap().clone())
    }

    #[tokio::test]
    async fn an_expired_row_is_in_no_result_and_no_count() {
        let (_cluster, client, _sweep) = start_unswept().await;
        let items = create_lasting(&client, "items", hashed()).await;
        let everywhere = withy_client::Partitioning::Replicated;
        let sizes = create_lasting(&client, "sizes", everywhere).await;
        for (statement, expected) in [
            ("select size from items where id = 11", ""),
            ("select size from sizes where id = 11", ""),
            ("select * from items where id = 2", "2|2|item 2"),
            ("select count(*) from items", "10"),
            ("select count(*) from sizes", "10"),
            ("select max(id), sum(size) from items", "9|45"),
            ("select id from items order by id desc limit 1", "9"),
            (
                "select count(*) from items a join sizes b on a.size = b.size",
                "10",
            ),
            ("select count(*) from items where _expires is null", "5"),
            ("select count(*) from items where _expires > now()", "5"),
        ] {
            put_due(&items).await;
            put_due(&sizes).await;
            let (lines, _) = ask(&client, statement).await;
            assert_eq!(lines.join("\n"), expected, "{statement}");
        }

        // An INSERT may take the key of a due row, and may name the expiry.
        put_due(&items).await;
        let insert = "insert into items (id, _expires) values (10, '2100-01-01 00:00:00')";
        client.sql(Sql::new(insert)).await.unwrap();
        let inserted = items.get(key(10)).await.unwrap().unwrap();
        assert_eq!(inserted.expiry(), Some(4_102_444_800_000_000));

        check_cached(&client).await;
    }

    /// The rows expire after their columns were cached, and no write tells the cache.
    async fn check_cached(client: &Client) {
        const TOTAL: &str = "select sum(size) from cached";
        let table = create_expiring(client, "cached", hashed()).await;
        let expiry = now_micros() + 3_000_000;
        let row = |id: i64| expiring_at(item(id, 1), (id % 2 == 0).then_some(expiry));
        put_all(&table, (0..1_000).map(row)).await;
        eventually("all rows are cached", async || {
            let (_, stats) = ask(client, TOTAL).await;
            let is_warm = stats.rows_cached > 0 && stats.rows_cached == stats.rows_read;
            ensure(is_warm, stats)
        })
        .await;
        until_passed(expiry).await;
        assert_eq!(ask(client, TOTAL).await.0, ["500"]);
    }
}
