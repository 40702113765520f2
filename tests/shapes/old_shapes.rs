//! Clients that hold a table's old shape go on unharmed, or are told what has changed.

use futures::{StreamExt, TryStreamExt};
use withy_client::{Alteration, Condition, Reason, Row, Scan, Txn, Update, Value, Watch};

use super::{HASHED, in_ranges, rename_column};
use crate::harness::{
    Setup, WorkerPool, add_one, alter, assert_refused, create_counter, create_items, index_sizes,
    item, key, new_key, put_all, retype, send_until_answered, total_of,
};
use crate::live::time::patiently;

#[tokio::test]
async fn a_key_of_the_old_shape_never_finds_another_row() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    let old = create_items(&client, "items", HASHED, 0).await;
    put_all(&old, [item(1, 2), item(2, 1)]).await;
    let new = alter(&cluster.client().await, "items", [new_key(&["size"])])
        .await
        .unwrap();

    let any = Condition::default;
    let add = || Update::default().plus("id", 10);
    for outcome in [
        old.get(key(1)).await.map(drop),
        old.batch_get(vec![key(1)]).await.map(drop),
        old.update(key(1), add(), any()).await.map(drop),
        old.delete(key(1), any()).await.map(drop),
        old.count(Scan::default().equal(1)).await.map(drop),
        old.delete_matching(Scan::default().equal(1))
            .await
            .map(drop),
        old.watch(Watch::default().equal(1)).await.map(drop),
        client
            .txn(Txn::default().delete("items", key(1)))
            .await
            .map(drop),
    ] {
        assert_refused(outcome, Reason::TableChanged, "key");
    }
    // These name their columns.
    old.put(item(3, 3), any()).await.unwrap();
    assert_eq!(old.count(Scan::default()).await.unwrap(), 3);
    assert_eq!(
        new.get(key(1)).await.unwrap().unwrap().values(),
        item(2, 1).values()
    );
}

#[tokio::test]
async fn a_request_that_is_sent_again_after_the_swap_counts_once() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    let counter = create_counter(&client).await;
    let first = send_until_answered(&cluster.nodes[0], &add_one(1)).await;
    for change in [
        in_ranges(&[1]),
        Alteration::SetPartitioning(HASHED),
        rename_column("total", "sum"),
    ] {
        let is_renamed = matches!(change, Alteration::RenameColumn { .. });
        alter(&client, "counter", [change]).await.unwrap();
        if is_renamed {
            alter(&client, "counter", [rename_column("sum", "total")])
                .await
                .unwrap();
        }
        assert_eq!(
            send_until_answered(&cluster.nodes[1], &add_one(1)).await,
            first
        );
    }
    assert_eq!(total_of(&counter).await, Value::Int(1));
}

#[tokio::test]
async fn a_snapshot_and_a_scan_see_one_shape_or_are_told() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, 100).await;
    let paged = || {
        let mut scan = Scan::default();
        scan.page_size = Some(10);
        scan
    };
    let expected = Vec::from_iter((0..100).map(|id| item(id, id % 10).into_values()));

    let snapshot = table.snapshot().await.unwrap();
    let mut begun = table.scan(paged());
    let first = begun.next().await.unwrap().unwrap();
    let new = alter(&client, "items", [retype("size text"), in_ranges(&[50])])
        .await
        .unwrap();
    let mut rows = vec![first.into_values()];
    rows.extend(
        begun
            .map_ok(Row::into_values)
            .try_collect::<Vec<_>>()
            .await
            .unwrap(),
    );
    assert_eq!(rows, expected);
    new.put(item(0, "later"), Condition::default())
        .await
        .unwrap();
    let then = table.scan(paged().at(&snapshot)).map_ok(Row::into_values);
    assert_eq!(then.try_collect::<Vec<_>>().await.unwrap(), expected);

    let snapshot = new.snapshot().await.unwrap();
    let mut begun = new.scan(paged());
    begun.next().await.unwrap().unwrap();
    let trade = [
        rename_column("size", "x"),
        rename_column("note", "size"),
        rename_column("x", "note"),
    ];
    alter(&client, "items", trade).await.unwrap();
    assert_refused(
        begun.try_collect::<Vec<_>>().await,
        Reason::TableChanged,
        "items",
    );
    assert_refused(
        new.count(paged().at(&snapshot)).await,
        Reason::TableChanged,
        "items",
    );
}

#[tokio::test]
async fn a_watch_follows_a_rename_and_ends_at_a_swap() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, 0).await;
    let mut watcher = table.watch(Watch::default()).await.unwrap();
    let renamed = alter(&client, "items", [rename_column("note", "memo")])
        .await
        .unwrap();
    let row = Row::from([("id", Value::Int(1)), ("memo", "hi".into())]);
    let version = renamed
        .put(row, Condition::default())
        .await
        .unwrap()
        .version();
    let change = patiently(watcher.next_change()).await.unwrap();
    alter(&client, "items", [in_ranges(&[])]).await.unwrap();
    assert_eq!(change.version, version);
    assert_eq!(change.row.unwrap().get("memo"), Some(&Value::from("hi")));
    assert_refused(
        patiently(watcher.next_change()).await,
        Reason::TableChanged,
        "items",
    );

    let mut watcher = table.watch(Watch::default()).await.unwrap();
    table.delete(key(1), Condition::default()).await.unwrap();
    assert_eq!(patiently(watcher.next_change()).await.unwrap().row, None);
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn an_open_transaction_sees_one_shape_or_fails_whole() {
    use withy_client::Sql;

    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    for change in [
        retype("size text"),
        rename_column("size", "width"),
        Alteration::DropColumn("note".to_owned()),
    ] {
        println!("-- {change}");
        create_items(&client, "items", HASHED, 3).await;
        let mut session = client.session();
        for step in [
            "begin",
            "select * from items",
            "update items set size = 50 where id = 1",
        ] {
            session.sql(Sql::new(step)).await.unwrap();
        }
        let table = alter(&client, "items", [change]).await.unwrap();
        let before = super::lines(&table).await;
        assert_refused(
            session.sql(Sql::new("commit")).await,
            Reason::SerializationFailure,
            "definition has changed",
        );
        assert_eq!(super::lines(&table).await, before);
        client.drop_table("items").await.unwrap();
    }
}

#[tokio::test]
async fn a_swap_ends_no_snapshot_and_no_lookup_by_a_new_handle() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let quiet = create_items(&client, "quiet", HASHED, 60).await;
    create_items(&client, "items", HASHED, 10).await;
    index_sizes(&client, "items").await;
    let pool = WorkerPool::default();
    let reading = pool.repeat(async || {
        for _ in 0..20 {
            client.index("items_hash").await.unwrap();
            #[cfg(feature = "sql")]
            assert_eq!(
                crate::query::answer::lines_of(&client, "select sum(size) from quiet").await,
                ["270"]
            );
        }
        let snapshot = quiet.snapshot().await.unwrap();
        assert_eq!(quiet.count(Scan::default().at(&snapshot)).await, Ok(60));
        snapshot.close().await.unwrap();
    });
    let swapping = async {
        for change in [in_ranges(&[5]), Alteration::SetPartitioning(HASHED)]
            .iter()
            .cycle()
            .take(12)
        {
            let table = alter(&client, "items", [change.clone()]).await.unwrap();
            table.put(item(1, 1), Condition::default()).await.unwrap();
        }
    };
    pool.during(reading, swapping).await;
}
