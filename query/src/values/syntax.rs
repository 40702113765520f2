//! Expressions that DataFusion does not plan as PostgreSQL does, put into forms that it does.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, CharacterLength, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, Statement, TypedString, visit_expressions_mut,
};

use super::times::TIMEZONE;
use super::uuids::TO_UUID;

pub(crate) fn mend_syntax(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expr: &mut Expr| {
        if let Some(mended) = mended(expr) {
            *expr = mended;
        }
        ControlFlow::<()>::Continue(())
    });
}

fn mended(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => in_list(left, right, false),
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => in_list(left, right, true),
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type: DataType::Uuid,
            array: false,
            format: None,
        } => Some(call(TO_UUID, vec![Expr::clone(expr)])),
        Expr::Cast { data_type, .. } => {
            let (DataType::Varchar(Some(limit)) | DataType::CharacterVarying(Some(limit))) = data_type else {
                return None;
            };
            let CharacterLength::IntegerLength { length, .. } = limit else { return None };
            let mut whole = expr.clone();
            if let Expr::Cast { data_type, .. } = &mut whole {
                *data_type = DataType::Text;
            }
            Some(call("left", vec![whole, Expr::value(ast::Value::Number(length.to_string(), false))]))
        }
        Expr::TypedString(TypedString { data_type: DataType::Uuid, value, .. }) => {
            Some(call(TO_UUID, vec![Expr::Value(value.clone())]))
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            Some(call(TIMEZONE, vec![Expr::clone(time_zone), Expr::clone(timestamp)]))
        }
        _ => None,
    }
}

/// As IN, a test against an array can use a key or an index.
fn in_list(operand: &Expr, array: &Expr, negated: bool) -> Option<Expr> {
    let Expr::Array(array) = array else { return None };
    if array.elem.is_empty() {
        return Some(Expr::value(ast::Value::Boolean(negated)));
    }
    Some(Expr::InList { expr: Box::new(operand.clone()), list: array.elem.clone(), negated })
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|it| FunctionArg::Unnamed(FunctionArgExpr::Expr(it))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
