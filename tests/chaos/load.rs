//! The load of a round: the workloads and the operator, run by workers that each have their own
//! client.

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
use crate::harness::{Cluster, LEVEL, PATIENCE, WorkerPool};

pub struct Load<'a> {
    pub operator: Operator<'a>,
    pub pool: WorkerPool,
    /// The cluster's level (protocol version). A workload that needs a higher one waits.
    pub level: Cell<u32>,
    history: &'a History,
    workloads: Vec<Box<dyn Workload>>,
}

impl<'a> Load<'a> {
    /// Makes the workloads' tables.
    pub async fn new(cluster: &Cluster, history: &'a Rc<History>, artifacts: &Path) -> Self {
        let workloads = workloads::all(&cluster.client().await, history, artifacts).await;
        let history: &'a History = history;
        let operator = Operator::new(history, cluster.path("backups"));
        Self {
            operator,
            pool: WorkerPool::default(),
            level: Cell::new(LEVEL),
            history,
            workloads,
        }
    }

    /// The workers of all workloads, plus one for the operator.
    fn worker_count(&self) -> usize {
        self.workloads
            .iter()
            .map(|workload| workload.workers())
            .sum::<usize>()
            + 1
    }

    /// Connects the workers, with `timeout` for each request.
    pub async fn workers(
        &self,
        cluster: &Cluster,
        timeout: Duration,
        rng: &mut StdRng,
    ) -> Vec<Worker> {
        let mut workers = Vec::new();
        for process in 0..self.worker_count() {
            workers.push(Worker::new(process, cluster, timeout, StdRng::from_rng(rng)).await);
        }
        workers
    }

    /// Runs the workers until `work` is over.
    pub async fn during(&self, workers: Vec<Worker>, work: impl Future<Output = ()>) {
        let assignments = self
            .workloads
            .iter()
            .flat_map(|it| repeat_n(Some(it), it.workers()))
            .chain([None]);
        let working = assignments.zip(workers).map(|(workload, mut worker)| {
            self.pool.repeat(async move || match workload {
                Some(workload) => self.step(workload.as_ref(), &mut worker).await,
                None => self.operator.step(&mut worker).await,
            })
        });
        self.pool.during(join_all(working), work).await;
    }

    async fn step(&self, workload: &dyn Workload, worker: &mut Worker) {
        if workload.level() > self.level.get() {
            return;
        }
        workload.step(worker).await;
        // The pool pauses between two calls of this, so the full-speed phase runs within one call.
        while self.history.is_at_full_speed() {
            workload.step(worker).await;
        }
    }

    /// Has each workload read its final state, once the faults and the workers have stopped.
    pub async fn final_reads(&self, cluster: &Cluster, rng: StdRng) {
        let mut worker = Worker::new(self.worker_count(), cluster, PATIENCE, rng).await;
        self.history.begin_final_reads();
        for workload in &self.workloads {
            workload.final_reads(&mut worker).await;
        }
    }

    pub fn check(&self) {
        self.workloads.iter().for_each(|workload| workload.check());
    }
}
