//! Reading some whole partitions of a table for a cache, which then follows their changes.
//!
//! The keys here are the engine's, so that the rows of a run of hash partitions have one order.

use std::ops::ControlFlow;
use std::sync::Arc;

use withy_model::{KeyRange, PartitionId, SnapshotId, Table, TableId};
use withy_proto::peer::{Position, Span};

use crate::error::{GroupError, unreadable};
use crate::group::feed::{Changes, Feed};
use crate::group::{GroupMeta, ReplicaState};
use crate::handle::Group;
use crate::keys;
use crate::read::ReadView;

/// A feed takes this much, and one part in `FEED_PARTS` of its span's size.
const FEED_BYTES: usize = 256 << 10;
const FEED_PARTS: u64 = 32;

/// A summary of what some whole partitions hold. If it was taken while they had no intents, any
/// replica that has the same one later has the same rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpanVersion {
    /// The highest tick of any write. An intent that is resolved later may have a lower one.
    pub last_tick: u64,
    pub rows: u64,
    pub bytes: u64,
}

/// A run of hash partitions, or one range, of one replica. Once the replica no longer owns just
/// those, every read fails with `NotOwner`.
#[derive(Clone)]
pub struct SpanSource {
    group: Arc<Group>,
    table: TableId,
    span: Span,
    /// The engine's keys of its rows.
    pub keys: KeyRange,
    /// How many bytes of an engine key come before the row's own key.
    prefix_bytes: usize,
}

/// `None` unless the span is a run of hash partitions or one range, whole, and the group owns it.
fn whole_partitions(meta: &GroupMeta, table: TableId, span: &Span) -> Option<Vec<PartitionId>> {
    if !span.keys.is_empty() || span.index != 0 || !meta.tables.contains_key(&table) {
        return None;
    }
    let keys = span.key_range();
    let Some(run) = span.buckets else {
        let ranges = meta.descriptor.ranges_of(table);
        let range = ranges.iter().find(|range| range.keys == keys)?;
        return Some(vec![range.id]);
    };
    if keys != KeyRange::default() {
        return None;
    }
    (run.start..run.end)
        .map(PartitionId)
        .map(|bucket| meta.descriptor.owns_bucket(bucket).then_some(bucket))
        .collect()
}

impl SpanSource {
    /// `None` unless the span is whole partitions of this group.
    pub fn new(group: Arc<Group>, table: TableId, span: Span) -> Option<Self> {
        let partitions = whole_partitions(&group.meta(), table, &span)?;
        let first = keys::row(table, *partitions.first()?, &[]);
        let last = keys::row(table, *partitions.last()?, &[]);
        let keys = KeyRange {
            start: span.key_range().under(&first).start,
            end: span.key_range().under(&last).end,
        };
        Some(Self {
            group,
            table,
            span,
            keys,
            prefix_bytes: first.len(),
        })
    }

    fn state(&self) -> &ReplicaState {
        &self.group.state
    }

    /// The replica's definition of the table, which can decode all of its rows.
    pub fn table(&self) -> Option<Arc<Table>> {
        self.group.meta().tables.get(&self.table).cloned()
    }

    /// The row's own key within one of the engine's.
    pub fn row_key<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        key.get(self.prefix_bytes..).unwrap_or_default()
    }

    /// Where a scan of the span resumes so that it begins with the row at this key of the engine.
    pub fn position_before(&self, key: &[u8]) -> Position {
        let prefix = key.get(..self.prefix_bytes).unwrap_or_default();
        let bucket = prefix.last_chunk().filter(|_| self.span.buckets.is_some());
        Position {
            bucket: bucket.copied().map_or(0, u16::from_be_bytes).into(),
            cut: Some(self.row_key(key).to_vec().into()),
        }
    }

    /// Whether both read from one replica.
    pub fn has_replica_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.group, &other.group)
    }

    pub fn version(&self) -> Option<SpanVersion> {
        // The metadata and the totals change together under this lock.
        let usage = self.state().usage.lock();
        let mut version = SpanVersion::default();
        for partition in whole_partitions(&self.group.meta(), self.table, &self.span)? {
            if let Some(total) = usage.get(&(self.table, partition)) {
                version.last_tick = version.last_tick.max(total.last_tick);
                version.rows += total.rows;
                version.bytes += total.bytes;
            }
        }
        Some(version)
    }

    /// The version, if the span has no intents. The caller holds the apply lock.
    fn settled_version(&self) -> Option<SpanVersion> {
        let spans = [self.span.key_range()];
        let intents = self.group.pending_writes(self.table, spans, u64::MAX);
        self.version().filter(|_| intents.is_empty())
    }

    /// Begins to collect the keys that are written, and returns the span's version at that point.
    pub fn follow(&self) -> Option<(Arc<Feed>, SpanVersion)> {
        let _applying = self.state().applying.lock();
        let version = self.version()?;
        let partitions = whole_partitions(&self.group.meta(), self.table, &self.span)?;
        let slots = partitions.into_iter().map(|it| (self.table, it));
        let limit_bytes = FEED_BYTES + (version.bytes / FEED_PARTS) as usize;
        Some((self.state().feeds.follow(slots, limit_bytes), version))
    }

    /// The keys that were written since the last call, with at least those of all applied entries.
    /// `None` if the feed has ended.
    pub fn changes(&self, feed: &Feed) -> Option<Changes> {
        let changes = feed.take()?;
        // After a split of a range the feed goes on, for one half only.
        whole_partitions(&self.group.meta(), self.table, &self.span).map(|_| changes)
    }

    /// As [`changes`](Self::changes), with the version that they lead to if the span has no intents.
    pub fn changes_and_version(&self, feed: &Feed) -> Option<(Changes, Option<SpanVersion>)> {
        let _applying = self.state().applying.lock();
        Some((self.changes(feed)?, self.settled_version()))
    }

    /// Runs `read` on a view at the snapshot, and fails if the span changed hands meanwhile.
    fn at<T>(
        &self,
        snapshot: SnapshotId,
        read: impl FnOnce(&ReadView<'_>) -> std::io::Result<T>,
    ) -> Result<T, GroupError> {
        let before = self.group.meta();
        let view = ReadView::new(self.state(), Some(snapshot), self.table)?;
        let result = read(&view).map_err(unreadable)?;
        let is_owned = whole_partitions(&before, self.table, &self.span).is_some()
            && Arc::ptr_eq(&before.layout, &self.group.meta().layout);
        is_owned.then_some(result).ok_or(GroupError::NotOwner)
    }

    /// Shows `visit` the keys and stored rows of a snapshot in order, until it breaks. Returns the
    /// keys before that point which were written after the snapshot.
    ///
    /// The caller has waited for the intents that the snapshot sees.
    pub fn scan(
        &self,
        snapshot: SnapshotId,
        keys: &KeyRange,
        visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) -> Result<Changes, GroupError> {
        let mut later = Changes::new();
        self.at(snapshot, |view| view.for_each(keys, &mut later, visit))?;
        Ok(later)
    }

    /// The stored rows that these keys have in a snapshot. The caller prepares as for a scan.
    pub fn get(
        &self,
        snapshot: SnapshotId,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, GroupError> {
        self.at(snapshot, |view| {
            let row = |key: &&[u8]| Ok(view.get(key)?.map(|row| row.to_vec()));
            keys.iter().map(row).collect()
        })
    }
}
