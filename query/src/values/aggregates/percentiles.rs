//! The ordered-set aggregates: `percentile_cont`, `percentile_disc` and `mode`.
//!
//! DataFusion has only the first, and interpolates it in steps of a millionth.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType::Float64;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;

use super::sort_keys::sort_keys;
use super::udaf::{Aggregate, Method, is_number};
use crate::types::cast_strictly;

pub(super) fn aggregates() -> Vec<Aggregate> {
    vec![
        continuous(),
        Aggregate {
            name: "quantile_cont",
            ..continuous()
        },
        Aggregate {
            name: "percentile_disc",
            takes: "one fraction, as in percentile_disc(0.5) WITHIN GROUP (ORDER BY x)",
            returns: |types| match types {
                [value, fraction] if is_number(fraction) => Some(value.clone()),
                _ => None,
            },
            method: Method::OrderedSet(discrete),
        },
        Aggregate {
            name: "mode",
            takes: "no argument, as in mode() WITHIN GROUP (ORDER BY x)",
            returns: |types| types.first().filter(|_| types.len() == 1).cloned(),
            method: Method::OrderedSet(most_common),
        },
    ]
}

pub(super) fn continuous() -> Aggregate {
    Aggregate {
        name: "percentile_cont",
        takes: "one fraction and an order of numbers, as in percentile_cont(0.5) WITHIN GROUP \
             (ORDER BY x)",
        returns: |types| match types {
            [value, fraction] if (value.is_numeric() || value.is_null()) && is_number(fraction) => {
                Some(Float64)
            }
            _ => None,
        },
        method: Method::OrderedSet(interpolate),
    }
}

/// The fraction argument, which must be the same in all rows. `None` if it is NULL or there are no
/// rows.
fn fraction_of(column: &ArrayRef) -> Result<Option<f64>> {
    let floats = cast_strictly(column, &Float64)?;
    let mut fractions = floats.as_primitive::<Float64Type>().iter();
    let first = fractions.next().flatten();
    if first.is_some_and(|it| !(0.0..=1.0).contains(&it)) {
        return exec_err!("the fraction of a percentile must be between 0 and 1");
    }
    if fractions.any(|it| it != first) {
        return exec_err!(
            "the fraction of a percentile must be the same in all the rows of a group"
        );
    }
    Ok(first)
}

/// `percentile_cont`: interpolates linearly between the two nearest values.
fn interpolate(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let Some(fraction) = fraction_of(&arguments[1])? else {
        return Ok(ScalarValue::Float64(None));
    };
    let floats = cast_strictly(&arguments[0], &Float64)?;
    let floats = floats.as_primitive::<Float64Type>();
    let position = fraction * (floats.len() - 1) as f64;
    let before = floats.value(position.floor() as usize);
    let after = floats.value(position.ceil() as usize);
    let between = if position.fract() == 0.0 {
        before
    } else {
        before + position.fract() * (after - before)
    };
    Ok(ScalarValue::Float64(Some(between)))
}

/// `percentile_disc`: the first value whose cumulative share of the rows reaches the fraction.
fn discrete(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let values = &arguments[0];
    let Some(fraction) = fraction_of(&arguments[1])? else {
        return ScalarValue::try_from(values.data_type());
    };
    let count = (fraction * values.len() as f64).ceil() as usize;
    ScalarValue::try_from_array(values, count.saturating_sub(1))
}

/// `mode`. Of values that are equally common, the first in the sort order wins.
fn most_common(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let values = &arguments[0];
    let keys = sort_keys(arguments, &[(0, SortOptions::default())])?;
    let indices: Vec<usize> = (0..values.len()).collect();
    let runs = indices.chunk_by(|one, other| keys.row(*one) == keys.row(*other));
    match runs.min_by_key(|run| std::cmp::Reverse(run.len())) {
        Some(run) => ScalarValue::try_from_array(values, run[0]),
        None => ScalarValue::try_from(values.data_type()),
    }
}
