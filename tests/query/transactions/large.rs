//! A statement of any size is seen whole or not at all, if its node dies too, and past the limit it
//! is refused.

use std::cell::Cell;

use futures::future::join_all;
use tokio::time::timeout;
use withy_client::{Client, Condition, Reason, Sql, Update};
use withy_model::limits::TRANSACTION_ROWS;

use super::stream::SessionStream;
use crate::harness::{
    Cluster, Hold, PATIENCE, Setup, WORK_PATIENCE, assert_refused, ensure, eventually,
    in_one_group_and_several, key, partition_of,
};
use crate::query::answer::{ask, lines_of};

in_one_group_and_several!(a_large_update_is_atomic_and_finishes_under_small_writes);

const ROWS: i64 = 30_000;
/// It changes the entries of both indexes for each row.
const UPDATE: &str = "update big set n = n + 1, code = code + 100000";

async fn create_big(client: &Client) {
    let fill = format!("insert into big select i, 0, i, 0 from generate_series(1, {ROWS}) i");
    for statement in [
        "create table big (id int primary key, n int, code int, hits int)",
        "create index big_n on big (n) with (kind = 'local')",
        "create unique index big_code on big (code) with (kind = 'global-hash')",
        fill.as_str(),
    ] {
        lines_of(client, statement).await;
    }
}

/// How many times [`UPDATE`] has taken effect. All rows must agree.
async fn updates_seen(client: &Client) -> i64 {
    let query = "select n, code - id, count(*) from big group by 1, 2";
    let groups = lines_of(client, query).await;
    let updates: i64 = groups[0].split('|').next().unwrap().parse().unwrap();
    assert_eq!(groups, [format!("{updates}|{}|{ROWS}", updates * 100_000)]);
    updates
}

/// Adds 1 to `hits` in one row after another, by SQL or by plain updates. Returns how often.
async fn write_small(client: &Client, by_sql: bool, is_done: &Cell<bool>) -> i64 {
    let table = client.table("big").await.unwrap();
    let mut hits = 0;
    while !is_done.get() {
        let id = 1 + hits * 7_919 % ROWS;
        let written = if by_sql {
            let add = Sql::new("update big set hits = hits + 1 where id = $1").bind(id);
            client.execute(add).await.map(drop)
        } else {
            let add = Update::default().plus("hits", 1);
            let updated = table.update(key(id), add, Condition::default()).await;
            updated.map(drop)
        };
        match written {
            Ok(()) => hits += 1,
            // The large statement keeps the table locked while it runs.
            Err(error) => assert_eq!(error.reason, Reason::Contended, "{error}"),
        }
    }
    hits
}

/// Reads until the writers are done. No read may be older than the one before it.
async fn read_along(client: &Client, is_done: &Cell<bool>) {
    let mut latest = 0;
    let mut note = |updates: i64| {
        assert!(updates >= latest, "saw {updates} after {latest}");
        latest = updates;
    };
    while !is_done.get() {
        note(updates_seen(client).await);
        for id in [1, ROWS, ROWS / 2] {
            let lines = lines_of(client, format!("select n from big where id = {id}")).await;
            note(lines[0].parse().unwrap());
        }
        let by_index = "select id from big where code in (7, 100007, 200007)";
        assert_eq!(lines_of(client, by_index).await, ["7"]);
    }
}

async fn a_large_update_is_atomic_and_finishes_under_small_writes(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(3).start().await;
    let client = cluster.client().await;
    create_big(&client).await;

    let is_done = Cell::new(false);
    let small = join_all([true, false].map(|by_sql| write_small(&client, by_sql, &is_done)));
    let large = async {
        eventually("the small writes have begun", async || {
            let total = ask(&client, "select sum(hits) from big").await?.lines;
            ensure(total != ["0"], total)
        })
        .await;
        let mut session = SessionStream::open(&cluster.nodes[1]).await;
        assert_eq!(session.run(UPDATE).await, [ROWS.to_string()]);
        is_done.set(true);
    };
    let reads = Box::pin(read_along(&client, &is_done));
    let (hits, (), ()) = tokio::join!(small, Box::pin(large), reads);

    assert_eq!(updates_seen(&client).await, 1);
    let hits: i64 = hits.into_iter().sum();
    let total = lines_of(&client, "select sum(hits) from big").await;
    assert_eq!(total, [hits.to_string()], "a small write was lost");
    cluster.intents_resolved().await;
    cluster.verified().await;
}

