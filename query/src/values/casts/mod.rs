//! Casts between numbers, text, bools, bytes and lists, where Arrow's give another value than
//! PostgreSQL's.
//!
//! Such a cast becomes a function call. A function holds no state, so the target type travels as a
//! second argument: a sample value of that type.

mod assignment;
mod scalar;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType::{
    self, Binary, Boolean, Decimal128, Float32, Float64, Utf8,
};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TryCast,
    TypeSignature, cast, lit,
};
use withy_model::{Decimal, Value};

pub(crate) use self::assignment::assign;
use self::scalar::cast_scalar;
use super::cells::cells_of;
use super::logical_types::with_logical_type;
use super::numbers::{Digits, NUMERIC, checked_cast, decimal_literal};
use super::time::{self, format_temporal};
use super::udf::{function, nullable_function, placeholder};
use crate::errors::to_datafusion;
use crate::types::{Builder, cast_strictly, item_field, sent_type, values_of};

/// The placeholder for a cast to `numeric` with no precision, whose type depends on the operand.
pub(super) const TO_NUMERIC: &str = "cast_numeric";

pub(super) fn functions() -> Vec<ScalarUDF> {
    vec![
        cast_value(),
        try_cast_value(),
        placeholder(TO_NUMERIC, TypeSignature::Any(1), |types| {
            Ok(numeric_type(&types[0]))
        }),
    ]
}

fn cast_value() -> ScalarUDF {
    function(
        "cast_value",
        TypeSignature::Any(2),
        |types| Ok(types[1].clone()),
        |call| convert_all(&call, false),
    )
}

fn try_cast_value() -> ScalarUDF {
    let returns = |types: &[DataType]| Ok(types[1].clone());
    nullable_function("try_cast_value", TypeSignature::Any(2), returns, |call| {
        convert_all(&call, true)
    })
}

/// The type of a cast to `numeric` with no precision. An integer or a decimal keeps its digits.
fn numeric_type(from: &DataType) -> DataType {
    Digits::of(from).map_or(NUMERIC, Digits::data_type)
}

/// Casts any value to text, with PostgreSQL's output format.
pub(super) fn cast_to_text(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    lower_cast(cast(expr, Utf8), schema)
}

/// Lowers a cast, or resolves the placeholder [`TO_NUMERIC`].
pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == TO_NUMERIC => {
            let number = call.args.swap_remove(0);
            let text = number
                .as_literal()
                .and_then(ScalarValue::try_as_str)
                .flatten();
            let exact = text
                .and_then(|text| Decimal::parse(text.trim()))
                .and_then(decimal_literal);
            let ty = numeric_type(&number.get_type(schema)?);
            Ok(exact.unwrap_or_else(|| cast(number, ty)))
        }
        Expr::Cast(_) => lower_cast(expr, schema),
        other => Ok(other),
    }
}

/// Whether the cast needs a function of this module, because Arrow's is not PostgreSQL's.
fn needs_function(from: &DataType, to: &DataType) -> bool {
    let is_number =
        |ty: &DataType| ty.is_signed_integer() || matches!(ty, Float32 | Float64 | Decimal128(..));
    match (from, to) {
        (Utf8, Boolean | Binary) | (Binary, Utf8) => true,
        (Utf8, _) => is_number(to),
        (_, Utf8) => from.is_floating() || from.is_temporal() || from.is_list(),
        (Float32, Float64) => false,
        _ if from.is_integer() => {
            to.is_signed_integer() && to.primitive_width() < from.primitive_width()
        }
        (Decimal128(..), Decimal128(..)) => false,
        _ => is_number(from) && is_number(to),
    }
}

/// Replaces `expr` by a function call, if it is a cast that Arrow would get wrong.
pub(crate) fn lower_cast(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let expr = time::coerce(expr, schema)?;
    let is_try_cast = matches!(expr, Expr::TryCast(_));
    let (operand, to) = match expr {
        Expr::Cast(Cast { expr, field }) => (*expr, field.data_type().clone()),
        Expr::TryCast(TryCast { expr, field }) => (*expr, field.data_type().clone()),
        other => return Ok(other),
    };
    let from = operand.get_type(schema)?;
    if from == to {
        return Ok(if to == Utf8 {
            with_logical_type(operand, None, schema)
        } else {
            operand
        });
    }
    if needs_function(&from, &to) {
        let sample = lit(ScalarValue::new_default(&to)?);
        let function = if is_try_cast {
            try_cast_value()
        } else {
            cast_value()
        };
        return Ok(function.call(vec![operand, sample]));
    }
    let may_overflow = Digits::of(&from)
        .zip(Digits::of(&to))
        .is_some_and(|(from, to)| !to.holds(from));
    if is_try_cast {
        Ok(Expr::TryCast(TryCast::new(Box::new(operand), to)))
    } else if may_overflow && to.is_decimal() {
        checked_cast(operand, &to)
    } else {
        Ok(cast(operand, to))
    }
}

fn convert_all(call: &ScalarFunctionArgs, is_try_cast: bool) -> Result<ColumnarValue> {
    let values = call.args[0].to_array(1)?;
    let converted = if item_field(&call.arg_fields[0]).is_some() {
        format_lists(&call.arg_fields[0], &values)?
    } else {
        convert(&values, call.return_type(), is_try_cast)?
    };
    Ok(ColumnarValue::Array(converted))
}

/// Each list as the JSON array that a result shows. Arrow's format drops NULLs and quotes.
fn format_lists(field: &Field, lists: &dyn Array) -> Result<ArrayRef> {
    let texts: StringArray = cells_of(field, lists)?
        .iter()
        .map(|list| (!list.is_null()).then(|| list.to_string()))
        .collect();
    Ok(Arc::new(texts))
}

fn convert(values: &ArrayRef, to: &DataType, is_try_cast: bool) -> Result<ArrayRef> {
    if let Some(texts) = format_temporal(values)? {
        return Ok(Arc::new(texts));
    }
    let values = match (values.data_type(), to) {
        (Decimal128(..), Float64) => return cast_strictly(values, to),
        // Going through text keeps the shortest digits of the 32-bit float. Widening it would add
        // more.
        (Float32, Utf8 | Decimal128(..)) => {
            cast_strictly(&cast_strictly(values, &Utf8)?, &Float64)?
        }
        _ => values.clone(),
    };
    let mut converted = Builder::new(sent_type(to), values.len());
    for value in values_of(&values)? {
        let value = match cast_scalar(value, to) {
            Err(_) if is_try_cast => Value::Null,
            result => result.map_err(to_datafusion)?,
        };
        converted.push(&value);
    }
    cast_strictly(&converted.finish(), to)
}
