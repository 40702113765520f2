//! A node goes on serving while clients leave large replies unread, or open very many connections.

use futures::future::join_all;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};
use withy_client::{Client, Reason};
use withy_proto::error_of;
use withy_proto::v1::txn_request::{Operation, operation::Kind};
use withy_proto::v1::{self, kv_client::KvClient};

use crate::harness::{Cluster, Setup, ensure, eventually};

const VALUE_BYTES: usize = 1 << 20;
const ROWS: usize = 6;

async fn small_node() -> (Cluster, Client) {
    let cluster = Setup::nodes(1)
        .flag("--memory", "64MiB")
        .flag("--partitions", "1")
        .start()
        .await;
    let client = cluster.client().await;
    for number in 0..ROWS {
        client
            .put(&number.to_string(), vec![number as u8; VALUE_BYTES])
            .await
            .unwrap();
    }
    (cluster, client)
}

/// A connection that takes next to nothing until it is read.
async fn narrow(cluster: &Cluster) -> KvClient<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{}", cluster.nodes[0].address)).unwrap();
    KvClient::new(
        endpoint
            .initial_stream_window_size(16 << 10)
            .connect()
            .await
            .unwrap(),
    )
}

async fn count_rows(mut pages: Streaming<v1::ScanResponse>) -> Result<usize, Status> {
    let mut rows = 0;
    while let Some(page) = pages.message().await? {
        rows += page.rows.len();
    }
    Ok(rows)
}

/// Together their first pages are several times what the node keeps for readers.
async fn abandon_scans(cluster: &Cluster) -> Vec<Streaming<v1::ScanResponse>> {
    let mut scans = Vec::new();
    for _ in 0..50 {
        let mut kv = narrow(cluster).await;
        let open = async || {
            Ok(kv
                .stream_scan(v1::ScanRequest::default())
                .await?
                .into_inner())
        };
        scans.push(eventually("a scan is admitted", open).await);
    }
    scans
}

#[tokio::test]
async fn unread_pages_make_way_for_a_reader_and_end_in_an_error() {
    let (cluster, client) = small_node().await;
    let scans = abandon_scans(&cluster).await;
    client.put("0", "small").await.unwrap();
    let mut kv = cluster.nodes[0].kv().await;
    eventually("a scan that is read is served", async || {
        let rows = count_rows(
            kv.stream_scan(v1::ScanRequest::default())
                .await?
                .into_inner(),
        )
        .await?;
        assert_eq!(rows, ROWS);
        Ok(())
    })
    .await;

    let mut whole = 0;
    for scan in scans {
        match count_rows(scan).await {
            Ok(rows) => {
                assert_eq!(rows, ROWS);
                whole += 1;
            }
            // gRPC has clients say INTERNAL of a message that stops short, whatever status follows
            // it.
            Err(status) => assert!(
                matches!(status.code(), Code::ResourceExhausted | Code::Internal),
                "{status:?}"
            ),
        }
    }
    // 32 MiB hold so many first pages.
    assert!(whole <= 16, "{whole} scans were kept");
}

#[tokio::test]
async fn a_write_whose_reply_finds_no_room_is_never_reported_as_not_applied() {
    let (cluster, _) = small_node().await;
    let mut kv = cluster.nodes[0].kv().await;
    let mut scans = Vec::new();
    let get = |key: &str| {
        Kind::Get(v1::GetRequest {
            key: key.into(),
            ..Default::default()
        })
    };
    let put = Kind::Put(v1::PutRequest {
        key: "new".into(),
        value: "1".into(),
        ..Default::default()
    });
    let operations = [get("0"), get("1"), get("2"), put]
        .map(|kind| Operation { kind: Some(kind) })
        .into();
    let request = v1::TxnRequest {
        operations,
        ..Default::default()
    };
    let cut = eventually("a reply is cut off", async || {
        scans = abandon_scans(&cluster).await;
        let status = kv
            .txn(request.clone())
            .await
            .err()
            .ok_or("it was delivered")?;
        ensure(status.message().contains("unread"), &status).map(|()| status)
    });
    assert_eq!(error_of(&cut.await).unwrap().reason, Reason::OutcomeUnknown);
}

#[tokio::test]
async fn a_thousand_connections_are_all_served() {
    let (cluster, client) = small_node().await;
    client.put("small", "value").await.unwrap();
    let mut connections = Vec::new();
    for _ in 0..1_000 {
        connections.push(cluster.nodes[0].kv().await);
    }
    let request = v1::GetRequest {
        key: "small".into(),
        ..Default::default()
    };
    for found in join_all(connections.iter_mut().map(|kv| kv.get(request.clone()))).await {
        assert_eq!(found.unwrap().into_inner().value, b"value");
    }
}
