//! One round: start a cluster, run the workloads under faults, let it recover, and check the
//! history and the final state.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::future::join;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{sleep, timeout};
use withy_client::{Client, Reason};
use withy_transfer::{Location, RestoreOptions, restore};

use super::history::{History, Violation};
use super::load::Load;
use super::nemesis::{Kind, Nemesis};
use super::proxied_cluster::ProxiedCluster;
use super::workloads::bank;
use crate::harness::{Cluster, Node, Setup, ensure, eventually, finish_job};

/// How many times each kind of operation, fault and violation occurred.
pub type Tally = BTreeMap<String, u64>;

/// The clients' time-out. It is short compared with the faults, so that requests fail and their
/// outcomes are often unknown.
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// How long the cluster has to become healthy once the faults have stopped.
const RECOVERY_TIME: Duration = Duration::from_secs(30);
/// The first `1 / FULL_SPEED_RATIO` of a round is the full-speed phase: no faults, and no pause
/// between requests. Faults slow the clients, and some races show only at full speed.
const FULL_SPEED_RATIO: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub engine: &'static str,
    /// The number of nodes at the start.
    pub nodes: usize,
    /// The number of groups with partitions at the start.
    pub groups: u32,
    /// The length of the full-speed phase plus the time in which faults are started.
    pub time: Duration,
    pub faults: &'static [Kind],
    /// The name of the bug to plant in the nodes, if any.
    pub bug: Option<&'static str>,
}

pub async fn run(plan: Plan, tally: &mut Tally) -> Vec<Violation> {
    println!(
        "{} on {} nodes, in {} groups, for {:?}",
        plan.engine, plan.nodes, plan.groups, plan.time
    );
    let artifacts = create_artifacts_folder(plan.bug.unwrap_or("chaos"), plan.seed);
    let history = History::new(&artifacts);
    let mut rng = StdRng::seed_from_u64(plan.seed);
    let mut proxied = ProxiedCluster::start(plan, artifacts.clone()).await;
    let client = proxied.cluster.client().await;
    let load = Load::new(&proxied.cluster, &history, &artifacts).await;
    let workers = load.workers(&proxied.cluster, REQUEST_TIME, &mut rng).await;

    let mut nemesis = Nemesis {
        proxied: &mut proxied,
        history: &history,
        rng: StdRng::from_rng(&mut rng),
    };
    let mut is_whole = true;
    let full_speed_time = plan.time / FULL_SPEED_RATIO;
    history.run_at_full_speed_for(full_speed_time);
    let injecting = async {
        let began = Instant::now();
        sleep(full_speed_time).await;
        if plan.faults.contains(&Kind::HourOff) {
            nemesis.set_an_hour_off();
        }
        while is_whole && began.elapsed() < plan.time {
            if let Err(output) = nemesis.run_episode(plan.faults).await {
                history.violated(
                    "nodes",
                    format!(
                        "a node stopped: {}",
                        output.stderr.lines().last().unwrap_or_default()
                    ),
                );
                is_whole = false;
            }
        }
        load.operator.is_paused.set(true);
        if is_whole
            && timeout(RECOVERY_TIME, nemesis.proxied.cluster.healthy())
                .await
                .is_err()
        {
            // A second wait tells a cluster that is stuck from one that is slow.
            let status = client.status().await;
            let is_stuck = timeout(RECOVERY_TIME, nemesis.proxied.cluster.healthy())
                .await
                .is_err();
            let later = if is_stuck { "nor" } else { "but it was" };
            history.violated(
                "recovery",
                format!("not healthy in {RECOVERY_TIME:?}, {later} in twice that: {status:?}"),
            );
            is_whole = false;
        }
    };
    load.during(workers, injecting).await;

    if is_whole {
        table_jobs_are_done(&client, &history).await;
        load.final_reads(&proxied.cluster, rng).await;
    }
    load.check();
    if is_whole && plan.bug.is_none() {
        check_outcome(&proxied.cluster, &load, &history).await;
    }
    check_logs(
        proxied.cluster.nodes.iter().chain(&proxied.removed),
        &history,
    );
    drop(proxied);
    conclude(&history, &artifacts, tally)
}

