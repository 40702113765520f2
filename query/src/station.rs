//! What all queries on one node share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_distributed::Worker;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use withy_model::{Error, Result};
use withy_node::site::Site;
use withy_proto::v1;

use crate::errors::from_datafusion;
use crate::memory::Pool;
use crate::runtime::Runtime;
use crate::tasks::{Task, worker};
use crate::{Engine, session};

/// How many spilled runs a sort merges at once. Each takes a few batches of memory.
const MERGE_FAN_IN: usize = 8;
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

pub(crate) struct Station {
    pub site: Site,
    pub runtime: Runtime,
    pub pool: Arc<Pool>,
    /// What each session starts as.
    pub state: SessionState,
    pub worker: Worker,
    /// One permit for each task that may run.
    pub turns: Arc<Semaphore>,
    /// Those that run, by their query.
    pub tasks: Mutex<HashMap<u64, Arc<Task>>>,
    pub queued: Gauge,
    pub coordinated: Gauge,
}

#[derive(Default)]
pub(crate) struct Gauge(AtomicU32);

pub(crate) struct Counted<'a>(&'a Gauge);

impl Gauge {
    /// Counts one more until the result is dropped.
    pub fn count(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Station {
    pub fn new(site: Site, engine: Engine, memory_bytes: usize) -> Result<Arc<Self>> {
        let spill = site.folder().join("spill");
        // What a node that was killed left behind.
        std::fs::remove_dir_all(&spill).ok();
        let disk = DiskManager::builder()
            .with_mode(DiskManagerMode::Directories(vec![spill]))
            .with_max_spill_merge_fan_in(MERGE_FAN_IN);
        let pool = Arc::new(Pool::new(memory_bytes));
        let resources = RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).with_disk_manager_builder(disk);
        let turns = Arc::new(Semaphore::new(engine.max_tasks));
        let state = resources.build_arc().and_then(|it| session::base(engine, it, &pool)).map_err(from_datafusion)?;
        let runtime = Runtime::new(site.until_stop())
            .map_err(|cause| Error::internal(format!("cannot start the threads for queries: {cause}")))?;
        let (tasks, queued, coordinated) = Default::default();
        let station = Arc::new_cyclic(|station| Self {
            site,
            runtime,
            pool,
            state,
            worker: worker(station.clone()),
            turns,
            tasks,
            queued,
            coordinated,
        });
        station.runtime.detach(sweep(Arc::downgrade(&station)));
        Ok(station)
    }

    pub fn activity(&self) -> v1::Activity {
        let usage = self.pool.usage();
        v1::Activity {
            queries: self.coordinated.0.load(Ordering::Relaxed),
            running_tasks: self.tasks.lock().len() as u32,
            queued_tasks: self.queued.0.load(Ordering::Relaxed),
            memory_bytes: usage.bytes as u64,
            peak_memory_bytes: usage.peak_bytes as u64,
            memory_limit_bytes: self.pool.limit_bytes as u64,
            spill_bytes: self.state.runtime_env().disk_manager.used_disk_space(),
            cache_bytes: self.pool.cache.bytes() as u64,
        }
    }
}

async fn sweep(station: Weak<Station>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(station) = station.upgrade() else { return };
        let site = &station.site;
        station.pool.cache.sweep(|(table, span)| site.edition(*table, span), |table| site.keeps(table));
    }
}
