//! The node that drives a job is killed at each of its steps, under writes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::join_all;
use rand::Rng;
use withy_client::{Alter, Alteration, Condition, Update};

use super::{HASHED, in_ranges, lines};
use crate::harness::{
    Hold, SIZES, Setup, WorkerPool, check_lookups, create_items, finish_job, index_sizes, int_in,
    item, key, seeded_rng, start_job,
};

const ROWS: i64 = 300;
const WRITERS: i64 = 3;
const STEPS: [&str; 8] = [
    "reshape-start",
    "reshape-copied",
    "build-page",
    "build-finish",
    "reshape-indexed",
    "reshape-replay",
    "reshape-frozen",
    "reshape-swap",
];

async fn a_job_outlives_its_driver_at_each_step(setup: impl Fn(usize) -> Setup) {
    let mut cluster = setup(3).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, ROWS).await;
    index_sizes(&client, "items").await;
    let sizes = RefCell::new(BTreeMap::from_iter((0..ROWS).map(|id| (id, id % SIZES))));
    let pool = WorkerPool::default();

    // Each writer has its own rows, so it knows what they hold.
    let writers = (0..WRITERS).map(|writer| {
        let (table, sizes) = (&table, &sizes);
        let mut rng = seeded_rng();
        pool.repeat(async move || {
            let id = rng.random_range(0..ROWS / WRITERS) * WRITERS + writer;
            let size = sizes.borrow().get(&id).copied();
            match size {
                Some(_) if rng.random_ratio(1, 4) => {
                    assert!(table.delete(key(id), Condition::default()).await.unwrap());
                    sizes.borrow_mut().remove(&id);
                }
                Some(size) => {
                    let add = Update::default().plus("size", 1);
                    let row = table
                        .update(key(id), add, Condition::default())
                        .await
                        .unwrap();
                    assert_eq!(int_in(&row, "size"), size + 1, "row {id}");
                    sizes.borrow_mut().insert(id, size + 1);
                }
                None => {
                    table.put(item(id, 0), Condition::absent()).await.unwrap();
                    sizes.borrow_mut().insert(id, 0);
                }
            }
        })
    });
    let changes = [in_ranges(&[100, 200]), Alteration::SetPartitioning(HASHED)];
    let crashing = async {
        for (step, change) in STEPS.into_iter().zip(changes.iter().cycle()) {
            println!("-- at {step}");
            let hold = Hold::at(step, &cluster.nodes);
            let job = start_job(&client, Alter::new("items", [change.clone()]).rate(300)).await;
            let driver = hold.holder().await;
            cluster.nodes[driver].kill();
            drop(hold);
            finish_job(&client, job).await.unwrap();
            cluster.restart(&[driver]).await;
            cluster.healthy().await;
            pool.advance(5).await;
        }
    };
    pool.during(join_all(writers), crashing).await;

    let mut expected = Vec::from_iter(
        sizes
            .take()
            .iter()
            .map(|(id, size)| format!("{id}|{size}|item {id}")),
    );
    expected.sort_unstable();
    assert_eq!(lines(&table).await, expected);
    check_lookups(&client, "items", 0..SIZES).await;
    cluster.verified().await;
}

crate::harness::in_one_group_and_several!(a_job_outlives_its_driver_at_each_step);

#[tokio::test]
async fn a_job_outlives_a_power_cut_of_all_nodes_while_the_table_is_frozen() {
    let mut cluster = Setup::nodes(3).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, ROWS).await;
    let expected = lines(&table).await;
    let hold = Hold::at("reshape-swap", &cluster.nodes);
    let job = start_job(&client, Alter::new("items", [in_ranges(&[100])])).await;
    hold.reached().await;
    cluster.kill_all();
    drop(hold);
    cluster.restart(&[0, 1, 2]).await;
    finish_job(&client, job).await.unwrap();
    assert_eq!(lines(&table).await, expected);
    table.put(item(1, 1), Condition::exists()).await.unwrap();
    cluster.verified().await;
}
