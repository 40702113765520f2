//! Estimating the load of each partition, and its hot keys, from a random sample of recent
//! requests.
//!
//! A request pays only for the sampling. The rates are worked out when a report asks for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use withy_model::{PartitionId, TableId};
use withy_proto::peer::{Load, load};
use withy_store::GroupMeta;

/// One key in this many is kept.
const SAMPLING: u8 = 4;
/// The most samples that are kept, and the longest.
const SAMPLES: usize = 1_024;
const WINDOW: Duration = Duration::from_secs(60);
/// Fewer samples than this show neither a hot key nor a rise.
const EVIDENCE: usize = 8;
/// The most hot keys that are reported.
const KEYS_PER_PARTITION: usize = 3;

#[derive(Default)]
pub(crate) struct LoadSampler {
    /// Oldest first.
    samples: Mutex<VecDeque<Sample>>,
    counts: Mutex<Counts>,
}

/// What a replica has served since it started, for metrics.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    /// The rows that were named by key: those read, and those written.
    pub rows: BTreeMap<TableId, [u64; 2]>,
    /// By [`LockKind`]: how many waits there were, and their time.
    pub waits: [(u64, Duration); 2],
}

#[derive(Clone, Copy)]
pub(crate) enum LockKind {
    /// A transaction's intent on a key, or its lock on a table.
    Intent,
    /// A place in the queue of FOR UPDATE.
    Row,
}

#[derive(Clone)]
struct Sample {
    at: Instant,
    table: TableId,
    key: Bytes,
    is_write: bool,
}

impl LoadSampler {
    /// Samples the keys of a request.
    pub fn note<'a>(&self, table: u32, keys: impl Iterator<Item = &'a Bytes>, is_write: bool) {
        let mut count = 0;
        for key in keys
            .inspect(|_| count += 1)
            .filter(|_| rand::random::<u8>().is_multiple_of(SAMPLING))
        {
            // A copy, so that the sample does not keep the whole request alive.
            let sample = Sample {
                at: Instant::now(),
                table: TableId(table),
                key: Bytes::copy_from_slice(key),
                is_write,
            };
            let mut samples = self.samples.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
        self.counts.lock().rows.entry(TableId(table)).or_default()[usize::from(is_write)] += count;
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    /// Awaits `lock`, and counts that as a wait unless it is ready at once.
    pub async fn waiting_for<T>(&self, kind: LockKind, lock: impl Future<Output = T>) -> T {
        let mut lock = std::pin::pin!(lock);
        if let std::task::Poll::Ready(outcome) = futures::poll!(&mut lock) {
            return outcome;
        }
        let began = Instant::now();
        let outcome = lock.await;
        let (count, time) = &mut self.counts.lock().waits[kind as usize];
        *count += 1;
        *time += began.elapsed();
        outcome
    }

    /// The load of each table in each of the group's partitions that has samples.
    pub fn loads(&self, meta: &GroupMeta) -> Vec<Load> {
        let samples = self.recent();
        // A full buffer reaches back only as far as its oldest sample.
        let period = match samples.first() {
            Some(oldest) if samples.len() == SAMPLES => oldest.at.elapsed(),
            _ => WINDOW,
        };
        let mut partitions = BTreeMap::<(TableId, PartitionId), Vec<&Sample>>::new();
        for sample in &samples {
            if let Some(table) = meta.tables.get(&sample.table)
                && let Ok(id) = meta.partition_of(table, &sample.key)
            {
                partitions
                    .entry((sample.table, id))
                    .or_default()
                    .push(sample);
            }
        }
        let mut loads = Vec::new();
        for ((table, id), samples) in partitions {
            let writes = samples.iter().filter(|sample| sample.is_write);
            let written: Vec<_> = writes.map(|sample| &sample.key).collect();
            loads.push(Load {
                table: table.0,
                partition: id.0,
                reads: rate(samples.len() - written.len(), period),
                writes: rate(written.len(), period),
                rising: is_last_range(meta, table, id) && rises(&written),
                keys: hot_keys(&samples, period),
            });
        }
        loads
    }

    /// Drops the samples that are too old, and copies the rest so that requests need not wait.
    fn recent(&self) -> Vec<Sample> {
        let mut samples = self.samples.lock();
        while samples.front().is_some_and(|it| it.at.elapsed() > WINDOW) {
            samples.pop_front();
        }
        samples.iter().cloned().collect()
    }
}

/// The requests a second that so many samples stand for.
fn rate(samples: usize, period: Duration) -> f64 {
    samples as f64 * f64::from(SAMPLING) / period.as_secs_f64().max(0.01)
}

/// Whether a partition is the range with a table's highest keys. That of a replicated table is not
/// counted.
fn is_last_range(meta: &GroupMeta, table: TableId, id: PartitionId) -> bool {
    let mut ranges = meta.descriptor.ranges_of(table).iter();
    !meta.descriptor.group.is_everywhere() && ranges.any(|it| it.id == id && it.keys.end.is_none())
}

/// The keys that were sampled most often, the hottest first.
fn hot_keys(samples: &[&Sample], period: Duration) -> Vec<load::Key> {
    let mut keys: Vec<_> = samples.iter().map(|sample| &sample.key).collect();
    keys.sort_unstable();
    let mut runs: Vec<_> = keys.chunk_by(|a, b| a == b).collect();
    runs.retain(|run| run.len() >= EVIDENCE);
    runs.sort_by_key(|run| Reverse(run.len()));
    let mut hot = Vec::new();
    for run in runs.into_iter().take(KEYS_PER_PARTITION) {
        hot.push(load::Key {
            key: run[0].clone(),
            requests: rate(run.len(), period),
        });
    }
    hot
}

/// Whether keys keep rising, as timestamps do. Several writers keep no exact order, so it is enough
/// that four fifths of the later half lie above four fifths of the earlier half.
fn rises(keys: &[&Bytes]) -> bool {
    let (earlier, later) = keys.split_at(keys.len() / 2);
    if earlier.len() < EVIDENCE {
        return false;
    }
    let mut earlier = earlier.to_vec();
    earlier.sort_unstable();
    let threshold = earlier[earlier.len() * 4 / 5];
    let above = later.iter().filter(|&&key| key > threshold).count();
    above * 5 >= later.len() * 4
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(numbers: impl Iterator<Item = u32>) -> bool {
        let keys: Vec<_> = numbers
            .map(|number| Bytes::copy_from_slice(&number.to_be_bytes()))
            .collect();
        rises(&keys.iter().collect::<Vec<_>>())
    }

    #[test]
    fn only_keys_that_keep_growing_rise() {
        assert!(rise(0..100));
        assert!(rise((0..100).map(|number| number ^ 3)));
        assert!(!rise(0..4));
        assert!(!rise((0..100).rev()));
        assert!(!rise((0..100).map(|number| number * 37 % 101)));
        assert!(!rise(std::iter::repeat_n(7, 100)));
    }
}
