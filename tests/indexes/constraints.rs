//! The rules of indexes: what a unique index enforces, which definitions and lookups are refused,
//! and where entries are stored.

use futures::TryStreamExt;
use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, Txn, Update, Value,
    Write,
};
use withy_model::limits::KEY_BYTES;

use crate::harness::{
    INDEX_KINDS, SIZES, Setup, assert_refused, build_index, check_lookups, create_items,
    create_table, ensure, eventually, find_values, in_one_group_and_several, index_sizes, item,
    key, put_all, scan_values, stored_size,
};

in_one_group_and_several!(a_unique_index_refuses_a_second_row_by_every_path);

fn resize(size: i64) -> Update {
    Update::default().set("size", size)
}

async fn a_unique_index_refuses_a_second_row_by_every_path(setup: impl Fn(usize) -> Setup) {
    const TAKEN: i64 = 4_711;
    let cluster = setup(1).start().await;
    let client = cluster.client().await;
    let always = Condition::default;
    for (name, kind) in INDEX_KINDS {
        // Only a table with no partition columns can have a local index that is unique on another
        // column.
        let layout = if kind == IndexKind::Local {
            Partitioning::Replicated
        } else {
            Partitioning::Hash(Vec::new())
        };
        let table = create_items(&client, name, layout, SIZES).await;
        let index = format!("one_{name}");
        build_index(
            &client,
            IndexSpec::new(&index, name, &["size"], kind).unique(),
        )
        .await
        .unwrap();
        // A row does not collide with itself, nor NULL with NULL.
        put_all(
            &table,
            [
                item(0, TAKEN),
                item(0, TAKEN),
                item(20, Value::Null),
                item(21, Value::Null),
            ],
        )
        .await;
        let before = scan_values(&table, Scan::default()).await;

        let in_txn = Txn::default()
            .delete(name, key(2))
            .put(name, item(30, TAKEN));
        for refused in [
            table.put(item(30, TAKEN), always()).await.map(drop),
            table
                .update(key(1), resize(TAKEN), always())
                .await
                .map(drop),
            table
                .batch_write(vec![Write::Put(item(30, TAKEN), always())])
                .await
                .remove(0)
                .map(drop),
            client.txn(in_txn).await.map(drop),
        ] {
            assert_refused(refused.clone(), Reason::UniqueViolation, &index);
            assert_refused(refused, Reason::UniqueViolation, "4711");
        }
        let twins = Txn::default()
            .put(name, item(30, 50))
            .put(name, item(31, 50));
        assert_refused(client.txn(twins).await, Reason::UniqueViolation, &index);
        assert_eq!(scan_values(&table, Scan::default()).await, before);

        let batch = (30..38)
            .map(|id| Write::Put(item(id, 50), always()))
            .collect();
        assert_eq!(
            table.batch_write(batch).await.iter().flatten().count(),
            1,
            "{name}"
        );

        for other in 2..SIZES {
            let swap = Txn::default().update(name, key(1), resize(other)).update(
                name,
                key(other),
                resize(other - 1),
            );
            assert!(client.txn(swap).await.unwrap().committed);
        }
        assert_eq!(
            (stored_size(&table, 1).await, stored_size(&table, 2).await),
            (Some(SIZES - 1), Some(1))
        );

        table.delete(key(0), always()).await.unwrap();
        table.put(item(40, TAKEN), always()).await.unwrap();
        check_lookups(&client, name, (0..SIZES).chain([50, TAKEN])).await;
    }
    cluster.intents_resolved().await;
    cluster.verified().await;
}

#[tokio::test]
async fn a_unique_local_index_needs_the_partition_columns() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let by_region = Partitioning::Hash(vec!["region".to_owned()]);
    let table = create_table(
        &client,
        "seats",
        "region int, id int, seat int",
        &["region", "id"],
        by_region,
    )
    .await;
    let unique =
        |columns: &[&str]| IndexSpec::new("by_seat", "seats", columns, IndexKind::Local).unique();
    assert_refused(
        build_index(&client, unique(&["seat"])).await,
        Reason::InvalidArgument,
        "--global",
    );
    build_index(&client, unique(&["region", "seat"]))
        .await
        .unwrap();

    let row = |region, id| {
        Row::from([
            ("region", Value::Int(region)),
            ("id", Value::Int(id)),
            ("seat", Value::Int(7)),
        ])
    };
    put_all(&table, [row(1, 1), row(2, 1)]).await;
    assert_refused(
        table.put(row(1, 2), Condition::default()).await,
        Reason::UniqueViolation,
        "by_seat",
    );
    assert_eq!(
        read_partitions(&client, "by_seat", Scan::default().equal(1)).await,
        (1, 1)
    );
}

