//! Small tests and constructors for the syntax tree.

use std::ops::ControlFlow::{Break, Continue};

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, ObjectName, SelectItem, Value, Visit, visit_expressions,
};

/// An identifier in lower case, which is how DataFusion sees every name.
pub(crate) fn fold_case(name: &Ident) -> String {
    name.value.to_lowercase()
}

pub(crate) fn last_part(name: &ObjectName) -> Option<String> {
    name.0.last()?.as_ident().map(fold_case)
}

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn has_subquery(syntax: &impl Visit) -> bool {
    visit_expressions(syntax, |expr| {
        if is_subquery(expr) {
            Break(())
        } else {
            Continue(())
        }
    })
    .is_break()
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
    )
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

pub(crate) fn qualified(qualifier: &str, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![quoted(qualifier), quoted(name)])
}

pub(crate) fn strip_parens(expr: &Expr) -> &Expr {
    match expr {
        Expr::Nested(inner) => strip_parens(inner),
        other => other,
    }
}

/// The expression of a select item. `None` for one that stands for several columns.
pub(super) fn expr_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// A positional reference to a select item, as in `ORDER BY 1` for the index 0.
pub(super) fn position(index: usize) -> Expr {
    Expr::value(Value::Number((index + 1).to_string(), false))
}

/// The inverse of [`position`]. `None` unless `term` is a positional reference.
pub(in crate::sql) fn item_index(term: &Expr) -> Option<usize> {
    let Expr::Value(literal) = strip_parens(term) else {
        return None;
    };
    let Value::Number(digits, _) = &literal.value else {
        return None;
    };
    digits.parse::<usize>().ok()?.checked_sub(1)
}
