//! A node refuses to start with settings or a folder that would do harm, and neither nodes nor
//! clients mistake one cluster for another.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value as Json;
use tonic::Code;
use withy_client::{Client, Reason, Tls, open_channel};
use withy_proto::peer::Greeting;
use withy_proto::peer::peer_client::PeerClient;

use crate::harness::{Setup, assert_refused, ensure, eventually};

#[tokio::test]
async fn a_new_node_refuses_bad_settings() {
    let cluster = Setup::nodes(1).flag("--partitions", "48").start().await;
    let founder = &cluster.nodes[0];

    let flags = ["--join", founder.address.as_str(), "--partitions", "96"];
    cluster
        .spare_node("differs")
        .start(&flags)
        .await
        .unwrap_err()
        .fails()
        .says("partitions")
        .says("48")
        .says("96");

    let mut intruder = cluster.spare_node("intruder");
    intruder.dir.clone_from(&founder.dir);
    intruder
        .start(&[])
        .await
        .unwrap_err()
        .fails()
        .says("in use");

    let mut late = cluster.spare_node("late");
    let taken = TcpListener::bind(&late.address).unwrap();
    late.address = taken.local_addr().unwrap().to_string();
    late.start(&[])
        .await
        .unwrap_err()
        .fails()
        .says(&late.address)
        .says("in use");

    let mut exposed = cluster.spare_node("exposed");
    exposed.address = "0.0.0.0:0".to_owned();
    exposed
        .start(&[])
        .await
        .unwrap_err()
        .fails()
        .says("--insecure");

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

    node.start(&["--engine", "sled"])
        .await
        .unwrap_err()
        .fails()
        .says("fjall")
        .says("sled");
    node.start(&["--join", other.nodes[0].address.as_str()])
        .await
        .unwrap_err()
        .fails()
        .says(&cluster_id);

    let path = node.dir.join("node.json");
    let original = fs::read(&path).unwrap();
    let mut newer: Json = serde_json::from_slice(&original).unwrap();
    assert_eq!(newer["format"], 2);
    newer["format"] = Json::from(99);
    fs::write(&path, newer.to_string()).unwrap();
    node.start(&[])
        .await
        .unwrap_err()
        .fails()
        .says("format")
        .says("99");
    fs::write(&path, original).unwrap();

    cluster.restart(&[0]).await;
    assert_eq!(cluster.nodes[0].cluster_id, cluster_id);
    assert_eq!(
        cluster
            .client()
            .await
            .get("kept")
            .await
            .unwrap()
            .unwrap()
            .value,
        b"yes"
    );
    assert_eq!(other.healthy().await.nodes.len(), 1);
}

#[tokio::test]
async fn a_client_keeps_to_one_cluster() {
    let mut cluster = Setup::nodes(1).start().await;
    let other = Setup::nodes(1).start().await;
    let both = [cluster.endpoints(), other.endpoints()].concat();
    assert_refused(
        Client::connect(both).await,
        Reason::WrongCluster,
        &other.nodes[0].cluster_id,
    );

    // A founder whose folder was wiped has the old address, but is another cluster.
    let client = cluster.client_with_timeout(Duration::from_secs(2)).await;
    let founder = &mut cluster.nodes[0];
    let old_id = founder.cluster_id.clone();
    founder.wipe();
    founder.start(&[]).await.unwrap();
    assert_ne!(founder.cluster_id, old_id);
    assert_refused(
        client.get("anything").await,
        Reason::WrongCluster,
        "cluster",
    );
}

#[tokio::test]
async fn a_joiner_cannot_take_the_address_of_a_node_that_runs() {
    let cluster = Setup::nodes(3).start().await;
    let flags = [
        "--join",
        cluster.nodes[0].address.as_str(),
        "--advertise",
        cluster.nodes[2].address.as_str(),
    ];
    cluster
        .spare_node("n3")
        .start(&flags)
        .await
        .unwrap_err()
        .fails()
        .says("n2 is running");
    assert_eq!(cluster.quiescent().await.names(), ["n0", "n1", "n2"]);
}

