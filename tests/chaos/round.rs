//! One cluster from its founding to the last check.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::future::join;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{sleep, timeout};
use withy_client::Client;
use withy_transfer::{Location, RestoreOptions, restore};

use super::fleet::Fleet;
use super::history::{History, Violation};
use super::load::Load;
use super::nemesis::{Kind, Nemesis};
use super::workloads::bank;
use crate::harness::{Cluster, Node, Setup, ensure, eventually};

/// How often each thing happened.
pub type Tally = BTreeMap<String, u64>;

/// Short beside the faults, so that requests fail and their outcomes are often unknown.
const REQUEST_TIME: Duration = Duration::from_secs(2);
const RECOVERY_TIME: Duration = Duration::from_secs(30);
/// One part in so many of a round is a sprint: no fault, and no pause between requests. Faults slow the clients, and
/// some races show only at full speed.
const SPRINT_RATIO: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub engine: &'static str,
    /// At the start.
    pub nodes: usize,
    /// The sprint, and then the time in which faults are begun.
    pub time: Duration,
    pub faults: &'static [Kind],
    pub bug: Option<&'static str>,
}

pub async fn run(plan: Plan, tally: &mut Tally) -> Vec<Violation> {
    println!("{} on {} nodes for {:?}", plan.engine, plan.nodes, plan.time);
    let evidence = create_evidence(plan.bug.unwrap_or("chaos"), plan.seed);
    let history = History::new(&evidence);
    let mut rng = StdRng::seed_from_u64(plan.seed);
    let mut fleet = Fleet::start(plan.nodes, plan.engine, plan.bug, evidence.clone()).await;
    let client = fleet.cluster.client().await;
    let load = Load::new(&fleet.cluster, &history, &evidence).await;
    let workers = load.workers(&fleet.cluster, REQUEST_TIME, &mut rng).await;

    let mut nemesis = Nemesis { fleet: &mut fleet, history: &history, rng: StdRng::from_rng(&mut rng) };
    let mut is_whole = true;
    let sprint = plan.time / SPRINT_RATIO;
    history.sprint_for(sprint);
    let trouble = async {
        let began = Instant::now();
        sleep(sprint).await;
        while is_whole && began.elapsed() < plan.time {
            if let Err(output) = nemesis.cast(plan.faults).await {
                history
                    .violated("nodes", format!("a node stopped: {}", output.stderr.lines().last().unwrap_or_default()));
                is_whole = false;
            }
        }
        load.operator.is_resting.set(true);
        if is_whole && timeout(RECOVERY_TIME, nemesis.fleet.cluster.healthy()).await.is_err() {
            // The second look tells a cluster that is stuck from one that is slow.
            let status = client.status().await;
            let is_stuck = timeout(RECOVERY_TIME, nemesis.fleet.cluster.healthy()).await.is_err();
            let later = if is_stuck { "nor" } else { "but it was" };
            history
                .violated("recovery", format!("not healthy in {RECOVERY_TIME:?}, {later} in twice that: {status:?}"));
            is_whole = false;
        }
    };
    load.during(workers, trouble).await;

    if is_whole {
        load.read_last(&fleet.cluster, rng).await;
    }
    load.check();
    if is_whole && plan.bug.is_none() {
        check_outcome(&fleet.cluster, &load, &history).await;
    }
    check_logs(fleet.cluster.nodes.iter().chain(&fleet.removed), &history);
    drop(fleet);
    conclude(&history, &evidence, tally)
}

/// Makes the folder for a round's history and logs.
pub fn create_evidence(name: &str, seed: u64) -> PathBuf {
    let evidence = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed:016x}"));
    fs::create_dir_all(&evidence).unwrap();
    println!("if it fails, its history and logs stay in {}", evidence.display());
    evidence
}

/// Adds the round to `tally`, and removes the evidence unless there are violations.
pub fn conclude(history: &History, evidence: &Path, tally: &mut Tally) -> Vec<Violation> {
    history.tally.take().into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    let violations = history.violations.take();
    if violations.is_empty() && std::env::var_os("WITHY_CHAOS_KEEP").is_none() {
        fs::remove_dir_all(evidence).unwrap();
    }
    violations
}

/// No node has panicked.
pub fn check_logs<'a>(nodes: impl IntoIterator<Item = &'a Node>, history: &History) {
    for node in nodes {
        if let Some(line) = node.whole_log().lines().find(|line| line.contains("panicked")) {
            history.violated("nodes", format!("{}: {line}", node.name));
        }
    }
}

/// The cluster comes to rest, and its last backup restores.
pub async fn check_outcome(cluster: &Cluster, load: &Load<'_>, history: &History) {
    let saved = load.operator.last_backup(&cluster.client().await).await;
    join(check_rest(cluster, history), check_backup(saved, history)).await;
}

/// No job, stray replica, intent or pin is left, and replicas and indexes agree.
async fn check_rest(cluster: &Cluster, history: &History) {
    let client = cluster.client().await;
    indexes_are_ready(&client).await;
    cluster
        .settled_where("nothing is left", |it| {
            it.status.nodes.iter().all(|node| node.intents == 0 && node.snapshots == 0)
        })
        .await;
    check_copies(&client, history).await;
}

pub async fn indexes_are_ready(client: &Client) {
    eventually("no index is being built or dropped", async || {
        let indexes = client.indexes().await?;
        ensure(indexes.iter().all(|index| index.state == "ready"), indexes)
    })
    .await;
}

/// `verify` finds no difference, and leaves nothing out.
pub async fn check_copies(client: &Client, history: &History) {
    let verification = client.verify(None, false).await;
    if !verification.as_ref().is_ok_and(|it| it.clean && it.notes.is_empty()) {
        history.violated("verify", format!("{verification:?}"));
    }
}

async fn check_backup(location: Location, history: &History) {
    let trial = Setup::nodes(1).flag("--partitions", "3").start().await;
    let client = trial.client().await;
    let restored = restore(&client, &location, RestoreOptions::default(), drop).await;
    let books = async { bank::books(&client).await };
    match restored.map(drop).and(books.await) {
        Ok(books) if books == bank::BALANCED => history.note("operator", "restore", ""),
        other => history.violated("backup", format!("the restored accounts are {other:?}")),
    }
}
