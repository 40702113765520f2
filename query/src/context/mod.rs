//! What all queries on one node share: threads, memory, the column cache and DataFusion's settings.

pub(crate) mod cache;
mod decoder;
mod files;
mod memory;
mod runtime;

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use rand::seq::IndexedRandom;
use tokio::sync::Semaphore;
use withy_model::{Error, NodeId, Reason, Result, levels};
use withy_node::handle::{KnownCatalog, NodeHandle, TableRights};

use self::cache::Cache;
pub(crate) use self::decoder::Decoder;
pub use self::files::FileReader;
pub(crate) use self::memory::Pool;
use self::runtime::Runtime;
pub(crate) use self::runtime::{cores, produce};
use crate::errors::from_datafusion;
use crate::functions::{FunctionSet, FunctionSets};
use crate::pace::{Meter, SUSPECT};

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
    /// One for each call of a user's function that may run outside a query.
    pub calls: Semaphore,
    functions: FunctionSets,
    files: Option<Arc<dyn FileReader>>,
    /// The nodes that coordinate queries in its place, while this one is much slower than they.
    delegates: parking_lot::Mutex<Vec<NodeId>>,
}

impl QueryContext {
    /// `make_state` is handed the memory pool and the spill folder, in the form that DataFusion
    /// takes them.
    pub fn new(
        node: NodeHandle,
        memory_bytes: usize,
        files: Option<Arc<dyn FileReader>>,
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
        let meter = Meter::default();
        let runtime = Runtime::new(node.until_stop(), meter.clone()).map_err(|cause| {
            Error::internal(format!("cannot start the threads for queries: {cause}"))
        })?;
        let context = Arc::new(Self {
            cache: Cache::new(&node, pool.clone()),
            node,
            runtime,
            pool,
            pending: Arc::new(GreedyMemoryPool::new(PENDING_BYTES)),
            state: Box::new(Box::new(state)),
            calls: Semaphore::new(cores()),
            functions: FunctionSets::default(),
            files,
            delegates: parking_lot::Mutex::default(),
        });
        let watched = Arc::downgrade(&context);
        context.runtime.detach(meter.watch(move |slowdown| {
            if let Some(context) = watched.upgrade() {
                context.node.set_slowdown(slowdown);
                context
                    .runtime
                    .detach(context.clone().choose_delegates(slowdown));
            }
        }));
        context
            .runtime
            .detach(sweep_cache(Arc::downgrade(&context)));
        Ok(context)
    }

    /// The node that should coordinate a query in this one's place, if any.
    pub fn delegate(&self) -> Option<NodeId> {
        self.delegates.lock().choose(&mut rand::rng()).copied()
    }

    async fn choose_delegates(self: Arc<Self>, slowdown: f32) {
        let mut quick = Vec::new();
        if slowdown >= SUSPECT
            && let Ok(cluster) = self.node.planning_snapshot(&TableRights::default()).await
            && cluster.has(levels::RUNNING_QUERIES)
        {
            quick = cluster.quick_nodes();
        }
        *self.delegates.lock() = if quick.contains(&self.node.id()) {
            Vec::new()
        } else {
            quick
        };
    }

    /// The users' functions of a catalog.
    pub fn functions(&self, catalog: &KnownCatalog) -> Arc<FunctionSet> {
        self.functions.of(catalog, &self.state)
    }

    /// Those that this node knows if they pass `test`, and else those of the latest catalog.
    pub async fn functions_for(
        &self,
        test: impl Fn(&FunctionSet) -> bool,
    ) -> Result<Arc<FunctionSet>> {
        let known = self.functions(&self.node.catalog());
        if test(&known) {
            return Ok(known);
        }
        Ok(self.functions(&self.node.fresh_catalog().await?))
    }

    /// Runs `work` with the reader of files, on a thread that may block.
    pub async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn FileReader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let none = || {
            Error::new(
                Reason::PermissionDenied,
                "a node that was started without --files reads none",
            )
        };
        let files = self.files.clone().ok_or_else(none)?;
        self.runtime.block(move || work(&*files)).await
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
