//! A node refuses to start where it would do harm, and clusters are never mixed up.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value as Json;
use withy_client::{Client, Reason};

use crate::harness::{Setup, assert_refused};

#[tokio::test]
async fn a_new_node_refuses_bad_settings() {
    let cluster = Setup::nodes(1).flag("--partitions", "48").start().await;
    let founder = &cluster.nodes[0];

    let flags = ["--join", founder.address.as_str(), "--partitions", "96"];
    cluster.spare_node("differs").start(&flags).await.unwrap_err().fails().says("partitions").says("48").says("96");

    let mut intruder = cluster.spare_node("intruder");
    intruder.dir.clone_from(&founder.dir);
    intruder.start(&[]).await.unwrap_err().fails().says("in use");

    let mut late = cluster.spare_node("late");
    let taken = TcpListener::bind(&late.address).unwrap();
    late.address = taken.local_addr().unwrap().to_string();
    late.start(&[]).await.unwrap_err().fails().says(&late.address).says("in use");

    let mut exposed = cluster.spare_node("exposed");
    exposed.address = "0.0.0.0:0".to_owned();
    exposed.start(&[]).await.unwrap_err().fails().says("--insecure");

    let status = cluster.healthy().await;
    assert_eq!((status.nodes.len(), status.hash_partitions), (1, 48));
}

#[tokio::test]
async fn a_folder_is_opened_only_as_what_it_is() {
    let mut cluster = Setup::nodes(1).start().await;
    let other = Setup::nodes(1).start().await;
    cluster.client().await.put("kept", "yes").await.unwrap();
    let node = &mut cluster.nodes[0];
    let cluster_id = node.cluster_id.clone();
    node.stop().await;

    node.start(&["--engine", "sled"]).await.unwrap_err().fails().says("fjall").says("sled");
    node.start(&["--join", other.nodes[0].address.as_str()]).await.unwrap_err().fails().says(&cluster_id);

    let path = node.dir.join("node.json");
    let original = fs::read(&path).unwrap();
    let mut newer: Json = serde_json::from_slice(&original).unwrap();
    assert_eq!(newer["format"], 1);
    newer["format"] = Json::from(99);
    fs::write(&path, newer.to_string()).unwrap();
    node.start(&[]).await.unwrap_err().fails().says("format").says("99");
    fs::write(&path, original).unwrap();

    cluster.restart(&[0]).await;
    assert_eq!(cluster.nodes[0].cluster_id, cluster_id);
    assert_eq!(cluster.client().await.get("kept").await.unwrap().unwrap().value, b"yes");
    assert_eq!(other.healthy().await.nodes.len(), 1);
}

#[tokio::test]
async fn a_client_keeps_to_one_cluster() {
    let mut cluster = Setup::nodes(1).start().await;
    let other = Setup::nodes(1).start().await;
    let both = [cluster.endpoints(), other.endpoints()].concat();
    assert_refused(Client::connect(both).await, Reason::WrongCluster, &other.nodes[0].cluster_id);

    // A founder whose folder was wiped has the old address, but is another cluster.
    let client = cluster.client_with_timeout(Duration::from_secs(2)).await;
    let founder = &mut cluster.nodes[0];
    let old_id = founder.cluster_id.clone();
    founder.wipe();
    founder.start(&[]).await.unwrap();
    assert_ne!(founder.cluster_id, old_id);
    assert_refused(client.get("anything").await, Reason::WrongCluster, "cluster");
}

#[tokio::test]
async fn a_joiner_cannot_take_the_address_of_a_node_that_runs() {
    let cluster = Setup::nodes(3).start().await;
    let flags = ["--join", cluster.nodes[0].address.as_str(), "--advertise", cluster.nodes[2].address.as_str()];
    cluster.spare_node("n3").start(&flags).await.unwrap_err().fails().says("n2 is running");
    assert_eq!(cluster.settled().await.names(), ["n0", "n1", "n2"]);
}
