//! Splitting a range and splitting a group. Neither copies a row, but a range's local index entries lie under its id.

use std::io;

use withy_indexer::owner_of;
use withy_model::{GroupId, KeyRange, PartitionId, RangePartition, TableId};
use withy_proto::store::group_state::{Ancestor, Child};
use withy_proto::store::{Progress, SplitGroup, SplitRange, Usage};

use crate::apply::Reshaping;
use crate::engine::put;
use crate::group::Ledger;
use crate::keys::{self, Part};
use crate::raft::{self, LogId, SEED, StoredMembership};
use crate::usage::{self, Usages};
use crate::{Group, Shape, Store, damaged};

impl Reshaping {
    pub(crate) fn split_range(&mut self, group: &Group, split: SplitRange) -> io::Result<bool> {
        let (table, id, at) = (TableId(split.table), PartitionId(split.id), split.at.to_vec());
        let ranges = &mut self.shape.descriptor.ranges;
        let is_cut = |range: &RangePartition| range.table == table && range.keys.start < at && range.keys.contains(&at);
        let is_repeat = ranges.iter().any(|range| range.id == id);
        let Some(place) = ranges.iter().position(is_cut).filter(|_| !is_repeat) else { return Ok(false) };
        let keys = KeyRange { start: at.clone(), end: ranges[place].keys.end.replace(at) };
        let range = RangePartition { id, table, keys };
        let lower = self.usage.entry((table, ranges[place].id)).or_insert(usage::empty((table, ranges[place].id)));
        let upper = Usage { last_tick: lower.last_tick, ..group.measure(&range)? };
        (lower.rows, lower.bytes) = (lower.rows.saturating_sub(upper.rows), lower.bytes.saturating_sub(upper.bytes));
        self.usage.insert((table, id), upper);
        ranges.insert(place + 1, range);
        let lower = ranges[place].id;
        self.sort_entries(group, table, lower).map(|()| true)
    }

    /// Moves a range's local entries, and their old versions, to the ranges that have their rows now.
    pub(crate) fn sort_entries(&mut self, group: &Group, table: TableId, range: PartitionId) -> io::Result<()> {
        let Some(table) = self.shape.tables.get(&table) else { return Ok(()) };
        let (view, old_versions) = (group.engine.view(), keys::old_versions(self.shape.generation));
        for index in table.indexes().iter().filter(|index| index.is_local()) {
            for (outer, is_present) in [(&[][..], true), (&old_versions[..], false)] {
                let prefix = [outer, &keys::entry(index.id(), range, &[])].concat();
                for pair in view.range(&KeyRange::prefix(&prefix), false) {
                    let (key, entry) = pair?;
                    let own = &key[prefix.len()..];
                    let home = self.shape.partition_of(table, &owner_of(index, own, &[]).map_err(damaged)?).ok();
                    if home == Some(range) {
                        continue;
                    }
                    let (rows, bytes) = if is_present { (1, (own.len() + entry.len()) as u64) } else { (0, 0) };
                    if let Some(total) = self.usage.get_mut(&(index.id(), range)) {
                        (total.rows, total.bytes) =
                            (total.rows.saturating_sub(rows), total.bytes.saturating_sub(bytes));
                    }
                    if let Some(home) = home {
                        let total = self.usage.entry((index.id(), home)).or_insert(usage::empty((index.id(), home)));
                        (total.rows, total.bytes) = (total.rows + rows, total.bytes + bytes);
                        self.batch.insert([outer, &keys::entry(index.id(), home, own)].concat().into(), Some(entry));
                    }
                    self.batch.insert(key, None);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn split_group(
        &mut self,
        store: &Store,
        parent: &Group,
        ledger: &Ledger,
        at: LogId,
        mut split: SplitGroup,
    ) -> io::Result<bool> {
        let members = self.shape.membership.membership().clone();
        let is_repeat =
            self.shape.children.iter().filter_map(|it| it.descriptor.as_ref()).any(|it| it.group == split.child);
        if is_repeat || members.get_joint_config().len() != 1 {
            return Ok(false);
        }
        split.partitions.sort_unstable();
        let leaves = |partition: &PartitionId| split.partitions.binary_search(&partition.0).is_ok();
        let id = GroupId(split.child);
        let mut child = Shape { children: Vec::new(), ..self.shape.clone() };
        child.descriptor.group = id;
        child.descriptor.buckets = self.shape.descriptor.buckets.extract_if(.., |bucket| leaves(bucket)).collect();
        child.descriptor.ranges = self.shape.descriptor.ranges.extract_if(.., |range| leaves(&range.id)).collect();
        child.ancestors.push(Ancestor { group: parent.id.0, index: at.index });
        child.set_membership(StoredMembership::new(Some(raft::decode_id(SEED)), members));
        let usage: Usages = self.usage.extract_if(.., |(_, partition), _| leaves(partition)).collect();
        self.shape
            .children
            .push(Child { split: Some(raft::encode_id(at)), descriptor: Some(child.descriptor.clone().into()) });

        self.child = Some(child.clone());
        let is_member = child.membership.get_node(&parent.replica).is_some();
        if !is_member || !store.place(id, parent.replica)? {
            self.abandoned = child.row_spans();
            return Ok(true);
        }
        let batch = &mut self.batch;
        child.save(id, &Shape::default(), batch);
        let progress =
            Progress { applied: Some(SEED), first_uncounted_record: ledger.progress.next_record, ..ledger.progress };
        put(batch, keys::part(id, Part::Progress), &progress);
        for (&(table, partition), total) in &usage {
            put(batch, keys::usage(id, table, partition), total);
        }
        // A retry may come to either half, so both remember every request.
        for pair in parent.engine.view().range(&KeyRange::prefix(&keys::part(parent.id, Part::Records)), false) {
            let (key, record) = pair?;
            batch.insert(keys::record(id, keys::last_number(&key)).into(), Some(record));
        }
        self.born = Some(id);
        Ok(true)
    }
}

impl Group {
    /// Counts the rows of a range.
    pub(crate) fn measure(&self, range: &RangePartition) -> io::Result<Usage> {
        let (prefix, mut total) = (keys::row(range.table, range.id, &[]), usage::empty((range.table, range.id)));
        for pair in self.engine.view().range(&range.keys.under(&prefix), false) {
            let (key, row) = pair?;
            total.rows += 1;
            total.bytes += (key.len() - prefix.len() + row.len()) as u64;
        }
        Ok(total)
    }

    /// The key at which to cut a range so that about `lower_bytes` lie below it. `None` if it has one row at most.
    pub fn split_point(&self, range: &RangePartition, lower_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let prefix = keys::row(range.table, range.id, &[]);
        let (mut below, mut point) = (0, None);
        for pair in self.engine.view().range(&range.keys.under(&prefix), false) {
            let (key, row) = pair?;
            let size = (key.len() - prefix.len() + row.len()) as u64;
            point = Some(key).filter(|_| below > 0);
            if below >= lower_bytes.max(1) {
                break;
            }
            below += size;
        }
        Ok(point.map(|key| key[prefix.len()..].to_vec()))
    }
}
