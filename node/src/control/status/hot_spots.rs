//! Hot partitions, hot keys and skewed tables, each with its remedy.
//!
//! The rates are estimates, from the keys that each replica's `LoadSampler` kept.

use std::collections::BTreeMap;

use withy_model::{PartitionId, Partitioning, Table, TableId};
use withy_proto::store::Usage;
use withy_proto::{encode_all, v1};
use withy_router::uses_buckets;

use crate::cluster::ClusterReport;

/// The most partitions, and the most keys, that are listed.
const LISTED: usize = 10;
/// A key with this share of its table's requests is hot. So is a partition, if that is also well
/// above an even share.
const HOT_SHARE: f64 = 0.1;
/// A partition with this many times its table's mean is skewed.
const SKEW: f64 = 3.0;
/// With fewer rows in the partition, skew may be an accident.
const SKEW_ROWS: u64 = 100;

const HOT_KEY: &str = "one row cannot be split: spread its writes over several rows, and cache its \
                       reads or keep it in a replicated table";

/// The requests a second for one table's rows in one partition.
///
/// They are summed over the nodes, since the leader may have changed while they were sampled, and
/// every node serves a replicated table.
#[derive(Default)]
struct PartitionLoad<'a> {
    reads: f64,
    writes: f64,
    rising: bool,
    /// The requests a second for each key that stands out.
    keys: BTreeMap<&'a [u8], f64>,
}

impl PartitionLoad<'_> {
    fn requests(&self) -> f64 {
        self.reads + self.writes
    }
}

pub(crate) fn spots(report: &ClusterReport) -> v1::HotSpots {
    let mut table_requests = BTreeMap::<TableId, f64>::new();
    let mut loads = BTreeMap::<(TableId, u32), PartitionLoad>::new();
    for (table, load) in report.loads() {
        *table_requests.entry(table).or_default() += load.reads + load.writes;
        let sum = loads.entry((table, load.partition)).or_default();
        sum.reads += load.reads;
        sum.writes += load.writes;
        sum.rising |= load.rising;
        for key in &load.keys {
            *sum.keys.entry(&key.key[..]).or_default() += key.requests;
        }
    }

    let mut partitions = Vec::new();
    let mut keys = Vec::new();
    for (&(id, partition), load) in &loads {
        let table = report.view.table_with_id(id);
        let Some(table) = table.filter(|it| it.stage().has_name()) else {
            continue;
        };
        partitions.push(hot_partition(
            report,
            table,
            partition,
            load,
            table_requests[&id],
        ));
        for (key, &per_second) in &load.keys {
            let share = per_second / table_requests[&id];
            let remedy = if share >= HOT_SHARE { HOT_KEY } else { "" };
            keys.push(v1::HotKey {
                table: table.name().to_owned(),
                key: encode_all(table.decode_key_prefix(key)),
                partition,
                per_second,
                share,
                remedy: remedy.to_owned(),
            });
        }
    }
    let mut partitions = busiest(partitions, |it| it.reads_per_second + it.writes_per_second);
    // Only for those that are listed, since it searches all groups.
    for partition in &mut partitions {
        partition.leader = leader_of(report, PartitionId(partition.id)).unwrap_or_default();
    }
    v1::HotSpots {
        partitions,
        keys: busiest(keys, |key| key.per_second),
        tables: skews(report),
    }
}

fn busiest<T>(mut all: Vec<T>, rate: fn(&T) -> f64) -> Vec<T> {
    all.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    all.truncate(LISTED);
    all
}

/// All but the partition's leader.
fn hot_partition(
    report: &ClusterReport,
    table: &Table,
    id: u32,
    load: &PartitionLoad,
    table_requests: f64,
) -> v1::HotPartition {
    let share = load.requests() / table_requests;
    let remedy = if load.rising {
        format!(
            "keys keep rising, so every write goes to the last range and no split helps: {}, or put \
             a column with many values first in its key",
            hash_whole_key(table)
        )
    } else if !is_hot(share, partition_count(report, table)) {
        String::new()
    } else if load.keys.values().any(|&it| it > load.requests() / 2.0) {
        HOT_KEY.to_owned()
    } else {
        remedy_for_partition(table)
    };
    v1::HotPartition {
        id,
        table: table.name().to_owned(),
        leader: String::new(),
        reads_per_second: load.reads,
        writes_per_second: load.writes,
        share,
        rising: load.rising,
        remedy,
    }
}

