//! Numbers the partitions and the peer groups of a window's sorted input. *Peers* are the rows of a
//! partition that are equal in the keys of ORDER BY.
//!
//! The two numbers are added as the last columns. They stand in for the keys, which may be large.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat, partition};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowExpr;
use futures::{StreamExt, TryStreamExt};

/// The rows of `input` with their numbers, in batches that are never empty.
pub(super) fn numbered(
    input: SendableRecordBatchStream,
    window: &dyn WindowExpr,
) -> SendableRecordBatchStream {
    let mut fields = input.schema().fields().to_vec();
    let number = |name: &str| Arc::new(Field::new(name, DataType::UInt64, false));
    fields.extend([number("partition"), number("peers")]);
    let schema = Arc::new(Schema::new(fields));
    let output = schema.clone();

    let order = window.order_by().iter().map(|key| key.expr.clone());
    let mut partitions = Counter::new(window.partition_by().to_vec());
    let mut peers = Counter::new(order.collect());
    let batches = input.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let batches = batches.map(move |batch| {
        let batch = batch?;
        let mut columns = batch.columns().to_vec();
        columns.extend([partitions.number(&batch)?, peers.number(&batch)?]);
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(output, batches))
}

/// The columns that a numbered batch had before.
pub(super) fn own_columns(batch: &RecordBatch) -> &[ArrayRef] {
    &batch.columns()[..batch.num_columns() - 2]
}

pub(super) fn partition_numbers(batch: &RecordBatch) -> &UInt64Array {
    batch.column(batch.num_columns() - 2).as_primitive()
}

/// They ascend, and mean something only within one partition.
pub(super) fn peer_numbers(batch: &RecordBatch) -> &ArrayRef {
    batch.column(batch.num_columns() - 1)
}

/// The runs of rows that are equal in all of `keys`.
pub(super) fn equal_runs(keys: &[ArrayRef]) -> Result<Vec<Range<usize>>> {
    Ok(partition(keys)?.ranges())
}

/// Counts up wherever some key changes from one row to the next.
struct Counter {
    keys: Vec<PhysicalExprRef>,
    /// The keys of the last row so far. Empty before the first batch.
    last_row: Vec<ArrayRef>,
    count: u64,
}

impl Counter {
    fn new(keys: Vec<PhysicalExprRef>) -> Self {
        Self {
            keys,
            last_row: Vec::new(),
            count: 0,
        }
    }

    fn number(&mut self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        if self.keys.is_empty() {
            return Ok(Arc::new(UInt64Array::from_value(0, rows)));
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let mut continues = true;
        for (last, key) in self.last_row.iter().zip(&keys) {
            let pair = concat(&[last.as_ref(), key.slice(0, 1).as_ref()])?;
            continues &= equal_runs(&[pair])?.len() == 1;
        }
        let mut numbers = Vec::with_capacity(rows);
        for run in equal_runs(&keys)? {
            self.count += u64::from(run.start > 0 || !continues);
            numbers.resize(run.end, self.count);
        }
        self.last_row = keys.iter().map(|key| key.slice(rows - 1, 1)).collect();
        Ok(Arc::new(UInt64Array::from(numbers)))
    }
}
