//! A backup keeps each row's expiry, and each table's time to live and chosen history.

use std::time::Duration;

use withy_client::{Condition, History, Partitioning, Scan, TableUpdate, Update, Watch};

use crate::harness::{Setup, create_items, item, key};
use crate::live::time::{HOUR, now_micros, until_passed};

#[tokio::test]
async fn a_restore_keeps_expiries_times_to_live_and_chosen_histories() {
    let always = Condition::default;
    let (source, target) = tokio::join!(
        Box::pin(Setup::nodes(1).start()),
        Box::pin(Setup::nodes(1).start())
    );
    let client = source.client().await;
    let items = create_items(&client, "items", Partitioning::Hash(Vec::new()), 2).await;
    let watched = create_items(&client, "watched", Partitioning::Replicated, 1).await;
    drop(watched.watch(Watch::default()).await.unwrap());
    client.put("lasting", "on").await.unwrap();
    let history = History::Kept(2 * HOUR);
    for name in ["items", "kv"] {
        let settings = TableUpdate::default().ttl(HOUR).history(history);
        client.set_table(name, settings).await.unwrap();
    }
    let hourly = items.put(item(2, 2), always()).await.unwrap().expiry();
    client.put("hourly", "on").await.unwrap();
    let hourly_value = client.get("hourly").await.unwrap().unwrap().expiry;
    assert!(hourly.is_some() && hourly_value.is_some());
    let shorten = Update::default().ttl(Duration::from_secs(1));
    let brief = items.update(key(1), shorten, always()).await.unwrap();
    source.run("backup saved").await.exits(0);

    until_passed(brief.expiry().unwrap_or_else(now_micros)).await;
    let restore = format!("restore {}", source.path("saved").display());
    target.run(&restore).await.exits(0);
    let client = target.client().await;
    let items = client.table("items").await.unwrap();
    assert_eq!(items.count(Scan::default()).await, Ok(2));
    // A row that never expired does not get the time to live of its table.
    for (id, expiry) in [(0, None), (2, hourly)] {
        let row = items.get(key(id)).await.unwrap().unwrap();
        assert_eq!(row.expiry(), expiry, "row {id}");
    }
    for (name, expiry) in [("lasting", None), ("hourly", hourly_value)] {
        let entry = client.get(name).await.unwrap().unwrap();
        assert_eq!(entry.expiry, expiry, "{name}");
    }
    for name in ["items", "kv"] {
        let table = client.fetch_table(name).await.unwrap();
        assert_eq!(table.definition().spec().ttl, Some(HOUR), "{name}");
        assert_eq!(table.definition().spec().history, history, "{name}");
    }
    let watched = client.table("watched").await.unwrap();
    assert_eq!(watched.definition().spec().history, History::Auto);
}
