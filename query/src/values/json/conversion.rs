//! From values of any type to JSON, as `to_jsonb` does it, and from pieces of JSON to arrays and objects.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::plan_err;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, TypeSignature};
use withy_model::json::{self, Shape};
use withy_model::{Error, Result, Type, Value, cast};

use super::super::cells::cells_of;
use super::super::udf::marked_function;

/// Both treat their argument as its Arrow type says. Coercion removes a call on what is JSON already.
pub(super) fn to_json_functions() -> [ScalarUDF; 2] {
    let returns = |types: &[DataType]| match types[0] {
        DataType::Struct(_) => plan_err!("a row cannot be made JSON; use jsonb_build_object"),
        _ => Ok(DataType::Utf8),
    };
    ["to_jsonb", "to_json"].map(|name| {
        marked_function(
            name,
            TypeSignature::Any(1),
            returns,
            Type::Json,
            convert_all,
        )
    })
}

fn convert_all(call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
    let array = call.args[0].to_array(1)?;
    let field = Field::new("", array.data_type().clone(), true);
    let zone = if matches!(field.data_type(), DataType::Timestamp(_, None)) {
        ""
    } else {
        "+00:00"
    };
    let texts: StringArray = cells_of(&field, &array)?
        .iter()
        .map(|it| json_of(it, zone))
        .collect();
    Ok(ColumnarValue::Array(Arc::new(texts)))
}

/// `zone` is what ends a timestamp.
fn json_of(value: &Value, zone: &str) -> Option<String> {
    let text = match value {
        Value::Null => return None,
        Value::Bool(_) | Value::Int(_) | Value::Decimal(_) | Value::Json(_) => {
            return Some(value.to_string());
        }
        Value::Float(float) if float.is_finite() => return Some(cast::text_of(value)),
        Value::Timestamp(_) => value.to_string().replace('Z', zone),
        _ => cast::text_of(value),
    };
    Some(serde_json::Value::from(text).to_string())
}

pub(super) fn array_of<'a>(items: impl Iterator<Item = &'a str>) -> Result<String> {
    Ok(format!("[{}]", Vec::from_iter(items).join(",")))
}

/// Each name is JSON too, of which the text is taken.
pub(super) fn object_of<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>) -> Result<String> {
    let mut object = String::from("{");
    for (place, (name, value)) in fields.enumerate() {
        let is_scalar = !matches!(json::shape_of(name), Shape::Array | Shape::Object);
        let name = json::text_of(name)?.filter(|_| is_scalar);
        let name = name.ok_or_else(|| {
            Error::invalid("the name of a JSON field must be a scalar, and not NULL")
        })?;
        object.extend((place > 0).then_some(','));
        json::push_string(&name, &mut object);
        object.extend([":", value]);
    }
    Ok(object + "}")
}