/// Makes the folder for a round's history and logs.
pub fn create_artifacts_folder(name: &str, seed: u64) -> PathBuf {
    let artifacts = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed:016x}"));
    fs::create_dir_all(&artifacts).unwrap();
    println!(
        "if it fails, its history and logs stay in {}",
        artifacts.display()
    );
    artifacts
}

/// Adds the round to `tally`, and returns its violations. Removes the artifacts unless there are
/// violations or `WITHY_CHAOS_KEEP` is set.
pub fn conclude(history: &History, artifacts: &Path, tally: &mut Tally) -> Vec<Violation> {
    history
        .tally
        .take()
        .into_iter()
        .for_each(|(what, count)| *tally.entry(what).or_default() += count);
    let violations = history.violations.take();
    if violations.is_empty() && std::env::var_os("WITHY_CHAOS_KEEP").is_none() {
        fs::remove_dir_all(artifacts).unwrap();
    }
    violations
}

/// Checks that no node has panicked.
pub fn check_logs<'a>(nodes: impl IntoIterator<Item = &'a Node>, history: &History) {
    for node in nodes {
        if let Some(line) = node
            .whole_log()
            .lines()
            .find(|line| line.contains("panicked"))
        {
            history.violated("nodes", format!("{}: {line}", node.name));
        }
    }
}

/// Checks that the cluster becomes quiescent, and that its last backup restores.
pub async fn check_outcome(cluster: &Cluster, load: &Load<'_>, history: &History) {
    let saved = load.operator.last_backup(&cluster.client().await).await;
    join(
        check_quiescence(cluster, history),
        check_backup(saved, history),
    )
    .await;
}

/// Checks that no job, stray replica, intent or open snapshot is left, and that replicas and
/// indexes agree.
async fn check_quiescence(cluster: &Cluster, history: &History) {
    let client = cluster.client().await;
    indexes_are_ready(&client).await;
    cluster
        .quiescent_where("nothing is left", |it| {
            it.status
                .nodes
                .iter()
                .all(|node| node.intents == 0 && node.snapshots == 0)
        })
        .await;
    check_copies(&client, history).await;
}

/// Waits for the latest job on each table. All rows fit, so only a full disk may fail one.
pub async fn table_jobs_are_done(client: &Client, history: &History) {
    for table in client.tables().await.unwrap() {
        let Ok(job) = client.table_job(table.name()).await else {
            continue;
        };
        match finish_job(client, job.id).await {
            Err(error) if error.reason != Reason::DiskFull => {
                history.violated("jobs", format!("{error:?}"))
            }
            _ => {}
        }
    }
}

pub async fn indexes_are_ready(client: &Client) {
    eventually("no index is being built or dropped", async || {
        let indexes = client.indexes().await?;
        ensure(indexes.iter().all(|index| index.state == "ready"), indexes)
    })
    .await;
}

/// Checks that `verify` finds no difference, and leaves nothing out.
pub async fn check_copies(client: &Client, history: &History) {
    let verification = client.verify(None, false).await;
    if !verification
        .as_ref()
        .is_ok_and(|it| it.clean && it.notes.is_empty())
    {
        history.violated("verify", format!("{verification:?}"));
    }
}

async fn check_backup(location: Location, history: &History) {
    let target = Setup::nodes(1).flag("--partitions", "3").start().await;
    let client = target.client().await;
    let restored = restore(&client, &location, RestoreOptions::default(), drop).await;
    let books = async { bank::books(&client).await };
    match restored.map(drop).and(books.await) {
        Ok(books) if books == bank::BALANCED => history.note("operator", "restore", ""),
        other => history.violated("backup", format!("the restored accounts are {other:?}")),
    }
}
