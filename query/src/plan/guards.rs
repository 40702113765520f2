//! Letting one part of a condition protect another, as in `d <> 0 AND 12 / d > 3`.
//!
//! DataFusion works out both sides of AND and OR for a whole batch. CASE looks only at the rows that are still
//! undecided, so a condition with a part that can fail becomes a CASE, in which such parts come last.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{merge_schema, split_binary_owned};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};

use super::rewrite::rewrite;

/// The plan must be optimized, since the optimizer would turn the CASE back.
pub(super) fn protect(plan: LogicalPlan) -> Result<LogicalPlan> {
    let protected = plan.transform_up(|plan| {
        // A scan's filters are only hints.
        if matches!(plan, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(plan));
        }
        let mut plan = rewrite(plan, |expr, schema| expr.transform_up(|expr| Ok(protect_whens(expr, schema))))?.data;
        let schema = merge_schema(&plan.inputs());
        let condition = match &mut plan {
            LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_mut(),
            _ => None,
        };
        if let Some(condition) = condition {
            *condition = in_turn(std::mem::take(condition), &schema);
        }
        Ok(Transformed::yes(plan))
    });
    Ok(protected?.data)
}

fn protect_whens(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let mut is_changed = false;
    if let Expr::Case(Case { expr: None, when_then_expr, .. }) = &mut expr {
        for (when, _) in when_then_expr.iter_mut().filter(|(when, _)| may_fail(when, schema)) {
            **when = in_turn(Expr::clone(when), schema);
            is_changed = true;
        }
    }
    Transformed::new_transformed(expr, is_changed)
}

/// Whether the operation itself, apart from its operands, is one that fails for some rows.
pub(super) fn is_fallible(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::BinaryExpr(it) => matches!(it.op, Operator::Divide | Operator::Modulo) && it.right.any_column_refs(),
        Expr::Cast(it) if it.expr.any_column_refs() => it.expr.get_type(schema).is_ok_and(|from| {
            let to = it.field.data_type();
            (from.is_string() && !to.is_string()) || (from.is_floating() && to.is_integer())
        }),
        _ => false,
    }
}

fn may_fail(expr: &Expr, schema: &DFSchema) -> bool {
    expr.exists(|it| Ok(is_fallible(it, schema))).unwrap_or(true)
}

/// It holds for the same rows as `condition`, but may be false where that is unknown.
fn in_turn(condition: Expr, schema: &DFSchema) -> Expr {
    let link = match &condition {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::And | Operator::Or) && may_fail(&condition, schema) => it.op,
        _ => return condition,
    };
    let parts = split_binary_owned(condition, link).into_iter().map(|part| in_turn(part, schema));
    let (risky, safe): (Vec<Expr>, Vec<Expr>) = parts.partition(|part| may_fail(part, schema));
    let safe = safe.into_iter().reduce(|left, right| binary_expr(left, link, right));
    let is_or = link == Operator::Or;
    let branch = |part: Expr| (Box::new(if is_or { part } else { part.is_not_true() }), Box::new(lit(is_or)));
    let branches = safe.into_iter().chain(risky).map(branch).collect();
    Expr::Case(Case::new(None, branches, Some(Box::new(lit(!is_or)))))
}
