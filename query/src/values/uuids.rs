//! Uuids. In a query they are text in one spelling, so whatever is compared with one is given that spelling.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature, lit};
use withy_model::{Type, Value};

use super::function::function;
use crate::errors::to_datafusion;
use crate::types::{type_of, uuid_of};

/// What a cast to `uuid` calls.
pub(super) const TO_UUID: &str = "to_uuid";

pub(super) fn functions() -> [ScalarUDF; 1] {
    [function(TO_UUID, TypeSignature::Exact(vec![Utf8]), |_| Ok(Utf8), respell_all)]
}

/// As in PostgreSQL, hyphens may stand in other places than the usual ones, and braces around it all.
fn parse(text: &str) -> withy_model::Result<Value> {
    Value::parse(text, Type::Uuid)
        .or_else(|error| Value::parse(&text.replace(['-', '{', '}'], ""), Type::Uuid).map_err(|_| error))
}

fn respell_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let texts = call.args[0].to_array(1)?;
    let mut uuids = Vec::new();
    for text in texts.as_string::<i32>() {
        let uuid = text.map(parse).transpose().map_err(to_datafusion)?;
        uuids.push(uuid.map(|it| it.to_string()));
    }
    Ok(ColumnarValue::Array(Arc::new(StringArray::from(uuids))))
}

pub(super) fn is_uuid(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::ScalarFunction(call) => call.func.name() == TO_UUID,
        Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => {
            expr.to_field(schema).is_ok_and(|(_, field)| type_of(&field) == Type::Uuid)
        }
        _ => false,
    }
}

/// The usual spelling of a literal that is a uuid, as text or as 16 bytes.
pub(super) fn respelled(expr: &Expr) -> Option<Expr> {
    let uuid = match expr.as_literal()? {
        ScalarValue::Utf8(Some(text)) => parse(text).ok()?,
        ScalarValue::Binary(Some(bytes)) => uuid_of(bytes)?,
        _ => return None,
    };
    Some(lit(uuid.to_string()))
}
