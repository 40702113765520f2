//! Labels that tell apart the expressions to which DataFusion would give one name.
//!
//! DataFusion names the output of an aggregate, a window function or a group key by its text, less
//! all casts, parentheses and subqueries, and refuses two outputs of one name. So `sum(a)` cannot
//! stand beside `sum(a::float)`, nor `(a + 1) * 2` beside `a + 1 * 2`. A label is a call around
//! such a node, which puts what was left out into the name. It depends on that node alone, so equal
//! expressions stay equal.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ScalarUDF, TypeSignature};
use datafusion::sql::sqlparser::ast::{
    self, CastKind, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, VisitMut,
    visit_expressions_mut,
};

use super::syntax::call;
use super::udf::placeholder;

const LABELLED: &str = "labelled";

pub(super) fn function() -> ScalarUDF {
    placeholder(
        LABELLED,
        TypeSignature::Any(2),
        |types| Ok(types[0].clone()),
    )
}

/// The label for the top node of `expr`, if its name would be ambiguous.
fn label(expr: &ast::Expr) -> Option<String> {
    use ast::Expr::*;
    match expr {
        Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            data_type,
            ..
        } => Some(data_type.to_string()),
        Cast { data_type, .. } => Some(format!("try {data_type}")),
        // The text itself would double in length with each level of nesting.
        Subquery(_) | Exists { .. } | InSubquery { .. } | AnyOp { .. } | AllOp { .. } => {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(expr.to_string());
            Some(format!("{hash:x}"))
        }
        BinaryOp { .. }
        | UnaryOp {
            op: UnaryOperator::Not,
            ..
        }
        | Between { .. }
        | IsDistinctFrom(..)
        | IsNotDistinctFrom(..)
        | Like { .. }
        | ILike { .. } => Some(String::new()),
        _ => None,
    }
}

fn labelled_operand(expr: &ast::Expr) -> Option<&ast::Expr> {
    if let ast::Expr::Function(call) = expr
        && call.name.to_string() == LABELLED
        && let FunctionArguments::List(list) = &call.args
        && let FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) = list.args.first()?
    {
        return Some(operand);
    }
    None
}

pub(crate) fn add_labels(syntax: &mut impl VisitMut) {
    let _ = visit_expressions_mut(syntax, |expr: &mut ast::Expr| {
        // The planner must find the subquery of ANY and ALL bare.
        if let ast::Expr::AnyOp { right, .. } | ast::Expr::AllOp { right, .. } = expr
            && let Some(operand) = labelled_operand(right)
        {
            **right = operand.clone();
        }
        if let Some(label) = label(expr) {
            let label = ast::Expr::value(ast::Value::SingleQuotedString(label));
            let operand = std::mem::replace(expr, label.clone());
            *expr = call(LABELLED, vec![operand, label]);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Undoes [`add_labels`] in a planned expression. It does not look into subqueries.
pub(crate) fn remove_labels(expr: Expr) -> Result<Transformed<Expr>> {
    // The arguments of `grouping` must stay equal to the keys, which keep their names as aliases.
    if let Expr::AggregateFunction(call) = &expr
        && call.func.name() == "grouping"
    {
        let keeping_name = |key: Expr| {
            let name = NamePreserver::new_for_projection().save(&key);
            Ok(remove_labels(key)?.update_data(|key| name.restore(key)))
        };
        return expr.map_children(keeping_name);
    }
    expr.transform_up(|expr| match expr {
        Expr::ScalarFunction(mut call) if call.name() == LABELLED => {
            Ok(Transformed::yes(call.args.swap_remove(0)))
        }
        other => Ok(Transformed::no(other)),
    })
}
