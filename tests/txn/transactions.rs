//! Transactions while all nodes run: conditions, the order of operations, contention and limits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use withy_client::{
    Client, Condition, Error, Partitioning, Reason, Row, Scan, TableClient, Txn, Update, Value,
};
use withy_proto::v1::txn_request::operation::Kind;
use withy_proto::{error_of, v1};

use crate::harness::{
    Cluster, Fault, Hold, Node, Setup, assert_refused, create_items, create_table, ensure,
    eventually, int_in, item, key, put_all, scan_values, stored_size,
};

const ROWS: i64 = 10;

/// The rows of `hashed` lie in many groups, and those of `ranged` in one.
async fn start() -> (Cluster, Client, [TableClient; 2]) {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let hashed = create_items(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
    let ranged = create_items(&client, "ranged", Partitioning::Range(Vec::new()), ROWS).await;
    (cluster, client, [hashed, ranged])
}

fn add(delta: i64) -> Update {
    Update::default().plus("size", delta)
}

fn size_is(size: i64) -> Condition {
    Condition::matches(vec![format!("size = {size}").parse().unwrap()])
}

fn sizes_in(results: &[Option<Row>]) -> Vec<Option<i64>> {
    results
        .iter()
        .map(|result| result.as_ref().map(|row| int_in(row, "size")))
        .collect()
}

#[tokio::test]
async fn the_first_condition_that_fails_is_named_and_nothing_is_written() {
    let (cluster, client, tables) = start().await;
    for table in &tables {
        let name = table.definition().name();
        let before = scan_values(table, Scan::default()).await;
        for first_failing in 0..ROWS {
            let check = |txn: Txn, id| {
                txn.when(
                    name,
                    key(id),
                    size_is(if id < first_failing { id } else { -1 }),
                )
            };
            // The last one fails too, and lies in the home.
            let checks =
                (0..ROWS)
                    .fold(Txn::default(), check)
                    .when(name, key(0), Condition::absent());
            let outcome = client
                .txn((0..ROWS).fold(checks, |txn, id| txn.delete(name, key(id))))
                .await
                .unwrap();
            assert_eq!(
                (outcome.committed, outcome.failed_condition),
                (false, Some(first_failing as usize)),
                "{name}"
            );
            assert!(
                outcome.results.is_empty() && !outcome.message.is_empty(),
                "{name}"
            );
        }
        assert_eq!(scan_values(table, Scan::default()).await, before);

        let version = table.get(key(1)).await.unwrap().unwrap().version();
        let guarded = || {
            Txn::default()
                .when(name, key(0), Condition::exists())
                .when(name, key(ROWS), Condition::absent())
                .when(name, key(2), size_is(2))
                .when(name, key(1), Condition::version(version))
                .update(name, key(1), add(0))
        };
        let outcome = client.txn(guarded()).await.unwrap();
        assert_eq!(
            (outcome.committed, outcome.failed_condition),
            (true, None),
            "{name}"
        );
        assert_eq!(
            client.txn(guarded()).await.unwrap().failed_condition,
            Some(3),
            "{name}"
        );
    }
    cluster.intents_resolved().await;
}

#[tokio::test]
async fn reads_see_the_state_before_and_writes_apply_in_order() {
    let (_cluster, client, tables) = start().await;
    for table in &tables {
        let name = table.definition().name();
        let txn = Txn::default()
            .put(name, item(1, 50))
            .update(name, key(1), add(5))
            .get(name, key(1))
            .put(name, item(ROWS, 60))
            .update(name, key(ROWS), add(6))
            .get(name, key(ROWS))
            .delete(name, key(ROWS + 1))
            .delete(name, key(2))
            .put(name, item(2, 70))
            .put(name, item(3, 80))
            .delete(name, key(3))
            .get(name, key(3));
        let results = client.txn(txn).await.unwrap().results;
        assert_eq!(
            sizes_in(&results[..7]),
            [Some(50), Some(55), Some(1), Some(60), Some(66), None, None],
            "{name}"
        );
        assert_eq!(sizes_in(&results[11..]), [Some(3)], "{name}");
        for (id, size) in [(1, Some(55)), (2, Some(70)), (3, None), (ROWS, Some(66))] {
            assert_eq!(stored_size(table, id).await, size, "row {id} of {name}");
        }
    }
}

#[tokio::test]
async fn a_refused_write_undoes_all() {
    let (cluster, client, tables) = start().await;
    for table in &tables {
        let name = table.definition().name();
        let before = scan_values(table, Scan::default()).await;
        let writes = || (0..ROWS).fold(Txn::default(), |txn, id| txn.update(name, key(id), add(1)));
        let mut refused = vec![
            (
                writes().delete(name, key(4)).update(name, key(4), add(1)),
                Reason::RowNotFound,
            ),
            (
                writes().put(name, item(ROWS, "large")),
                Reason::InvalidArgument,
            ),
            (writes().put("nothing", item(0, 0)), Reason::TableNotFound),
        ];
        // In the home, and in each of the other groups.
        refused.extend((0..ROWS).map(|id| {
            (
                writes().update(name, key(id), add(i64::MAX)),
                Reason::Overflow,
            )
        }));
        for (txn, reason) in refused {
            assert_eq!(
                client.txn(txn).await.err().map(|error| error.reason),
                Some(reason),
                "{name}"
            );
            assert_eq!(
                scan_values(table, Scan::default()).await,
                before,
                "after {reason:?}"
            );
        }
    }
    cluster.intents_resolved().await;
}

#[tokio::test]
async fn one_transaction_spans_tables_of_every_partitioning() {
    let (_cluster, client, [hashed, ranged]) = start().await;
    let replicated = create_items(&client, "replicated", Partitioning::Replicated, ROWS).await;
    let dealt = create_table(
        &client,
        "dealt",
        "id int, size int, note text",
        &[],
        Partitioning::RoundRobin,
    )
    .await;
    let keyed = [
        ("hashed", &hashed),
        ("ranged", &ranged),
        ("replicated", &replicated),
    ];

    for (done, (home, _)) in (1..).zip(keyed) {
        let everywhere = |condition: Condition| {
            let start = Txn::default().when(home, key(0), Condition::exists()).when(
                "replicated",
                key(1),
                condition,
            );
            let plain = Row::from([("key", Value::from(home)), ("value", Value::Bytes(vec![7]))]);
            let txn = keyed
                .iter()
                .fold(start, |txn, &(name, _)| txn.update(name, key(0), add(1)));
            txn.put("dealt", item(0, 0)).put("kv", plain)
        };
        assert!(
            !client
                .txn(everywhere(Condition::absent()))
                .await
                .unwrap()
                .committed
        );
        assert!(client.get(home).await.unwrap().is_none());

        assert!(
            client
                .txn(everywhere(Condition::exists()))
                .await
                .unwrap()
                .committed
        );
        for (name, table) in keyed {
            assert_eq!(
                stored_size(table, 0).await,
                Some(done),
                "{name}, with the home in {home}"
            );
        }
        assert_eq!(dealt.count(Scan::default()).await.unwrap(), done as u64);
        assert_eq!(client.get(home).await.unwrap().unwrap().value, vec![7_u8]);
    }
}

#[tokio::test]
async fn opposite_orders_of_keys_do_not_deadlock() {
    const CLIENTS: i64 = 8;
    const ROUNDS: i64 = 10;
    let (cluster, client, [hashed, _]) = start().await;
    let work = async |number: i64| {
        let ids: Vec<i64> = if number % 2 == 0 {
            (0..ROWS).collect()
        } else {
            (0..ROWS).rev().collect()
        };
        for _ in 0..ROUNDS {
            let txn = ids.iter().fold(Txn::default(), |txn, &id| {
                txn.update("hashed", key(id), add(1))
            });
            let rows = client.txn(txn).await.unwrap().results;
            let added: Vec<i64> = rows
                .iter()
                .flatten()
                .map(|row| int_in(row, "size") - int_in(row, "id"))
                .collect();
            assert_eq!(
                added, [added[0]; ROWS as usize],
                "a transaction saw a part of another"
            );
        }
    };
    join_all((0..CLIENTS).map(work)).await;
    for id in 0..ROWS {
        assert_eq!(stored_size(&hashed, id).await, Some(id + CLIENTS * ROUNDS));
    }
    cluster.intents_resolved().await;
}

#[tokio::test]
async fn modify_runs_again_after_a_conflict_and_loses_no_write() {
    const CLIENTS: i64 = 8;
    let (_cluster, client, [hashed, ranged]) = start().await;
    // The first row is missing at the start, and the second is only read.
    let keys = [("hashed", key(ROWS)), ("ranged", key(1))];
    let runs = Cell::new(0_i64);
    let add_once = async |_: i64| {
        let outcome = client.modify(&keys, |rows: &[Option<Row>]| {
            runs.set(runs.get() + 1);
            let sum: i64 = sizes_in(rows).into_iter().flatten().sum();
            Ok(Txn::default()
                .put("hashed", item(ROWS, sum))
                .put("ranged", item(ROWS, sum)))
        });
        assert!(outcome.await.unwrap().committed);
    };
    join_all((0..CLIENTS).map(add_once)).await;
    assert!(runs.get() > CLIENTS, "no two clients met");
    assert_eq!(
        (
            stored_size(&hashed, ROWS).await,
            stored_size(&ranged, ROWS).await
        ),
        (Some(CLIENTS), Some(CLIENTS))
    );

    let given_up = client
        .modify(&keys, |_: &[Option<Row>]| Err(Error::invalid("not today")))
        .await;
    assert_refused(given_up, Reason::InvalidArgument, "not today");
}

/// Makes the table `spread`, with `count` items of size 0 that each lie in another group. Returns
/// their ids too.
async fn spread_items(client: &Client, count: usize) -> (TableClient, Vec<i64>) {
    let table = create_items(client, "spread", Partitioning::Hash(Vec::new()), 0).await;
    let mut by_group = BTreeMap::new();
    for id in 0..200 {
        by_group
            .entry(table.locate(key(id)).await.unwrap().group)
            .or_insert(id);
    }
    let ids: Vec<i64> = by_group.into_values().take(count).collect();
    assert_eq!(ids.len(), count);
    put_all(&table, ids.iter().map(|&id| item(id, 0))).await;
    (table, ids)
}

fn plain_get(id: i64) -> Kind {
    let key_values = vec![Value::Int(id).into()];
    Kind::Get(v1::GetRequest {
        table: "spread".to_owned(),
        key_values,
        ..Default::default()
    })
}

fn plain_delete(id: i64) -> Kind {
    let key_values = vec![Value::Int(id).into()];
    Kind::Delete(v1::DeleteRequest {
        table: "spread".to_owned(),
        key_values,
        ..Default::default()
    })
}

/// A transaction for plain gRPC, which no client repeats.
fn plain_txn(kinds: impl IntoIterator<Item = Kind>) -> v1::TxnRequest {
    let operations = kinds
        .into_iter()
        .map(|kind| v1::txn_request::Operation { kind: Some(kind) })
        .collect();
    v1::TxnRequest {
        operations,
        ..Default::default()
    }
}

#[track_caller]
fn assert_blames_no_node(error: &Error) {
    let is_blame = ["majority", "down"]
        .iter()
        .any(|word| error.message.contains(word));
    assert!(error.reason != Reason::NoMajority && !is_blame, "{error:?}");
}

/// Deletes these rows in a transaction that cannot finish, until the node gives `reason`. On a slow
/// machine that answer may come too late for the deadline, but no other may blame a node.
async fn run_out_of_time(node: &Node, ids: &[i64], reason: Reason) {
    let mut kv = node.kv().await;
    eventually("the node gives the reason", async || {
        let mut request = tonic::Request::new(plain_txn(ids.iter().copied().map(plain_delete)));
        request.set_timeout(Duration::from_secs(2));
        let status = kv.txn(request).await.unwrap_err();
        let error = error_of(&status).ok_or("the deadline passed")?;
        assert_blames_no_node(&error);
        ensure(error.reason == reason, error)
    })
    .await;
}

#[tokio::test]
async fn a_wait_for_locks_or_for_a_slow_disk_is_not_blamed_on_dead_nodes() {
    let cluster = Setup::nodes(1).faults().start().await;
    let node = &cluster.nodes[0];
    let (_, ids) = spread_items(&cluster.client().await, 5).await;

    let hold = Hold::at("prepared", &cluster.nodes);
    let mut kv = node.kv().await;
    let holder = plain_txn([plain_delete(ids[0]), plain_delete(ids[1])]);
    let holding = tokio::spawn(async move { kv.txn(holder).await.ok() });
    hold.reached().await;
    // These wait in the home's queue, for an intent in the home, and for one in another group.
    for waiting in [vec![ids[0], ids[2]], vec![ids[1]], vec![ids[2], ids[1]]] {
        run_out_of_time(node, &waiting, Reason::Contended).await;
    }
    drop(hold);
    holding.await.unwrap();
    cluster.intents_resolved().await;

    node.begin(Fault::StallLog);
    // The first never gets its locks, and the second is in the log.
    run_out_of_time(node, &[ids[3], ids[4]], Reason::Unreachable).await;
    run_out_of_time(node, &[ids[2]], Reason::OutcomeUnknown).await;
    node.end(Fault::StallLog);
}

#[tokio::test]
async fn a_crowd_on_five_rows_is_never_told_that_nodes_are_down() {
    const CLIENTS: usize = 48;
    const ROUNDS: usize = 10;
    // A node that is alone has a majority however busy the machine is.
    let cluster = Setup::nodes(1).start().await;
    let (table, ids) = spread_items(&cluster.client().await, 5).await;
    let hasty = cluster
        .client_with_timeout(Duration::from_millis(300))
        .await;
    let committed = Cell::new(0_i64);
    let unknown = Cell::new(0_i64);
    let work = async |number: usize| {
        for round in 0..ROUNDS {
            let rows = (0..ids.len()).map(|place| ids[(number + round + place) % ids.len()]);
            match hasty
                .txn(rows.fold(Txn::default(), |txn, id| {
                    txn.update("spread", key(id), add(1))
                }))
                .await
            {
                Ok(_) => committed.set(committed.get() + 1),
                Err(error) => {
                    assert_blames_no_node(&error);
                    let reasons = [
                        Reason::Contended,
                        Reason::OutcomeUnknown,
                        Reason::Unreachable,
                    ];
                    assert!(reasons.contains(&error.reason), "{error:?}");
                    unknown.set(unknown.get() + i64::from(error.reason == Reason::OutcomeUnknown));
                }
            }
        }
    };
    join_all((0..CLIENTS).map(work)).await;
    for &id in &ids {
        let size = stored_size(&table, id).await.unwrap();
        assert!(
            (0..=unknown.get()).contains(&(size - committed.get())),
            "{size}, {committed:?}, {unknown:?}"
        );
    }
    cluster.intents_resolved().await;
}

/// The hold does what a busy machine does by chance: the one that has the locks runs out of time in
/// its commit.
#[tokio::test]
async fn a_crowd_behind_a_slow_commit_is_never_told_that_nodes_are_down() {
    const CLIENTS: usize = 48;
    let cluster = Setup::nodes(1).faults().start().await;
    let (_, ids) = spread_items(&cluster.client().await, 5).await;
    let kv = cluster.nodes[0].kv().await;
    // On a slow machine an answer may come too late for its deadline.
    eventually(
        "some hear of contention, and one of an unknown outcome",
        async || {
            let hold = Hold::at("prepared", &cluster.nodes);
            let mut calls = Vec::new();
            for number in 0..CLIENTS {
                let rows = (0..ids.len()).map(|place| ids[(number + place) % ids.len()]);
                let mut request = tonic::Request::new(plain_txn(rows.map(plain_delete)));
                request.set_timeout(Duration::from_secs(2));
                let mut kv = kv.clone();
                calls.push(async move { kv.txn(request).await.unwrap_err() });
            }
            let errors: Vec<Error> = join_all(calls).await.iter().filter_map(error_of).collect();
            drop(hold);
            errors.iter().for_each(assert_blames_no_node);
            cluster.intents_resolved().await;
            let has = |reason: Reason| errors.iter().any(|error| error.reason == reason);
            ensure(
                has(Reason::Contended) && has(Reason::OutcomeUnknown),
                &errors,
            )
        },
    )
    .await;
}

#[tokio::test]
async fn the_limit_on_returned_rows_is_one_for_all_groups() {
    // Four such rows are within 16 MiB, and five are not.
    const NOTE_BYTES: usize = 7 << 19;
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let (table, ids) = spread_items(&client, 6).await;
    let mut kv = cluster.nodes[0].kv().await;
    let request_id = "00000000-0000-4000-8000-000000000001".to_owned();
    let early = v1::TxnRequest {
        request_id,
        ..plain_txn(ids.iter().copied().map(plain_get))
    };
    let first_answer = kv.txn(early.clone()).await.unwrap().into_inner();

    for &id in &ids {
        table
            .update(
                key(id),
                Update::default().set("note", "x".repeat(NOTE_BYTES)),
                Condition::default(),
            )
            .await
            .unwrap();
    }
    // The rows have grown past the limit, but the request has had its answer.
    assert_eq!(kv.txn(early).await.unwrap().into_inner(), first_answer);

    let gets = |ids: &[i64]| {
        ids.iter()
            .fold(Txn::default(), |txn, &id| txn.get("spread", key(id)))
    };
    let updates = |ids: &[i64]| {
        ids.iter().fold(Txn::default(), |txn, &id| {
            txn.update("spread", key(id), add(1))
        })
    };
    let mostly_at_home = [ids[0], ids[0], ids[0], ids[0], ids[1]];
    for too_many in [&ids[..5], &ids[..], &mostly_at_home[..]] {
        for txn in [gets(too_many), updates(too_many)] {
            assert_refused(
                client.txn(txn.put("spread", item(-1, 0))).await,
                Reason::LimitExceeded,
                "16 MiB",
            );
        }
    }
    assert_eq!(stored_size(&table, -1).await, None);
    for within in [&ids[..4], &mostly_at_home[1..]] {
        assert_eq!(
            sizes_in(&client.txn(gets(within)).await.unwrap().results),
            [Some(0); 4]
        );
    }
    cluster.intents_resolved().await;
}
