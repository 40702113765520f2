//! One call of a window function, as a source of results: one for each input row, in order.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::backlog::{Backlog, Reader};
use super::function::Function;
use super::numbering::{equal_runs, partition_numbers};
use super::partition::Partition;
use super::results::Results;
use super::rows::Rows;

pub(super) struct Call {
    function: Function,
    reader: Reader,
    /// The batch that it read last, and the rows of each partition in it that is yet to be added.
    batch: Rows,
    pieces: std::vec::IntoIter<Range<usize>>,
    /// The number of the partition that the batch ends in.
    last_number: Option<u64>,
    partition: Option<Box<dyn Partition>>,
    /// Whether `partition` has all its rows.
    is_complete: bool,
    /// The results that were not yet taken.
    ready: ArrayRef,
    batch_bytes: usize,
    memory: MemoryReservation,
}

impl Call {
    pub fn new(
        function: Function,
        reader: Reader,
        batch_bytes: usize,
        context: &TaskContext,
    ) -> Self {
        let consumer = MemoryConsumer::new("a window function");
        Self {
            function,
            reader,
            batch: Rows::default(),
            pieces: Vec::new().into_iter(),
            last_number: None,
            partition: None,
            is_complete: false,
            ready: Arc::new(NullArray::new(0)),
            batch_bytes,
            memory: consumer.register(context.memory_pool()),
        }
    }

    /// Has the next results ready, and returns how many: at least one, and at most `wanted`. The
    /// input must have that many more rows.
    pub async fn prepare(&mut self, backlog: &mut Backlog, wanted: usize) -> Result<usize> {
        if self.ready.is_empty() {
            let mut results = Results::new(wanted, self.batch_bytes);
            while !self.produce(&mut results)? {
                self.add_rows(backlog).await?;
            }
            self.reserve()?;
            self.ready = results.finish()?;
        }
        Ok(self.ready.len().min(wanted))
    }

    /// `count` results must be ready.
    pub fn take(&mut self, count: usize) -> ArrayRef {
        let taken = self.ready.slice(0, count);
        self.ready = self.ready.slice(count, self.ready.len() - count);
        taken
    }

    /// Returns whether `results` is now full.
    fn produce(&mut self, results: &mut Results) -> Result<bool> {
        if let Some(partition) = &mut self.partition {
            partition.produce(self.is_complete, results)?;
        }
        if self.is_complete && !results.is_full() {
            self.partition = None;
            self.is_complete = false;
        }
        Ok(results.is_full())
    }

    /// Gives the partition its next rows, or finds that it has no more.
    async fn add_rows(&mut self, backlog: &mut Backlog) -> Result<()> {
        if self.pieces.as_slice().is_empty() {
            self.reserve()?;
            let continues = self.read_batch(backlog).await?;
            if !continues && self.partition.is_some() {
                self.is_complete = true;
                return Ok(());
            }
        }
        let Some(piece) = self.pieces.next() else {
            return internal_err!("a window function gave fewer results than it had rows");
        };
        let partition = match &mut self.partition {
            Some(partition) => partition,
            none => none.insert(self.function.start_partition()?),
        };
        partition.add(self.batch.slice(piece));
        self.is_complete = !self.pieces.as_slice().is_empty();
        Ok(())
    }

    /// Returns whether there is another batch, and it starts in the partition that the last one
    /// ended in.
    async fn read_batch(&mut self, backlog: &mut Backlog) -> Result<bool> {
        let Some(batch) = backlog.next(self.reader).await? else {
            return Ok(false);
        };
        let numbers = partition_numbers(&batch);
        self.pieces = equal_runs(&[Arc::new(numbers.clone()) as ArrayRef])?.into_iter();
        self.batch = self.function.rows_of(&batch)?;
        let before = self.last_number.replace(numbers.value(numbers.len() - 1));
        Ok(before == Some(numbers.value(0)))
    }

    fn reserve(&mut self) -> Result<()> {
        let bytes = self.partition.as_ref().map_or(0, |it| it.size_bytes());
        self.memory.try_resize(bytes)
    }
}
