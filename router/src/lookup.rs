//! The lookup table: partition to group to nodes.
//!
//! It is built from what groups reported, so it can be behind. That costs a retry and nothing more,
//! since a replica checks for itself what it owns.

use std::collections::{BTreeMap, HashMap};

use withy_model::{Descriptor, GroupId, KeyRange, PartitionId, RangePartition, Table, TableId};

use crate::{bucket_of, uses_buckets};

/// A partition, and the group that owns it as far as the lookup table knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub partition: PartitionId,
    pub group: GroupId,
}

/// An immutable index over the groups' descriptors, in which no key has two owners.
#[derive(Debug, Default)]
pub struct Lookup {
    groups: BTreeMap<GroupId, Descriptor>,
    /// The owner of each hash partition, if a group has reported it.
    buckets: Vec<Option<GroupId>>,
    /// Each table's ranges and their owners, in order of start, with no two overlapping.
    ranges: HashMap<TableId, Vec<(RangePartition, GroupId)>>,
}

impl Lookup {
    /// Where descriptors disagree about a partition, the higher epoch wins.
    pub fn new(hash_partitions: u32, descriptors: impl IntoIterator<Item = Descriptor>) -> Self {
        let mut descriptors: Vec<_> = descriptors.into_iter().collect();
        descriptors.sort_by_key(|descriptor| std::cmp::Reverse(descriptor.epoch));
        let mut lookup = Self {
            buckets: vec![None; hash_partitions as usize],
            ..Self::default()
        };
        for descriptor in descriptors {
            if !lookup.groups.contains_key(&descriptor.group) {
                lookup.add(descriptor);
            }
        }
        lookup
    }

    /// Adds a group. Of what it claims, it gets the partitions that overlap none added before.
    fn add(&mut self, descriptor: Descriptor) {
        for bucket in &descriptor.buckets {
            if let Some(owner) = self.buckets.get_mut(bucket.0 as usize) {
                owner.get_or_insert(descriptor.group);
            }
        }
        for range in &descriptor.ranges {
            let known = self.ranges.entry(range.table).or_default();
            let place = known.partition_point(|(other, _)| other.keys.start < range.keys.start);
            let mut neighbours = known[place.saturating_sub(1)..].iter().take(2);
            if neighbours.all(|(other, _)| other.keys.intersect(&range.keys).is_empty()) {
                known.insert(place, (range.clone(), descriptor.group));
            }
        }
        self.groups.insert(descriptor.group, descriptor);
    }

    pub fn hash_partitions(&self) -> u32 {
        self.buckets.len() as u32
    }

    pub fn group(&self, group: GroupId) -> Option<&Descriptor> {
        self.groups.get(&group)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Descriptor> {
        self.groups.values()
    }

    pub fn bucket_owner(&self, bucket: PartitionId) -> Option<GroupId> {
        *self.buckets.get(bucket.0 as usize)?
    }

    /// A table's ranges with their owners, in key order.
    pub fn ranges(&self, table: TableId) -> &[(RangePartition, GroupId)] {
        self.ranges.get(&table).map_or(&[], Vec::as_slice)
    }

    /// Where `key` lies. `None` while no group has reported that partition.
    pub fn route(&self, table: &Table, key: &[u8]) -> Option<Route> {
        if uses_buckets(table) {
            let partition = bucket_of(table, key, self.hash_partitions())?;
            return Some(Route {
                partition,
                group: self.bucket_owner(partition)?,
            });
        }
        let ranges = self.ranges(table.id());
        let after = ranges.partition_point(|(range, _)| *range.keys.start <= *key);
        let (range, group) = ranges[..after].last()?;
        range.keys.contains(key).then_some(Route {
            partition: range.id,
            group: *group,
        })
    }

    /// The range in which a scan of `keys` begins.
    pub fn first_range(&self, table: TableId, keys: &KeyRange, reverse: bool) -> Option<Route> {
        let (range, group) = self
            .ranges(table)
            .iter()
            .find(|(range, _)| range.keys.opens(keys, reverse))?;
        Some(Route {
            partition: range.id,
            group: *group,
        })
    }
}
