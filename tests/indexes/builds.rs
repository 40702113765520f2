//! An index is built under writes, at its rate and through crashes, and a build that fails leaves
//! nothing.

use std::time::{Duration, Instant};

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, TableClient, Value,
};
use withy_model::limits::KEY_BYTES;

use crate::harness::{
    Cluster, Hold, INDEX_KINDS, SIZES, Setup, WorkerPool, assert_refused, build_index,
    check_lookups, create_items, ensure, eventually, find_values, finish_build,
    in_one_group_and_several, item, key, partition_of, put_all, seeded_rng,
};

in_one_group_and_several!(a_unique_build_over_duplicates_in_different_partitions_fails);

/// More than a page of a build.
const ROWS: i64 = 1_200;
const WRITERS: usize = 3;

/// Inserts, changes or deletes a row.
async fn write_any(table: &TableClient, rng: &mut StdRng) {
    let id = rng.random_range(-ROWS / 10..ROWS + ROWS / 10);
    if rng.random_bool(0.3) {
        table.delete(key(id), Condition::default()).await.unwrap();
    } else {
        table
            .put(item(id, rng.random_range(0..SIZES)), Condition::default())
            .await
            .unwrap();
    }
}

async fn kill_builder(
    cluster: &mut Cluster,
    client: &Client,
    pool: &WorkerPool,
    step: &str,
    spec: IndexSpec,
) {
    let name = spec.name.clone();
    let hold = Hold::at(step, &cluster.nodes);
    client.create_index(spec).await.unwrap();
    hold.reached().await;
    pool.advance(5).await;
    assert_eq!(client.index_status(&name).await.unwrap().state, "building");
    assert_refused(
        find_values(client, &name, Scan::default().equal(0)).await,
        Reason::IndexNotReady,
        &name,
    );

    let view = cluster
        .view_where("a node drives", |view| view.controller().is_some())
        .await;
    let builder = cluster.index_of(view.controller().unwrap());
    cluster.nodes[builder].kill();
    drop(hold);
    finish_build(client, &name).await.unwrap();
    pool.advance(2).await;
    cluster.restart(&[builder]).await;
    cluster.healthy().await;
}

#[tokio::test]
async fn the_builder_dies_in_each_state_under_writes() {
    let mut cluster = Setup::nodes(3)
        .flag("--partitions", "12")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let mut rng = seeded_rng();
    let pool = WorkerPool::default();
    let table = &create_items(&client, "items", Partitioning::Hash(Vec::new()), ROWS).await;
    let writers = (0..WRITERS).map(|_| {
        let mut rng = StdRng::from_rng(&mut rng);
        pool.repeat(async move || write_any(table, &mut rng).await)
    });
    let builds = async {
        for (name, step, kind) in [
            ("first", "build-start", IndexKind::GlobalRange),
            ("second", "build-page", IndexKind::Local),
            ("third", "build-page", IndexKind::GlobalHash),
            ("fourth", "build-finish", IndexKind::GlobalHash),
        ] {
            println!("-- {kind:?} at {step}");
            kill_builder(
                &mut cluster,
                &client,
                &pool,
                step,
                IndexSpec::new(name, "items", &["size"], kind),
            )
            .await;
        }
    };
    pool.during(join_all(writers), builds).await;

    check_lookups(&client, "items", 0..SIZES).await;
    cluster.intents_resolved().await;
    assert_eq!(
        cluster.verified().await["entries"],
        4 * table.count(Scan::default()).await.unwrap()
    );
}

#[tokio::test]
async fn a_build_keeps_to_its_rate_and_shows_its_progress() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 300).await;

    let began = Instant::now();
    client
        .create_index_at(
            IndexSpec::new("slow", "items", &["size"], IndexKind::GlobalHash),
            100,
        )
        .await
        .unwrap();
    eventually("the build is part done", async || {
        let status = client.index_status("slow").await?;
        assert_eq!(status.state, "building", "it showed no progress");
        let progress = (status.rows_done, status.rows_total);
        ensure(
            (1..300).contains(&progress.0) && progress.1 == 300,
            progress,
        )
    })
    .await;
    finish_build(&client, "slow").await.unwrap();
    // The first and the last page need not wait for the time that they take up.
    assert!(
        began.elapsed() >= Duration::from_secs(1),
        "300 rows took {:?}",
        began.elapsed()
    );
    check_lookups(&client, "items", 0..SIZES).await;
}

