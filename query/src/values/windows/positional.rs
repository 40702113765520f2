//! `lag`, `lead`, `nth_value` and `ntile`, with arguments that may differ from row to row.
//!
//! DataFusion's take only constants after the value. Calls with constants are still delegated to
//! them, because they stream their rows, while the evaluator here waits for a whole partition.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::arrow::datatypes::{Field, FieldRef, Int64Type};
use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::nth_value_udwf;
use datafusion::logical_expr::function::{
    ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;

use super::super::literals::is_untyped;
use crate::types::cast_strictly;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Lag,
    Lead,
    NthValue,
    Ntile,
}

pub(super) fn functions() -> [WindowUDF; 4] {
    [Kind::Lag, Kind::Lead, Kind::NthValue, Kind::Ntile].map(|kind| {
        WindowUDF::new_from_impl(Function {
            kind,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    kind: Kind,
    signature: Signature,
}

fn constant(argument: &PhysicalExprRef) -> Option<&ScalarValue> {
    argument.downcast_ref::<Literal>().map(Literal::value)
}

fn small_constant(argument: &PhysicalExprRef) -> Option<i32> {
    match constant(argument)? {
        ScalarValue::Int32(count) => *count,
        ScalarValue::Int64(count) => i32::try_from((*count)?).ok(),
        _ => None,
    }
}

impl Function {
    /// DataFusion's streaming implementation, if it is right for these arguments.
    fn streaming(&self, arguments: &[PhysicalExprRef]) -> Option<Arc<WindowUDF>> {
        let count = arguments.get(1).map_or(Some(1), small_constant)?;
        let is_constant = arguments
            .iter()
            .skip(1)
            .all(|argument| constant(argument).is_some());
        match self.kind {
            Kind::Lag if is_constant => Some(lag_udwf()),
            Kind::Lead if is_constant => Some(lead_udwf()),
            Kind::NthValue if count > 0 => Some(nth_value_udwf()),
            _ => None,
        }
    }
}

impl WindowUDFImpl for Function {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Lag => "lag",
            Kind::Lead => "lead",
            Kind::NthValue => "nth_value",
            Kind::Ntile => "ntile",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn expressions(&self, call: ExpressionArgs) -> Vec<PhysicalExprRef> {
        match self.streaming(call.input_exprs()) {
            Some(function) => function.expressions(call),
            None => call.input_exprs().to_vec(),
        }
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        match self.streaming(call.input_exprs()) {
            Some(function) => function.partition_evaluator_factory(call),
            None if call.ignore_nulls() => {
                plan_err!(
                    "with IGNORE NULLS, {} takes only constants after its value",
                    self.name()
                )
            }
            None => Ok(Box::new(Evaluator {
                kind: self.kind,
                row: 0,
            })),
        }
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        let is_count =
            |field: &FieldRef| field.data_type().is_integer() || is_untyped(field.data_type());
        let ty = match (self.kind, call.input_fields()) {
            (Kind::Ntile, [count]) if is_count(count) => Int64,
            (Kind::Ntile, _) => return plan_err!("ntile takes one integer"),
            (Kind::NthValue, [value, count]) if is_count(count) => value.data_type().clone(),
            (Kind::NthValue, _) => return plan_err!("nth_value takes a value and an integer"),
            (_, [value]) => value.data_type().clone(),
            (_, [value, count, default]) if is_count(count) && value.data_type().is_null() => {
                default.data_type().clone()
            }
            (_, [value, count] | [value, count, _]) if is_count(count) => value.data_type().clone(),
            _ => {
                return plan_err!(
                    "{} takes a value, and then perhaps an integer and a default",
                    self.name()
                );
            }
        };
        Ok(Arc::new(Field::new(call.name(), ty, true)))
    }
}

/// Evaluates one partition.
#[derive(Debug)]
struct Evaluator {
    kind: Kind,
    /// The current row. `evaluate` is called once for each row, in order, and is not told which.
    row: usize,
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        self.kind == Kind::NthValue
    }

    fn evaluate(&mut self, arguments: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let count = integers(&arguments[1].slice(self.row, 1))?
            .iter()
            .next()
            .flatten();
        self.row += 1;
        let index = match count {
            Some(..=0) => return exec_err!("nth_value counts from 1"),
            Some(count) => usize::try_from(count - 1)
                .ok()
                .and_then(|skipped| frame.clone().nth(skipped)),
            None => None,
        };
        match index {
            Some(index) => ScalarValue::try_from_array(&arguments[0], index),
            None => ScalarValue::try_from(arguments[0].data_type()),
        }
    }

    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        match self.kind {
            Kind::Ntile => tiles(&integers(&arguments[0])?),
            kind => shift(arguments, if kind == Kind::Lag { -1 } else { 1 }),
        }
    }
}

fn integers(column: &ArrayRef) -> Result<Int64Array> {
    Ok(cast_strictly(column, &Int64)?
        .as_primitive::<Int64Type>()
        .clone())
}

/// `lag` (direction -1) or `lead` (1). A NULL offset gives NULL, and not the default.
fn shift(arguments: &[ArrayRef], direction: i128) -> Result<ArrayRef> {
    const VALUES: usize = 0;
    const DEFAULTS: usize = 1;
    const NULLS: usize = 2;
    let row_count = arguments[0].len();
    let ty = match arguments.get(2) {
        Some(defaults) if arguments[0].data_type().is_null() => defaults.data_type(),
        _ => arguments[0].data_type(),
    };
    let values = cast_strictly(&arguments[0], ty)?;
    let nulls = new_null_array(ty, row_count);
    let defaults = cast_strictly(arguments.get(2).unwrap_or(&nulls), ty)?;
    let mut sources = Vec::with_capacity(row_count);
    for (row, offset) in integers(&arguments[1])?.iter().enumerate() {
        let index =
            offset.map(|offset| usize::try_from(row as i128 + direction * i128::from(offset)));
        sources.push(match index {
            Some(Ok(index)) if index < row_count => (VALUES, index),
            Some(_) => (DEFAULTS, row),
            None => (NULLS, row),
        });
    }
    Ok(interleave(
        &[values.as_ref(), defaults.as_ref(), nulls.as_ref()],
        &sources,
    )?)
}

/// `ntile`. The first count that is not NULL holds for the partition, and the first tile starts at
/// its row.
fn tiles(counts: &Int64Array) -> Result<ArrayRef> {
    let Some((start, count)) = counts
        .iter()
        .enumerate()
        .find_map(|(row, count)| Some((row as i64, count?)))
    else {
        return Ok(new_null_array(&Int64, counts.len()));
    };
    if count <= 0 {
        return exec_err!("ntile needs at least one tile");
    }
    let row_count = counts.len() as i64;
    let size = row_count / count;
    // The first tiles take one more row each, until the rest divide evenly.
    let larger_count = row_count % count;
    let larger_rows = larger_count * (size + 1);
    let tile = |row: i64| {
        if row < larger_rows {
            row / (size + 1)
        } else {
            larger_count + (row - larger_rows) / size
        }
    };
    let tiles: Int64Array = (0..row_count)
        .map(|row| (row >= start).then(|| tile(row - start) + 1))
        .collect();
    Ok(Arc::new(tiles))
}
