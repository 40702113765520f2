//! One cluster from its founding to the last check.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::timeout;
use withy_transfer::{Location, RestoreOptions, restore};

use super::fleet::Fleet;
use super::history::{History, Violation};
use super::nemesis::{Kind, Nemesis};
use super::operator::Operator;
use super::workloads::{self, Worker, bank};
use crate::harness::{Cluster, Crew, PATIENCE, Setup, ensure, eventually};

/// How often each thing happened.
pub type Tally = BTreeMap<String, u64>;

/// Short beside the faults, so that requests fail and their outcomes are often unknown.
const REQUEST_TIME: Duration = Duration::from_secs(2);
const RECOVERY_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub engine: &'static str,
    /// For how long faults are begun.
    pub time: Duration,
    pub faults: &'static [Kind],
    pub bug: Option<&'static str>,
}

pub async fn run(plan: Plan, tally: &mut Tally) -> Vec<Violation> {
    let evidence =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{:016x}", plan.bug.unwrap_or("chaos"), plan.seed));
    fs::create_dir_all(&evidence).unwrap();
    println!("{} for {:?}; if it fails, its history and logs stay in {}", plan.engine, plan.time, evidence.display());
    let (history, mut rng) = (History::new(&evidence), StdRng::seed_from_u64(plan.seed));
    let mut fleet = Fleet::start(4, plan.engine, plan.bug, evidence.clone()).await;
    let client = fleet.cluster.client().await;
    let workloads = workloads::all(&client, &history, &evidence).await;

    let mut workers = Vec::new();
    for workload in workloads.iter().flat_map(|it| std::iter::repeat_n(Some(it), it.workers())).chain([None]) {
        let worker = Worker::new(workers.len(), &fleet.cluster, REQUEST_TIME, StdRng::from_rng(&mut rng)).await;
        workers.push((workload, worker));
    }
    let (last_process, crew) = (workers.len(), Crew::default());
    let operator = &Operator::new(&history, fleet.cluster.path("backups"));
    let working = workers.into_iter().map(|(workload, mut worker)| {
        crew.repeat(async move || match workload {
            Some(workload) => workload.step(&mut worker).await,
            None => operator.step(&mut worker).await,
        })
    });
    let mut nemesis = Nemesis { fleet: &mut fleet, history: &history, rng: StdRng::from_rng(&mut rng) };
    let mut is_whole = true;
    let trouble = async {
        let began = Instant::now();
        while is_whole && began.elapsed() < plan.time {
            if let Err(output) = nemesis.cast(plan.faults).await {
                history
                    .violated("nodes", format!("a node stopped: {}", output.stderr.lines().last().unwrap_or_default()));
                is_whole = false;
            }
        }
        operator.is_resting.set(true);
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
    crew.during(join_all(working), trouble).await;

    if is_whole {
        let mut worker = Worker::new(last_process, &fleet.cluster, PATIENCE, rng).await;
        history.calm();
        for workload in &workloads {
            workload.read_last(&mut worker).await;
        }
    }
    workloads.iter().for_each(|workload| workload.check());
    if is_whole && plan.bug.is_none() {
        let saved = operator.last_backup(&client).await;
        join(check_rest(&fleet.cluster, &history), check_backup(saved, &history)).await;
    }
    for node in fleet.cluster.nodes.iter().chain(&fleet.removed) {
        if let Some(line) = node.whole_log().lines().find(|line| line.contains("panicked")) {
            history.violated("nodes", format!("{}: {line}", node.name));
        }
    }
    drop(fleet);
    history.tally.take().into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    let violations = history.violations.take();
    if violations.is_empty() && std::env::var_os("WITHY_CHAOS_KEEP").is_none() {
        fs::remove_dir_all(evidence).unwrap();
    }
    violations
}

/// No job, stray replica, intent or pin is left, and replicas and indexes agree.
async fn check_rest(cluster: &Cluster, history: &History) {
    let client = cluster.client().await;
    eventually("no index is being built or dropped", async || {
        let indexes = client.indexes().await?;
        ensure(indexes.iter().all(|index| index.state == "ready"), indexes)
    })
    .await;
    cluster
        .settled_where("nothing is left", |it| {
            it.status.nodes.iter().all(|node| node.intents == 0 && node.snapshots == 0)
        })
        .await;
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
