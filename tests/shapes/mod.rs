//! Tables that change shape while they serve, and views.

mod at_once;
mod crashes;
#[cfg(feature = "sql")]
mod flights;
mod jobs;
mod old_shapes;
mod unfit;
#[cfg(feature = "sql")]
mod views;

use withy_client::{Alteration, Partitioning, Scan, TableClient, Value};

use crate::harness::scan_values;

const HASHED: Partitioning = Partitioning::Hash(Vec::new());

fn in_ranges(points: &[i64]) -> Alteration {
    Alteration::SetPartitioning(Partitioning::Range(
        points.iter().copied().map(Value::Int).collect(),
    ))
}

fn rename_column(column: &str, name: &str) -> Alteration {
    Alteration::RenameColumn {
        column: column.to_owned(),
        name: name.to_owned(),
    }
}

/// Each row as its values with `|` between them, sorted.
pub async fn lines(table: &TableClient) -> Vec<String> {
    let line = |row: Vec<Value>| Vec::from_iter(row.iter().map(Value::to_string)).join("|");
    let rows = scan_values(table, Scan::default()).await;
    let mut lines: Vec<_> = rows.into_iter().map(line).collect();
    lines.sort_unstable();
    lines
}
