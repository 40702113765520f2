//! One unit: the chunks of a span, and the feed that tells them of writes.
//!
//! The chunks do not overlap, and a scan builds those that are missing. The feed is older than every
//! chunk. When it ends, the chunks last only if the span is still at a version that they are known
//! to be complete for. That is how they outlive a restart, and a split of their group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use withy_model::KeyRange;
use withy_node::handle::{Changes, Feed, SpanSource, SpanVersion};

use super::Page;
use super::chunk::{Chunk, Reading};
use super::files::Folder;
use super::manifest::Manifest;
use crate::context::Pool;

pub(crate) struct Unit {
    pool: Arc<Pool>,
    pub(super) folder: Folder,
    /// By their first key.
    chunks: BTreeMap<Vec<u8>, Chunk>,
    /// Every column that was asked for. A new chunk has them all, so that it is read only once.
    positions: BTreeSet<usize>,
    following: Option<(SpanSource, Arc<Feed>)>,
    /// The span's version when the chunks last heard of a write, if that is known.
    version: Option<SpanVersion>,
    /// Whether the manifest is out of date.
    is_unsaved: bool,
    /// Whether the last sweep found no replica with the span.
    was_missing: bool,
    pub(super) last_use: Instant,
}

/// The rows of one chunk.
pub(crate) struct Step {
    pub page: Page,
    /// Whether the stored rows were not read for it.
    pub is_cached: bool,
    /// The key at which the next begins. `None` after the last.
    pub next: Option<Vec<u8>>,
}

