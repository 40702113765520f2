//! The job that drops the hidden tables of imports whose clients have died.
//!
//! An import writes without a pause, so its table's growth is its heartbeat. Time decides only when
//! a table goes, never whether a user loses rows: an import that was merely slow finds its table
//! gone, and fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use withy_model::{GroupId, TableId};

use crate::cluster::{ClusterReport, Detail, catalog};
use crate::replica::{Job, Next, Replica};
use crate::routing::{MetaClient, Reports, RetryState};

/// A table that gets no row for so long is dropped.
const PATIENCE: Duration = Duration::from_secs(30);
const TICK: Next = Next::After(Duration::from_secs(1));

pub(crate) struct ImportReaper {
    meta: Arc<MetaClient>,
    reports: Reports,
    progress: Progress,
}

/// Each import's rows, and since when it has had that many. Only what this leader saw counts.
#[derive(Default)]
struct Progress(BTreeMap<TableId, (u64, Instant)>);

impl Progress {
    /// Takes the present rows of every import, and returns those that have stalled.
    fn note(&mut self, rows: BTreeMap<TableId, u64>, now: Instant) -> Vec<TableId> {
        let earlier = std::mem::take(&mut self.0);
        for (table, rows) in rows {
            let unchanged = earlier.get(&table).filter(|(before, _)| *before == rows);
            self.0.insert(table, *unchanged.unwrap_or(&(rows, now)));
        }
        let stalled = self.0.iter().filter(|(_, it)| now - it.1 >= PATIENCE);
        stalled.map(|(&table, _)| table).collect()
    }
}

/// The rows of each import, with those that were indexed and the beats of a query that fills it. It has none while some
/// group lacks a leader, since a live import may be waiting for that.
fn imported_rows(report: &ClusterReport) -> BTreeMap<TableId, u64> {
    let state = &report.view.state;
    let mut groups = state.groups.keys();
    if groups.any(|&id| report.leader(GroupId(id)).is_none()) {
        return BTreeMap::new();
    }
    let beats = |id| {
        report
            .view
            .settings
            .load_beats
            .get(&id)
            .copied()
            .unwrap_or(0)
    };
    let imports = catalog::imports(state).map(|table| (TableId(table.id), beats(table.id)));
    let mut rows: BTreeMap<_, _> = imports.collect();
    for build in state.builds.values() {
        rows.entry(TableId(build.table))
            .and_modify(|it| *it += build.rows_done);
    }
    for size in report.most_advanced().flat_map(|it| &it.table_sizes) {
        if let Some(total) = rows.get_mut(&TableId(size.table)) {
            *total += size.rows;
        }
    }
    rows
}

impl ImportReaper {
    pub fn new(meta: Arc<MetaClient>, reports: Reports) -> Self {
        Self {
            meta,
            reports,
            progress: Progress::default(),
        }
    }
}

impl Job for ImportReaper {
    async fn step(&mut self, _: &Arc<Replica>) -> Next {
        if catalog::imports(&self.meta.view().state).next().is_none() {
            return TICK;
        }
        let mut retry = RetryState::default();
        let report = self.reports.gather(retry.deadline, Detail::Tables).await;
        for id in self.progress.note(imported_rows(&report), Instant::now()) {
            let name = &report.view.state.tables[&id.0].name;
            let edit = |state: &mut _| catalog::drop_table(state, name, Some(id));
            if self.meta.change(None, &mut retry, edit).await.is_ok() {
                tracing::warn!("the import of table {name} has stalled, and is dropped");
            }
        }
        TICK
    }

    fn not_leading(&mut self) {
        self.progress = Progress::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_import_that_was_seen_to_stand_still_throughout_has_stalled() {
        let start = Instant::now();
        let mut progress = Progress::default();
        let mut note = |seconds, rows: &[(u32, u64)]| {
            let rows = rows.iter().map(|&(id, rows)| (TableId(id), rows));
            progress.note(rows.collect(), start + Duration::from_secs(seconds))
        };
        assert_eq!(note(0, &[(2, 0), (3, 0), (4, 0)]), []);
        assert_eq!(note(29, &[(2, 0), (3, 10)]), []);
        assert_eq!(note(30, &[(2, 0), (3, 10), (4, 0)]), [TableId(2)]);
        assert_eq!(note(59, &[(3, 10), (4, 0)]), [TableId(3)]);
    }
}
