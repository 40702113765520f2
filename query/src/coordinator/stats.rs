//! The statistics of a query, added up from the reports of its tasks.

use std::collections::BTreeSet;

use withy_model::NodeId;
use withy_proto::peer::TaskReport;
use withy_proto::peer::task_report::Traffic;

use crate::exec::tasks::add_traffic;
use crate::plan::{Placement, Strategy};

/// What a query did. The public message `QueryStats` documents each figure.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stats {
    pub nodes_contacted: u32,
    pub strategies: Vec<Strategy>,
    /// The rows that crossed between nodes to be joined.
    pub shuffled: Traffic,
    /// All rows that crossed between nodes, the shuffled ones among them.
    pub transferred: Traffic,
    pub rows_read: u64,
    pub rows_cached: u64,
    pub bytes_spilled: u64,
    pub attempts: u32,
    /// For EXPLAIN ANALYZE: the plans that ran, with what each operator did.
    pub operators: Vec<String>,
}

impl Stats {
    /// For a statement that ran no query.
    pub fn of_no_query() -> Self {
        Self {
            nodes_contacted: 1,
            attempts: 1,
            ..Self::default()
        }
    }

    /// Adds what one plan did in the attempt that succeeded.
    pub(super) fn add_plan(
        &mut self,
        placement: &Placement,
        reports: &[TaskReport],
        attempts: u32,
    ) {
        let shuffles = placement.shuffles();
        let mut nodes: BTreeSet<NodeId> = placement.slots.iter().copied().collect();
        for report in reports {
            self.add_report(report, &shuffles);
            nodes.extend(report.nodes.iter().copied().map(NodeId));
        }
        self.nodes_contacted = self.nodes_contacted.max(nodes.len() as u32);
        self.strategies
            .extend(placement.joins.iter().map(|join| join.strategy));
        self.attempts = self.attempts.max(attempts);
    }

    /// `shuffles` lists the stages whose rows go straight into a join.
    fn add_report(&mut self, report: &TaskReport, shuffles: &[u64]) {
        for (stage, &traffic) in &report.received {
            add_traffic(&mut self.transferred, traffic);
            if shuffles.contains(stage) {
                add_traffic(&mut self.shuffled, traffic);
            }
        }
        let looked_up = report.looked_up.unwrap_or_default();
        add_traffic(&mut self.shuffled, looked_up);
        add_traffic(&mut self.transferred, looked_up);
        add_traffic(&mut self.transferred, report.scanned.unwrap_or_default());
        self.rows_read += report.rows_read;
        self.rows_cached += report.rows_cached;
        self.bytes_spilled += report.bytes_spilled;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traffic(rows: u64) -> Traffic {
        Traffic {
            rows,
            bytes: 8 * rows,
        }
    }

    #[test]
    fn only_rows_on_their_way_into_a_join_count_as_shuffled() {
        let report = TaskReport {
            received: [(1, traffic(1)), (2, traffic(10))].into(),
            looked_up: Some(traffic(100)),
            scanned: Some(traffic(1_000)),
            ..TaskReport::default()
        };
        let mut stats = Stats::default();
        stats.add_report(&report, &[2]);
        assert_eq!(stats.shuffled, traffic(110));
        assert_eq!(stats.transferred, traffic(1_111));
    }
}
