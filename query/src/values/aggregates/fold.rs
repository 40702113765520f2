//! The accumulator for aggregates that fold their rows into a summary of a fixed size.
//!
//! A sliding frame uses the Two-Stacks algorithm, a queue made of two stacks, so a result is
//! computed only from the rows that are in the frame. Subtracting a row that leaves could not undo
//! a NaN, an infinity, an AND, or the digits that a large number swallowed.

use std::fmt::Debug;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

/// The partial state of an aggregate, over one row or more.
pub(super) trait Summary: Copy + Debug + Send + Sync + 'static {
    /// One summary for each row in which no argument is NULL.
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>>;

    /// Combines this summary with that of the rows after it. It must be associative.
    fn merge(self, later: Self) -> Self;

    /// Encodes the summary for another node.
    fn write(self, bytes: &mut Vec<u8>);

    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

/// Computes the result from the summary, which is `None` if there are no rows.
type Finalize<S> = fn(Option<S>) -> Result<ScalarValue>;

/// A new accumulator. With `slides`, it can retract rows.
pub(super) fn fold<S: Summary>(slides: bool, finalize: Finalize<S>) -> Box<dyn Accumulator> {
    Box::new(FoldAccumulator {
        finalize,
        slides,
        older: Vec::new(),
        newer: Vec::new(),
        newer_summary: None,
    })
}

#[derive(Debug)]
struct FoldAccumulator<S> {
    finalize: Finalize<S>,
    slides: bool,
    /// The stack that rows leave from, with the oldest on top. Each entry summarizes its own row
    /// and those of all entries below it.
    older: Vec<S>,
    /// The stack that rows arrive on, one entry each. It stays empty unless the frame slides.
    newer: Vec<S>,
    /// The summary of all rows that are not in `older`.
    newer_summary: Option<S>,
}

impl<S: Summary> FoldAccumulator<S> {
    fn add(&mut self, rows: S) {
        self.newer_summary = Some(
            self.newer_summary
                .map_or(rows, |earlier| earlier.merge(rows)),
        );
    }

    fn drop_oldest(&mut self) {
        if self.older.is_empty() {
            for row in self.newer.drain(..).rev() {
                let summary = self.older.last().map_or(row, |later| row.merge(*later));
                self.older.push(summary);
            }
            self.newer_summary = None;
        }
        self.older.pop();
    }

    fn summary(&self) -> Option<S> {
        match (self.older.last().copied(), self.newer_summary) {
            (Some(older), Some(newer)) => Some(older.merge(newer)),
            (older, newer) => older.or(newer),
        }
    }
}

impl<S: Summary> Accumulator for FoldAccumulator<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let rows = S::of_rows(arguments)?;
        for row in &rows {
            self.add(*row);
        }
        if self.slides {
            self.newer.extend(rows);
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in S::of_rows(arguments)? {
            self.drop_oldest();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        (self.finalize)(self.summary())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.older.capacity() + self.newer.capacity()) * size_of::<S>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let encode = |summary: S| {
            let mut bytes = Vec::new();
            summary.write(&mut bytes);
            bytes
        };
        Ok(vec![ScalarValue::Binary(self.summary().map(encode))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let unreadable =
            || exec_datafusion_err!("a node sent a partial aggregate that this one cannot read");
        let summaries = states[0].as_binary_opt::<i32>().ok_or_else(unreadable)?;
        for mut bytes in summaries.iter().flatten() {
            self.add(S::read(&mut bytes).ok_or_else(unreadable)?);
        }
        Ok(())
    }
}
