//! The job that fills indexes and finishes drops. It runs on the meta group's leader, and notes there how far it is.
//!
//! Putting a row's entry does the same however often it is done, so a new leader goes on from the last note.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use withy_model::{Error, GroupId, KeyRange, Reason, Result, TableId};
use withy_proto::peer::Position;
use withy_proto::store::{Build, ClusterState, Mend};

use crate::catalog;
use crate::gateway::{Attempts, Walk};
use crate::host::Host;
use crate::survey::Detail;

const PAGE_ROWS: usize = 1_000;
/// How long each build works before it notes how far it is, and the leader looks for new ones.
const SPELL: Duration = Duration::from_millis(500);

pub(crate) async fn run(host: Arc<Host>) {
    let mut changes = host.meta.watch_shape();
    loop {
        let state = host.view().state.clone();
        let leads = host.replica(GroupId::META).is_some_and(|meta| meta.leads());
        let is_due = |build: &Build| {
            leads && build.failure.is_none() && build.catalog_number <= catalog::number_everywhere(&state)
        };
        let due = state.builds.iter().filter(|(_, build)| is_due(build));
        let outcomes = join_all(due.map(|(&id, build)| work(&host, TableId(id), build)).collect::<Vec<_>>()).await;
        outcomes
            .iter()
            .filter_map(|it| it.as_ref().err())
            .for_each(|error| tracing::debug!("an index build waits: {error}"));
        if !outcomes.iter().any(Result::is_ok) {
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(2 * SPELL) => {}
            }
        }
    }
}

async fn work(host: &Arc<Host>, id: TableId, seen: &Build) -> Result<()> {
    let mut build = seen.clone();
    let outcome = if build.dropping { Ok(true) } else { fill(host, id, &mut build).await };
    let (is_done, failure) = match outcome {
        Err(error) if matches!(error.reason, Reason::UniqueViolation | Reason::LimitExceeded) => {
            (true, Some(error.context(format_args!("index {} was not built", build.name))))
        }
        Err(error) if matches!(error.reason, Reason::IndexNotFound | Reason::TableNotFound) => {
            build.dropping = true;
            (true, None)
        }
        outcome => (outcome?, None),
    };
    let note = |state: &mut ClusterState| {
        match is_done {
            // It was dropped meanwhile, or another leader went on with it.
            _ if state.builds.get(&id.0) != Some(seen) => {}
            true if build.dropping || failure.is_some() => super::remove(state, id, failure.clone())?,
            true => drop(state.builds.remove(&id.0)),
            false => drop(state.builds.insert(id.0, build.clone())),
        }
        Ok(())
    };
    host.change_meta(None, &mut Attempts::default(), note).await?;
    match failure {
        Some(failure) => tracing::warn!("{failure}"),
        None if is_done && !build.dropping => tracing::info!("index {} is ready", build.name),
        None => {}
    }
    Ok(())
}

/// Works for one spell. Returns whether every row is done.
async fn fill(host: &Arc<Host>, id: TableId, build: &mut Build) -> Result<bool> {
    let (began, rows_before, mut attempts) = (Instant::now(), build.rows_done, Attempts::default());
    if build.rows_done == 0 {
        host.wait_while_held("build-start", GroupId::META).await;
        let survey = host.survey(attempts.deadline, Detail::Usage).await;
        build.rows_total = survey.usage().filter(|usage| usage.table == build.table).map(|usage| usage.rows).sum();
    }
    let page_rows = if build.rate_rows == 0 { PAGE_ROWS } else { (build.rate_rows as usize / 4).clamp(1, PAGE_ROWS) };
    while build.rows_done == rows_before || began.elapsed() < SPELL {
        let view = host.view();
        let (table, _) = view.index_with_id(id).ok_or_else(|| Error::new(Reason::IndexNotFound, "it was dropped"))?;
        // The walk waits for intents, so it meets every row that a write on the old definition made.
        let (walk, start) = (
            Walk::in_any_order(table, KeyRange::default(), 0),
            Position { bucket: build.bucket, cut: build.cut.clone() },
        );
        let found = match host.walk(&walk, Some(start), page_rows, attempts.deadline).await {
            Ok(found) => found,
            Err((group, detour)) => {
                attempts.retry(group, detour).await?;
                continue;
            }
        };
        let mends: Vec<_> =
            found.rows.iter().map(|row| (row.key.clone(), Mend { index: id.0, ..Mend::default() })).collect();
        host.mend(table, &mends).await?.into_iter().try_for_each(|result| result.map(drop))?;
        build.rows_done += mends.len() as u64;
        host.wait_while_held("build-page", GroupId::META).await;
        let Some(rest) = found.rest else {
            host.wait_while_held("build-finish", GroupId::META).await;
            return Ok(true);
        };
        (build.bucket, build.cut, attempts) = (rest.bucket, rest.cut, Attempts::default());
        if build.rate_rows != 0 {
            sleep_until(
                began + Duration::from_secs_f64((build.rows_done - rows_before) as f64 / f64::from(build.rate_rows)),
            )
            .await;
        }
    }
    Ok(false)
}
