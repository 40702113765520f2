//! The sizes of tables' histories, and their watches on all nodes.

use std::cmp::Reverse;

use withy_model::Table;
use withy_proto::v1::TableHistory;
use withy_proto::v1::table_history::Watch;

use crate::cluster::ClusterReport;

/// In order of table. The report must have the detail `Usage`.
pub(crate) fn histories(report: &ClusterReport) -> Vec<TableHistory> {
    let tables = report.view.tables.values();
    let kept = tables.filter(|table| table.spec().history.keep().is_some());
    kept.map(|table| history(report, table)).collect()
}

fn history(report: &ClusterReport, table: &Table) -> TableHistory {
    let id = table.id().0;
    let replicas = report.most_advanced();
    let mut history = TableHistory {
        table: table.name().to_owned(),
        bytes: replicas.filter_map(|it| it.history_bytes.get(&id)).sum(),
        ..TableHistory::default()
    };
    for (&node, own) in &report.nodes {
        let Some(own) = own.watches.get(&id) else {
            continue;
        };
        history.watch_count += own.watch_count;
        history
            .watches
            .extend(own.watches.iter().map(|watch| Watch {
                node: report.view.name(node),
                ..watch.clone()
            }));
    }
    history.watches.sort_by_key(|watch| Reverse(watch.lag_ms));
    history
}
