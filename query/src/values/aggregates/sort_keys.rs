//! Sort keys in Arrow's row format that order floats and intervals as PostgreSQL does.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;

use super::super::floats::normalize_float;
use super::super::time::length_nanos;

/// A key for each row, whose bytes compare as PostgreSQL compares the values. `order` lists the
/// columns to sort by, each by its index.
pub(super) fn sort_keys(columns: &[ArrayRef], order: &[(usize, SortOptions)]) -> Result<Rows> {
    let mut fields = Vec::new();
    let mut keys = Vec::new();
    for &(index, options) in order {
        let key = comparable(&columns[index]);
        fields.push(SortField::new_with_options(
            key.data_type().clone(),
            options,
        ));
        keys.push(key);
    }
    Ok(RowConverter::new(fields)?.convert_columns(&keys)?)
}

fn comparable(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float64 => {
            let floats = column.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(normalize_float))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => Arc::new(
            column
                .as_primitive::<IntervalMonthDayNanoType>()
                .unary::<_, Decimal128Type>(length_nanos),
        ),
        _ => column.clone(),
    }
}
