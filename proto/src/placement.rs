//! Conversions of groups' descriptors, and of the key ranges in messages.

use withy_model::{Descriptor, KeyRange, Member, RangePartition, SnapshotId};

use crate::{encode_all, v1};

impl From<Descriptor> for v1::Descriptor {
    fn from(descriptor: Descriptor) -> Self {
        Self {
            group: descriptor.group.0,
            epoch: descriptor.epoch,
            catalog_number: descriptor.catalog_number,
            members: encode_all(descriptor.members),
            buckets: descriptor.buckets.iter().map(|bucket| bucket.0).collect(),
            ranges: encode_all(descriptor.ranges),
        }
    }
}

impl From<v1::Descriptor> for Descriptor {
    fn from(message: v1::Descriptor) -> Self {
        Self {
            group: message.group.into(),
            epoch: message.epoch,
            catalog_number: message.catalog_number,
            members: encode_all(message.members),
            buckets: encode_all(message.buckets),
            ranges: encode_all(message.ranges),
        }
    }
}

impl From<Member> for v1::Member {
    fn from(member: Member) -> Self {
        Self {
            replica: member.replica.0,
            node: member.node.0,
            voter: member.voter,
        }
    }
}

impl From<v1::Member> for Member {
    fn from(message: v1::Member) -> Self {
        Self {
            replica: message.replica.into(),
            node: message.node.into(),
            voter: message.voter,
        }
    }
}

impl From<RangePartition> for v1::RangePartition {
    fn from(range: RangePartition) -> Self {
        Self {
            id: range.id.0,
            table: range.table.0,
            start: range.keys.start,
            end: range.keys.end,
        }
    }
}

impl From<v1::RangePartition> for RangePartition {
    fn from(message: v1::RangePartition) -> Self {
        let keys = KeyRange {
            start: message.start,
            end: message.end,
        };
        Self {
            id: message.id.into(),
            table: message.table.into(),
            keys,
        }
    }
}

fn key_range(start: &[u8], end: Option<&[u8]>) -> KeyRange {
    KeyRange {
        start: start.to_vec(),
        end: end.map(Vec::from),
    }
}

impl crate::peer::Span {
    /// The keys from `start` up to `end`.
    pub fn key_range(&self) -> KeyRange {
        key_range(&self.start, self.end.as_deref())
    }
}

impl crate::peer::Scan {
    pub fn snapshot_id(&self) -> Option<SnapshotId> {
        snapshot_id(self.snapshot, self.snapshot_tick)
    }

    /// The keys from `start` up to `end`.
    pub fn key_range(&self) -> KeyRange {
        key_range(&self.start, self.end.as_deref())
    }
}

/// As in the calls between nodes, 0 is no snapshot, or no tick.
fn snapshot_id(number: u64, tick: u64) -> Option<SnapshotId> {
    let tick = (tick != 0).then_some(tick);
    (number != 0).then_some(SnapshotId { number, tick })
}

impl crate::peer::Get {
    pub fn snapshot_id(&self) -> Option<SnapshotId> {
        snapshot_id(self.snapshot, self.snapshot_tick)
    }
}

impl crate::peer::TaskSnapshot {
    pub fn snapshot_id(&self) -> SnapshotId {
        snapshot_id(self.id, self.tick).unwrap_or_default()
    }
}