#[tokio::test]
async fn a_founder_that_lost_its_folder_stops_once_the_old_members_call() {
    let mut cluster = Setup::nodes(3).start().await;
    cluster.client().await.put("before", "kept").await.unwrap();
    let old_id = cluster.nodes[0].cluster_id.clone();
    let free_address = TcpListener::bind((cluster.host.as_str(), 0)).unwrap();
    cluster.kill_all();
    cluster.nodes[0].wipe();
    cluster.nodes[0].start(&[]).await.unwrap();
    let misled = Client::connect([&cluster.nodes[0].address]).await.unwrap();
    misled.put("meanwhile", "stray").await.unwrap();

    // A restart does not make the mistake an established cluster.
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    cluster.restart(&[1, 2]).await;
    cluster.nodes[0]
        .exited()
        .await
        .fails()
        .says(&old_id)
        .says("--join")
        .says("--listen");
    cluster.nodes[0]
        .start(&[])
        .await
        .unwrap_err()
        .fails()
        .says(&old_id)
        .says("--join");

    let mut aside = cluster.spare_node("n0");
    aside.address = free_address.local_addr().unwrap().to_string();
    drop(free_address);
    aside.start(&[]).await.unwrap();
    let rescuer = Client::connect([&aside.address]).await.unwrap();
    assert_eq!(
        rescuer.get("meanwhile").await.unwrap().unwrap().value,
        b"stray"
    );
    aside.wipe();

    let seed = cluster.nodes[1].address.clone();
    cluster.nodes[0]
        .start(&["--join", seed.as_str()])
        .await
        .unwrap();
    assert_eq!(cluster.healthy().await.cluster_id, old_id);
    assert_eq!(
        cluster
            .client()
            .await
            .get("before")
            .await
            .unwrap()
            .unwrap()
            .value,
        b"kept"
    );
}

#[tokio::test]
async fn the_only_other_member_stops_a_founder_that_lost_its_folder() {
    let mut cluster = Setup::nodes(2).start().await;
    let founder = &mut cluster.nodes[0];
    let address = founder.address.clone();
    founder.wipe();
    founder.launch(&["--listen", address.as_str(), "--name", "n0"]);
    founder
        .exited()
        .await
        .fails()
        .says("founded another cluster")
        .says("founding.json");

    // The message's way to keep the new cluster.
    fs::remove_file(founder.dir.join("founding.json")).unwrap();
    founder.start(&[]).await.unwrap();
    eventually("it is called again", async || {
        ensure(founder.log().contains("keeps calling"), founder.log())
    })
    .await;
    Client::connect([&address])
        .await
        .unwrap()
        .put("still", "here")
        .await
        .unwrap();
}

#[tokio::test]
async fn an_established_cluster_at_the_address_of_a_dead_node_keeps_serving() {
    let mut old = Setup::nodes(3).start().await;
    let mut moved = old.spare_node("moved");
    moved.start(&[]).await.unwrap();
    moved.stop().await;
    old.kill_all();
    moved.address.clone_from(&old.nodes[0].address);
    moved.start(&[]).await.unwrap();

    let mut joined = old.spare_node("joined");
    joined.address.clone_from(&old.nodes[1].address);
    joined.start(&[]).await.unwrap();
    let mut joiner = old.spare_node("joiner");
    joiner
        .start(&["--join", joined.address.as_str()])
        .await
        .unwrap();

    old.restart(&[2]).await;
    for node in [&moved, &joined] {
        eventually("the old cluster calls", async || {
            ensure(node.log().contains("keeps calling"), node.log())
        })
        .await;
        Client::connect([&node.address])
            .await
            .unwrap()
            .put("still", "here")
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn with_tls_only_a_node_certificate_stops_a_new_founder() {
    let mut cluster = Setup::nodes(1).secure().start().await;
    let address = cluster.nodes[0].address.clone();
    let admin = format!("Bearer {}", cluster.admin_token().unwrap());
    let claim = async |tls: Option<Tls>, authorization: &str, to: &str| {
        let mut request = tonic::Request::new(Greeting::default());
        for (name, value) in [
            ("withy-cluster", "00000000-0000-4000-8000-000000000001"),
            ("withy-protocol", "1"),
            ("withy-from", "2"),
            ("withy-to", to),
            ("authorization", authorization),
        ] {
            request.metadata_mut().insert(name, value.parse().unwrap());
        }
        PeerClient::new(open_channel(&address, tls.as_ref()).unwrap())
            .greet(request)
            .await
            .unwrap_err()
            .code()
    };
    let as_client = Tls::trusting(cluster.ca_cert()).ok();
    let as_node = Tls::of_node(cluster.path("certs")).ok();
    assert_eq!(claim(None, "", "1").await, Code::Unauthenticated);
    assert_eq!(
        claim(as_client.clone(), "", "1").await,
        Code::Unauthenticated
    );
    assert_eq!(claim(as_client, &admin, "1").await, Code::PermissionDenied);
    // As from a node of another cluster that has this address in its `--join`.
    assert_eq!(
        claim(as_node.clone(), "", "0").await,
        Code::FailedPrecondition
    );
    cluster.client().await.put("still", "here").await.unwrap();

    claim(as_node, "", "1").await;
    cluster.nodes[0].exited().await.fails().says("--join");
}
