//! The loop that takes each job to its next checkpoint, and drops retired tables when their time is up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Result, TableId, limits};
use withy_proto::store::reshape::Step;

use super::copy::Stretch;
use super::swap::{self, Patience};
use super::work::{Halt, Parts, Work};
use crate::cluster::{View, catalog, reshapes};
use crate::replica::{Job, Next, Replica};
use crate::routing::RetryState;

const IDLE: Next = Next::Within(Duration::from_secs(1));
/// Between two rounds of replaying while indexes are built, and after an error.
const PAUSE: Next = Next::After(Duration::from_millis(100));
/// A retired table outlasts every request that may be sent again.
const RETIREMENT: Duration = limits::REQUEST_ID_RETENTION;

pub(crate) struct Reshaper {
    parts: Parts,
    tenures: BTreeMap<u32, Tenure>,
    /// Since when this leader has known each retired table.
    retired: BTreeMap<TableId, Instant>,
}

/// What a leader keeps of a job between two steps.
#[derive(Default)]
struct Tenure {
    /// Its id as the job's driver. `None` until it has taken the job over.
    driver: Option<u64>,
    /// Whether rows may have been copied before it did.
    is_successor: bool,
    stretch: Stretch,
    patience: Patience,
}

impl Reshaper {
    pub fn new(parts: Parts) -> Self {
        Self {
            parts,
            tenures: BTreeMap::new(),
            retired: BTreeMap::new(),
        }
    }

    async fn drop_retired(&mut self, view: &View) {
        self.retired.retain(|&id, _| !view.was_dropped(id));
        for id in view.retired.iter().map(|it| it.id()) {
            if self
                .retired
                .entry(id)
                .or_insert_with(Instant::now)
                .elapsed()
                > RETIREMENT
            {
                let edit = |state: &mut _| {
                    reshapes::drop_retired(state, id);
                    Ok(())
                };
                self.parts
                    .meta
                    .change(None, &mut RetryState::default(), edit)
                    .await
                    .ok();
            }
        }
    }
}

impl Job for Reshaper {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        if !replica.leads() {
            return IDLE;
        }
        let view = self.parts.meta.view();
        self.drop_retired(&view).await;
        let jobs = &view.state.reshapes;
        self.tenures
            .retain(|id, _| jobs.get(id).is_some_and(reshapes::is_running));
        for (&id, _) in jobs.iter().filter(|(_, job)| reshapes::is_running(job)) {
            self.tenures.entry(id).or_default();
        }
        let steps = self
            .tenures
            .iter_mut()
            .map(|(&id, tenure)| tenure.step(&self.parts, &view, id));
        let wishes = join_all(Vec::from_iter(steps)).await;
        [Next::Now, PAUSE]
            .into_iter()
            .find(|it| wishes.contains(it))
            .unwrap_or(IDLE)
    }

    fn not_leading(&mut self) {
        self.tenures.clear();
        self.retired.clear();
    }
}

impl Tenure {
    async fn step(&mut self, parts: &Parts, view: &View, id: u32) -> Next {
        let job = &view.state.reshapes[&id];
        if self.driver != Some(job.driver) {
            return self
                .take_over(parts, id)
                .await
                .map_or(PAUSE, |()| Next::Now);
        }
        if job.paused || job.catalog_number > catalog::number_everywhere(&view.state) {
            return IDLE;
        }
        let Ok(mut work) = Work::new(parts, view, id) else {
            return PAUSE;
        };
        let error = match self.advance(&mut work, view).await {
            Ok(next) => return next,
            Err(Halt::Interrupted(error)) => error,
            Err(Halt::Unfit(cause)) => {
                let failure =
                    cause.context(format_args!("table {} stays as it was", work.target.name()));
                tracing::warn!("{failure}");
                let ended =
                    work.edit(|state, job| reshapes::give_up(state, job, Some(failure.clone())));
                match ended.await {
                    Ok(()) => return Next::Now,
                    Err(error) => error,
                }
            }
        };
        tracing::debug!("the job on table {} waits: {error}", work.target.name());
        self.driver = None;
        // At once, since that also thaws the table. A driver that was replaced leaves it to its successor.
        if parts
            .meta
            .view()
            .state
            .reshapes
            .get(&id)
            .is_some_and(|it| it.driver == job.driver)
        {
            self.take_over(parts, id).await.ok();
        }
        PAUSE
    }

    async fn take_over(&mut self, parts: &Parts, id: u32) -> Result<()> {
        self.stretch = Stretch::default();
        let driver = rand::random_range(1..=u64::MAX);
        let edit = |state: &mut _| reshapes::take_over(state, id, driver);
        let view = parts
            .meta
            .change(None, &mut RetryState::default(), edit)
            .await?;
        self.driver = Some(driver);
        self.is_successor = view
            .state
            .reshapes
            .get(&id)
            .is_some_and(|it| it.tick.is_some());
        Ok(())
    }

    async fn advance(&mut self, work: &mut Work<'_>, view: &View) -> Result<Next, Halt> {
        match work.job.step() {
            Step::Copying => self.stretch.advance(work, self.is_successor).await?,
            Step::Indexing => {
                let Some(outcome) = reshapes::indexes_outcome(&view.state, &work.job) else {
                    return Ok(swap::catch_up(work).await?.map_or(Next::Now, |_| PAUSE));
                };
                outcome.map_err(Halt::Unfit)?;
                work.pause_for_test("reshape-indexed").await;
                let indexed = work.edit(|_, job| {
                    job.set_step(Step::CatchingUp);
                    Ok(())
                });
                indexed.await?;
            }
            _ => swap::advance(work, &mut self.patience).await?,
        }
        Ok(Next::Now)
    }
}
