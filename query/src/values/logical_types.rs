//! The logical types uuid and JSON. In a query both are Arrow text, and the metadata of the field
//! names the type.
//!
//! A uuid is always in its canonical text form, so a literal that is compared with one is put into
//! that form too.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature, lit,
};
use withy_model::{Type, Value};

use super::udf::{function, logical_type_function, placeholder};
use crate::errors::to_datafusion;
use crate::types::{type_of, uuid_of};

/// The function that a cast to `uuid` becomes.
pub(super) const TO_UUID: &str = "cast_uuid";
/// The function that a cast to `json` becomes.
pub(super) const TO_JSON: &str = "cast_json";
/// A placeholder call around an expression in VALUES. It tells the expression apart from the cast
/// that DataFusion's planner puts on it.
pub(crate) const VALUES_EXPR: &str = "values_cell";

pub(super) fn functions() -> Vec<ScalarUDF> {
    let mut functions = Vec::from([Type::Uuid, Type::Json, Type::Text].map(relabel));
    functions.push(logical_type_function(TO_UUID, Type::Uuid, |call| {
        validate_all(&call, |text| Ok(parse_uuid(text)?.to_string()))
    }));
    functions.push(cast_json());
    functions.push(placeholder(VALUES_EXPR, TypeSignature::Any(1), |types| {
        Ok(types[0].clone())
    }));
    functions
}

pub(super) fn cast_json() -> ScalarUDF {
    logical_type_function(TO_JSON, Type::Json, |call| {
        validate_all(&call, |text| {
            Value::parse(text, Type::Json).map(|_| text.to_owned())
        })
    })
}

/// An identity function that gives its text the logical type `ty`.
fn relabel(ty: Type) -> ScalarUDF {
    let same = |mut call: ScalarFunctionArgs| Ok(call.args.swap_remove(0));
    match ty {
        Type::Uuid => logical_type_function("as_uuid", ty, same),
        Type::Json => logical_type_function("as_json", ty, same),
        _ => function(
            "as_text",
            TypeSignature::Exact(vec![Utf8]),
            |_| Ok(Utf8),
            same,
        ),
    }
}

/// The logical type of `expr`: uuid, JSON, or `None` for anything else.
pub(crate) fn logical_type_of(expr: &Expr, schema: &DFSchema) -> Option<Type> {
    let field = expr.to_field(schema).ok()?.1;
    Some(type_of(&field)).filter(|ty| field.data_type().is_string() && *ty != Type::Text)
}

/// `expr` with this logical type, or as plain text for `None`. The value does not change.
pub(crate) fn with_logical_type(expr: Expr, logical_type: Option<Type>, schema: &DFSchema) -> Expr {
    if logical_type_of(&expr, schema) == logical_type {
        expr
    } else {
        relabel(logical_type.unwrap_or(Type::Text)).call(vec![expr])
    }
}

/// Parses a uuid. As in PostgreSQL, it may have braces, and hyphens in unusual places.
fn parse_uuid(text: &str) -> withy_model::Result<Value> {
    Value::parse(text, Type::Uuid).or_else(|error| {
        Value::parse(&text.replace(['-', '{', '}'], ""), Type::Uuid).map_err(|_| error)
    })
}

fn validate_all(
    call: &ScalarFunctionArgs,
    validate: fn(&str) -> withy_model::Result<String>,
) -> Result<ColumnarValue> {
    let texts = call.args[0].to_array(1)?;
    let valid = texts
        .as_string::<i32>()
        .iter()
        .map(|text| text.map(validate).transpose())
        .collect::<Result<StringArray, _>>()
        .map_err(to_datafusion)?;
    Ok(ColumnarValue::Array(Arc::new(valid)))
}

/// The canonical text of a literal that is a uuid, whether as text or as 16 bytes.
pub(super) fn canonical_uuid(expr: &Expr) -> Option<Expr> {
    let Expr::Literal(value, None) = expr else {
        return None;
    };
    let uuid = match value {
        ScalarValue::Utf8(Some(text)) => parse_uuid(text).ok()?,
        ScalarValue::Binary(Some(bytes)) => uuid_of(bytes)?,
        _ => return None,
    };
    Some(lit(uuid.to_string()))
}
