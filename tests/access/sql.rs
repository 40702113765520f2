//! Authorization of SQL. One gRPC method takes statements of every kind, so the role must be
//! checked for each statement that writes.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use tonic::Code;
use withy_client::{Client, Partitioning, Reason, Role, Sql, Tls, open_channel};
use withy_proto::v1::GetActivityRequest;
use withy_proto::v1::query_client::QueryClient;
use withy_query::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::harness::{Setup, assert_refused, create_items, ensure, eventually};

#[tokio::test]
async fn a_statement_that_writes_needs_its_role_by_every_way() {
    let cluster = Setup::nodes(2)
        .secure()
        .flag("--partitions", "6")
        .start()
        .await;
    cluster
        .run("sql 'create table t (id int primary key); create index by_id on t (id)'")
        .await
        .exits(0);
    let channel = open_channel(
        &cluster.nodes[1].address,
        Tls::trusting(cluster.ca_cert()).ok().as_ref(),
    )
    .unwrap();
    let mut flight = FlightSqlServiceClient::new(channel);
    let definitions = [
        "create table u (id int primary key)",
        "drop table t",
        "create index again on t (id)",
        "drop index by_id",
    ];
    let writes = [
        "insert into t values (1)",
        "insert into t values (1) on conflict do nothing",
        "update t set id = 2",
        "delete from t",
        "truncate t",
    ];
    for (role, writes) in [(Role::Read, &writes[..]), (Role::Write, &[])] {
        let token = cluster.token(role).await;
        flight.set_token(token.clone());
        for &statement in definitions.iter().chain(writes) {
            cluster
                .run(&format!("sql '{statement}' --token {token}"))
                .await
                .exits(4)
                .says("needs the role");
            let mut prepared = flight.prepare(statement.to_owned(), None).await.unwrap();
            for refusal in [
                flight
                    .execute(statement.to_owned(), None)
                    .await
                    .unwrap_err(),
                flight
                    .execute_update(statement.to_owned(), None)
                    .await
                    .unwrap_err(),
                prepared.execute().await.unwrap_err(),
                prepared.execute_update().await.unwrap_err(),
            ] {
                let is_denied = matches!(&refusal, FlightError::Tonic(it) if it.code() == Code::PermissionDenied);
                assert!(is_denied, "{statement}: {refusal:?}");
            }
        }
        assert_eq!(
            cluster
                .report(&format!(
                    "sql 'select count(*) as n from t' --token {token}"
                ))
                .await["n"],
            0
        );
    }

    flight
        .execute("insert into t values (1)".to_owned(), None)
        .await
        .unwrap();
    assert_eq!(
        flight
            .execute_update("insert into t values (2)".to_owned(), None)
            .await
            .unwrap(),
        1
    );
    let mut prepared = flight
        .prepare("insert into t values ($1)".to_owned(), None)
        .await
        .unwrap();
    let three: ArrayRef = Arc::new(Int64Array::from(vec![3]));
    prepared
        .set_parameters(RecordBatch::try_from_iter([("$1", three)]).unwrap())
        .unwrap();
    assert_eq!(prepared.execute_update().await.unwrap(), 1);
    assert_eq!(
        cluster
            .report("join t t --on id --strategy broadcast --count")
            .await["count"],
        3
    );
}

