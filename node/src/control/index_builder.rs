//! The job that backfills new indexes and finishes drops.
//!
//! Every group has the index's definition before it starts, so writes already keep the index exact.
//! The job scans the table and has each row's entry put, as the row is at that moment. That is
//! idempotent, so a new leader goes on from the last checkpoint in the cluster's state.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep_until};
use withy_model::{Error, GroupId, KeyRange, Reason, Result, Table, TableId};
use withy_proto::peer::Position;
use withy_proto::store::{Build, ClusterState, RepairEntry};

use crate::cluster::{Detail, catalog, indexes};
use crate::context::Context;
use crate::gateway::scanner::{Found, ScanPlan};
use crate::gateway::{Gateway, write};
use crate::replica::{Job, Next, Replica};
use crate::routing::{AttemptError, MetaClient, Reports, RetryState, retry};

const PAGE_ROWS: usize = 1_000;
/// How long each build works between two checkpoints.
const CHECKPOINT_TIME: Duration = Duration::from_millis(500);
const IDLE: Next = Next::Within(Duration::from_secs(1));

pub(crate) struct IndexBuilder {
    pub context: Arc<Context>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
    pub gateway: Arc<Gateway>,
}

impl Job for IndexBuilder {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        if !replica.leads() {
            return IDLE;
        }
        let state = self.meta.view().state.clone();
        let everywhere = catalog::number_everywhere(&state);
        let mut working = Vec::new();
        for (&id, build) in &state.builds {
            if build.failure.is_none() && !build.paused && build.catalog_number <= everywhere {
                working.push(self.advance(TableId(id), build));
            }
        }
        let mut next = IDLE;
        for outcome in join_all(working).await {
            match outcome {
                Ok(()) => next = Next::Now,
                Err(error) => tracing::debug!("an index build waits: {error}"),
            }
        }
        next
    }
}

/// What becomes of a build at a checkpoint.
#[derive(Debug, PartialEq)]
enum Progress {
    Partial(Box<Build>),
    Ready,
    Dropped,
    Failed(Error),
}

/// What an error in the backfill means for the index. An error that may pass is handed back.
fn progress_after(error: Error, name: &str) -> Result<Progress> {
    match error.reason {
        _ if error.is_index_refusal() => Ok(Progress::Failed(
            error.context(format_args!("index {name} was not built")),
        )),
        Reason::IndexNotFound | Reason::TableNotFound => Ok(Progress::Dropped),
        _ => Err(error),
    }
}

/// Writes a checkpoint, unless the build is no longer as it was `seen`: it was dropped meanwhile,
/// or another leader went on with it.
fn checkpoint(
    state: &mut ClusterState,
    id: TableId,
    seen: &Build,
    progress: &Progress,
) -> Result<()> {
    if state.builds.get(&id.0) != Some(seen) {
        return Ok(());
    }
    match progress {
        Progress::Partial(build) => {
            state.builds.insert(id.0, Build::clone(build));
        }
        Progress::Ready => {
            state.builds.remove(&id.0);
        }
        Progress::Dropped => indexes::remove(state, id, None)?,
        Progress::Failed(error) => indexes::remove(state, id, Some(error.clone()))?,
    }
    Ok(())
}

impl IndexBuilder {
    async fn advance(&self, id: TableId, seen: &Build) -> Result<()> {
        let progress = if seen.dropping {
            Progress::Dropped
        } else {
            let filled = self.backfill(id, seen.clone()).await;
            filled.or_else(|error| progress_after(error, &seen.name))?
        };
        let edit = |state: &mut _| checkpoint(state, id, seen, &progress);
        self.meta
            .change(None, &mut RetryState::default(), edit)
            .await?;
        match progress {
            Progress::Failed(error) => tracing::warn!("{error}"),
            Progress::Ready => tracing::info!("index {} is ready", seen.name),
            Progress::Partial(_) | Progress::Dropped => {}
        }
        Ok(())
    }

