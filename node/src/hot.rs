//! Hot partitions, hot keys and skewed tables, each with its remedy. Everything here is pure.

use std::collections::BTreeMap;

use withy_model::{PartitionId, Partitioning, Table, TableId};
use withy_proto::{encode_all, v1};
use withy_router::uses_buckets;

use crate::survey::Survey;

const LISTED: usize = 10;
/// A partition or a key with this part of its table's load is hot, if that is also well above an even part.
const HOT_SHARE: f64 = 0.1;
/// A partition this many times its table's mean is skewed, once it has enough rows for that to be no accident.
const SKEW: f64 = 3.0;
const SKEW_ROWS: u64 = 100;

const RISING: &str = "keys keep rising, so every write goes to the last range and no split helps: partition the table \
                      by hash, or put a column with many values first in its key";
const HOT_KEY: &str = "one row cannot be split: spread its writes over several rows, and cache its reads or keep it in a \
                       replicated table";

fn partitions_of(survey: &Survey, table: &Table) -> usize {
    let lookup = &survey.view.lookup;
    if uses_buckets(table) { lookup.hash_partitions() as usize } else { lookup.ranges(table.id()).len().max(1) }
}

/// For a partition that has too much of its table.
fn remedy(table: &Table) -> String {
    match table.partitioning() {
        Partitioning::Range(_) => {
            format!("cut it with `withy partition split --table {} --at VALUE`, then rebalance", table.name())
        }
        Partitioning::Hash(_) if table.partition_columns() < table.key().len() => {
            "few values of its partition columns have most of the rows or requests: hash on more columns of the key"
                .to_owned()
        }
        Partitioning::Replicated => String::new(),
        _ => "put it on a node of its own with `withy partition move`".to_owned(),
    }
}

pub(crate) fn spots(survey: &Survey) -> v1::HotSpots {
    let mut totals = BTreeMap::<TableId, f64>::new();
    // A partition's leader may have changed within the window, and every node serves a replicated table.
    let mut loads = BTreeMap::<(TableId, u32), (f64, f64, bool)>::new();
    let mut keys = BTreeMap::<(TableId, u32, &[u8]), f64>::new();
    for (table, load) in survey.loads() {
        *totals.entry(table).or_default() += load.reads + load.writes;
        let sum = loads.entry((table, load.partition)).or_default();
        *sum = (sum.0 + load.reads, sum.1 + load.writes, sum.2 || load.rising);
        load.keys.iter().for_each(|it| *keys.entry((table, load.partition, &it.key)).or_default() += it.requests);
    }
    let partition = |(&(id, partition), &(reads, writes, rising)): (&(TableId, u32), &(f64, f64, bool))| {
        let (table, share) = (survey.view.table_with_id(id)?, (reads + writes) / totals[&id]);
        let count = partitions_of(survey, table);
        let is_hot = share >= HOT_SHARE && (count == 1 || share * count as f64 >= SKEW.min(0.9 * count as f64));
        let is_one_key =
            keys.iter().any(|(key, rate)| (key.0, key.1) == (id, partition) && *rate > (reads + writes) / 2.0);
        let mut owners =
            survey.view.lookup.groups().filter(|it| it.partitions().any(|id| id == PartitionId(partition)));
        let leader = owners.next().and_then(|group| survey.leader(group.group));
        Some(v1::HotPartition {
            id: partition,
            table: table.name().to_owned(),
            leader: leader.map(|(node, _)| survey.view.name(node)).unwrap_or_default(),
            reads_per_second: reads,
            writes_per_second: writes,
            share,
            rising,
            remedy: match () {
                () if rising => RISING.to_owned(),
                () if is_hot && is_one_key => HOT_KEY.to_owned(),
                () if is_hot => remedy(table),
                () => String::new(),
            },
        })
    };
    let key = |(&(id, partition, key), &per_second): (&(TableId, u32, &[u8]), &f64)| {
        let (table, share) = (survey.view.table_with_id(id)?, per_second / totals[&id]);
        let remedy = if share >= HOT_SHARE { HOT_KEY } else { "" }.to_owned();
        let (table, key) = (table.name().to_owned(), encode_all(table.decode_key_prefix(key)));
        Some(v1::HotKey { table, key, partition, per_second, share, remedy })
    };
    v1::HotSpots {
        partitions: busiest(&loads, |load| load.0 + load.1).filter_map(partition).take(LISTED).collect(),
        keys: busiest(&keys, |rate| *rate).filter_map(key).take(LISTED).collect(),
        tables: skews(survey),
    }
}

fn busiest<K, V>(all: &BTreeMap<K, V>, rate: impl Fn(&V) -> f64) -> impl Iterator<Item = (&K, &V)> {
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by(|a, b| rate(b.1).total_cmp(&rate(a.1)));
    all.into_iter()
}

fn skews(survey: &Survey) -> Vec<v1::TableSkew> {
    let mut sizes = BTreeMap::<u32, Vec<_>>::new();
    survey.usage().for_each(|usage| sizes.entry(usage.table).or_default().push(usage));
    let skew = |table: &Table| {
        let sizes = sizes.get(&table.id().0)?;
        let (bytes, largest) =
            (sizes.iter().map(|it| it.bytes).sum(), sizes.iter().max_by_key(|it| (it.bytes, it.partition))?);
        let partitions = partitions_of(survey, table);
        let skew = largest.bytes as f64 * partitions as f64 / bytes as f64;
        Some(v1::TableSkew {
            table: table.name().to_owned(),
            partitions: partitions as u32,
            bytes,
            largest_partition: largest.partition,
            skew,
            remedy: if skew >= SKEW && largest.rows >= SKEW_ROWS { remedy(table) } else { String::new() },
        })
    };
    survey.view.tables.values().filter_map(|table| skew(table)).collect()
}
