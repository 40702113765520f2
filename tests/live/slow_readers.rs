//! A reader that stalls holds up no writer, shows as lagging, and catches up from history.

use serde_json::Value as Json;
use withy_client::{Value, Watch};

use super::{hashed, next_changes};
use crate::harness::{Cluster, Setup, ensure, eventually, fill, filler, int_in, put_all};
use crate::web::get;
use crate::web::metrics::scrape;

/// About twice what a node's feed holds.
const ROWS: i64 = 16_000;

#[tokio::test]
async fn a_reader_that_stalls_past_the_feed_gets_everything_and_its_lag_shows() {
    let cluster = Setup::nodes(1).flag("--http", "HOST:0").start().await;
    let client = cluster.client().await;
    let table = fill(&client, "filled", hashed(), 1).await;
    let mut stalled = table.watch(Watch::default()).await.unwrap();
    let mut brisk = table.watch(Watch::default()).await.unwrap();
    put_all(&table, (0..ROWS).map(filler)).await;
    // Once this one has all, the feed has moved past the other.
    let expected = next_changes(&mut brisk, ROWS as usize).await;
    drop(brisk);
    check_reports(&cluster).await;

    let changes = next_changes(&mut stalled, ROWS as usize).await;
    assert!(changes == expected, "the two readers got different changes");
    let mut rows: Vec<_> = changes.into_iter().filter_map(|it| it.row).collect();
    rows.sort_by_key(|row| int_in(row, "id"));
    let values: Vec<Vec<Value>> = rows.into_iter().map(|it| it.into_values()).collect();
    let written = (0..ROWS).map(|id| filler(id).into_values());
    assert!(values.into_iter().eq(written), "a row is missing or wrong");
    eventually("the lag is gone", async || {
        let histories = client.histories().await?;
        let lags: Vec<u64> = histories[0].watches.iter().map(|it| it.lag_ms).collect();
        ensure(lags == [0], &histories)
    })
    .await;
}

/// Waits until the command, the status page and the metrics show the history and one late watch.
async fn check_reports(cluster: &Cluster) {
    let node = &cluster.nodes[0];
    let least_bytes = ROWS as u64 * 1_000;
    let shows = |report: &Json, size: &str| {
        let watch = &report["watches"][0];
        let is_late = watch["node"] == "n0" && watch["lag_ms"].as_u64() > Some(0);
        let has_size = report[size].as_u64() > Some(least_bytes);
        ensure(is_late && has_size && report["watch_count"] == 1, report)
    };
    eventually("the command shows the lag", async || {
        let described = cluster.report("table describe filled").await;
        assert_eq!(described["history_mode"], "watched");
        shows(&described, "history_bytes")
    })
    .await;
    let text = cluster.run("table describe filled").await.exits(0).text();
    assert!(text.contains("and has 1 watch"), "{text}");

    eventually("the page shows the lag", async || {
        let body = get(node, "/page.json").send().await?.text().await?;
        let page: Json = serde_json::from_str(&body)?;
        ensure(page["histories"][0]["table"] == "filled", &page)?;
        shows(&page["histories"][0], "bytes")
    })
    .await;

    let samples = scrape(node).await;
    assert!(samples[r#"withy_history_bytes{table="filled"}"#] > least_bytes as f64);
    assert_eq!(samples[r#"withy_watches{table="filled"}"#], 1.0);
    let lag = r#"withy_watch_lag_milliseconds{table="filled",watch="#;
    let is_late = |(name, ms): (&String, &f64)| name.starts_with(lag) && *ms > 0.0;
    assert!(samples.iter().any(is_late), "{samples:?}");
    let manual = include_str!("../../docs/monitoring.md");
    for name in ["history_bytes", "watches", "watch_lag_milliseconds"] {
        let family = format!("`withy_{name}`");
        assert!(manual.contains(&family), "the manual lacks {family}");
    }
}
