//! A sample of the keys that a replica served lately. Requests pay for the sample only; it is read when asked for.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use withy_model::{PartitionId, TableId};
use withy_proto::peer::{Load, load};
use withy_store::Shape;

/// One key in this many is kept.
const SAMPLING: u8 = 4;
const SAMPLES: usize = 1_024;
const WINDOW: Duration = Duration::from_secs(60);
/// Fewer samples than this show neither a hot key nor a rise.
const EVIDENCE: usize = 8;
const KEYS_PER_PARTITION: usize = 3;

#[derive(Default)]
pub(crate) struct Heat(Mutex<VecDeque<Sample>>);

#[derive(Clone)]
struct Sample {
    at: Instant,
    table: TableId,
    key: Bytes,
    is_write: bool,
}

impl Heat {
    pub fn note<'a>(&self, table: u32, keys: impl Iterator<Item = &'a Bytes>, is_write: bool) {
        for key in keys.filter(|_| rand::random::<u8>().is_multiple_of(SAMPLING)) {
            // A copy, so that the sample does not keep the whole request alive.
            let sample =
                Sample { at: Instant::now(), table: TableId(table), key: Bytes::copy_from_slice(key), is_write };
            let mut samples = self.0.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }

    pub fn loads(&self, shape: &Shape) -> Vec<Load> {
        let samples: Vec<_> = {
            let mut samples = self.0.lock();
            while samples.pop_front_if(|oldest| oldest.at.elapsed() > WINDOW).is_some() {}
            samples.iter().cloned().collect()
        };
        // A full sample reaches back only as far as its oldest key.
        let span = samples.first().filter(|_| samples.len() == SAMPLES).map_or(WINDOW, |oldest| oldest.at.elapsed());
        let rate = |count: usize| count as f64 * f64::from(SAMPLING) / span.as_secs_f64().max(0.01);
        let mut partitions = BTreeMap::<(TableId, PartitionId), Vec<&Sample>>::new();
        for sample in &samples {
            if let Some(Ok(id)) = shape.tables.get(&sample.table).map(|table| shape.partition_of(table, &sample.key)) {
                partitions.entry((sample.table, id)).or_default().push(sample);
            }
        }
        let load = |((table, id), samples): ((TableId, PartitionId), Vec<&Sample>)| {
            let written: Vec<_> = samples.iter().filter(|it| it.is_write).map(|it| &it.key).collect();
            let is_last = shape.descriptor.ranges_of(table).iter().any(|it| it.id == id && it.keys.end.is_none());
            let mut keys: Vec<_> = samples.iter().map(|it| &it.key).collect();
            keys.sort_unstable();
            let mut runs: Vec<_> = keys.chunk_by(|a, b| a == b).filter(|run| run.len() >= EVIDENCE).collect();
            runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
            let key = |run: &&[&Bytes]| load::Key { key: run[0].clone(), requests: rate(run.len()) };
            Load {
                table: table.0,
                partition: id.0,
                reads: rate(samples.len() - written.len()),
                writes: rate(written.len()),
                rising: is_last && !shape.descriptor.group.is_everywhere() && rises(&written),
                keys: runs.iter().take(KEYS_PER_PARTITION).map(key).collect(),
            }
        };
        partitions.into_iter().map(load).collect()
    }
}

/// Whether nearly all later keys lie above nearly all earlier ones. Several writers keep no exact order.
fn rises(keys: &[&Bytes]) -> bool {
    let (earlier, later) = keys.split_at(keys.len() / 2);
    let mut earlier = earlier.to_vec();
    earlier.sort_unstable();
    earlier.len() >= EVIDENCE
        && later.iter().filter(|&&key| key > earlier[earlier.len() * 4 / 5]).count() * 5 >= later.len() * 4
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(numbers: impl Iterator<Item = u32>) -> bool {
        let keys: Vec<_> = numbers.map(|number| Bytes::copy_from_slice(&number.to_be_bytes())).collect();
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
