//! A rolling upgrade from the last release, under the checked workloads. `tests/upgrade.sh` runs
//! it.
//!
//! A release has no fault hooks, so there are no faults and no proxies here, and no request may
//! fail.

mod programs;

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use rand::Rng;
use withy_client::{NodeStatus, Options};

use super::history::History;
use super::load::Load;
use super::round::{self, Tally};
use crate::harness::{
    Cluster, LEVEL, Node, Setup, binary, ensure, eventually, program_in, seeded_rng,
};

const RELEASED_LEVEL: u32 = 1;
/// How many steps every worker takes at each stage. The operator is the slowest, so the others take
/// many more.
const STEPS_A_STAGE: u64 = 8;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it needs the released programs; run tests/upgrade.sh"]
async fn three_nodes_on_fjall_are_upgraded_one_by_one() {
    upgrade(3, "fjall").await;
}

/// Three nodes hold every partition each. With four, partitions also move between the two versions.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it needs the released programs; run tests/upgrade.sh"]
async fn four_nodes_on_sled_are_upgraded_one_by_one() {
    upgrade(4, "sled").await;
}

async fn upgrade(nodes: usize, engine: &str) {
    let released = program_in("WITHY_RELEASED").expect("WITHY_RELEASED names the released withy");
    let python =
        program_in("WITHY_RELEASED_PYTHON").expect("WITHY_RELEASED_PYTHON has the released client");
    let mut cluster = Setup::nodes(nodes)
        .program(&released)
        .engine(engine)
        .flag("--partitions", "24")
        .start()
        .await;
    Box::pin(upgrade_under_load(&mut cluster)).await;

    check_refusal(&mut cluster.nodes[0], &released).await;
    cluster.restart(&[0]).await;
    cluster.quiescent().await;

    programs::check_command(&cluster, &released).await;
    programs::check_python(&cluster, &python).await;
    cluster.verified().await;
}

async fn upgrade_under_load(cluster: &mut Cluster) {
    let mut rng = seeded_rng();
    let artifacts = round::create_artifacts_folder("upgrade", rng.random());
    let history = History::new(&artifacts);
    history.forbids_errors.set(true);
    let load = Load::new(cluster, &history, &artifacts).await;
    load.level.set(RELEASED_LEVEL);
    // A request has as long as a user's would.
    let mut workers = load
        .workers(cluster, Options::default().timeout, &mut rng)
        .await;
    for worker in &mut workers {
        worker.uses_sql = false;
    }
    load.during(workers, replace_nodes(cluster, &load, &history))
        .await;

    round::table_jobs_are_done(&cluster.client().await, &history).await;
    load.final_reads(cluster, rng).await;
    load.check();
    round::check_outcome(cluster, &load, &history).await;
    round::check_logs(&cluster.nodes, &history);
    for node in &cluster.nodes {
        fs::write(
            artifacts.join(format!("{}.log", node.name)),
            node.whole_log(),
        )
        .unwrap();
    }
    let mut tally = Tally::new();
    let violations = round::conclude(&history, &artifacts, &mut tally);
    tally
        .iter()
        .for_each(|(what, count)| println!("{count:>9} {what}"));
    assert!(violations.is_empty(), "{violations:#?}");
}

/// Upgrades the nodes one by one as an operator would, and lets the workloads run for a while at
/// each stage.
async fn replace_nodes(cluster: &mut Cluster, load: &Load<'_>, history: &History) {
    load.pool.advance(STEPS_A_STAGE).await;
    for index in 0..cluster.nodes.len() {
        let node = &mut cluster.nodes[index];
        history.note("operator", "upgrade", &node.name);
        node.stop().await;
        node.program = binary().to_owned();
        cluster.restart(&[index]).await;
        cluster.healthy().await;
        load.pool.advance(STEPS_A_STAGE).await;

        let upgraded = index + 1;
        let level = reported_level(cluster, upgraded).await;
        if upgraded < cluster.nodes.len() {
            assert_eq!(
                level, RELEASED_LEVEL,
                "the level rose with {upgraded} nodes upgraded"
            );
            verify_under_load(cluster, load, history).await;
        }
    }
    cluster.reaches_level(LEVEL).await;
    // The groups log the level after the meta group, so what needs it starts a while later.
    load.pool.advance(STEPS_A_STAGE).await;
    load.level.set(LEVEL);
    load.pool.advance(STEPS_A_STAGE).await;
    load.operator.is_paused.set(true);
}

/// Waits until the status shows the first `upgraded` nodes as new and the others as old. Returns
/// the cluster's level.
async fn reported_level(cluster: &Cluster, upgraded: usize) -> u32 {
    let is_right = |node: &NodeStatus| match cluster.index_of(&node.name) < upgraded {
        true => node.level == LEVEL && node.version == env!("CARGO_PKG_VERSION"),
        false => node.level == RELEASED_LEVEL,
    };
    eventually("the status has each node's version", async || {
        // A released node knows of no levels. A new client asks the first node, which is the first
        // to be upgraded.
        let status = cluster.client().await.status().await?;
        ensure(status.nodes.iter().all(is_right), &status)?;
        Ok(status.level)
    })
    .await
}

/// Runs `verify` while the workloads go on. The operator is paused, since `verify` leaves out what
/// is being moved or built.
async fn verify_under_load(cluster: &Cluster, load: &Load<'_>, history: &History) {
    load.operator.is_paused.set(true);
    load.pool.advance(1).await;
    let client = cluster.client().await;
    round::indexes_are_ready(&client).await;
    cluster.quiescent().await;
    round::check_copies(&client, history).await;
    load.operator.is_paused.set(false);
}

/// Stops a node, and checks that the released program refuses its folder and changes nothing in it.
async fn check_refusal(node: &mut Node, released: &Path) {
    node.stop().await;
    let before = checksums(&node.dir);
    node.program = released.to_owned();
    node.launch(&[]);
    node.serving().await.unwrap_err().fails().says("format");
    assert_eq!(checksums(&node.dir), before);
    node.program = binary().to_owned();
}

/// The checksum of every file under `folder`.
fn checksums(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let mut sums = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            sums.extend(checksums(&path));
        } else {
            let mut hasher = DefaultHasher::new();
            hasher.write(&fs::read(&path).unwrap());
            sums.insert(path, hasher.finish());
        }
    }
    sums
}