/// Whether one of a table's partitions is hot with this share of its requests. Among a few, where
/// none could have [`SKEW`] times an even share, nine tenths of the requests are enough.
fn is_hot(share: f64, partitions: usize) -> bool {
    let count = partitions as f64;
    share >= HOT_SHARE && (partitions == 1 || share * count >= SKEW.min(0.9 * count))
}

fn leader_of(report: &ClusterReport, partition: PartitionId) -> Option<String> {
    let mut groups = report.view.lookup.groups();
    let owner = groups.find(|group| group.partitions().any(|id| id == partition))?;
    report.leader_name(owner.group)
}

fn partition_count(report: &ClusterReport, table: &Table) -> usize {
    let lookup = &report.view.lookup;
    if uses_buckets(table) {
        lookup.hash_partitions() as usize
    } else {
        lookup.ranges(table.id()).len().max(1)
    }
}

/// A name as one word of a POSIX shell.
fn shell_word(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return name.to_owned();
    }
    format!("'{}'", name.replace('\'', r"'\''"))
}

fn hash_whole_key(table: &Table) -> String {
    let name = shell_word(table.name());
    format!("hash its whole key with `withy table repartition {name} --partition hash`")
}

/// What to do about a partition that has too much of its table's rows or requests.
fn remedy_for_partition(table: &Table) -> String {
    match table.partitioning() {
        Partitioning::Range(_) => format!(
            "cut it with `withy partition split --table {} --at VALUE`, then rebalance; or {}",
            shell_word(table.name()),
            hash_whole_key(table)
        ),
        Partitioning::Hash(_) if table.partition_columns() < table.key().len() => {
            format!(
                "few values of its partition columns have most of the rows or requests: {}",
                hash_whole_key(table)
            )
        }
        Partitioning::Replicated => String::new(),
        _ => "put it on a node of its own with `withy partition move`".to_owned(),
    }
}

/// For each table that has rows, how its largest partition compares with the mean.
fn skews(report: &ClusterReport) -> Vec<v1::TableSkew> {
    let mut sizes = BTreeMap::<TableId, Vec<&Usage>>::new();
    for usage in report.usage() {
        sizes.entry(TableId(usage.table)).or_default().push(usage);
    }
    let tables = report.view.tables.values();
    tables
        .filter_map(|table| skew_of(report, table, sizes.get(&table.id())?))
        .collect()
}

fn skew_of(report: &ClusterReport, table: &Table, sizes: &[&Usage]) -> Option<v1::TableSkew> {
    let bytes: u64 = sizes.iter().map(|it| it.bytes).sum();
    let largest = sizes.iter().max_by_key(|it| (it.bytes, it.partition))?;
    let partitions = partition_count(report, table);
    let skew = largest.bytes as f64 * partitions as f64 / bytes as f64;
    let remedy = if skew >= SKEW && largest.rows >= SKEW_ROWS {
        remedy_for_partition(table)
    } else {
        String::new()
    };
    Some(v1::TableSkew {
        table: table.name().to_owned(),
        partitions: partitions as u32,
        bytes,
        largest_partition: largest.partition,
        skew,
        remedy,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_partition_has_a_large_share_that_is_well_above_an_even_one() {
        assert!(is_hot(0.1, 256));
        assert!(!is_hot(0.09, 256));
        assert!(is_hot(0.4, 8));
        assert!(!is_hot(0.3, 8));
        assert!(is_hot(0.95, 2));
        assert!(!is_hot(0.8, 2));
        assert!(is_hot(1.0, 1));
    }
}
