//! Predicate pushdown: DataFusion's `PushDownFilter`, kept from the conditions that it would get
//! wrong.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct PushDownConditions;

/// The most nodes that a condition may have once the expressions of a select list are inlined into
/// it.
const MOST_PARTS: usize = 5_000;

fn count_parts(expr: &Expr, size: &impl Fn(&Expr) -> usize) -> usize {
    let mut parts = 0;
    let mut count = |part: &Expr| {
        parts += size(part);
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(&mut count).map_or(usize::MAX, |_| parts)
}

/// Whether `plan` is a filter that must not be pushed below its input.
fn must_stay(plan: &LogicalPlan) -> bool {
    let mut conditions = Vec::new();
    let mut input = plan;
    while let LogicalPlan::Filter(filter) = input {
        conditions.push(&filter.predicate);
        input = &filter.input;
    }
    match input {
        _ if conditions.is_empty() => false,
        // An aggregate with no keys, or with grouping sets, can give a row for an empty input. So a
        // condition that names no column, such as `false`, means something else below it.
        LogicalPlan::Aggregate(totals) => {
            matches!(totals.group_expr[..], [] | [Expr::GroupingSet(_)])
        }
        // Inlining doubles a condition at each level of a chain of `x + x AS x`.
        LogicalPlan::Projection(select) => {
            let sizes: Vec<usize> = select
                .expr
                .iter()
                .map(|item| count_parts(item, &|_| 1))
                .collect();
            let place = |part: &Expr| select.schema.maybe_index_of_column(part.try_as_col()?);
            let size = |part: &Expr| place(part).map_or(0, |place| sizes[place]);
            conditions
                .into_iter()
                .any(|condition| count_parts(condition, &size) > MOST_PARTS)
        }
        _ => false,
    }
}

/// Gives each comparison with a literal one spelling, since DataFusion's rule merges the bounds on a
/// column by their spelling. It would take NULL for the least value, -0 for less than 0, `5 >= x`
/// for tighter than `5 > x`, and `x = 5 AND 5 = x` for a contradiction. Two equal literals would
/// also contradict each other if only one had the mark of a uuid or of json.
///
/// Columns get the one spelling that the filter's input has for them. Flattening a union leaves
/// some without their table, and the rule would push those through a select list unchanged.
fn with_plain_bounds(plan: LogicalPlan) -> Result<LogicalPlan> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let LogicalPlan::Filter(mut filter) = plan else {
        return Ok(plan);
    };
    let schema = filter.input.schema().clone();
    let normalize = |mut part: Expr| {
        if let Expr::Column(column) = &mut part
            && let Some(place) = schema.maybe_index_of_column(column)
        {
            *column = schema.qualified_field(place).into();
        }
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Eq | Lt | LtEq | Gt | GtEq),
            right,
        }) = &mut part
        else {
            return Ok(Transformed::no(part));
        };
        if left.as_literal().is_some() && right.as_literal().is_none() {
            std::mem::swap(left, right);
            *op = op.swap().unwrap_or(*op);
        }
        if let Expr::Literal(bound, mark) = &mut **right {
            if bound.is_null() {
                return Ok(Transformed::yes(lit(ScalarValue::Boolean(None))));
            }
            if let ScalarValue::Float64(Some(float)) = bound {
                *float += 0.0;
            }
            *mark = None;
        }
        Ok(Transformed::no(part))
    };
    filter.predicate = filter.predicate.transform_up(normalize)?.data;
    if matches!(*filter.input, LogicalPlan::Filter(_)) {
        filter.input = Arc::new(with_plain_bounds(Arc::unwrap_or_clone(filter.input))?);
    }
    Ok(LogicalPlan::Filter(filter))
}

impl OptimizerRule for PushDownConditions {
    fn name(&self) -> &'static str {
        "push_down_conditions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if must_stay(&plan) {
            Ok(Transformed::no(plan))
        } else {
            PushDownFilter::new().rewrite(with_plain_bounds(plan)?, config)
        }
    }
}
