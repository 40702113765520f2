//! Conditional writes, updates and batches.

use futures::future::join_all;
use withy_client::{Condition, Partitioning, Reason, Row, Scan, TableClient, Update, Value, Write};

use crate::harness::{Setup, assert_refused, create_table, on_both_engines, put_all, scan_values};

on_both_engines!(writes_do_what_they_say);

async fn writes_do_what_they_say(engine: &str) {
    let cluster = Setup::nodes(3).engine(engine).start().await;
    let columns = "id int, stock int, price decimal(4,2), label text";
    let items = create_table(
        &cluster.client().await,
        "items",
        columns,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    conditions_guard_writes(&items).await;
    updates_change_all_their_columns_or_none(&items).await;
    racing_writers_take_turns(&items).await;
    a_batch_has_a_result_for_each_write(&items).await;
    a_filter_picks_what_to_delete(&items).await;
}

fn item(id: i64, stock: i64) -> Row {
    Row::from([("id", Value::Int(id)), ("stock", Value::Int(stock))])
}

fn key(id: i64) -> Vec<Value> {
    vec![Value::Int(id)]
}

fn stock_of(row: Option<Row>) -> Option<i64> {
    row.map(|row| match row.get("stock") {
        Some(Value::Int(stock)) => *stock,
        _ => panic!("{row:?} has no stock"),
    })
}

async fn conditions_guard_writes(items: &TableClient) {
    assert_refused(
        items.put(item(1, 1), Condition::exists()).await,
        Reason::ConditionFailed,
        "",
    );
    let first = items
        .put(item(1, 1), Condition::absent())
        .await
        .unwrap()
        .version();
    assert_refused(
        items.put(item(1, 2), Condition::absent()).await,
        Reason::ConditionFailed,
        "",
    );
    let second = items
        .put(item(1, 3), Condition::version(first))
        .await
        .unwrap()
        .version();
    assert!(second > first);
    assert_refused(
        items.delete(key(1), Condition::version(first)).await,
        Reason::ConditionFailed,
        "",
    );

    let take_two = || {
        let enough = Condition::matches(vec!["stock >= 2".parse().unwrap()]);
        items.update(key(1), Update::default().plus("stock", -2), enough)
    };
    let third = take_two().await.unwrap().version();
    assert_refused(take_two().await, Reason::ConditionFailed, "");
    assert_eq!(stock_of(items.get(key(1)).await.unwrap()), Some(1));

    assert!(
        items
            .delete(key(1), Condition::version(third))
            .await
            .unwrap()
    );
    assert!(!items.delete(key(1), Condition::default()).await.unwrap());
    // A version is not used again after a delete.
    assert!(
        items
            .put(item(1, 1), Condition::absent())
            .await
            .unwrap()
            .version()
            > third
    );
}

async fn updates_change_all_their_columns_or_none(items: &TableClient) {
    let update = async |change: Update| items.update(key(2), change, Condition::default()).await;
    assert_refused(
        update(Update::default().plus("stock", 1)).await,
        Reason::RowNotFound,
        "",
    );
    items
        .put(item(2, i64::MAX - 1), Condition::default())
        .await
        .unwrap();

    let full = update(
        Update::default()
            .plus("stock", 1)
            .plus("price", "99.99")
            .set("label", "full"),
    )
    .await
    .unwrap();
    let cells: Vec<_> = full.values().iter().map(Value::to_string).collect();
    assert_eq!(cells, ["2", "9223372036854775807", "99.99", "full"]);

    assert_refused(
        update(Update::default().set("label", "over").plus("stock", 1)).await,
        Reason::Overflow,
        "int",
    );
    assert_refused(
        update(Update::default().plus("price", "0.01")).await,
        Reason::Overflow,
        "decimal",
    );
    assert_refused(
        update(Update::default().plus("label", 1)).await,
        Reason::InvalidArgument,
        "label",
    );
    assert_refused(
        update(Update::default().set("id", 3)).await,
        Reason::InvalidArgument,
        "key",
    );
    assert_eq!(items.get(key(2)).await.unwrap(), Some(full));

    let replaced = items.put(item(2, 0), Condition::default()).await.unwrap();
    assert_eq!(
        replaced.values(),
        [Value::Int(2), Value::Int(0), Value::Null, Value::Null]
    );
}

async fn racing_writers_take_turns(items: &TableClient) {
    let puts = join_all((0..32).map(|_| items.put(item(3, 0), Condition::absent()))).await;
    assert_eq!(puts.iter().flatten().count(), 1);

    let adds = (0..100).map(|_| {
        items.update(
            key(3),
            Update::default().plus("stock", 1),
            Condition::default(),
        )
    });
    let mut seen: Vec<_> = join_all(adds)
        .await
        .into_iter()
        .filter_map(|row| stock_of(Some(row.unwrap())))
        .collect();
    seen.sort_unstable();
    assert_eq!(seen, (1..=100).collect::<Vec<i64>>());
}

async fn a_batch_has_a_result_for_each_write(items: &TableClient) {
    let add = || Update::default().plus("stock", 5);
    let writes = vec![
        Write::Put(item(10, 1), Condition::default()),
        Write::Put(item(10, 2), Condition::absent()),
        Write::Update(key(10), add(), Condition::default()),
        Write::Update(key(11), add(), Condition::default()),
        Write::Put(
            Row::from([("id", Value::Int(12)), ("stock", Value::from("many"))]),
            Condition::default(),
        ),
        Write::Put(item(13, 1), Condition::default()),
        Write::Delete(key(13), Condition::default()),
        Write::Delete(key(14), Condition::default()),
        Write::Put(item(15, 9), Condition::default()),
    ];
    let results = items.batch_write(writes).await;
    let outcomes: Vec<_> = results
        .iter()
        .map(|result| match result {
            Ok(0) => "nothing",
            Ok(_) => "done",
            Err(error) => error.reason.name(),
        })
        .collect();
    assert_eq!(
        outcomes,
        [
            "done",
            "CONDITION_FAILED",
            "done",
            "ROW_NOT_FOUND",
            "INVALID_ARGUMENT",
            "done",
            "done",
            "nothing",
            "done"
        ]
    );

    let rows = items
        .batch_get([15, 11, 10, 12, 13, 15].map(key).to_vec())
        .await
        .unwrap();
    assert_eq!(rows[2].as_ref().map(Row::version), results[2].clone().ok());
    assert_eq!(
        rows.into_iter().map(stock_of).collect::<Vec<_>>(),
        [Some(9), None, Some(6), None, None, Some(9)]
    );
}

async fn a_filter_picks_what_to_delete(items: &TableClient) {
    put_all(items, (1_000..4_000).map(|id| item(id, id % 4))).await;
    let theirs = Scan::default().from(1_000);
    assert_eq!(
        items
            .delete_matching(theirs.clone().filter("stock > 0".parse().unwrap()))
            .await
            .unwrap(),
        2_250
    );
    let left: Vec<_> = scan_values(items, theirs)
        .await
        .into_iter()
        .map(|row| row[0].clone())
        .collect();
    assert_eq!(
        left,
        (1_000..4_000)
            .step_by(4)
            .map(Value::Int)
            .collect::<Vec<_>>()
    );
    assert_eq!(stock_of(items.get(key(15)).await.unwrap()), Some(9));
}
