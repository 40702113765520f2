//! Metrics and probes follow what happens to the cluster.

use std::collections::BTreeMap;

use reqwest::StatusCode;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use withy_proto::v1::{GetRequest, PutRequest, ScanRequest};

use super::get;
use crate::harness::{Node, Setup, ensure, eventually};

type Samples = BTreeMap<String, f64>;

pub async fn scrape(node: &Node) -> Samples {
    let text = get(node, "/metrics")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(text.ends_with("# EOF\n"));
    let samples = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap());
    samples
        .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
        .collect()
}

async fn probe(node: &Node, path: &str) -> StatusCode {
    get(node, path).send().await.unwrap().status()
}

#[tokio::test]
async fn metrics_count_requests_and_show_a_node_that_falls_behind() {
    let mut cluster = Setup::nodes(2)
        .flag("--http", "HOST:0")
        .flag("--partitions", "6")
        .start()
        .await;
    let mut odd = cluster.spare_node(r#"n"2\"#);
    odd.start(&["--join", &cluster.nodes[0].address])
        .await
        .unwrap();
    cluster.nodes.push(odd);
    cluster.healthy().await;
    let mut kv = cluster.nodes[0].kv().await;
    for key in ["a", "b", "c"] {
        kv.put(PutRequest {
            key: key.into(),
            ..Default::default()
        })
        .await
        .unwrap();
    }
    kv.get(GetRequest {
        key: "missing".into(),
        ..Default::default()
    })
    .await
    .unwrap_err();
    let samples = scrape(&cluster.nodes[0]).await;
    assert_eq!(
        samples[r#"withy_requests_total{method="Kv/Put",code="OK"}"#],
        3.0
    );
    assert_eq!(
        samples[r#"withy_requests_total{method="Kv/Get",code="NOT_FOUND"}"#],
        1.0
    );
    assert_eq!(
        samples[r#"withy_request_duration_seconds_count{method="Kv/Put"}"#],
        3.0
    );
    assert_eq!(samples[r#"withy_cluster_nodes{state="up"}"#], 3.0);
    assert!(
        ["withy_disk_spare_bytes", "withy_raft_log_bytes"]
            .iter()
            .all(|name| samples[*name] > 0.0),
        "{samples:?}"
    );
    #[cfg(feature = "sql")]
    assert_eq!(samples["withy_queries"], 0.0);
    let manual = include_str!("../../docs/monitoring.md");
    for name in samples
        .keys()
        .map(|sample| sample.split('{').next().unwrap())
    {
        let family = ["_bucket", "_count", "_sum"]
            .iter()
            .fold(name, |name, end| name.trim_end_matches(end));
        assert!(
            manual.contains(&format!("`{family}`")),
            "the manual lacks {family}"
        );
    }

    cluster.nodes[2].kill();
    let client = cluster.client().await;
    eventually("the dead node lags", async || {
        client
            .put(&rand::random::<u64>().to_string(), "more")
            .await?;
        let samples = scrape(&cluster.nodes[0]).await;
        let is_lag = |name: &str| {
            name.starts_with("withy_raft_follower_lag") && name.ends_with(r#"follower="n\"2\\"}"#)
        };
        let lags = samples
            .iter()
            .any(|(name, entries)| is_lag(name) && *entries > 1.0);
        ensure(
            lags && samples["withy_cluster_healthy"] == 0.0
                && samples["withy_cluster_can_lose_nodes"] == 0.0,
            &samples,
        )
    })
    .await;

    let expect = async |node: &Node, wanted| {
        eventually("readiness follows", async || {
            ensure(probe(node, "/readyz").await == wanted, wanted)
        })
        .await;
        assert_eq!(probe(node, "/livez").await, StatusCode::OK);
    };
    expect(&cluster.nodes[0], StatusCode::OK).await;
    cluster.nodes[1].kill();
    expect(&cluster.nodes[0], StatusCode::SERVICE_UNAVAILABLE).await;
    cluster.restart(&[1]).await;
    expect(&cluster.nodes[1], StatusCode::OK).await;
}

#[tokio::test]
async fn a_stream_is_counted_by_how_it_ends() {
    let cluster = Setup::nodes(1).flag("--http", "HOST:0").start().await;
    let node = &cluster.nodes[0];
    let count = async |method: &str, code: &str| {
        let name = format!(r#"withy_requests_total{{method="{method}",code="{code}"}}"#);
        scrape(node).await.get(&name).copied()
    };
    let scan = |table: &str| ScanRequest {
        table: table.to_owned(),
        ..Default::default()
    };
    let mut kv = node.kv().await;

    let mut failing = kv.stream_scan(scan("missing")).await.unwrap().into_inner();
    assert_eq!(failing.message().await.unwrap_err().code(), Code::NotFound);
    assert_eq!(count("Kv/StreamScan", "NOT_FOUND").await, Some(1.0));
    assert_eq!(count("Kv/StreamScan", "OK").await, None);

    let mut whole = kv.stream_scan(scan("kv")).await.unwrap().into_inner();
    while whole.message().await.unwrap().is_some() {}
    assert_eq!(count("Kv/StreamScan", "OK").await, Some(1.0));
    assert_eq!(count("Kv/StreamScan", "CANCELLED").await, None);

    let mut health = HealthClient::new(node.channel().await);
    let mut endless = health
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    endless.message().await.unwrap().unwrap();
    drop(endless);
    eventually("the abandoned stream is counted", async || {
        let cancelled = count("Health/Watch", "CANCELLED").await;
        ensure(cancelled == Some(1.0), cancelled)
    })
    .await;
    assert_eq!(count("Health/Watch", "OK").await, None);
}

#[tokio::test]
async fn without_tokens_a_browser_gets_nothing_for_another_site() {
    let cluster = Setup::nodes(1).flag("--http", "HOST:0").start().await;
    let node = &cluster.nodes[0];
    for (header, value) in [
        ("host", "site.example:7480"),
        ("origin", "http://site.example"),
        ("origin", "null"),
    ] {
        assert_eq!(
            get(node, "/page.json")
                .header(header, value)
                .send()
                .await
                .unwrap()
                .status(),
            StatusCode::FORBIDDEN
        );
    }
    assert_eq!(
        get(node, "/page.json")
            .header("host", "localhost:1")
            .send()
            .await
            .unwrap()
            .status(),
        StatusCode::OK
    );

    // A page may post anything to any address, but only in HTTP/1 unless there is TLS.
    let put = b"\0\0\0\0\x03\x0a\x01k".as_slice();
    let web = reqwest::Client::builder().no_proxy().build().unwrap();
    for address in [&node.address, &node.http] {
        web.post(format!("http://{address}/withy.v1.Kv/Put"))
            .body(put)
            .send()
            .await
            .ok();
    }
    assert_eq!(cluster.client().await.get("k").await, Ok(None));
    cluster
        .spare_node("exposed")
        .start(&["--http", "0.0.0.0:0"])
        .await
        .unwrap_err()
        .exits(2)
        .says("--certs-dir");
}
