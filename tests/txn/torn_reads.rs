//! Reads outside a transaction never show half of one: once a read has seen it in any row, a later
//! read sees it in every row.

use std::cell::Cell;
use std::time::Duration;

use futures::future::{join, join_all};
use tokio::time::{sleep, timeout};
use withy_client::{Client, Partitioning, Row, Scan, TableClient, Txn, Value};

use crate::harness::{Cluster, Fault, Hold, Setup, create_table, int_in, on_both_engines, put_all};

on_both_engines!(
    a_get_never_sees_half_of_a_transaction,
    reads_never_see_half_of_a_batch_that_is_applied_slowly,
    a_verdict_never_shows_before_the_rows_of_its_home,
    the_verdict_of_a_coordinator_that_gave_up_never_shows_early,
);

/// The rows of a table have the keys from 0 to this.
const LAST: i64 = 300;
/// Longer than a read waits at an intent before it asks the transaction's home for its status.
const ASKING_TIME: Duration = Duration::from_millis(80);
/// Time for a commit to reach its home's log.
const GIVE_UP_TIME: Duration = Duration::from_secs(2);
/// How far apart readers start, so that one of them asks at any moment of a commit.
const STAGGER: Duration = Duration::from_millis(2);

fn key(k: i64) -> Vec<Value> {
    vec![Value::Int(1), Value::Int(k)]
}

fn row(k: i64, number: i64) -> Row {
    Row::from([
        ("g", Value::Int(1)),
        ("k", Value::Int(k)),
        ("number", Value::Int(number)),
    ])
}

async fn create(client: &Client, name: &str, partitioning: Partitioning) -> TableClient {
    create_table(
        client,
        name,
        "g int, k int, number int",
        &["g", "k"],
        partitioning,
    )
    .await
}

/// All such tables lie in one partition.
async fn create_in_one_group(client: &Client, name: &str) -> TableClient {
    create(client, name, Partitioning::Hash(vec!["g".to_owned()])).await
}

/// The table `wide`, with the number 0 in every row.
async fn create_wide(client: &Client) -> TableClient {
    let wide = create_in_one_group(client, "wide").await;
    put_all(&wide, (0..=LAST).map(|k| row(k, 0))).await;
    wide
}

/// Gives every row of `wide` the number.
fn renumber(number: i64) -> Txn {
    (0..=LAST).fold(Txn::default(), |txn, k| txn.put("wide", row(k, number)))
}

/// Makes the table `far`, with one row. Replicated tables have a group of their own, so it lies
/// apart from `wide`.
async fn create_far(client: &Client) -> TableClient {
    let far = create(client, "far", Partitioning::Replicated).await;
    put_all(&far, [row(0, 0)]).await;
    far
}

/// The group of `wide` is its home, and the row of `far` gets an intent.
fn renumber_both(number: i64) -> Txn {
    renumber(number).put("far", row(0, number))
}

async fn commit(client: &Client, txn: Txn) {
    assert!(client.txn(txn).await.unwrap().committed);
}

async fn number_at(table: &TableClient, k: i64) -> i64 {
    int_in(&table.get(key(k)).await.unwrap().unwrap(), "number")
}

async fn start_slow(engine: &str) -> Cluster {
    let cluster = Setup::nodes(1).engine(engine).faults().start().await;
    cluster.nodes[0].begin(Fault::SlowApply);
    cluster
}

/// Runs `write` for each number from 1 to `transactions`. Meanwhile two readers call `read` with no
/// pause, each with its turn from 0 on. No read may find a lower number than one that had ended
/// before it began.
async fn race(transactions: i64, write: impl AsyncFn(i64), read: impl AsyncFn(usize) -> i64) {
    let highest = Cell::new(0_i64);
    let writing = async {
        for number in 1..=transactions {
            write(number).await;
            highest.set(highest.get().max(number));
        }
    };
    let reader = async || {
        let mut turn = 0;
        while highest.get() < transactions {
            let floor = highest.get();
            let number = read(turn).await;
            assert!(
                number >= floor,
                "read {turn} found {number}, after {floor} was seen"
            );
            highest.set(highest.get().max(number));
            turn += 1;
        }
    };
    join(Box::pin(writing), join_all([reader(), reader()])).await;
}

