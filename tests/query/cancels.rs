//! A cancelled query stops, whatever operator it is in.
//!
//! Each query here would compute for far longer than a test waits, most of them within one batch.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use super::calls::Call;
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{Cluster, Node, Setup, create_items, ensure, eventually};

const ENDLESS: [&str; 11] = [
    "select count(*) from generate_series(1, 1000000) a, generate_series(1, 1000000) b",
    "select count(*) from generate_series(1, 200000) a left join generate_series(1, 200000) b \
     on regexp_count(a.value || repeat('-', 900) || b.value, '-') < 0",
    "select count(*) from generate_series(1, 500000) a join generate_series(1, 500000) b \
     on a.value % 1 = b.value % 1 and a.value + b.value < 0",
    "select count(*) from generate_series(1, 900000) a \
     where a.value % 1 in (select value % 1 from generate_series(1, 900000))",
    "select 0 union all select levenshtein(repeat('a', 900000) || value, repeat('b', 900000)) \
     from generate_series(1, 10)",
    "select max(m) from (select median(value) over (order by value rows between current row \
     and unbounded following) as m from generate_series(1, 400000))",
    "select max(length(s)) from (select string_agg(distinct (value % 5)::text, '') over (order by \
     value rows between 200000 preceding and 200000 following) as s from generate_series(1, 400000))",
    "with recursive r(n) as (select 1 union all select n + 1 from r) select count(*) from r",
    "select sum(value) from generate_series(1, 100000000000000) where value < 0",
    "select levenshtein(repeat('a', 2000000), repeat('b', 2000000))",
    "select regexp_count(repeat('a', 2000000), 'a.*b|a')",
];

/// How much processor time shows that a query is past its planning: half a second.
const BUSY_TICKS: u64 = 50;

/// What a node's threads for queries do, as Linux tells it.
#[derive(Debug, Default)]
struct Threads {
    ticks: u64,
    running: usize,
}

fn query_threads(node: &Node) -> Threads {
    let read = |folder: &Path, file: &str| read_to_string(folder.join(file)).unwrap_or_default();
    let is_node = |folder: &Path| {
        let arguments = read(folder, "cmdline");
        arguments.split('\0').any(|it| Path::new(it) == node.dir)
    };
    let mut processes = read_dir("/proc").unwrap().flatten();
    let process = processes.find(|it| is_node(&it.path())).unwrap();
    let mut threads = Threads::default();
    for thread in read_dir(process.path().join("task")).unwrap().flatten() {
        if let Some((_, fields)) = read(&thread.path(), "stat").split_once("(withy-query) ") {
            let fields: Vec<_> = fields.split(' ').collect();
            threads.running += usize::from(fields[0] == "R");
            threads.ticks += fields[11].parse::<u64>().unwrap();
        }
    }
    threads
}

async fn check_cancel(cluster: &Cluster, statement: &str) {
    println!("{statement}");
    let before: Vec<_> = cluster.nodes.iter().map(query_threads).collect();
    let call = Call::start(&cluster.nodes[0], statement).await;
    for (node, before) in cluster.nodes.iter().zip(before) {
        eventually("the query computes", async || {
            assert!(!call.is_finished(), "an endless query ended");
            let now = query_threads(node);
            ensure(now.ticks >= before.ticks + BUSY_TICKS, now)
        })
        .await;
    }
    drop(call);
    cluster.idle().await;
    // A thread may compute with no task, as when it folds a constant.
    for node in &cluster.nodes {
        eventually("no thread computes", async || {
            let now = query_threads(node);
            ensure(now.running == 0, now)
        })
        .await;
    }
}

#[tokio::test]
async fn every_operator_stops() {
    let cluster = Setup::nodes(1).start().await;
    for statement in ENDLESS {
        check_cancel(&cluster, statement).await;
    }
}

#[tokio::test]
async fn operators_stop_on_the_other_nodes_too() {
    let cluster = spread(one_copy(2)).await;
    create_items(&cluster.client().await, "items", hashed(&[]), 2_000).await;
    let statement = "select max(levenshtein(repeat('a', 2000000) || id, repeat('b', 2000000))) \
                     from items";
    check_cancel(&cluster, statement).await;
}
