//! Rewrites of the parsed SQL, from expressions that DataFusion plans differently from PostgreSQL
//! into forms that it plans alike.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, CharacterLength, DataType, ExactNumberInfo, Expr, Function,
    FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, TypedString,
    UnaryOperator, VisitMut, visit_expressions_mut,
};

use super::casts::TO_NUMERIC;
use super::logical_types::{TO_JSON, TO_UUID};
use super::{json, text, time};

/// Applies the rewrites of this module, of `json`, of `text` and of `time` to every expression, bottom-up.
pub(crate) fn rewrite_syntax(syntax: &mut impl VisitMut) {
    let _ = visit_expressions_mut(syntax, |expr: &mut Expr| {
        if let Some(rewrite) = rewrite(expr)
            .or_else(|| json::rewrite(expr))
            .or_else(|| text::rewrite(expr))
            .or_else(|| time::rewrite(expr))
        {
            *expr = rewrite;
        }
        ControlFlow::<()>::Continue(())
    });
}

/// The function that casts to `ty`, if Arrow has no such type.
fn cast_function(ty: &DataType) -> Option<&'static str> {
    match ty {
        DataType::Uuid => Some(TO_UUID),
        DataType::JSON | DataType::JSONB => Some(TO_JSON),
        DataType::Numeric(ExactNumberInfo::None) | DataType::Decimal(ExactNumberInfo::None) => {
            Some(TO_NUMERIC)
        }
        _ => None,
    }
}

/// The replacement for the top node of `expr`, if it needs one.
fn rewrite(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::AnyOp {
            left,
            compare_op: BinaryOperator::Eq,
            right,
            ..
        } => in_list(left, right, false),
        Expr::AllOp {
            left,
            compare_op: BinaryOperator::NotEq,
            right,
        } => in_list(left, right, true),
        Expr::UnaryOp {
            op: UnaryOperator::BitwiseNot,
            expr,
        } => {
            let all_ones = Box::new(Expr::value(ast::Value::Number("-1".to_owned(), false)));
            Some(Expr::BinaryOp {
                left: expr.clone(),
                op: BinaryOperator::PGBitwiseXor,
                right: all_ones,
            })
        }
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } if is_least_integer_unsigned(expr) => {
            Some(Expr::value(ast::Value::Number(i64::MIN.to_string(), false)))
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type,
            array: false,
            format: None,
        } if cast_function(data_type).is_some() => {
            Some(call(cast_function(data_type)?, vec![Expr::clone(expr)]))
        }
        Expr::Cast { data_type, .. } => truncating_cast(expr, data_type),
        Expr::TypedString(TypedString {
            data_type, value, ..
        }) => Some(call(
            cast_function(data_type)?,
            vec![Expr::Value(value.clone())],
        )),
        Expr::Function(function) => rewrite_call(function),
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } => Some(call(
            time::TIMEZONE,
            vec![Expr::clone(time_zone), Expr::clone(timestamp)],
        )),
        _ => None,
    }
}

/// Whether `expr` is 2^63 in parentheses. Alone it was respelled as a decimal, but PostgreSQL takes
/// a minus before it for part of an integer.
fn is_least_integer_unsigned(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) if matches!(**inner, Expr::Value(_)) => {
            inner.to_string() == "9223372036854775808."
        }
        Expr::Nested(inner) => is_least_integer_unsigned(inner),
        _ => false,
    }
}

/// Turns a cast to `varchar(n)` into the first `n` characters of a cast to text.
fn truncating_cast(cast: &Expr, to: &DataType) -> Option<Expr> {
    let (DataType::Varchar(Some(limit)) | DataType::CharacterVarying(Some(limit))) = to else {
        return None;
    };
    let CharacterLength::IntegerLength { length, .. } = limit else {
        return None;
    };
    let mut text = cast.clone();
    if let Expr::Cast { data_type, .. } = &mut text {
        *data_type = DataType::Text;
    }
    let length = Expr::value(ast::Value::Number(length.to_string(), false));
    Some(call("left", vec![text, length]))
}

/// Turns `date(x)` into a cast, and `f((a, b))` into `f(row(a, b))`.
fn rewrite_call(function: &Function) -> Option<Expr> {
    let FunctionArguments::List(list) = &function.args else {
        return None;
    };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] else {
        return None;
    };
    if function.name.to_string().eq_ignore_ascii_case("date") {
        return Some(Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(argument.clone()),
            data_type: DataType::Date,
            array: false,
            format: None,
        });
    }
    // In a tuple DataFusion takes only names and literals, but in a call of `row` any expression.
    let Expr::Tuple(members) = argument else {
        return None;
    };
    let row = FunctionArg::Unnamed(FunctionArgExpr::Expr(call("row", members.clone())));
    let args = FunctionArguments::List(FunctionArgumentList {
        args: vec![row],
        ..list.clone()
    });
    Some(Expr::Function(Function {
        args,
        ..function.clone()
    }))
}

/// Turns `= ANY` or `<> ALL` of an array literal into IN, which can use a key or an index.
fn in_list(operand: &Expr, array: &Expr, negated: bool) -> Option<Expr> {
    let Expr::Array(array) = array else {
        return None;
    };
    if array.elem.is_empty() {
        return Some(Expr::value(ast::Value::Boolean(negated)));
    }
    Some(Expr::InList {
        expr: Box::new(operand.clone()),
        list: array.elem.clone(),
        negated,
    })
}

/// The syntax of a plain function call.
pub(crate) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|it| FunctionArg::Unnamed(FunctionArgExpr::Expr(it)))
        .collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