#[tokio::test]
async fn a_reader_neither_writes_nor_locks_in_a_session_or_outside_one() {
    let cluster = Setup::nodes(1).secure().start().await;
    let script = "create table t (id int primary key, n int); insert into t values (1, 10)";
    cluster.run(&format!("sql '{script}'")).await.exits(0);
    let connect = async |role: Role| {
        let options = cluster.options(&cluster.token(role).await);
        let client = Client::connect_with(cluster.endpoints(), options).await;
        client.unwrap()
    };
    let reader = connect(Role::Read).await;
    let writer = connect(Role::Write).await;
    let statements = [
        "insert into t values (2, 20)",
        "insert into t values (1, 0) on conflict (id) do update set n = 0 returning n",
        "update t set n = n + 1 where id = 1",
        "update t set n = n * 2 returning *",
        "delete from t where id = 1",
        "delete from t using t s where s.id = t.id returning t.id",
        "select n from t where id = 1 for update",
        "select n from t for update nowait",
        "select n from t where id in (select id from t for update skip locked)",
    ];
    let others = ["truncate t", "create index by_n on t (n)", "drop table t"];
    // The writer goes first, so that the node already knows the statements.
    for statement in statements {
        let mut session = writer.session();
        for step in ["begin", statement, "rollback"] {
            let result = session.sql(Sql::new(step)).await;
            assert_eq!(result.err(), None, "{step}");
        }
    }

    let mut session = reader.session();
    for statement in statements.into_iter().chain(others) {
        println!("-- {statement}");
        let alone = reader.sql(Sql::new(statement)).await;
        assert_refused(alone, Reason::PermissionDenied, "needs the role");
        for step in ["begin", "select n from t", "savepoint one"] {
            session.sql(Sql::new(step)).await.unwrap();
        }
        let within = session.sql(Sql::new(statement)).await;
        // A definition is refused in any transaction, whatever the role.
        if statement.starts_with("create") || statement.starts_with("drop") {
            assert!(within.is_err());
        } else {
            assert_refused(within, Reason::PermissionDenied, "needs the role");
        }
        let lock = Sql::new("select n from t for update nowait");
        let mut locked = writer.sql(lock).await.unwrap();
        assert!(locked.next().await.unwrap().is_some());
        for step in ["rollback to one", "commit"] {
            session.sql(Sql::new(step)).await.unwrap();
        }
    }
    for statement in [
        "explain analyze update t set n = 0",
        "with one as (select 1 as id) update t set n = 0 from one where one.id = t.id",
        "with gone as (delete from t returning id) select * from gone",
    ] {
        assert!(
            reader.sql(Sql::new(statement)).await.is_err(),
            "{statement}"
        );
    }
    let rows = cluster.rows("sql 'select * from t'").await;
    assert_eq!(rows, [serde_json::json!({"id": 1, "n": 10})]);
    assert!(reader.indexes().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_revocation_stops_a_statement_that_sends_nothing() {
    let cluster = Setup::nodes(1)
        .secure()
        .flag("--partitions", "2")
        .start()
        .await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 1_000).await;
    cluster
        .run("sql 'create table sink (n int primary key)'")
        .await
        .exits(0);
    let endless = "select count(*) from items a, items b, items c, items d where concat(a.id, b.id, c.id, d.id) like '%77%'";
    let as_node = open_channel(
        &cluster.nodes[0].address,
        Tls::of_node(cluster.path("certs")).ok().as_ref(),
    )
    .unwrap();
    let runs = async |queries| {
        eventually("so many queries run", async || {
            let activity = QueryClient::new(as_node.clone())
                .get_activity(GetActivityRequest {})
                .await?
                .into_inner();
            ensure(
                (activity.queries, activity.running_tasks) == (queries, queries),
                activity,
            )
        })
        .await;
    };
    for (statement, reason) in [
        (endless.to_owned(), "UNAUTHENTICATED"),
        (format!("insert into sink {endless}"), "OUTCOME_UNKNOWN"),
    ] {
        let line = format!(
            "sql \"{statement}\" --output json --token {}",
            cluster.token(Role::Write).await
        );
        let revoke = async {
            runs(1).await;
            client.revoke_token("write-token").await.unwrap();
        };
        let (output, ()) = tokio::join!(cluster.run(&line), revoke);
        assert_eq!(output.says("revoked").error()["reason"], reason);
        runs(0).await;
    }
    assert_eq!(
        cluster.report("scan --table sink --count").await["count"],
        0
    );
}
