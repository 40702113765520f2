//! Making and renewing certificates, and the errors of nodes and commands whose certificates do not
//! match the cluster's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::Setup;

#[tokio::test]
async fn a_cluster_gains_tls_by_a_restart_and_keeps_it() {
    let mut cluster = Setup::nodes(3).flag("--partitions", "6").start().await;
    cluster.run("put greeting hello").await.exits(0);
    cluster
        .run("token create app --role read")
        .await
        .exits(1)
        .says("--certs-dir");
    let certs = cluster.create_certs("certs").await;
    cluster
        .run("status --ca-cert certs/ca.crt")
        .await
        .exits(4)
        .says("--certs-dir");
    for index in (0..3).rev() {
        cluster.nodes[index].stop().await;
        cluster.nodes[index]
            .start(&["--certs-dir", &certs])
            .await
            .unwrap();
    }
    cluster.healthy().await;
    assert!(!cluster.path("n1/admin.token").exists());

    let ca = fs::read(cluster.ca_cert()).unwrap();
    let old = fs::read(cluster.path("certs/node.crt")).unwrap();
    let renewed = cluster
        .report("certs create --dir certs --hosts 'DB1.example, ::1'")
        .await;
    assert_eq!(
        renewed["hosts"],
        json!([cluster.host, "::1", "db1.example"])
    );
    assert!(
        fs::read(cluster.ca_cert()).unwrap() == ca
            && fs::read(cluster.path("certs/node.crt")).unwrap() != old
    );
    cluster.nodes[1].stop().await;
    cluster.nodes[1].start(&["--insecure"]).await.unwrap();
    cluster.healthy().await;
    let only = format!("get greeting --endpoints {}", cluster.nodes[1].address);
    assert_eq!(cluster.run(&only).await.exits(0).text().trim(), "hello");
    cluster
        .run(&format!("{only} --ca-cert ''"))
        .await
        .exits(4)
        .says("only TLS");
    cluster
        .run(&format!("{only} --token ''"))
        .await
        .exits(4)
        .says("no token");

    cluster.kill_all();
    for node in &mut cluster.nodes {
        node.start(&["--certs-dir", "off"]).await.unwrap();
    }
    cluster
        .run(&format!("{only} --ca-cert '' --timeout 90s"))
        .await
        .exits(0);
}

#[tokio::test]
async fn only_a_node_certificate_of_the_cluster_joins() {
    let cluster = Setup::nodes(1).secure().start().await;
    let foreign = cluster.create_certs("foreign").await;
    let seed = cluster.nodes[0].address.as_str();
    cluster
        .spare_node("plain")
        .start(&["--join", seed])
        .await
        .unwrap_err()
        .exits(4)
        .says("--certs-dir");
    let flags = ["--join", seed, "--certs-dir", &foreign];
    cluster
        .spare_node("alien")
        .start(&flags)
        .await
        .unwrap_err()
        .exits(4)
        .says("TLS failed");
    cluster
        .run("status --ca-cert foreign/ca.crt")
        .await
        .exits(4)
        .says("TLS failed");
    cluster
        .run("status --ca-cert certs/node.key")
        .await
        .exits(2)
        .says("no certificate");
    assert_eq!(cluster.healthy().await.nodes.len(), 1);

    cluster
        .run("certs create --dir elsewhere --hosts db1.example")
        .await
        .exits(0);
    let elsewhere = cluster.path("elsewhere");
    let flags = ["--certs-dir", elsewhere.to_str().unwrap()];
    cluster
        .spare_node("unnamed")
        .start(&flags)
        .await
        .unwrap_err()
        .exits(2)
        .says(&cluster.host)
        .says("certs create");
    for key in ["ca.key", "node.key"] {
        assert_eq!(
            fs::metadata(elsewhere.join(key))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
    cluster
        .run("certs create --dir elsewhere --hosts db2:7440")
        .await
        .exits(2)
        .says("no port");
    fs::copy(cluster.path("foreign/ca.key"), elsewhere.join("ca.key")).unwrap();
    cluster
        .run("certs create --dir elsewhere --hosts db2")
        .await
        .exits(2)
        .says("not the key");
    fs::remove_file(elsewhere.join("ca.key")).unwrap();
    cluster
        .run("certs create --dir elsewhere --hosts db2")
        .await
        .exits(2)
        .says("where the CA was made");
}
