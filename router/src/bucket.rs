//! From a key to its hash partition, or *bucket*: XXH3 modulo the number of partitions.
//!
//! The hash covers the encoded values of the partition columns and nothing else, so equal keys of
//! different tables lie together. It is part of the stored format. A round-robin table takes the
//! low 32 bits of a row's `_id` in place of the hash.

use withy_model::{KeyRange, PartitionId, Partitioning, Table};
use xxhash_rust::xxh3::xxh3_64;

/// Whether the table's rows lie in the hash partitions, and not in ranges of its own.
pub fn uses_buckets(table: &Table) -> bool {
    matches!(
        table.partitioning(),
        Partitioning::Hash(_) | Partitioning::RoundRobin
    )
}

/// The hash partition, out of `count`, of all keys that start with `key`. `None` if they lie in
/// several, or in ranges.
pub fn bucket_of(table: &Table, key: &[u8], count: u32) -> Option<PartitionId> {
    match table.partitioning() {
        Partitioning::Hash(_) => bucket_of_values(table.partition_key(key)?, count),
        Partitioning::RoundRobin => {
            let id = table.partition_key(key)?;
            let turn = u32::from_be_bytes(*id.last_chunk()?);
            turn.checked_rem(count).map(PartitionId)
        }
        Partitioning::Range(_) | Partitioning::Replicated => None,
    }
}

/// The hash partition of the rows, in any hash table, whose partition columns have these encoded
/// values.
pub fn bucket_of_values(encoded: &[u8], count: u32) -> Option<PartitionId> {
    let bucket = xxh3_64(encoded).checked_rem(count.into())?;
    Some(PartitionId(bucket as u32))
}

/// The one hash partition that holds all of `keys`, if there is one.
pub fn bucket_of_range(table: &Table, keys: &KeyRange, count: u32) -> Option<PartitionId> {
    let shared = KeyRange::prefix(table.partition_key(&keys.start)?);
    bucket_of(table, &keys.start, count).filter(|_| shared.intersect(keys) == *keys)
}
