//! The busiest partitions and keys, and the skew of each table, with the remedies.

use std::io;

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use withy_client::{HotKey, HotPartition, HotSpots, TableSkew};

use crate::output::{self, Output, percent};

const PARTITION_FIELDS: [&str; 8] = [
    "id",
    "table",
    "leader",
    "reads_per_second",
    "writes_per_second",
    "share",
    "rising",
    "remedy",
];

pub fn print(spots: &HotSpots, output: Output) -> io::Result<()> {
    match output {
        Output::Json => output::line(json!(spots)),
        Output::Csv => output.list(
            &PARTITION_FIELDS,
            spots.partitions.iter().map(|partition| json!(partition)),
        ),
        Output::Table => print_sections(spots),
    }
}

fn print_sections(spots: &HotSpots) -> io::Result<()> {
    section(
        "Busiest partitions in the last minute",
        &["id", "table", "leader", "reads/s", "writes/s", "share"],
        spots.partitions.iter().map(partition_row).collect(),
    )?;
    section(
        "\nKeys that stand out",
        &["table", "key", "partition", "uses/s", "share"],
        spots.keys.iter().map(key_row).collect(),
    )?;
    section(
        "\nSkew of tables (the largest partition over the mean)",
        &["table", "partitions", "bytes", "largest", "skew"],
        spots.tables.iter().map(table_row).collect(),
    )
}

fn partition_row(it: &HotPartition) -> Json {
    let remedy = it
        .remedy
        .as_ref()
        .map(|remedy| format!("partition {} of {}: {remedy}", it.id, it.table));
    json!({
        "id": it.id,
        "table": it.table,
        "leader": it.leader,
        "reads/s": rounded(it.reads_per_second),
        "writes/s": rounded(it.writes_per_second),
        "share": percent(it.share),
        "remedy": remedy,
    })
}

fn key_row(it: &HotKey) -> Json {
    let parts: Vec<String> = it.key.iter().map(ToString::to_string).collect();
    let key = parts.join(",");
    let remedy = it
        .remedy
        .as_ref()
        .map(|remedy| format!("key {key} of {}: {remedy}", it.table));
    json!({
        "table": it.table,
        "key": key,
        "partition": it.partition,
        "uses/s": rounded(it.per_second),
        "share": percent(it.share),
        "remedy": remedy,
    })
}

fn table_row(it: &TableSkew) -> Json {
    let remedy = it
        .remedy
        .as_ref()
        .map(|remedy| format!("table {}: {remedy}", it.table));
    json!({
        "table": it.table,
        "partitions": it.partitions,
        "bytes": ByteSize(it.bytes).to_string(),
        "largest": it.largest_partition,
        "skew": rounded(it.skew),
        "remedy": remedy,
    })
}

/// Prints a titled table. Remedies go below the rows, since they are too long for a column.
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

/// Rounds to one decimal place.
fn rounded(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
