//! The accumulator for aggregates that buffer all their rows, and compute the result at the end.
//!
//! The rows are held, and sent between nodes, in Arrow's row format. They are sorted and
//! deduplicated when the result is computed, so it does not matter in what order they or the states
//! of other nodes arrive.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, UInt64Array};
use datafusion::arrow::compute::{SortOptions, take_arrays};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::sort_keys::sort_keys;
use super::udaf::Method;
use crate::types::cast_strictly;

const ASCENDING: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};
/// Under DISTINCT, the buffer is first deduplicated when it has this many rows.
const FIRST_DEDUP_ROWS: usize = 256;

#[derive(Debug)]
pub(super) struct BufferedAccumulator {
    method: Method,
    /// The types of the buffered columns: the arguments, and then the keys of ORDER BY.
    types: Vec<DataType>,
    argument_count: usize,
    /// The columns to sort by, each by its index.
    order: Vec<(usize, SortOptions)>,
    is_distinct: bool,
    skips_nulls: bool,
    slides: bool,
    converter: RowConverter,
    rows: Rows,
    /// How many rows at the start of `rows` have left the window frame.
    retracted: usize,
    /// The number of rows at which the buffer is next deduplicated.
    next_dedup_rows: usize,
}

impl BufferedAccumulator {
    pub fn new(method: Method, call: &AccumulatorArgs, slides: bool) -> Result<Self> {
        let mut types: Vec<DataType> = call
            .expr_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let argument_count = types.len();
        let mut order = Vec::new();
        for key in call.order_bys {
            order.push((types.len(), key.options));
            types.push(key.expr.data_type(call.schema)?);
        }
        let is_ordered_set = matches!(method, Method::OrderedSet(_));
        if is_ordered_set && order.is_empty() {
            order.push((0, ASCENDING));
        }
        if call.is_distinct {
            order.extend((0..argument_count).map(|index| (index, ASCENDING)));
        }
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self {
            method,
            types,
            argument_count,
            order,
            is_distinct: call.is_distinct,
            skips_nulls: is_ordered_set || call.ignore_nulls,
            slides,
            rows: converter.empty_rows(0, 0),
            converter,
            retracted: 0,
            next_dedup_rows: FIRST_DEDUP_ROWS,
        })
    }

    fn typed(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        columns
            .iter()
            .zip(&self.types)
            .map(|(column, ty)| cast_strictly(column, ty))
            .collect()
    }

    fn columns(&self) -> Result<Vec<ArrayRef>> {
        let rows = (self.retracted..self.rows.num_rows()).map(|index| self.rows.row(index));
        self.typed(&self.converter.convert_rows(rows)?)
    }

    /// The rows to aggregate: sorted, and without the NULLs and duplicates that the call ignores.
    fn sorted_rows(&self) -> Result<Vec<ArrayRef>> {
        let columns = self.columns()?;
        let mut indices: Vec<usize> = (0..columns[0].len()).collect();
        if self.skips_nulls
            && let Some(nulls) = columns[0].logical_nulls()
        {
            indices.retain(|&index| nulls.is_valid(index));
        }
        if !self.order.is_empty() {
            let keys = sort_keys(&columns, &self.order)?;
            indices.sort_by_key(|&index| keys.row(index));
            if self.is_distinct {
                indices.dedup_by(|one, other| keys.row(*one) == keys.row(*other));
            }
        }
        if self.order.is_empty() && indices.len() == columns[0].len() {
            return Ok(columns);
        }
        let indices = UInt64Array::from_iter_values(indices.into_iter().map(|index| index as u64));
        Ok(take_arrays(&columns, &indices, None)?)
    }

    fn replace_rows(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.rows = self.converter.convert_columns(columns)?;
        self.retracted = 0;
        Ok(())
    }

    /// Keeps the memory of DISTINCT in proportion to the distinct rows, by deduplicating each time
    /// the buffer has doubled.
    fn deduplicate(&mut self) -> Result<()> {
        if self.is_distinct && !self.slides && self.rows.num_rows() >= self.next_dedup_rows {
            let distinct = self.sorted_rows()?;
            self.replace_rows(&distinct)?;
            self.next_dedup_rows = FIRST_DEDUP_ROWS.max(2 * self.rows.num_rows());
        }
        Ok(())
    }
}

impl Accumulator for BufferedAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let columns = self.typed(columns)?;
        self.converter.append(&mut self.rows, &columns)?;
        self.deduplicate()
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.retracted += columns[0].len();
        if self.retracted > self.rows.num_rows() / 2 {
            let remaining = self.columns()?;
            self.replace_rows(&remaining)?;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut arguments = self.sorted_rows()?;
        arguments.truncate(self.argument_count);
        match self.method {
            Method::Fold(start) => {
                let mut fold = start(false);
                fold.update_batch(&arguments)?;
                fold.evaluate()
            }
            Method::Rows(finalize) | Method::OrderedSet(finalize) => finalize(&arguments),
        }
    }

    /// The rows count twice, since `evaluate` copies them and cannot ask for memory.
    fn size(&self) -> usize {
        size_of::<Self>()
            + size_of_val(self.types.as_slice())
            + self.converter.size()
            + 2 * self.rows.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let rows = LargeBinaryArray::from_iter_values(self.rows.iter().map(|row| row.data()));
        Ok(vec![
            SingleRowListArrayBuilder::new(Arc::new(rows)).build_list_scalar(),
        ])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let unreadable =
            || exec_datafusion_err!("a node sent a partial aggregate that this one cannot read");
        let parser = self.converter.parser();
        let states = states[0].as_list_opt::<i32>().ok_or_else(unreadable)?;
        for state in states.iter().flatten() {
            let rows = state.as_binary_opt::<i64>().ok_or_else(unreadable)?;
            for bytes in rows.iter().flatten() {
                self.rows.push(parser.parse(bytes));
            }
        }
        self.deduplicate()
    }
}
