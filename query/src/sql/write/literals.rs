//! Literals as the values of columns, for INSERT and for defaults.

use datafusion::sql::sqlparser::ast::{self, Expr, UnaryOperator};
use withy_model::{Column, Decimal, Result, Type, Value};

use crate::values::read_bytes;

const DAY_MICROS: i64 = 86_400_000_000;

/// The value of a plain literal, with every digit that it was given. `None` for any other
/// expression.
pub(super) fn constant(expr: &Expr) -> Option<Result<Value>> {
    let number = |text: &str| {
        let exact = text
            .parse()
            .map(Value::Int)
            .ok()
            .or_else(|| Decimal::parse(text).map(Value::Decimal));
        exact.map_or_else(|| Value::parse(text, Type::Float), Ok)
    };
    Some(match expr {
        Expr::Value(literal) => match &literal.value {
            ast::Value::Null => Ok(Value::Null),
            ast::Value::Boolean(flag) => Ok(Value::Bool(*flag)),
            ast::Value::SingleQuotedString(text) => Ok(Value::Text(text.clone())),
            ast::Value::Number(text, _) => number(text),
            _ => return None,
        },
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => match &**expr {
            Expr::Value(ast::ValueWithSpan {
                value: ast::Value::Number(text, _),
                ..
            }) if !text.starts_with('-') => number(&format!("-{text}")),
            _ => return None,
        },
        _ => return None,
    })
}

/// Converts a value to its column's type as a put would, after the conversions that only SQL has.
pub(super) fn convert(value: Value, column: &Column) -> Result<Value> {
    column.coerce(match (value, column.ty) {
        (Value::Text(text), Type::Bytes) => read_bytes(&text)?,
        (value @ Value::Decimal(_), Type::Float)
        | (value @ (Value::Uuid(_) | Value::Json(_)), Type::Text) => Value::Text(value.to_string()),
        (value @ Value::Date(_), Type::Timestamp) => Value::Text(format!("{value}T00:00:00Z")),
        (Value::Timestamp(micros), Type::Date) if micros % DAY_MICROS == 0 => {
            Value::Date((micros / DAY_MICROS) as i32)
        }
        (value, _) => value,
    })
}