impl Unit {
    pub(super) fn new(pool: Arc<Pool>, folder: Folder) -> Self {
        Self {
            pool,
            folder,
            chunks: BTreeMap::new(),
            positions: BTreeSet::new(),
            following: None,
            version: None,
            is_unsaved: false,
            was_missing: false,
            last_use: Instant::now(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// The rows from the engine's key `start` to the end of its chunk. `None` if the reader has to
    /// go on without the cache.
    pub fn read(&mut self, reading: &Reading, start: &[u8]) -> Option<Step> {
        self.last_use = Instant::now();
        self.catch_up(&reading.source)?;
        self.positions.extend(&reading.positions);
        let before = (Unbounded, Included(start));
        let holder = self.chunks.range_mut::<[u8], _>(before).next_back();
        if let Some((_, chunk)) = holder.filter(|(_, chunk)| *start < *chunk.base.end) {
            // It was built for another reader: a later one, or one that came to it from elsewhere.
            if chunk.base.tick > reading.tick || chunk.base.start != start {
                let end = chunk.base.end.clone();
                return self.pass_by(reading, start, end);
            }
            if let Some(page) = chunk.read(reading) {
                let end = chunk.base.end.clone();
                return Some(self.step(reading, page, true, end));
            }
            self.chunks.remove(start)?.discard();
        }
        self.build(reading, start)
    }

    fn build(&mut self, reading: &Reading, start: &[u8]) -> Option<Step> {
        let mut after = self.chunks.range::<[u8], _>((Excluded(start), Unbounded));
        let next_start = after.next().map(|(key, _)| key.clone());
        let keys = KeyRange {
            start: start.to_vec(),
            end: next_start.or(reading.source.keys.end.clone()),
        };
        let wanted = &reading.positions;
        let others = self.positions.iter().filter(|it| !wanted.contains(it));
        let positions: Vec<_> = wanted.iter().chain(others).copied().collect();
        let (chunk, page) = Chunk::build(&self.pool, &self.folder, reading, &keys, &positions)?;
        let end = chunk.base.end.clone();
        self.is_unsaved |= chunk.base.file.is_some();
        self.chunks.insert(keys.start, chunk);
        if Some(&end) == keys.end.as_ref() && self.is_whole(&reading.source) {
            self.save();
        }
        Some(self.step(reading, page, false, end))
    }

    /// Reads rows that another chunk holds, and keeps nothing.
    fn pass_by(&self, reading: &Reading, start: &[u8], end: Vec<u8>) -> Option<Step> {
        let keys = KeyRange {
            start: start.to_vec(),
            end: Some(end),
        };
        let positions = &reading.positions;
        let (chunk, page) = Chunk::build(&self.pool, &self.folder, reading, &keys, positions)?;
        let end = chunk.base.end.clone();
        chunk.discard();
        Some(self.step(reading, page, false, end))
    }

    fn step(&self, reading: &Reading, page: Page, is_cached: bool, end: Vec<u8>) -> Step {
        Step {
            page,
            is_cached,
            next: Some(end).filter(|end| reading.source.keys.contains(end)),
        }
    }

    /// Whether the last chunk reaches the end of the span.
    fn is_whole(&self, source: &SpanSource) -> bool {
        let last = self.chunks.values().next_back();
        last.is_some_and(|chunk| !source.keys.contains(&chunk.base.end))
    }

    /// Tells the chunks of every write that the replica has applied.
    fn catch_up(&mut self, source: &SpanSource) -> Option<()> {
        let following = self.following.as_ref();
        let same = following.filter(|(followed, _)| followed.has_replica_of(source));
        match same.and_then(|(_, feed)| source.changes(feed)) {
            Some(changes) => self.note(changes),
            None => self.follow(source)?,
        }
        Some(())
    }

    /// Begins a new feed. The first time, it takes the chunks from the manifest.
    fn follow(&mut self, source: &SpanSource) -> Option<()> {
        let (feed, version) = source.follow()?;
        if self.following.replace((source.clone(), feed)).is_none() {
            self.restore();
        }
        if self.version != Some(version) {
            self.discard_where(|_| true);
            self.version = None;
        }
        Some(())
    }

    fn restore(&mut self) {
        let Some(manifest) = self.folder.read_manifest() else {
            return;
        };
        self.version = Some(manifest.version());
        let columns = self.following.as_ref().and_then(|it| it.0.table());
        let columns = columns.map_or(0, |table| table.columns().len());
        for saved in manifest.chunks {
            let arrays = saved.base.file.iter().flat_map(|file| &file.arrays);
            let positions = arrays.map(|array| array.position as usize);
            self.positions.extend(positions.filter(|&it| it < columns));
            let chunk = Chunk::restore(&self.pool, &self.folder, saved);
            self.chunks.insert(chunk.base.start.clone(), chunk);
        }
    }

    fn note(&mut self, changes: Changes) {
        if changes.is_empty() {
            return;
        }
        self.version = None;
        self.is_unsaved = true;
        for (key, tick) in changes {
            let before = (Unbounded, Included(&key[..]));
            let holder = self.chunks.range_mut::<[u8], _>(before).next_back();
            if let Some((_, chunk)) = holder.filter(|(_, chunk)| key < chunk.base.end) {
                chunk.note_write(key, tick);
            }
        }
        if self.chunks.values().any(Chunk::is_worn) {
            // The small ones go too, so that those which have shrunk are merged.
            self.discard_where(|chunk| chunk.is_worn() || chunk.is_small());
        }
    }

    pub(super) fn clear(&mut self) {
        self.discard_where(|_| true);
    }

    fn discard_where(&mut self, is_discarded: impl Fn(&Chunk) -> bool) {
        let discarded = self.chunks.extract_if(.., |_, chunk| is_discarded(chunk));
        discarded.for_each(|(_, chunk)| chunk.discard());
    }

    pub(super) fn drop_edited(&mut self) {
        self.discard_where(Chunk::is_edited);
    }

    /// Learns the span's version, and writes the manifest if that is out of date.
    fn save(&mut self) {
        let following = self.following.as_ref();
        let Some((changes, version)) =
            following.and_then(|(source, feed)| source.changes_and_version(feed))
        else {
            return;
        };
        self.note(changes);
        self.version = version;
        if let Some(version) = version.filter(|_| self.is_unsaved) {
            let chunks: Vec<_> = self.chunks.values().filter_map(Chunk::save).collect();
            if !chunks.is_empty() {
                self.folder.write_manifest(&Manifest::new(version, chunks));
            }
            self.is_unsaved = false;
        }
    }

    /// Empties the feed, so that it stays small, and saves a span that has come to rest. `source`
    /// is `None` if no replica here has the span, which is so for a moment during a split too.
    pub(super) fn sweep(&mut self, source: Option<SpanSource>) {
        let was_missing = std::mem::replace(&mut self.was_missing, source.is_none());
        let Some(source) = source else {
            if was_missing {
                self.discard_where(|_| true);
            }
            return;
        };
        let is_saved = self.version.is_some() && !self.is_unsaved;
        let following = self.following.as_ref();
        let changes = following.and_then(|(followed, feed)| followed.changes(feed));
        match changes {
            Some(changes) if !changes.is_empty() => self.note(changes),
            Some(_) if is_saved => {}
            Some(_) => self.save(),
            None => drop(self.follow(&source)),
        }
    }
}
