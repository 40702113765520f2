//! The Grace hash join, for sides that do not fit in memory.
//!
//! Both sides are partitioned into files by a hash of their keys, and each pair of partitions is
//! joined alone. A pair that is still too large is partitioned again, with another seed.
//!
//! The smaller of each pair is the build side, so a key with many rows on only one side costs no
//! memory. DataFusion's sort-merge join would hold all of those rows.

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

use super::hash::{HashJoin, held_bytes, holding, row_bytes};
use crate::exec::stream::Batches;

/// How many partitions one pass makes of a side.
const FAN_OUT: usize = 16;
/// Rows that are still together after this many passes are taken to have one key.
const MOST_DEPTH: u64 = 5;

/// The spilled rows of one side that hash alike.
struct Partition {
    manager: SpillManager,
    file: Option<Arc<dyn SpillFile>>,
    /// The memory that the rows would take as a build side.
    bytes: usize,
    /// The mean size of a row, in the batch of this side where that was largest.
    row_bytes: usize,
}

impl Partition {
    fn read(&self, batch_rows: usize) -> Result<Batches> {
        let Some(file) = self.file.clone() else {
            return Ok(stream::empty().boxed());
        };
        let pieces = self
            .manager
            .read_spill_as_stream_unbuffered(file, None)?
            .fuse();
        let coalescer = BatchCoalescer::new(self.manager.schema().clone(), batch_rows);
        let batches =
            stream::try_unfold((pieces, coalescer), async |(mut pieces, mut coalescer)| {
                while !coalescer.has_completed_batch() && !pieces.is_done() {
                    match pieces.try_next().await? {
                        Some(piece) => coalescer.push_batch(piece)?,
                        None => coalescer.finish_buffered_batch()?,
                    }
                }
                Ok(coalescer
                    .next_completed_batch()
                    .map(|batch| (batch, (pieces, coalescer))))
            });
        Ok(batches.boxed())
    }
}

/// `depth` is how often these rows were partitioned before.
pub(super) fn run(join: Arc<HashJoin>, [left, right]: [Batches; 2], depth: u64) -> Batches {
    let joined = async move {
        let lefts = partition(&join, 0, left, depth).await?;
        let rights = partition(&join, 1, right, depth).await?;
        let pairs = lefts.into_iter().zip(rights);
        Ok(stream::iter(pairs)
            .then(move |pair| join_pair(join.clone(), pair.into(), depth + 1))
            .try_flatten())
    };
    joined.try_flatten_stream().boxed()
}

async fn join_pair(join: Arc<HashJoin>, partitions: [Partition; 2], depth: u64) -> Result<Batches> {
    let build_side = usize::from(partitions[1].bytes < partitions[0].bytes);
    let batch_rows = join.batch_rows(partitions[0].row_bytes + partitions[1].row_bytes);
    let sides = [
        partitions[0].read(batch_rows)?,
        partitions[1].read(batch_rows)?,
    ];
    let memory = join.reserve();
    match memory.try_grow(partitions[build_side].bytes) {
        Ok(()) => Ok(holding(
            join.in_memory(sides, build_side, batch_rows, 0)?,
            memory,
        )),
        Err(_) if depth < MOST_DEPTH => Ok(run(join, sides, depth)),
        Err(_) => resources_err!(
            "both sides of a join have {} bytes or more under one key",
            partitions[build_side].bytes
        ),
    }
}

async fn partition(
    join: &HashJoin,
    side: usize,
    mut rows: Batches,
    seed: u64,
) -> Result<Vec<Partition>> {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let schema = join.schema(side);
    let manager = SpillManager::new(join.context.runtime_env(), metrics.clone(), schema);
    let file = |_| Ok((manager.create_in_progress_file("a join")?, 0));
    let mut files = (0..FAN_OUT).map(file).collect::<Result<Vec<_>>>()?;
    let mut turn = 0;
    let mut widest_bytes = 0;
    while let Some(batch) = rows.try_next().await? {
        widest_bytes = widest_bytes.max(row_bytes(&batch));
        for ((file, bytes), picked) in files
            .iter_mut()
            .zip(assign_rows(join, side, &batch, seed, &mut turn)?)
        {
            if !picked.is_empty() {
                let piece = take_record_batch(&batch, &UInt32Array::from(picked))?;
                file.append_batch(&piece)?;
                *bytes += held_bytes(&piece);
            }
        }
    }
    let partitions = files.iter_mut().map(|(file, bytes)| {
        Ok(Partition {
            manager: manager.clone(),
            file: file.finish()?,
            bytes: *bytes,
            row_bytes: widest_bytes,
        })
    });
    let partitions = partitions.collect();
    join.task.report.lock().bytes_spilled += metrics.spilled_bytes.value() as u64;
    partitions
}

/// For each partition, the rows of `batch` that go to it. A row whose key has a NULL that matches
/// nothing may go anywhere, so those go round-robin by `turn`.
fn assign_rows(
    join: &HashJoin,
    side: usize,
    batch: &RecordBatch,
    seed: u64,
    turn: &mut u64,
) -> Result<Vec<Vec<u32>>> {
    let keys = join.template.on().iter().map(|(left, right)| {
        [left, right][side]
            .evaluate(batch)?
            .into_array(batch.num_rows())
    });
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let mut hashes = vec![0; batch.num_rows()];
    create_hashes(&keys, &QualityRandomState::with_seed(seed), &mut hashes)?;
    let nulls_match = join.template.null_equality() == NullEquality::NullEqualsNull;
    let mut files = vec![Vec::new(); FAN_OUT];
    for (row, hash) in (0..).zip(hashes) {
        let is_unmatched = !nulls_match && keys.iter().any(|key| key.is_null(row as usize));
        *turn += u64::from(is_unmatched);
        let number = if is_unmatched { *turn } else { hash >> 32 };
        files[(number % FAN_OUT as u64) as usize].push(row);
    }
    Ok(files)
}
