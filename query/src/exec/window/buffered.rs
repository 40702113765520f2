//! The window functions that keep rows of their partition: the rows of a frame ([`Framed`]), or all
//! of them ([`Whole`]). They keep only their own arguments, and fail if those do not fit in memory.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{Accumulator, PartitionEvaluator};

use super::numbering::equal_runs;
use super::partition::Partition;
use super::results::Results;
use super::rows::Rows;
use crate::work_limits::check_cancelled;

/// Rows that come in pieces, and are read as whole columns.
#[derive(Default)]
struct Buffer {
    joined: Rows,
    pieces: Vec<Rows>,
    piece_rows: usize,
    piece_bytes: usize,
}

impl Buffer {
    fn push(&mut self, rows: Rows) {
        self.piece_rows += rows.count();
        self.piece_bytes += rows.bytes();
        self.pieces.push(rows);
    }

    fn join(&mut self) -> Result<()> {
        if !self.pieces.is_empty() {
            let mut old = std::mem::take(self);
            old.pieces.insert(0, old.joined);
            self.joined = Rows::concat(old.pieces)?;
        }
        Ok(())
    }

    /// Twice that of the rows, since joining them copies them.
    fn size_bytes(&self) -> usize {
        2 * (self.joined.bytes() + self.piece_bytes)
    }
}

/// A function that is evaluated row by row.
pub(super) enum RowFunction {
    Aggregate {
        accumulator: Box<dyn Accumulator>,
        /// The result for an empty frame.
        of_no_rows: ScalarValue,
    },
    Builtin(Box<dyn PartitionEvaluator>),
}

/// Evaluates one row after another, and drops the rows that no later frame can have.
pub(super) struct Framed {
    function: RowFunction,
    /// The next row, and the frame of the row before. Both are indices into `buffer`.
    state: WindowAggState,
    /// Whether every frame starts at the partition's first row.
    grows: bool,
    /// Whether a result can be known before the partition has ended.
    streams: bool,
    buffer: Buffer,
    /// The latest result of a builtin whose frame grows. With it, `first_value` and the like can
    /// let go of their rows.
    latest: Option<ScalarValue>,
}

impl Framed {
    pub fn new(function: RowFunction, state: WindowAggState, grows: bool, streams: bool) -> Self {
        Self {
            function,
            state,
            grows,
            streams,
            buffer: Buffer::default(),
            latest: None,
        }
    }

    /// The frame of the next row, among the rows that have come so far.
    fn next_frame(&mut self) -> Result<Range<usize>> {
        let rows = &self.buffer.joined;
        let row = self.state.last_calculated_index;
        if let RowFunction::Builtin(evaluator) = &self.function
            && !evaluator.uses_window_frame()
        {
            return evaluator.get_range(row, rows.count());
        }
        let frames = self.state.window_frame_ctx.as_mut();
        let frames = frames.ok_or_else(|| internal_datafusion_err!("a window has no frame"))?;
        let before = &self.state.window_frame_range;
        frames.calculate_range(&rows.keys, before, rows.count(), row)
    }

    /// The next row's result. `columns` are what a builtin reads.
    fn evaluate(&mut self, columns: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let (accumulator, of_no_rows) = match &mut self.function {
            RowFunction::Builtin(evaluator) => {
                let result = evaluator.evaluate(columns, frame)?;
                if self.grows && evaluator.uses_window_frame() {
                    self.latest = Some(result.clone());
                }
                return Ok(result);
            }
            RowFunction::Aggregate {
                accumulator,
                of_no_rows,
            } => (accumulator, of_no_rows),
        };
        let rows = &self.buffer.joined;
        let before = &self.state.window_frame_range;
        let mut leaving = before.clone();
        if !frame.is_empty() {
            leaving.end = frame.start;
            if frame.end > before.end {
                accumulator.update_batch(&rows.passing_arguments(before.end..frame.end)?)?;
            }
        }
        if !self.grows && !leaving.is_empty() {
            accumulator.retract_batch(&rows.passing_arguments(leaving)?)?;
        }
        if frame.is_empty() {
            Ok(of_no_rows.clone())
        } else {
            accumulator.evaluate()
        }
    }

