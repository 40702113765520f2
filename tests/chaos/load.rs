//! All that is asked of a cluster in a round: the workloads and the operator, each worker with a client of its own.

use std::cell::Cell;
use std::iter::repeat_n;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::history::History;
use super::operator::Operator;
use super::workloads::{self, Worker, Workload};
use crate::harness::{Cluster, Crew, LEVEL, PATIENCE};

pub struct Load<'a> {
    pub operator: Operator<'a>,
    pub crew: Crew,
    /// The cluster's level. A workload that needs a higher one waits.
    pub level: Cell<u32>,
    history: &'a History,
    workloads: Vec<Box<dyn Workload>>,
}

impl<'a> Load<'a> {
    /// Makes the workloads' tables.
    pub async fn new(cluster: &Cluster, history: &'a Rc<History>, evidence: &Path) -> Self {
        let workloads = workloads::all(&cluster.client().await, history, evidence).await;
        let history: &'a History = history;
        let operator = Operator::new(history, cluster.path("backups"));
        Self { operator, crew: Crew::default(), level: Cell::new(LEVEL), history, workloads }
    }

    /// Those of the workloads, and one for the operator.
    fn worker_count(&self) -> usize {
        self.workloads.iter().map(|workload| workload.workers()).sum::<usize>() + 1
    }

    /// Connects the workers. Each gives a request `timeout`.
    pub async fn workers(&self, cluster: &Cluster, timeout: Duration, rng: &mut StdRng) -> Vec<Worker> {
        let mut workers = Vec::new();
        for process in 0..self.worker_count() {
            workers.push(Worker::new(process, cluster, timeout, StdRng::from_rng(rng)).await);
        }
        workers
    }

    /// Keeps the workers at it until `work` is over.
    pub async fn during(&self, workers: Vec<Worker>, work: impl Future<Output = ()>) {
        let duties = self.workloads.iter().flat_map(|it| repeat_n(Some(it), it.workers())).chain([None]);
        let working = duties.zip(workers).map(|(workload, mut worker)| {
            self.crew.repeat(async move || match workload {
                Some(workload) => self.step(workload.as_ref(), &mut worker).await,
                None => self.operator.step(&mut worker).await,
            })
        });
        self.crew.during(join_all(working), work).await;
    }

    async fn step(&self, workload: &dyn Workload, worker: &mut Worker) {
        if workload.level() > self.level.get() {
            return;
        }
        workload.step(worker).await;
        // The crew pauses between two calls of this, so a sprint is one call.
        while self.history.is_sprinting() {
            workload.step(worker).await;
        }
    }

    /// Reads all that there is, once the faults and the workers have stopped.
    pub async fn read_last(&self, cluster: &Cluster, rng: StdRng) {
        let mut worker = Worker::new(self.worker_count(), cluster, PATIENCE, rng).await;
        self.history.calm();
        for workload in &self.workloads {
            workload.read_last(&mut worker).await;
        }
    }

    pub fn check(&self) {
        self.workloads.iter().for_each(|workload| workload.check());
    }
}
