//! The status page in a real browser.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use withy_client::{IndexKind, IndexSpec, Partitioning};

use super::browser::{Browser, REBOUND};
use crate::harness::{Hold, Setup, WorkerPool, create_items};

const MARKUP: &str = "<img/src=x/onerror=top.ran=1>";
const COLOURS: &str =
    "new Set([...document.querySelectorAll('#map i')].map((it) => it.style.background)).size";

#[tokio::test]
#[cfg_attr(not(has_tools), ignore = "needs WITHY_TOOLS")]
async fn the_page_follows_the_cluster_and_shows_names_as_text() {
    let mut cluster = Setup::nodes(2)
        .faults()
        .flag("--http", "HOST:0")
        .flag("--partitions", "12")
        .start()
        .await;
    cluster.add_node(&["--zone", MARKUP]).await;
    let client = cluster.client().await;
    let mut browser = Browser::start(&cluster.host).await;
    browser
        .open(&format!("http://{}/", cluster.nodes[0].http))
        .await;
    browser.shows("#verdict", "Healthy, can lose 1 node").await;
    browser.shows("#nodes", MARKUP).await;
    assert_eq!(
        browser
            .evaluate("document.querySelectorAll('#map i:not(.range)').length")
            .await,
        12
    );

    create_items(&client, MARKUP, Partitioning::Hash(Vec::new()), 1_234).await;
    browser
        .shows("#tables", &format!("{MARKUP}hash01,234"))
        .await;
    let hold = Hold::at("build-start", &cluster.nodes);
    client
        .create_index(IndexSpec::new(MARKUP, MARKUP, &["size"], IndexKind::Local))
        .await
        .unwrap();
    browser
        .shows("#jobs", &format!("Building index {MARKUP}"))
        .await;
    drop(hold);
    browser.shows("#jobs", "No rebalance or index build").await;

    let pool = WorkerPool::default();
    let watch = async {
        browser.shows("#keys", &format!("kv{MARKUP}")).await;
        browser
            .evaluate("document.querySelector('input[value=load]').click()")
            .await;
        browser.shows("#legend", "rows/s").await;
        assert!(browser.evaluate(COLOURS).await.as_u64() > Some(1));
    };
    pool.during(
        pool.repeat(async || drop(client.put(MARKUP, "hot").await)),
        watch,
    )
    .await;
    let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
    assert_eq!(
        browser
            .evaluate(&format!(
                "[document.images.length, 'ran' in top, {foreign}]"
            ))
            .await,
        json!([0, false, 0])
    );

    cluster.nodes[2].kill();
    browser.shows("#problems", "n2 is down").await;
    cluster.nodes[0].kill();
    browser.shows("#verdict", "No news").await;
    cluster.restart(&[0, 2]).await;
    browser.shows("#verdict", "Healthy").await;
}

#[tokio::test]
#[cfg_attr(not(has_tools), ignore = "needs WITHY_TOOLS")]
async fn a_page_of_another_origin_cannot_read_it() {
    let cluster = Setup::nodes(1).flag("--http", "HOST:0").start().await;
    let site = TcpListener::bind((cluster.host.as_str(), 0)).await.unwrap();
    let http = &cluster.nodes[0].http;
    let url = format!("http://{}/", site.local_addr().unwrap());
    let mut browser = Browser::start(&cluster.host).await;
    tokio::spawn(async move {
        while let Ok((mut visitor, _)) = site.accept().await {
            tokio::spawn(async move {
                if visitor.read(&mut [0; 8 << 10]).await.is_ok() {
                    visitor
                        .write_all(
                            b"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<p>elsewhere",
                        )
                        .await
                        .ok();
                }
            });
        }
    });
    let fetch = |url: &str| format!("fetch('{url}').then(() => 'read', () => 'refused')");
    browser.open(&url).await;
    browser.shows("p", "elsewhere").await;
    assert_eq!(browser.evaluate(&fetch(&url)).await, "read");
    for path in ["/", "/page.json", "/metrics"] {
        assert_eq!(
            browser
                .evaluate(&fetch(&format!("http://{http}{path}")))
                .await,
            "refused"
        );
    }
    browser
        .open(&format!(
            "http://{}/page.json",
            http.replace(&cluster.host, REBOUND)
        ))
        .await;
    browser
        .shows("body", "answers only to its IP address")
        .await;
}

#[cfg(feature = "sql")]
#[tokio::test]
#[cfg_attr(not(has_tools), ignore = "needs WITHY_TOOLS")]
async fn the_page_lists_a_runaway_join_of_another_node_until_it_is_cancelled() {
    use crate::query::running::{RUNAWAY, RUNAWAY_ROWS};

    let cluster = Setup::nodes(2).flag("--http", "HOST:0").start().await;
    let client = cluster.client().await;
    create_items(
        &client,
        "items",
        Partitioning::Hash(Vec::new()),
        RUNAWAY_ROWS,
    )
    .await;
    let statement = format!("{RUNAWAY} -- {MARKUP}");
    let runaway = cluster
        .command(&format!("sql '{statement}'"))
        .spawn()
        .unwrap();
    let query = crate::harness::eventually("it has run for a second", async || {
        let running = client.queries().await?.running;
        Ok(running
            .into_iter()
            .find(|it| it.age.as_secs() >= 1)
            .ok_or("it has not")?)
    })
    .await;
    let other = cluster
        .nodes
        .iter()
        .find(|it| it.name != query.node)
        .unwrap();
    let mut browser = Browser::start(&cluster.host).await;
    browser.open(&format!("http://{}/", other.http)).await;
    browser.shows("#running", &statement).await;
    browser.shows("#running", &query.id).await;
    cluster
        .run(&format!(
            "--endpoints {} query cancel {}",
            other.address, query.id
        ))
        .await
        .exits(0);
    crate::harness::Output::of(runaway, b"")
        .await
        .fails()
        .says("cancelled");
    browser.shows("#slowest", &statement).await;
    assert_eq!(
        browser
            .evaluate("[document.images.length, 'ran' in top]")
            .await,
        json!([0, false])
    );
}