#[tokio::test]
async fn what_an_index_cannot_do_is_refused() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Hash(Vec::new()), SIZES).await;
    let noted = |id, bytes| {
        Row::from([
            ("id", Value::Int(id)),
            ("note", Value::Text("n".repeat(bytes))),
        ])
    };
    for (word, kind) in INDEX_KINDS {
        let spec = IndexSpec::new(word, "items", &["note"], kind);
        build_index(&client, spec.clone()).await.unwrap();
        assert_refused(
            build_index(&client, spec).await,
            Reason::AlreadyExists,
            word,
        );

        table
            .put(noted(20, KEY_BYTES), Condition::default())
            .await
            .unwrap();
        let longest = find_values(&client, word, Scan::default().equal("n".repeat(KEY_BYTES)))
            .await
            .unwrap();
        assert_eq!(longest.len(), 1, "{word}");
        let refused = table
            .put(noted(4_711, KEY_BYTES + 1), Condition::default())
            .await;
        assert_refused(refused.clone(), Reason::LimitExceeded, "4 KiB");
        assert_refused(refused, Reason::LimitExceeded, "4711");
        assert_eq!(table.get(key(4_711)).await.unwrap(), None);
        client.drop_index(word).await.unwrap();
    }

    build_index(
        &client,
        IndexSpec::new("pair", "items", &["note", "size"], IndexKind::GlobalHash),
    )
    .await
    .unwrap();
    let all = Scan::default;
    for lookup in [
        all(),
        all().prefix("item"),
        all().from("a"),
        all().equal("item 1"),
        all().equal("item 1").to(5),
    ] {
        assert_refused(
            find_values(&client, "pair", lookup).await,
            Reason::InvalidArgument,
            "range",
        );
    }
    let local =
        |table: &str, column: &str| IndexSpec::new("other", table, &[column], IndexKind::Local);
    assert_refused(
        build_index(&client, local("items", "colour")).await,
        Reason::ColumnNotFound,
        "colour",
    );
    assert_refused(
        build_index(&client, local("nothing", "size")).await,
        Reason::TableNotFound,
        "nothing",
    );
    assert_refused(
        client.drop_index("other").await,
        Reason::IndexNotFound,
        "other",
    );
}

/// The rows that a lookup finds, and the partitions of the index that it reads.
async fn read_partitions(client: &Client, index: &str, lookup: Scan) -> (usize, u32) {
    let index = client.index(index).await.unwrap();
    let (rows, stats) = index.find_with_stats(lookup);
    let rows: Vec<Row> = rows.try_collect().await.unwrap();
    (rows.len(), stats.index_partitions_read())
}

#[tokio::test]
async fn indexes_split_and_move_like_tables_and_free_their_space() {
    const ROWS: i64 = 400;
    let setup = Setup::nodes(2)
        .flag("--replicas", "1")
        .flag("--partitions", "12")
        .flag("--range-size", "4KiB");
    let cluster = setup.start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), ROWS).await;
    let bare_bytes = cluster.quiescent().await.bytes();
    index_sizes(&client, "items").await;
    eventually("the range index splits", async || {
        let (rows, ranges) = read_partitions(&client, "items_range", Scan::default()).await;
        assert_eq!(rows, ROWS as usize);
        ensure(ranges > 1, ranges)
    })
    .await;

    client.apply_rebalance(None, Some(0)).await.unwrap();
    cluster
        .quiescent_where("the second node has a share", |view| {
            view.node("n1").bytes > 0
        })
        .await;
    check_lookups(&client, "items", 0..SIZES).await;
    let of_size = (ROWS / SIZES) as usize;
    let lookup = || Scan::default().equal(3);
    assert_eq!(
        read_partitions(&client, "items_hash", lookup()).await,
        (of_size, 1)
    );
    assert!(read_partitions(&client, "items_local", lookup()).await.1 > 1);
    assert_eq!(cluster.verified().await["entries"], 3 * ROWS);

    assert!(cluster.view().await.bytes() > bare_bytes);
    for (word, _) in INDEX_KINDS {
        client.drop_index(&format!("items_{word}")).await.unwrap();
    }
    cluster
        .view_where("only the rows are left", |view| view.bytes() == bare_bytes)
        .await;
}
