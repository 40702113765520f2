//! Short-circuit evaluation, so that one part of a condition can guard another, as in
//! `d <> 0 AND 12 / d > 3`.
//!
//! DataFusion evaluates both sides of AND and OR for a whole batch. CASE looks only at the rows
//! that are still undecided. So a condition with a part that can fail becomes a CASE, in which such
//! parts come last.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, Operator, binary_expr, lit};

use super::rewrite::rewrite;
use crate::values::copy;

/// The functions that never fail. Any other is assumed to fail for some rows.
const SAFE: [&str; 18] = [
    "as_json",
    "as_text",
    "as_uuid",
    "coalesce",
    "extract",
    "float_key",
    "greatest",
    "json_part",
    "json_part_text",
    "json_path",
    "json_path_text",
    "jsonb_exists",
    "jsonb_typeof",
    "least",
    "nullif",
    "opaque_key",
    "plain_nan",
    "span_nanos",
];

/// Run it after the optimizer, whose rules need the conditions as AND and OR.
pub(super) fn protect(plan: LogicalPlan) -> Result<LogicalPlan> {
    let protected = plan.transform_up(|mut plan| {
        let condition = match &mut plan {
            // A scan's filters are only hints.
            LogicalPlan::TableScan(_) => return Ok(Transformed::no(plan)),
            LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_mut(),
            _ => None,
        };
        if let Some(condition) = condition {
            *condition = short_circuit(std::mem::take(condition), true)?;
        }
        rewrite(plan, |expr, _| {
            if may_fail(&expr) {
                short_circuit(expr, false).map(Transformed::yes)
            } else {
                Ok(Transformed::no(expr))
            }
        })
    });
    Ok(protected?.data)
}

fn may_fail(expr: &Expr) -> bool {
    let is_fallible = |part: &Expr| match part {
        Expr::ScalarFunction(call) => !SAFE.contains(&call.name()),
        Expr::BinaryExpr(it) => matches!(it.op, Operator::Divide | Operator::Modulo),
        _ => false,
    };
    expr.exists(|part| Ok(is_fallible(part))).unwrap_or(true)
}

/// Rewrites AND and OR as CASE. `is_condition` says that NULL counts as false here, as in WHERE and
/// ON.
fn short_circuit(expr: Expr, is_condition: bool) -> Result<Expr> {
    let link = match &expr {
        Expr::BinaryExpr(it)
            if matches!(it.op, Operator::And | Operator::Or) && may_fail(&expr) =>
        {
            it.op
        }
        // `protect` rewrites the operands in its second step.
        _ if is_condition => return Ok(expr),
        _ => {
            return Ok(expr
                .map_children(|operand| short_circuit(operand, false).map(Transformed::yes))?
                .data);
        }
    };
    let parts = split_binary_owned(expr, link)
        .into_iter()
        .map(|part| short_circuit(part, is_condition));
    let (risky, safe): (Vec<Expr>, Vec<Expr>) = parts
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .partition(may_fail);
    let joined = |parts: Vec<Expr>| {
        parts
            .into_iter()
            .reduce(|left, right| binary_expr(left, link, right))
    };
    let parts: Vec<Expr> = joined(safe).into_iter().chain(risky).collect();
    let is_or = link == Operator::Or;
    let decides = |part: Expr| match (is_or, is_condition) {
        (true, _) => part,
        (false, true) => part.is_not_true(),
        (false, false) => part.is_false(),
    };
    // If no part decides, one of them may be NULL, and then so is the whole.
    let otherwise = if is_condition {
        None
    } else {
        joined(parts.iter().map(copy).collect::<Result<_>>()?)
    };
    let branches = parts
        .into_iter()
        .map(|part| (Box::new(decides(part)), Box::new(lit(is_or))))
        .collect();
    Ok(Expr::Case(Case::new(
        None,
        branches,
        Some(Box::new(otherwise.unwrap_or(lit(!is_or)))),
    )))
}
