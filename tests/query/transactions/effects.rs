//! Watches, indexes and expiry follow every statement.

use std::time::Duration;

use tokio::time::timeout;
use withy_client::{Client, Partitioning, Row, Sql, TableUpdate, Watch, Watcher};

use crate::harness::{
    PATIENCE, SIZES, Setup, check_lookups, create_items, ensure, eventually,
    in_one_group_and_several, index_sizes,
};
use crate::query::answer::{ask, line, lines_of};
use crate::query::layouts::hashed;

in_one_group_and_several!(watches_indexes_and_expiry_follow_statements);

async fn watches_indexes_and_expiry_follow_statements(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(3).start().await;
    let client = cluster.client().await;
    Box::pin(check_watch(&client)).await;
    Box::pin(check_indexes(&client, "hashed", hashed(&[]))).await;
    Box::pin(check_indexes(
        &client,
        "ranged",
        Partitioning::Range(Vec::new()),
    ))
    .await;
    cluster.intents_resolved().await;
    cluster.verified().await;
    Box::pin(check_expiry(&client)).await;
}

/// Runs the statements of `script` in one session. Each must succeed.
async fn run(client: &Client, script: &str) {
    let mut session = client.session();
    for statement in script.split("; ") {
        if let Err(error) = session.sql(Sql::new(statement)).await {
            panic!("{statement}: {error:?}");
        }
    }
}

/// The changes of the next transaction, sorted, each as `OP OLD>NEW`.
async fn next_transaction(watcher: &mut Watcher) -> Vec<String> {
    let shown = |row: Option<Row>| row.map(|it| line(it.values())).unwrap_or_default();
    let mut changes = Vec::new();
    let mut version = None;
    loop {
        let change = timeout(PATIENCE, watcher.next_change()).await;
        let change = change.expect("a change comes").unwrap();
        assert_eq!(*version.get_or_insert(change.version), change.version);
        let op = change.op.name();
        changes.push(format!("{op} {}>{}", shown(change.old), shown(change.row)));
        if change.last {
            changes.sort_unstable();
            return changes;
        }
    }
}

async fn check_watch(client: &Client) {
    run(client, "create table watched (id int primary key, n int)").await;
    let table = client.table("watched").await.unwrap();
    let mut watcher = table.watch(Watch::default()).await.unwrap();
    for (script, expected) in [
        (
            "insert into watched values (1, 10), (2, 20)",
            "put >1|10, put >2|20",
        ),
        ("update watched set n = n + 1 where id = 1", "put 1|10>1|11"),
        (
            "update watched set n = n * 2",
            "put 1|11>1|22, put 2|20>2|40",
        ),
        (
            "update watched set id = 3 where id = 2",
            "delete 2|40>, put >3|40",
        ),
        (
            "insert into watched values (1, 1), (4, 4) on conflict (id) do update set n = excluded.n",
            "put 1|22>1|1, put >4|4",
        ),
        (
            "begin; delete from watched; rollback; delete from watched where n > 9",
            "delete 3|40>",
        ),
        // Only what a transaction leaves is a change.
        (
            "begin; update watched set n = 7 where id = 1; update watched set n = n + 1 where n = 7; \
             savepoint one; delete from watched; rollback to one; insert into watched values (5, 5); commit",
            "put 1|1>1|8, put >5|5",
        ),
    ] {
        run(client, script).await;
        let changes = next_transaction(&mut watcher).await;
        assert_eq!(changes.join(", "), expected, "{script}");
    }

    // A watch never skips in silence: it has the deletes, or it ends.
    run(client, "truncate watched").await;
    let next = timeout(PATIENCE, watcher.next_change()).await;
    match next.expect("the watch hears of the TRUNCATE") {
        Ok(change) => assert_eq!(change.op.name(), "delete"),
        Err(error) => assert_eq!(error.reason.name(), "TABLE_CHANGED", "{error}"),
    }
}

async fn check_indexes(client: &Client, name: &str, partitioning: Partitioning) {
    create_items(client, name, partitioning, 100).await;
    index_sizes(client, name).await;
    for script in [
        "update ! set size = size + 1 where id = 3; update ! set size = 9 - size where id < 50",
        "update ! set id = id + 25 where id >= 40; delete from ! where size = 4",
        "insert into ! select id + 5, 2, 'new' from ! on conflict (id) do update set size = null",
        "begin; update ! set size = 1 where size is null; savepoint one; delete from !; \
         rollback to one; delete from ! where id = 7; insert into ! values (7, 7, 'back'); commit",
        "truncate !; insert into ! values (1, 1, 'only')",
    ] {
        run(client, &script.replace('!', name)).await;
        // A TRUNCATE may give the table a new definition.
        client.fetch_table(name).await.unwrap();
        check_lookups(client, name, 0..SIZES).await;
        let verification = client.verify(Some(name), false).await.unwrap();
        assert!(verification.clean, "after {script}: {verification:?}");
    }
}

async fn check_expiry(client: &Client) {
    run(
        client,
        "create table passes (id int primary key, n int unique)",
    )
    .await;
    let hourly = TableUpdate::default().ttl(Duration::from_secs(3_600));
    client.set_table("passes", hourly).await.unwrap();
    run(
        client,
        "insert into passes values (1, 10), (2, 20), (3, 30)",
    )
    .await;
    let expiries = "select id % 10, _expires from passes where _expires > now()";
    let before = lines_of(client, expiries).await;
    assert_eq!(before.len(), 3);

    // An update keeps the expiry, even if it changes the key.
    for statement in [
        "update passes set n = n + 1 where id = 1",
        "update passes set id = 12 where id = 2",
        "insert into passes values (3, 0) on conflict (id) do update set n = 31",
    ] {
        run(client, statement).await;
        assert_eq!(lines_of(client, expiries).await, before, "{statement}");
    }

    run(
        client,
        "update passes set _expires = null where id = 3; \
         update passes set _expires = now() + interval '1 second' where id in (1, 12)",
    )
    .await;
    eventually("the rows have expired", async || {
        let lines = ask(client, "select id, _expires from passes").await?.lines;
        ensure(lines == ["3|NULL"], &lines)
    })
    .await;
    for (statement, count) in [
        ("update passes set n = n + 1 where id = 1", 0),
        ("delete from passes where n = 20", 0),
        // Their keys and their unique values are free.
        ("insert into passes values (1, 20)", 1),
        (
            "insert into passes values (12, 11) on conflict do nothing",
            1,
        ),
    ] {
        let written = client.execute(Sql::new(statement)).await;
        assert_eq!(written, Ok(count), "{statement}");
    }
}
