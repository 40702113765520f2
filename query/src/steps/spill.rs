//! A join that does not fit in memory: both sides go to files by a hash of their keys, and each pair is joined alone.
//!
//! Of each pair the smaller side is held, so a key with many rows on one side costs no memory. DataFusion's
//! sort-merge join would hold them all.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::{NullEquality, resources_err};
use datafusion::error::Result;
use datafusion::execution::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::Batches;
use super::join::{Joiner, held_bytes, holding};

/// How many files a side is cut into.
const FAN_OUT: usize = 16;
/// Rows that are still together after this many cuts have one key.
const MOST_CUTS: u64 = 5;

/// Some rows of one side.
struct Pile {
    manager: SpillManager,
    file: Option<Arc<dyn SpillFile>>,
    /// What it takes to hold them for a join.
    bytes: usize,
}

impl Pile {
    fn read(&self, batch_rows: usize) -> Result<Batches> {
        let Some(file) = self.file.clone() else { return Ok(stream::empty().boxed()) };
        let pieces = self.manager.read_spill_as_stream_unbuffered(file, None)?.fuse();
        let joiner = BatchCoalescer::new(self.manager.schema().clone(), batch_rows);
        let batches = stream::try_unfold((pieces, joiner), async |(mut pieces, mut joiner)| {
            while !joiner.has_completed_batch() && !pieces.is_done() {
                match pieces.try_next().await? {
                    Some(piece) => joiner.push_batch(piece)?,
                    None => joiner.finish_buffered_batch()?,
                }
            }
            Ok(joiner.next_completed_batch().map(|batch| (batch, (pieces, joiner))))
        });
        Ok(batches.boxed())
    }
}

/// `cuts` is how often these rows were cut before.
pub(super) fn run(join: Arc<Joiner>, [left, right]: [Batches; 2], cuts: u64) -> Batches {
    let joined = async move {
        let pairs = cut(&join, 0, left, cuts).await?.into_iter().zip(cut(&join, 1, right, cuts).await?);
        Ok(stream::iter(pairs).then(move |pair| join_pair(join.clone(), pair.into(), cuts + 1)).try_flatten())
    };
    joined.try_flatten_stream().boxed()
}

async fn join_pair(join: Arc<Joiner>, piles: [Pile; 2], cuts: u64) -> Result<Batches> {
    let (held, batch_rows) = (usize::from(piles[1].bytes < piles[0].bytes), join.context.session_config().batch_size());
    let (sides, memory) = ([piles[0].read(batch_rows)?, piles[1].read(batch_rows)?], join.reserve());
    match memory.try_grow(piles[held].bytes) {
        Ok(()) => Ok(holding(join.hash(sides, held)?, memory)),
        Err(_) if cuts < MOST_CUTS => Ok(run(join, sides, cuts)),
        Err(_) => resources_err!("both sides of a join have {} bytes or more under one key", piles[held].bytes),
    }
}

async fn cut(join: &Joiner, side: usize, mut rows: Batches, seed: u64) -> Result<Vec<Pile>> {
    let (metrics, schema) = (SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0), join.schema(side));
    let manager = SpillManager::new(join.context.runtime_env(), metrics.clone(), schema);
    let file = |_| Ok((manager.create_in_progress_file("a join")?, 0));
    let (mut files, mut turn) = ((0..FAN_OUT).map(file).collect::<Result<Vec<_>>>()?, 0);
    while let Some(batch) = rows.try_next().await? {
        for ((file, bytes), picked) in files.iter_mut().zip(deal(join, side, &batch, seed, &mut turn)?) {
            if !picked.is_empty() {
                let piece = take_record_batch(&batch, &UInt32Array::from(picked))?;
                file.append_batch(&piece)?;
                *bytes += held_bytes(&piece);
            }
        }
    }
    let piles = files
        .iter_mut()
        .map(|(file, bytes)| Ok(Pile { manager: manager.clone(), file: file.finish()?, bytes: *bytes }));
    let piles = piles.collect();
    join.task.report.lock().bytes_spilled += metrics.spilled_bytes.value() as u64;
    piles
}

/// The rows of a batch for each file. Those that match nothing for a NULL in their key take turns.
fn deal(join: &Joiner, side: usize, batch: &RecordBatch, seed: u64, turn: &mut u64) -> Result<Vec<Vec<u32>>> {
    let keys =
        join.pattern.on().iter().map(|(left, right)| [left, right][side].evaluate(batch)?.into_array(batch.num_rows()));
    let (keys, mut hashes) = (keys.collect::<Result<Vec<_>>>()?, vec![0; batch.num_rows()]);
    create_hashes(&keys, &QualityRandomState::with_seed(seed), &mut hashes)?;
    let nulls_match = join.pattern.null_equality() == NullEquality::NullEqualsNull;
    let mut files = vec![Vec::new(); FAN_OUT];
    for (row, hash) in (0..).zip(hashes) {
        let is_unmatched = !nulls_match && keys.iter().any(|key| key.is_null(row as usize));
        *turn += u64::from(is_unmatched);
        files[(if is_unmatched { *turn } else { hash >> 32 } % FAN_OUT as u64) as usize].push(row);
    }
    Ok(files)
}
