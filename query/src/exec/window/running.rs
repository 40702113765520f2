//! An aggregate whose frame runs from the start of the partition to the row's last peer, or to the
//! partition's end. These are the default frames.
//!
//! Whole runs of rows then share one result. So rows are folded as they come and only counted, and
//! a partition may have any size.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

use super::partition::Partition;
use super::results::Results;
use super::rows::Rows;
use crate::work_limits::check_cancelled;

pub(super) struct Running {
    accumulator: Box<dyn Accumulator>,
    /// Whether a run is a peer group. Otherwise it is the partition.
    ends_with_peers: bool,
    rows: Rows,
    /// How many of `rows` are in the accumulator.
    folded: usize,
    /// The rows of the latest run that are in the accumulator, and the number of their peer group.
    open_rows: usize,
    open_peers: u64,
    /// The result of the run before, and how many rows have yet to get it.
    result: ScalarValue,
    owed_rows: usize,
}

impl Running {
    pub fn new(accumulator: Box<dyn Accumulator>, ends_with_peers: bool) -> Self {
        Self {
            accumulator,
            ends_with_peers,
            rows: Rows::default(),
            folded: 0,
            open_rows: 0,
            open_peers: 0,
            result: ScalarValue::Null,
            owed_rows: 0,
        }
    }

    /// Folds the next rows of the open run, or closes the run if they belong to another.
    fn advance(&mut self) -> Result<()> {
        let mut end = self.rows.count();
        if self.ends_with_peers {
            let numbers = self.rows.keys[0].as_primitive::<UInt64Type>().values();
            let peers = numbers[self.folded];
            if self.open_rows > 0 && peers != self.open_peers {
                return self.close_run();
            }
            self.open_peers = peers;
            let unfolded = numbers[self.folded..].iter();
            end = self.folded + unfolded.take_while(|&&number| number == peers).count();
        }
        let arguments = self.rows.passing_arguments(self.folded..end)?;
        self.open_rows += end - self.folded;
        self.folded = end;
        self.accumulator.update_batch(&arguments)
    }

    fn close_run(&mut self) -> Result<()> {
        check_cancelled()?;
        self.result = self.accumulator.evaluate()?;
        self.owed_rows = std::mem::take(&mut self.open_rows);
        Ok(())
    }
}

impl Partition for Running {
    fn add(&mut self, rows: Rows) {
        self.rows = rows;
        self.folded = 0;
    }

    fn produce(&mut self, is_complete: bool, results: &mut Results) -> Result<()> {
        while !results.is_full() {
            if self.owed_rows > 0 {
                self.owed_rows -= results.push_copies(&self.result, self.owed_rows)?;
            } else if self.folded < self.rows.count() {
                self.advance()?;
            } else if is_complete && self.open_rows > 0 {
                self.close_run()?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.accumulator.size() + self.result.size()
    }
}
