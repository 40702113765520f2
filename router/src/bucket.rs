//! From a key to its hash partition.
//!
//! The hash covers the encoded values of the partition columns and nothing else, so equal keys of different tables
//! lie together. It is part of the stored format.

use withy_model::{PartitionId, Partitioning, Table};
use xxhash_rust::xxh3::xxh3_64;

/// Whether the table's rows lie in the hash partitions, and not in ranges of its own.
pub fn uses_buckets(table: &Table) -> bool {
    matches!(table.partitioning(), Partitioning::Hash(_) | Partitioning::RoundRobin)
}

/// The hash partition, out of `count`, of all keys that start with `key`. `None` if they lie in several, or in ranges.
pub fn bucket_of(table: &Table, key: &[u8], count: u32) -> Option<PartitionId> {
    let number = match table.partitioning() {
        Partitioning::Hash(_) => xxh3_64(table.partition_key(key)?),
        Partitioning::RoundRobin => u32::from_be_bytes(*table.partition_key(key)?.last_chunk()?).into(),
        Partitioning::Range(_) | Partitioning::Replicated => return None,
    };
    Some(PartitionId(number.checked_rem(count.into())? as u32))
}
