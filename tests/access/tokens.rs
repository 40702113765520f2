//! Tokens work on every node as soon as they are made, and on none soon after they are revoked.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tonic::Code;
use withy_client::{Partitioning, Role, Tls, open_channel};
use withy_proto::v1::cluster_client::ClusterClient;
use withy_proto::v1::kv_client::KvClient;
use withy_proto::v1::{GetLayoutRequest, ScanRequest};

use super::signed;
use crate::harness::{Cluster, Hold, Setup, ensure, eventually, fill};

async fn answer_of(cluster: &Cluster, node: usize, token: &str) -> Code {
    let channel = open_channel(
        &cluster.nodes[node].address,
        Tls::trusting(cluster.ca_cert()).ok().as_ref(),
    )
    .unwrap();
    let outcome = ClusterClient::new(channel)
        .get_layout(signed(GetLayoutRequest {}, token))
        .await;
    outcome.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn files_that_hold(path: &Path, secret: &str) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_that_hold(&entry.unwrap().path(), secret))
            .collect(),
        Err(_) if String::from_utf8_lossy(&fs::read(path).unwrap()).contains(secret) => {
            vec![path.file_name().unwrap().to_str().unwrap().to_owned()]
        }
        Err(_) => Vec::new(),
    }
}

#[tokio::test]
async fn a_token_is_shown_once_and_is_in_no_file_or_log() {
    let mut cluster = Setup::nodes(1).secure().engine("sled").start().await;
    cluster.nodes[0].stop().await;
    cluster.nodes[0]
        .environment
        .push(("WITHY_LOG", "trace".to_owned()));
    cluster.restart(&[0]).await;
    let first = cluster.admin_token().unwrap();
    assert_eq!(
        fs::metadata(cluster.path("n0/admin.token"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );

    let made = cluster.report("token create app --role write").await;
    let app = made["token"].as_str().unwrap();
    cluster
        .run(&format!("put greeting hello --token {app}"))
        .await
        .exits(0);
    cluster
        .run(&format!("table drop kv --token {app}"))
        .await
        .exits(4)
        .says("needs the role admin");
    cluster
        .run("token create app --role read")
        .await
        .exits(1)
        .says("already a token app");
    cluster
        .run("token create 'a b' --role read")
        .await
        .exits(2)
        .says("no space");
    cluster.run("token revoke nobody").await.exits(1);
    let listed = cluster.rows("token list").await;
    assert_eq!(
        listed
            .iter()
            .map(|it| format!("{} {}", it["name"], it["role"]))
            .collect::<Vec<_>>(),
        [r#""admin" "admin""#, r#""app" "write""#]
    );
    assert!(!cluster.run("--help").await.text().contains(&first));

    cluster.run("token revoke admin").await.exits(0);
    assert_eq!(
        cluster
            .run("status --wait --output json")
            .await
            .exits(4)
            .error()["reason"],
        "UNAUTHENTICATED"
    );
    cluster.nodes[0].stop().await;
    assert_eq!(files_that_hold(&cluster.path(""), app), [""; 0]);
    assert_eq!(files_that_hold(&cluster.path(""), &first), ["admin.token"]);

    // A restart does not bring the first token back, and a node certificate makes another.
    cluster.restart(&[0]).await;
    cluster.run("status").await.exits(4);
    let rescue = cluster
        .run("token create rescue --role admin --certs-dir certs")
        .await
        .exits(0)
        .text();
    assert_eq!(
        cluster
            .run(&format!("get greeting --token {}", rescue.trim()))
            .await
            .exits(0)
            .text()
            .trim(),
        "hello"
    );
}

#[tokio::test]
async fn a_revocation_reaches_a_node_that_the_meta_group_does_not() {
    let cluster = Setup::nodes(3)
        .secure()
        .faults()
        .flag("--partitions", "6")
        .start()
        .await;
    let token = cluster.token(Role::Read).await;
    for node in 0..3 {
        assert_eq!(answer_of(&cluster, node, &token).await, Code::Ok);
    }
    let hold = Hold::at("append", [&cluster.nodes[2]]);
    hold.reached().await;
    cluster
        .client()
        .await
        .revoke_token("read-token")
        .await
        .unwrap();
    for node in 0..3 {
        eventually("the node refuses", async || {
            ensure(answer_of(&cluster, node, &token).await != Code::Ok, node)
        })
        .await;
    }
    assert_eq!(
        answer_of(&cluster, 2, &cluster.admin_token().unwrap()).await,
        Code::Ok
    );
    drop(hold);
    eventually("it is sure", async || {
        ensure(
            answer_of(&cluster, 2, &token).await == Code::Unauthenticated,
            (),
        )
    })
    .await;
}

#[tokio::test]
async fn a_revocation_ends_a_stream_that_is_under_way() {
    const ROWS: usize = 10_000;
    let cluster = Setup::nodes(1)
        .secure()
        .flag("--partitions", "6")
        .start()
        .await;
    let client = cluster.client().await;
    let token = cluster.token(Role::Read).await;
    fill(
        &client,
        "filled",
        Partitioning::Hash(Vec::new()),
        ROWS as i64,
    )
    .await;
    let channel = open_channel(
        &cluster.nodes[0].address,
        Tls::trusting(cluster.ca_cert()).ok().as_ref(),
    )
    .unwrap();
    let request = ScanRequest {
        table: "filled".to_owned(),
        page_size: 100,
        ..ScanRequest::default()
    };
    let mut pages = KvClient::new(channel)
        .stream_scan(signed(request, &token))
        .await
        .unwrap()
        .into_inner();
    let mut rows = pages.message().await.unwrap().unwrap().rows.len();
    client.revoke_token("read-token").await.unwrap();
    let refusal = loop {
        match pages.message().await {
            Ok(page) => rows += page.expect("the scan is cut short").rows.len(),
            Err(status) => break status,
        }
    };
    assert_eq!((refusal.code(), rows < ROWS), (Code::Unauthenticated, true));
}

#[tokio::test]
async fn a_power_cut_does_not_bring_a_revoked_token_back() {
    let mut cluster = Setup::nodes(2)
        .secure()
        .faults()
        .flag("--partitions", "1")
        .start()
        .await;
    let token = cluster.token(Role::Read).await;
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    cluster
        .client()
        .await
        .revoke_token("read-token")
        .await
        .unwrap();
    eventually("it is refused", async || {
        ensure(
            answer_of(&cluster, 0, &token).await == Code::Unauthenticated,
            (),
        )
    })
    .await;
    cluster.kill_all();
    // Alone it has no majority, and so cannot apply its log again.
    cluster.restart(&[0]).await;
    assert_eq!(
        answer_of(&cluster, 0, &cluster.admin_token().unwrap()).await,
        Code::Ok
    );
    assert_ne!(answer_of(&cluster, 0, &token).await, Code::Ok);
}