/// Kills the first node, and checks that the others go on and that it catches up. Returns how many
/// updates are seen in the end.
async fn lose_first_node(cluster: &mut Cluster, hold: Option<Hold>) -> i64 {
    let client = cluster.client().await;
    cluster.nodes[0].kill();
    drop(hold);
    let early = updates_seen(&client).await;
    eventually("the table takes writes again", async || {
        let touch = "update big set hits = hits * 2 where id in (1, 2, 3, 4, 5, 6)";
        Ok(client.execute(Sql::new(touch)).await?)
    })
    .await;
    cluster.restart(&[0]).await;
    cluster.healthy().await;
    cluster.intents_resolved().await;
    let late = updates_seen(&client).await;
    assert!(late >= early, "saw {late} after {early}");
    late
}

/// Runs [`UPDATE`] in a transaction on the first node, and holds its commit at `step`. That node gets
/// its leads back at some time after a restart, which ends a transaction's locks, so this may start again.
async fn commit_until(cluster: &Cluster, step: &str) -> (SessionStream, Hold) {
    for _ in 0..5 {
        let mut session = SessionStream::open(&cluster.nodes[0]).await;
        session.run("begin").await;
        session.send(UPDATE);
        let mut answer = timeout(WORK_PATIENCE, session.answer()).await.unwrap();
        if answer.is_ok() {
            let hold = Hold::at(step, &cluster.nodes);
            session.send("commit");
            answer = tokio::select! {
                () = hold.reached() => return (session, hold),
                early = session.answer() => early,
            };
        }
        assert_refused(answer, Reason::SerializationFailure, "locks");
    }
    panic!("no commit got as far as {step}");
}

#[tokio::test]
async fn a_large_update_is_whole_or_absent_when_its_node_is_killed() {
    let mut cluster = Setup::nodes(3).faults().start().await;
    let client = cluster.client().await;
    create_big(&client).await;

    println!("-- before COMMIT");
    let mut session = SessionStream::open(&cluster.nodes[0]).await;
    session.run("begin").await;
    session.run(UPDATE).await;
    let mut updates = Box::pin(lose_first_node(&mut cluster, None)).await;
    assert_eq!(updates, 0);

    // Another node may coordinate the commit, and finish what was only prepared.
    for (step, least) in [("prepared", 0), ("committed", 1)] {
        println!("-- at {step}");
        let (mut session, hold) = Box::pin(commit_until(&cluster, step)).await;
        let seen = Box::pin(lose_first_node(&mut cluster, Some(hold))).await;
        let gained = seen - updates;
        assert!(
            (least..=1).contains(&gained),
            "it took effect {gained} times"
        );
        let answer = timeout(PATIENCE, session.answer()).await.unwrap();
        assert!(
            answer.is_err() || gained == 1,
            "an acknowledged commit is lost"
        );
        updates = seen;
    }
    cluster.verified().await;
}

#[tokio::test]
async fn a_split_leaves_no_lock_in_a_group_that_has_no_part_of_the_table() {
    let mut cluster = Setup::nodes(1)
        .flag("--replicas", "1")
        .one_group()
        .start()
        .await;
    cluster.add_node(&[]).await;
    let client = cluster.client().await;
    for name in ["first", "second", "third"] {
        let create = format!("create table {name} (id int primary key) with (partition = 'range')");
        lines_of(&client, create).await;
    }
    // The half with no part of the locked table is first the one that stays, and then the one that goes.
    for (locked, moved, end) in [
        ("first", "first", "commit"),
        ("second", "third", "rollback"),
    ] {
        let mut session = SessionStream::open(&cluster.nodes[0]).await;
        session.run("begin").await;
        let fill = format!("insert into {locked} select i from generate_series(1, {ROWS}) i");
        session.run(&fill).await;
        let moved = partition_of(&client.table(moved).await.unwrap(), 1).await;
        cluster.move_partition(moved, "n0", "n1").await;
        session.run(end).await;
        cluster.intents_resolved().await;
    }
    let counts = "select (select count(*) from first), (select count(*) from second)";
    assert_eq!(lines_of(&client, counts).await, [format!("{ROWS}|0")]);
    cluster.verified().await;
}

#[tokio::test]
async fn a_statement_past_the_limit_of_rows_is_refused_and_holds_nothing() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    lines_of(&client, "create table t (id int primary key)").await;
    // The second would never end if all its rows were made first.
    for rows in [TRANSACTION_ROWS + 1, 1_000_000 * TRANSACTION_ROWS] {
        let insert = format!("insert into t select i from generate_series(1, {rows}) i");
        assert_refused(ask(&client, insert).await, Reason::LimitExceeded, "parts");
    }
    assert_eq!(lines_of(&client, "insert into t values (1)").await, ["1"]);
    assert_eq!(lines_of(&client, "select count(*) from t").await, ["1"]);
    cluster.intents_resolved().await;
    cluster.idle().await;
}
