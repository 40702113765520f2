//! Expressions that DataFusion does not plan as PostgreSQL does, put into forms that it does.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Statement, visit_expressions_mut};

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
