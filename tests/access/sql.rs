//! Authorization of SQL. One gRPC method takes statements of every kind, so the role must be
//! checked for each statement that writes.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use tonic::Code;
use withy_client::{Partitioning, Role, Tls, open_channel};
use withy_proto::v1::GetActivityRequest;
use withy_proto::v1::query_client::QueryClient;
use withy_query::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::harness::{Setup, create_items, ensure, eventually};

#[tokio::test]
async fn a_statement_that_writes_needs_its_role_by_every_way() {
    let cluster = Setup::nodes(2)
        .secure()
        .flag("--partitions", "6")
        .start()
        .await;
    cluster
        .run("sql 'create table t (id int primary key)'")
        .await
        .exits(0);
    let channel = open_channel(
        &cluster.nodes[1].address,
        Tls::trusting(cluster.ca_cert()).ok().as_ref(),
    )
    .unwrap();
    let mut flight = FlightSqlServiceClient::new(channel);
    let definitions = ["create table u (id int primary key)", "drop table t"];
    for (role, inserts) in [
        (Role::Read, &["insert into t values (1)"][..]),
        (Role::Write, &[]),
    ] {
        let token = cluster.token(role).await;
        flight.set_token(token.clone());
        for &statement in definitions.iter().chain(inserts) {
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
