//! What all queries on one node share: threads, memory, the column cache and DataFusion's settings.

pub(crate) mod cache;
mod decoder;
mod memory;
mod runtime;

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use withy_model::{Error, Result};
use withy_node::handle::NodeHandle;

use self::cache::Cache;
pub(crate) use self::decoder::Decoder;
pub(crate) use self::memory::Pool;
use self::runtime::Runtime;
pub(crate) use self::runtime::{cores, produce};
use crate::errors::from_datafusion;

/// How many spilled runs a sort merges at once. Each takes a few batches of memory.
const MERGE_FAN_IN: usize = 8;
/// How often the cache has its upkeep.
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

/// About twice what one transaction at the limits takes.
const PENDING_BYTES: usize = 1 << 30;

/// A node's resources for queries.
pub(crate) struct QueryContext {
    pub node: NodeHandle,
    pub runtime: Runtime,
    pub pool: Arc<Pool>,
    pub cache: Cache,
    /// The memory for rows that transactions have yet to commit, which cannot spill.
    pub pending: Arc<dyn MemoryPool>,
    /// DataFusion's settings and functions, with no tables. Each query starts from a copy.
    ///
    /// It is a trait object to keep the build short. For each `async_trait` method that holds a
    /// context, rustc would else prove anew that the whole of SQL's syntax tree is `Sync`.
    pub state: Box<dyn Deref<Target = SessionState> + Send + Sync>,
}

impl QueryContext {
    /// `make_state` is handed the memory pool and the spill folder, in the form that DataFusion
    /// takes them.
    pub fn new(
        node: NodeHandle,
        memory_bytes: usize,
        make_state: impl FnOnce(Arc<RuntimeEnv>, &Pool) -> datafusion::error::Result<SessionState>,
    ) -> Result<Arc<Self>> {
        let spill = node.folder().join("spill");
        // A node that was killed leaves its spill files behind.
        std::fs::remove_dir_all(&spill).ok();
        let disk = DiskManager::builder()
            .with_mode(DiskManagerMode::Directories(vec![spill]))
            .with_max_spill_merge_fan_in(MERGE_FAN_IN);
        let pool = Arc::new(Pool::new(memory_bytes));
        let resources = RuntimeEnvBuilder::new()
            .with_memory_pool(pool.clone())
            .with_disk_manager_builder(disk)
            .build_arc()
            .map_err(from_datafusion)?;
        let state = make_state(resources, &pool).map_err(from_datafusion)?;
        let runtime = Runtime::new(node.until_stop()).map_err(|cause| {
            Error::internal(format!("cannot start the threads for queries: {cause}"))
        })?;
        let context = Arc::new(Self {
            cache: Cache::new(&node, pool.clone()),
            node,
            runtime,
            pool,
            pending: Arc::new(GreedyMemoryPool::new(PENDING_BYTES)),
            state: Box::new(Box::new(state)),
        });
        context
            .runtime
            .detach(sweep_cache(Arc::downgrade(&context)));
        Ok(context)
    }

    /// What queries hold in spill files now.
    pub fn spill_bytes(&self) -> u64 {
        self.state.runtime_env().disk_manager.used_disk_space()
    }

    /// Lets spill files grow by half of the disk's spare room. The rest is for the rows and the
    /// Raft log.
    pub fn update_spill_limit(&self) {
        let limit_bytes = self.spill_bytes() + self.node.spare_bytes() / 2;
        let disk = &self.state.runtime_env().disk_manager;
        disk.set_max_temp_directory_size(limit_bytes).ok();
    }
}

async fn sweep_cache(context: Weak<QueryContext>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(context) = context.upgrade() else {
            return;
        };
        context.cache.sweep(&context.node);
    }
}