    /// Works until the next checkpoint is due.
    async fn backfill(&self, id: TableId, mut build: Build) -> Result<Progress> {
        let began = Instant::now();
        let rows_before = build.rows_done;
        if build.rows_done == 0 {
            self.context
                .pause_for_test("build-start", GroupId::META)
                .await;
            let report = self
                .reports
                .gather(RetryState::default().deadline, Detail::Usage)
                .await;
            let usage = report.usage().filter(|usage| usage.table == build.table);
            build.rows_total = usage.map(|usage| usage.rows).sum();
        }
        let rate_rows = (build.rate_rows != 0).then_some(build.rate_rows);
        let page_rows = rate_rows.map_or(PAGE_ROWS, |rate| (rate as usize / 4).clamp(1, PAGE_ROWS));
        while build.rows_done == rows_before || began.elapsed() < CHECKPOINT_TIME {
            let start = Position {
                bucket: build.bucket,
                cut: build.cut.clone(),
            };
            let mut state = RetryState::default();
            let (table, found) = retry!(
                state,
                self.read_page(id, start.clone(), page_rows, state.deadline)
            )?;
            let repair = RepairEntry {
                index: id.0,
                ..RepairEntry::default()
            };
            let repairs: Vec<_> = found
                .rows
                .iter()
                .map(|row| (row.key.clone(), repair.clone()))
                .collect();
            for result in write::repair_entries(&self.gateway, &table, &repairs).await? {
                result?;
            }
            build.rows_done += repairs.len() as u64;
            self.context
                .pause_for_test("build-page", GroupId::META)
                .await;
            let Some(rest) = found.rest else {
                self.context
                    .pause_for_test("build-finish", GroupId::META)
                    .await;
                return Ok(Progress::Ready);
            };
            build.bucket = rest.bucket;
            build.cut = rest.cut;
            if let Some(rate) = rate_rows {
                let seconds = (build.rows_done - rows_before) as f64 / f64::from(rate);
                sleep_until(began + Duration::from_secs_f64(seconds)).await;
            }
        }
        Ok(Progress::Partial(build.into()))
    }

    /// A scan waits for intents, so it meets every row that a write on the old definition made.
    async fn read_page(
        &self,
        index: TableId,
        start: Position,
        rows: usize,
        deadline: Instant,
    ) -> Result<(Arc<Table>, Found), AttemptError> {
        let view = self.meta.view();
        let (table, _) = view
            .index_with_id(index)
            .ok_or_else(|| Error::new(Reason::IndexNotFound, "it was dropped"))?;
        let plan = ScanPlan::in_any_order(table, KeyRange::default(), None);
        let found = plan
            .read_page(&self.gateway, Some(start), rows, deadline)
            .await?;
        Ok((table.clone(), found))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_counts_only_from_the_build_that_is_recorded() {
        let at = |rows_done| Build {
            rows_done,
            ..Build::default()
        };
        let mut state = ClusterState {
            builds: [(7, at(10))].into(),
            ..ClusterState::default()
        };
        checkpoint(&mut state, TableId(7), &at(5), &Progress::Ready).unwrap();
        assert_eq!(state.builds[&7], at(10));
        checkpoint(
            &mut state,
            TableId(7),
            &at(10),
            &Progress::Partial(at(20).into()),
        )
        .unwrap();
        checkpoint(&mut state, TableId(7), &at(20), &Progress::Ready).unwrap();
        assert!(state.builds.is_empty());
    }

    #[test]
    fn only_a_fault_in_the_rows_fails_a_build() {
        let after = |reason| progress_after(Error::new(reason, "why"), "by_mail");
        let failure = Error::new(Reason::UniqueViolation, "index by_mail was not built: why");
        assert_eq!(
            after(Reason::UniqueViolation),
            Ok(Progress::Failed(failure))
        );
        assert_eq!(after(Reason::TableNotFound), Ok(Progress::Dropped));
        assert!(after(Reason::NoMajority).is_err());
    }
}
