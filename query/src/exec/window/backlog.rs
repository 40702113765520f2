//! One stream of batches with several readers, each of which gets every batch.
//!
//! A batch is kept until the slowest reader has had it: in memory while the pool allows, and
//! otherwise in a spill file. Batches are numbered from 0.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};

use crate::exec::tasks::Task;
use crate::types::bytes_of;

#[derive(Clone, Copy)]
pub(super) struct Reader(usize);

pub(super) struct Backlog {
    task: Arc<Task>,
    input: Fuse<SendableRecordBatchStream>,
    positions: Vec<Position>,
    /// The older batches, oldest first.
    spilled: VecDeque<Spilled>,
    /// The newer batches, each with the memory that is reserved for it.
    held: VecDeque<(RecordBatch, usize)>,
    /// The number of the first of `held`.
    first_held: usize,
    memory: MemoryReservation,
    files: SpillManager,
    metrics: SpillMetrics,
}

struct Spilled {
    numbers: Range<usize>,
    file: Arc<dyn SpillFile>,
}

#[derive(Default)]
struct Position {
    /// The number of the batch that the reader gets next.
    next: usize,
    /// The rest of a spill file, from that batch on.
    open_file: Option<SendableRecordBatchStream>,
}

impl Backlog {
    pub fn new(input: SendableRecordBatchStream, task: Arc<Task>, context: &TaskContext) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let consumer = MemoryConsumer::new("a window").with_can_spill(true);
        Self {
            task,
            files: SpillManager::new(context.runtime_env(), metrics.clone(), input.schema()),
            metrics,
            input: input.fuse(),
            positions: Vec::new(),
            spilled: VecDeque::new(),
            held: VecDeque::new(),
            first_held: 0,
            memory: consumer.register(context.memory_pool()),
        }
    }

    /// All readers must be added before any reads.
    pub fn add_reader(&mut self) -> Reader {
        self.positions.push(Position::default());
        Reader(self.positions.len() - 1)
    }

    pub async fn next(&mut self, reader: Reader) -> Result<Option<RecordBatch>> {
        let number = self.positions[reader.0].next;
        let batch = if number < self.first_held {
            self.read_spilled(reader).await?
        } else if let Some((batch, _)) = self.held.get(number - self.first_held) {
            batch.clone()
        } else if let Some(batch) = self.input.try_next().await? {
            self.keep(batch.clone())?;
            batch
        } else {
            return Ok(None);
        };
        self.positions[reader.0].next += 1;
        self.drop_what_all_have_read();
        Ok(Some(batch))
    }

    fn keep(&mut self, batch: RecordBatch) -> Result<()> {
        let bytes = bytes_of(&batch);
        self.held.push_back((batch, bytes));
        if self.memory.try_grow(bytes).is_ok() {
            return Ok(());
        }
        let batches: Vec<_> = self.held.drain(..).map(|(batch, _)| batch).collect();
        let numbers = self.first_held..self.first_held + batches.len();
        let bytes_before = self.metrics.spilled_bytes.value();
        let file = self
            .files
            .spill_record_batch_and_finish(&batches, "a window")?;
        let written = self.metrics.spilled_bytes.value() - bytes_before;
        self.task.report.lock().bytes_spilled += written as u64;
        self.first_held = numbers.end;
        self.spilled
            .extend(file.map(|file| Spilled { numbers, file }));
        self.memory.free();
        Ok(())
    }

    async fn read_spilled(&mut self, reader: Reader) -> Result<RecordBatch> {
        let lost = || internal_datafusion_err!("a window lost rows that it had spilled");
        let position = &mut self.positions[reader.0];
        let number = position.next;
        let spilled = self.spilled.iter().find(|it| it.numbers.contains(&number));
        let Spilled { numbers, file } = spilled.ok_or_else(lost)?;
        let mut batches = match position.open_file.take() {
            Some(open) => open,
            None => {
                let mut opened = self
                    .files
                    .read_spill_as_stream_unbuffered(file.clone(), None)?;
                // The reader had these while they were in memory.
                for _ in numbers.start..number {
                    opened.try_next().await?;
                }
                opened
            }
        };
        let batch = batches.try_next().await?.ok_or_else(lost)?;
        position.open_file = (number + 1 < numbers.end).then_some(batches);
        Ok(batch)
    }

    fn drop_what_all_have_read(&mut self) {
        let slowest = self.positions.iter().map(|it| it.next).min().unwrap_or(0);
        let is_read = |it: &Spilled| it.numbers.end <= slowest;
        while self.spilled.front().is_some_and(is_read) {
            self.spilled.pop_front();
        }
        while self.first_held < slowest
            && let Some((_, bytes)) = self.held.pop_front()
        {
            self.first_held += 1;
            self.memory.shrink(bytes);
        }
    }
}
