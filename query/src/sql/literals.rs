//! Literals as the values of columns, for INSERT and for defaults.

use datafusion::sql::sqlparser::ast::{self, Expr, UnaryOperator};
use withy_model::{Decimal, Result, Type, Value};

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

/// Whether it is the word DEFAULT, which the parser takes for a name.
pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}