    /// Some row must have been evaluated.
    fn drop_passed_rows(&mut self) -> Result<()> {
        match &mut self.function {
            RowFunction::Builtin(evaluator) => {
                if let Some(latest) = self.latest.take() {
                    self.state.out_col = latest.to_array()?;
                    evaluator.memoize(&mut self.state)?;
                }
            }
            // The accumulator has the rows. One stays, so that the next frame does not look empty.
            RowFunction::Aggregate { .. } if self.grows => {
                let frame = &mut self.state.window_frame_range;
                frame.start = frame.end.saturating_sub(1);
            }
            RowFunction::Aggregate { .. } => {}
        }
        // The row that was evaluated last stays, since a GROUPS frame is counted from its group.
        let last_row = self.state.last_calculated_index - 1;
        let passed = self.state.window_frame_range.start.min(last_row);
        let rows = &mut self.buffer.joined;
        *rows = rows.slice(passed..rows.count());
        self.state.prune_state(passed);
        Ok(())
    }
}

impl Partition for Framed {
    fn add(&mut self, rows: Rows) {
        self.buffer.push(rows);
    }

    fn produce(&mut self, is_complete: bool, results: &mut Results) -> Result<()> {
        // New rows wait until they double the buffer. A wide frame would else be copied for each
        // batch.
        let has_doubled = self.buffer.piece_rows >= self.buffer.joined.count();
        if is_complete || (self.streams && has_doubled) {
            self.buffer.join()?;
        }
        let rows = &self.buffer.joined;
        let row_count = rows.count();
        let mut columns = rows.arguments.clone();
        if let RowFunction::Builtin(evaluator) = &self.function
            && (evaluator.uses_window_frame() || evaluator.include_rank())
        {
            columns.extend_from_slice(&rows.keys);
        }
        let first_row = self.state.last_calculated_index;
        while self.state.last_calculated_index < row_count && !results.is_full() {
            check_cancelled()?;
            let frame = self.next_frame()?;
            // A frame that reaches the last row so far may also have rows that are yet to come.
            if frame.end == row_count && !is_complete {
                break;
            }
            results.push(self.evaluate(&columns, &frame)?);
            self.state.window_frame_range = frame;
            self.state.last_calculated_index += 1;
        }
        if !is_complete && self.state.last_calculated_index > first_row {
            self.drop_passed_rows()?;
        }
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        let accumulated = match &self.function {
            RowFunction::Aggregate { accumulator, .. } => accumulator.size(),
            RowFunction::Builtin(_) => 0,
        };
        self.buffer.size_bytes() + accumulated
    }
}

/// A function that gives the results of a whole partition at once, as `ntile` and `cume_dist` do.
pub(super) struct Whole {
    evaluator: Box<dyn PartitionEvaluator>,
    buffer: Buffer,
    /// The results that were not yet given. `None` until the partition is complete.
    unsent: Option<ArrayRef>,
}

impl Whole {
    pub fn new(evaluator: Box<dyn PartitionEvaluator>) -> Self {
        Self {
            evaluator,
            buffer: Buffer::default(),
            unsent: None,
        }
    }

    fn evaluate(&mut self) -> Result<ArrayRef> {
        self.buffer.join()?;
        let rows = &self.buffer.joined;
        if self.evaluator.include_rank() {
            let peers = equal_runs(&rows.keys)?;
            self.evaluator.evaluate_all_with_rank(rows.count(), &peers)
        } else {
            self.evaluator.evaluate_all(&rows.arguments, rows.count())
        }
    }
}

impl Partition for Whole {
    fn add(&mut self, rows: Rows) {
        self.buffer.push(rows);
    }

    fn produce(&mut self, is_complete: bool, results: &mut Results) -> Result<()> {
        if !is_complete {
            return Ok(());
        }
        let unsent = match self.unsent.take() {
            Some(unsent) => unsent,
            None => self.evaluate()?,
        };
        let sent = results.push_array(&unsent)?;
        self.unsent = Some(unsent.slice(sent, unsent.len() - sent));
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.buffer.size_bytes()
    }
}
