//! The order of messages, bad ones, and limits.

use tokio::io::AsyncWriteExt;

use super::socket::{Socket, message, query, statement, sync};
use crate::harness::{Cluster, Setup};

async fn start() -> (Cluster, Socket) {
    let cluster = Setup::nodes(1).start().await;
    let mut socket = Socket::connect(&cluster.nodes[0]).await;
    assert_eq!(
        socket
            .exchange(&[query("create table t (id int primary key)")])
            .await,
        ["C CREATE TABLE", "Z I"]
    );
    (cluster, socket)
}

#[tokio::test]
async fn after_an_error_in_a_pipeline_all_is_dropped_until_sync_and_rolled_back() {
    let (_cluster, mut socket) = start().await;
    let pipeline = [
        statement("insert into t values (1)"),
        statement("select 1 / 0"),
        statement("insert into t values (2)"),
        query("insert into t values (3)"),
        sync(),
        statement("insert into t values (4)"),
        statement("select * from t"),
        sync(),
    ];
    assert_eq!(
        socket.exchange(&pipeline).await,
        ["1", "2", "C INSERT 0 1", "1", "2", "E 22012", "Z I"]
    );
    assert_eq!(
        socket.replies().await,
        [
            "1",
            "2",
            "C INSERT 0 1",
            "1",
            "2",
            "D 4",
            "C SELECT 1",
            "Z I"
        ]
    );
    assert_eq!(
        socket.exchange(&[query("select * from t")]).await,
        ["T", "D 4", "C SELECT 1", "Z I"]
    );
}

#[tokio::test]
async fn the_statements_of_one_message_are_a_transaction_unless_they_say_otherwise() {
    let (_cluster, mut socket) = start().await;
    for (script, expected) in [
        (" ; -- nothing", &["I", "Z I"][..]),
        (
            "insert into t values (1); insert into t values (1)",
            &["C INSERT 0 1", "E 23505", "Z I"],
        ),
        (
            "insert into t values (2); commit; insert into t values (3); select nope",
            &["C INSERT 0 1", "C COMMIT", "C INSERT 0 1", "E 42703", "Z I"],
        ),
        ("drop table t; commit; nonsense", &["E 42601", "Z I"]),
        (
            "insert into t values (4); begin",
            &["C INSERT 0 1", "C BEGIN", "Z T"],
        ),
        ("select nope", &["E 42703", "Z E"]),
        ("commit", &["C ROLLBACK", "Z I"]),
        (
            "select 1; savepoint a",
            &["T", "D 1", "C SELECT 1", "E 25P01", "Z I"],
        ),
        (
            "set application_name = a; select nope",
            &["C SET", "E 42703", "Z I"],
        ),
        ("show application_name", &["T", "D", "C SHOW", "Z I"]),
        ("vacuum analyze t", &["C VACUUM", "Z I"]),
        ("select * from t", &["T", "D 2", "C SELECT 1", "Z I"]),
    ] {
        assert_eq!(
            socket.exchange(&[query(script)]).await,
            expected,
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_write_with_more_result_formats_than_columns_does_not_run() {
    let (_cluster, mut socket) = start().await;
    let parse = message(b'P', &[b"\0insert into t values (1) returning id", &[0; 3]]);
    let bind = message(b'B', &[&[0; 6], &[0, 2, 0, 0, 0, 0]]);
    let execute = message(b'E', &[&[0; 5]]);
    let replies = socket.exchange(&[parse, bind, execute, sync()]).await;
    assert_eq!(replies, ["1", "2", "E 08P01", "Z I"]);
    let replies = socket.exchange(&[query("select count(*) from t")]).await;
    assert_eq!(replies, ["T", "D 0", "C SELECT 1", "Z I"]);
}

#[tokio::test]
async fn a_bad_message_is_an_error_and_one_past_the_limit_ends_the_connection() {
    let (cluster, mut socket) = start().await;
    let bind = message(b'B', &[b"\0none\0", &[0; 6]]);
    for (messages, sqlstate) in [
        (vec![message(b'Q', &[b"select '\xff'\0"])], "E 22021"),
        (vec![message(b'B', &[b"\0\0\0\x05"]), sync()], "E 08P01"),
        (vec![bind, sync()], "E 26000"),
        (
            vec![message(b'E', &[b"none\0", &[0; 4]]), sync()],
            "E 34000",
        ),
        (
            vec![query(&format!("select '{}'", "x".repeat(2 << 20)))],
            "E 54000",
        ),
        (
            vec![query(&format!(
                "select {}1 from pg_class",
                "1 + ".repeat(9_000)
            ))],
            "E 54000",
        ),
        (
            vec![query(
                "select count(*) from pg_attribute a, pg_attribute b, pg_attribute c",
            )],
            "E 54000",
        ),
    ] {
        assert_eq!(socket.exchange(&messages).await, [sqlstate, "Z I"]);
    }
    assert_eq!(
        socket.exchange(&[b"Q\x7f\0\0\0".to_vec()]).await,
        ["E 54000"]
    );

    let node = &cluster.nodes[0];
    assert_eq!(
        Socket::open(node, 2, "_pq_.new\0on\0")
            .await
            .replies()
            .await,
        ["v", "R", "K", "Z I"]
    );
    assert_eq!(
        Socket::open(node, 0, "database\0other\0")
            .await
            .replies()
            .await,
        ["E 3D000"]
    );
    assert_eq!(
        Socket::open(node, 0, "options\0-c TimeZone=Asia/Tokyo\0")
            .await
            .replies()
            .await,
        ["E 0A000"]
    );
}

#[tokio::test]
async fn a_client_that_goes_or_a_node_that_stops_ends_the_transaction() {
    let (mut cluster, mut socket) = start().await;
    socket.exchange(&[query("insert into t values (1)")]).await;
    let mut other = Socket::connect(&cluster.nodes[0]).await;
    other
        .exchange(&[query("begin; select * from t for update")])
        .await;
    let endless = "select count(*) from generate_series(1, 1000000) a(x), generate_series(1, 1000000) b(y) where x + y < x";
    other.0.write_all(&query(endless)).await.unwrap();
    drop(other);
    let deleted = socket
        .exchange(&[query("begin; select * from t for update; delete from t")])
        .await;
    assert_eq!(deleted[4..], ["C DELETE 1", "Z T"]);

    cluster.nodes[0].stop().await;
    assert_eq!(socket.replies().await, ["E 57P01"]);
    cluster.restart(&[0]).await;
    assert_eq!(cluster.report("scan -t t --count").await["count"], 1);
}

#[tokio::test]
async fn the_commit_of_a_transaction_that_was_cancelled_from_outside_is_an_error() {
    let (cluster, mut socket) = start().await;
    socket
        .exchange(&[query("begin; insert into t values (1)")])
        .await;
    let id = cluster.report("query list").await["id"].clone();
    cluster.run(&format!("query cancel {id}")).await.exits(0);
    assert_eq!(
        socket.exchange(&[query("commit")]).await,
        ["E 25P02", "Z I"]
    );
    assert_eq!(
        socket.exchange(&[query("select * from t")]).await,
        ["T", "C SELECT 0", "Z I"]
    );
}

#[tokio::test]
async fn a_write_that_times_out_before_its_commit_is_known_to_be_cancelled() {
    let (_cluster, mut socket) = start().await;
    socket
        .exchange(&[query("set statement_timeout = 200")])
        .await;
    let endless = "insert into t select count(*) from generate_series(1, 1000000) a, generate_series(1, 1000000) b";
    assert_eq!(socket.exchange(&[query(endless)]).await, ["E 57014", "Z I"]);
}
