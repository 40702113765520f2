//! Loading a store, and running a plan's clients against it. Dropping either future stops its work.

use std::sync::Arc;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::task::JoinSet;
use withy_model::{Error, Result};

use crate::keys::Keys;
use crate::record::Id;
use crate::report::Tally;
use crate::worker::Worker;
use crate::{Plan, Report, Store};

const BATCH_ROWS: u64 = 1_000;
const BATCH_BYTES: u64 = 4 << 20;

/// The load phase: writes each of the plan's keys in batches, and tells `progress` how many are
/// done.
pub async fn load(store: &impl Store, plan: &Plan, mut progress: impl FnMut(u64)) -> Result<()> {
    plan.check()?;
    let batch = (BATCH_BYTES / plan.value_bytes as u64).clamp(1, BATCH_ROWS);
    for first in (0..plan.keys).step_by(batch as usize) {
        let end = plan.keys.min(first + batch);
        let ids = (first..end).map(|number| Id::new(plan.seed, number));
        let rows = ids
            .map(|id| (id.key(), id.value(0, plan.value_bytes)))
            .collect();
        store.write_all(rows).await?;
        progress(end);
    }
    Ok(())
}

/// Runs the plan on a store that was [`load`]ed with the same keys, seed and size, if the workload
/// needs rows.
///
/// An operation that fails does not end the run: it is counted in the report.
pub async fn run(store: &impl Store, plan: &Plan) -> Result<Report> {
    plan.check()?;
    let keys = Arc::new(Keys::new(plan));
    let mut seeds = SmallRng::seed_from_u64(plan.seed);
    let start = Instant::now() + plan.warm_up;
    let mut workers = JoinSet::new();
    for _ in 0..plan.clients {
        let random = SmallRng::from_rng(&mut seeds);
        let worker = Worker::new(store.clone(), *plan, keys.clone(), random);
        workers.spawn(worker.run(start));
    }
    let mut total = Tally::default();
    let mut end = start;
    while let Some(joined) = workers.join_next().await {
        let (tally, finished) =
            joined.map_err(|cause| Error::internal(format!("a client stopped: {cause}")))?;
        total.merge(tally);
        end = end.max(finished);
    }
    Ok(total.into_report(end - start))
}
