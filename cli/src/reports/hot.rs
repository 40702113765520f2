//! The busiest partitions and keys, and the skew of each table, with the remedies.

use std::io;

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use withy_client::HotSpots;

use super::percent;
use crate::output::{self, Output};

const PARTITION_FIELDS: [&str; 8] =
    ["id", "table", "leader", "reads_per_second", "writes_per_second", "share", "rising", "remedy"];

pub fn print(spots: &HotSpots, output: Output) -> io::Result<()> {
    match output {
        Output::Json => output::line(json!(spots)),
        Output::Csv => output.list(&PARTITION_FIELDS, spots.partitions.iter().map(|partition| json!(partition))),
        Output::Table => print_sections(spots),
    }
}

fn print_sections(spots: &HotSpots) -> io::Result<()> {
    let partitions = spots.partitions.iter().map(|it| {
        json!({
            "id": it.id,
            "table": it.table,
            "leader": it.leader,
            "reads/s": rounded(it.reads_per_second),
            "writes/s": rounded(it.writes_per_second),
            "share": percent(it.share),
            "remedy": it.remedy.as_ref().map(|remedy| format!("partition {} of {}: {remedy}", it.id, it.table)),
        })
    });
    let names = ["id", "table", "leader", "reads/s", "writes/s", "share"];
    section("Busiest partitions in the last minute", &names, partitions.collect())?;

    let keys = spots.keys.iter().map(|it| {
        let key = it.key.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        json!({
            "table": it.table,
            "key": key,
            "partition": it.partition,
            "uses/s": rounded(it.per_second),
            "share": percent(it.share),
            "remedy": it.remedy.as_ref().map(|remedy| format!("key {key} of {}: {remedy}", it.table)),
        })
    });
    section("\nKeys that stand out", &["table", "key", "partition", "uses/s", "share"], keys.collect())?;

    let tables = spots.tables.iter().map(|it| {
        json!({
            "table": it.table,
            "partitions": it.partitions,
            "bytes": ByteSize(it.bytes).to_string(),
            "largest": it.largest_partition,
            "skew": rounded(it.skew),
            "remedy": it.remedy.as_ref().map(|remedy| format!("table {}: {remedy}", it.table)),
        })
    });
    let names = ["table", "partitions", "bytes", "largest", "skew"];
    section("\nSkew of tables (the largest partition over the mean)", &names, tables.collect())
}

/// Remedies go below the rows, since they are too long for a column.
fn section(title: &str, names: &[&str], rows: Vec<Json>) -> io::Result<()> {
    if rows.is_empty() {
        return output::line(format_args!("{title}: none"));
    }
    output::line(format_args!("{title}:"))?;
    Output::Table.list(names, rows.iter().cloned())?;
    for remedy in rows.iter().filter_map(|row| row["remedy"].as_str()) {
        output::line(format_args!("- {}", output::printable(remedy)))?;
    }
    Ok(())
}

fn rounded(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
