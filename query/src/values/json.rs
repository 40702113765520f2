//! The operators `->` and `->>`: a field of a JSON object, or an item of an array.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, TypeSignature};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use serde_json::value::RawValue;
use withy_model::Value;

use super::logical_types::TO_JSON;
use super::syntax::call;
use super::udf::nullable_function;
use crate::types::values_of;

/// The part as JSON, and as text.
const PART: &str = "json_part";
const PART_TEXT: &str = "json_part_text";

pub(super) fn functions() -> [ScalarUDF; 2] {
    let returns = |types: &[DataType]| match &types[1] {
        key if key.is_string() || key.is_integer() || key.is_null() => Ok(DataType::Utf8),
        _ => plan_err!("-> and ->> take text or an integer on their right"),
    };
    [
        nullable_function(PART, TypeSignature::Any(2), returns, |call| {
            parts(&call, |json| Some(json.to_owned()))
        }),
        nullable_function(PART_TEXT, TypeSignature::Any(2), returns, |call| {
            parts(&call, as_text)
        }),
    ]
}

pub(super) fn rewrite(expr: &Expr) -> Option<Expr> {
    let Expr::BinaryOp { left, op, right } = expr else {
        return None;
    };
    let part = |name| {
        call(
            name,
            vec![call(TO_JSON, vec![Expr::clone(left)]), Expr::clone(right)],
        )
    };
    match op {
        BinaryOperator::Arrow => Some(call(TO_JSON, vec![part(PART)])),
        BinaryOperator::LongArrow => Some(part(PART_TEXT)),
        _ => None,
    }
}

/// A string without its quotes, and NULL for JSON's null.
fn as_text(json: &str) -> Option<String> {
    serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned()))
}

/// Of two fields with one name the last counts. A negative place counts from the end.
fn part_of<'a>(json: &'a str, key: &Value) -> Option<&'a str> {
    match key {
        Value::Text(name) => serde_json::from_str::<HashMap<String, &RawValue>>(json)
            .ok()?
            .get(name)
            .map(|it| it.get()),
        &Value::Int(place) => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let place = if place < 0 {
                place + items.len() as i64
            } else {
                place
            };
            items.get(usize::try_from(place).ok()?).map(|it| it.get())
        }
        _ => None,
    }
}

fn parts(call: &ScalarFunctionArgs, spell: fn(&str) -> Option<String>) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let part = |(json, key): (Value, Value)| match json {
        Value::Text(json) => part_of(&json, &key).and_then(spell),
        _ => None,
    };
    let pairs = values_of(&arrays[0])?
        .into_iter()
        .zip(values_of(&arrays[1])?);
    Ok(ColumnarValue::Array(Arc::new(
        pairs.map(part).collect::<StringArray>(),
    )))
}