/// The node has no fault hooks on, so this is how a user meets it.
async fn a_get_never_sees_half_of_a_transaction(engine: &str) {
    let cluster = Setup::nodes(1).engine(engine).start().await;
    let client = cluster.client().await;
    let wide = create_wide(&client).await;
    let write = async |number: i64| commit(&client, renumber(number)).await;
    let read = async |turn: usize| number_at(&wide, [0, LAST][turn % 2]).await;
    race(500, write, read).await;
}

/// A node counts a whole table from its memory, so the count must change at the same instant as the
/// stored rows.
async fn reads_never_see_half_of_a_batch_that_is_applied_slowly(engine: &str) {
    let cluster = start_slow(engine).await;
    let client = cluster.client().await;
    let wide = create_wide(&client).await;
    let tally = create_in_one_group(&client, "tally").await;
    let write = async |number: i64| {
        commit(&client, renumber(number).put("tally", row(number, number))).await
    };
    let read = async |turn: usize| match turn % 3 {
        0 => number_at(&wide, 0).await,
        1 => number_at(&wide, LAST).await,
        _ => tally.count(Scan::default()).await.unwrap() as i64,
    };
    race(150, write, read).await;
}

/// A coordinator mostly resolves its intents before anyone asks about them. So the home applies its
/// commit late here, and the readers are asking for the transaction's status when it does.
async fn a_verdict_never_shows_before_the_rows_of_its_home(engine: &str) {
    let cluster = start_slow(engine).await;
    let client = cluster.client().await;
    let wide = create_wide(&client).await;
    let far = create_far(&client).await;
    let home = wide.locate(key(0)).await.unwrap().group;
    let write = async |number: i64| {
        let hold = Hold::of_group("apply-writes", home, &cluster.nodes);
        let releasing = async {
            hold.reached().await;
            let early = timeout(ASKING_TIME, number_at(&far, 0)).await;
            assert_ne!(
                early.ok(),
                Some(number),
                "the commit shows before its home has applied it"
            );
            drop(hold);
        };
        join(commit(&client, renumber_both(number)), releasing).await;
    };
    let read = async |turn: usize| match turn % 2 {
        0 => number_at(&far, 0).await,
        _ => number_at(&wide, LAST).await,
    };
    race(30, write, read).await;
}

/// After `delay`, reads the row that may have an intent, and then the home. Batch gets, since a
/// client would make gets wait for each other.
async fn check_far_then_home(far: &TableClient, wide: &TableClient, delay: Duration) {
    let number_in = |rows: Vec<Option<Row>>| int_in(rows[0].as_ref().unwrap(), "number");
    sleep(delay).await;
    let at_far = number_in(far.batch_get(vec![key(0)]).await.unwrap());
    let at_home = number_in(wide.batch_get(vec![key(LAST)]).await.unwrap());
    assert!(
        at_home >= at_far,
        "the home has {at_home}, after {at_far} was seen elsewhere"
    );
}

/// Whoever asks about a running attempt waits for its end. Once its time is up nobody waits, though
/// its commit is in the log, and the answer comes from the home's memory.
async fn the_verdict_of_a_coordinator_that_gave_up_never_shows_early(engine: &str) {
    let cluster = start_slow(engine).await;
    let client = cluster.client().await;
    let hasty = cluster.client_with_timeout(GIVE_UP_TIME).await;
    let wide = create_wide(&client).await;
    let far = create_far(&client).await;
    let home = wide.locate(key(0)).await.unwrap().group;
    for number in 1..=2 {
        let hold = Hold::of_group("apply-writes", home, &cluster.nodes);
        assert!(hasty.txn(renumber_both(number)).await.is_err());
        let releasing = async {
            let early = timeout(ASKING_TIME, number_at(&far, 0)).await;
            assert_ne!(
                early.ok(),
                Some(number),
                "the commit shows before its home has applied it"
            );
            drop(hold);
        };
        let readers = (0..50_u32).map(|place| check_far_then_home(&far, &wide, STAGGER * place));
        join(join_all(readers), releasing).await;
        cluster.intents_resolved().await;
    }
}