/// Waits until the cluster holds nothing but `bytes` of rows.
async fn nothing_is_left(cluster: &Cluster, client: &Client, bytes: u64) {
    eventually("the index is gone", async || {
        ensure(client.indexes().await?.is_empty(), "it in the list")?;
        ensure(
            client
                .table("items")
                .await?
                .definition()
                .indexes()
                .is_empty(),
            "it in its table",
        )
    })
    .await;
    cluster
        .view_where("its entries are gone", |view| view.bytes() == bytes)
        .await;
    cluster.intents_resolved().await;
}

async fn a_unique_build_over_duplicates_in_different_partitions_fails(
    setup: impl Fn(usize) -> Setup,
) {
    const FIRST: i64 = 70_001;
    let cluster = setup(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Hash(Vec::new()), 0).await;
    let mut second = 80_001;
    while partition_of(&table, second).await == partition_of(&table, FIRST).await {
        second += 1;
    }
    put_all(
        &table,
        (0..200)
            .map(|id| item(id, id))
            .chain([item(FIRST, -1), item(second, -1)]),
    )
    .await;
    let bytes = cluster.view().await.bytes();

    let unique = |kind| IndexSpec::new("by_size", "items", &["size"], kind).unique();
    for kind in [IndexKind::GlobalHash, IndexKind::GlobalRange] {
        let failed = build_index(&client, unique(kind)).await;
        for mention in ["by_size".to_owned(), FIRST.to_string(), second.to_string()] {
            assert_refused(failed.clone(), Reason::UniqueViolation, &mention);
        }
        nothing_is_left(&cluster, &client, bytes).await;
        table.put(item(200, 0), Condition::absent()).await.unwrap();
        table.delete(key(200), Condition::exists()).await.unwrap();
    }

    table
        .delete(key(second), Condition::exists())
        .await
        .unwrap();
    build_index(&client, unique(IndexKind::GlobalHash))
        .await
        .unwrap();
    assert_eq!(cluster.verified().await["entries"], 201);
}

#[tokio::test]
async fn a_build_that_meets_a_long_term_fails_and_one_that_is_dropped_ends() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Range(Vec::new()), ROWS).await;
    put_all(
        &table,
        [Row::from([
            ("id", Value::Int(4_711)),
            ("note", Value::Text("n".repeat(KEY_BYTES + 1))),
        ])],
    )
    .await;
    let bytes = cluster.view().await.bytes();

    for (word, kind) in INDEX_KINDS {
        let failed = build_index(&client, IndexSpec::new(word, "items", &["note"], kind)).await;
        assert_refused(failed.clone(), Reason::LimitExceeded, "4 KiB");
        assert_refused(failed, Reason::LimitExceeded, "4711");
        nothing_is_left(&cluster, &client, bytes).await;
    }

    let hold = Hold::at("build-page", &cluster.nodes);
    client
        .create_index(IndexSpec::new(
            "dropped",
            "items",
            &["size"],
            IndexKind::GlobalHash,
        ))
        .await
        .unwrap();
    hold.reached().await;
    // The drop may wait for the builder to let go.
    let release = async {
        let is_building = async || {
            client
                .index_status("dropped")
                .await
                .is_ok_and(|it| it.state == "building")
        };
        eventually("the drop has begun", async || {
            ensure(!is_building().await, "a build")
        })
        .await;
        drop(hold);
    };
    let (dropped, ()) = tokio::join!(client.drop_index("dropped"), release);
    dropped.unwrap();
    nothing_is_left(&cluster, &client, bytes).await;
}
