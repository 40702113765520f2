//! An optimizer rule that clamps huge counts of LIMIT and OFFSET, such as the largest integer,
//! which ORMs write for "no limit".
//!
//! DataFusion adds the two counts as it pushes them down, and the sum would wrap around.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// More rows than any query gives, and few enough that the counts of all its levels add up within
/// 64 bits.
const MOST_ROWS: i64 = 1 << 53;

#[derive(Debug)]
pub(super) struct ClampLimits;

fn is_out_of_reach(count: Option<&Expr>) -> bool {
    matches!(count, Some(Expr::Literal(ScalarValue::Int64(Some(rows)), _)) if *rows > MOST_ROWS)
}

impl OptimizerRule for ClampLimits {
    fn name(&self) -> &'static str {
        "clamp_limits"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Limit(mut limit) = plan else {
            return Ok(Transformed::no(plan));
        };
        let fetches_all = is_out_of_reach(limit.fetch.as_deref());
        if fetches_all {
            limit.fetch = None;
        }
        let skips_all = is_out_of_reach(limit.skip.as_deref());
        if skips_all {
            limit.skip = Some(Box::new(lit(MOST_ROWS)));
        }
        Ok(Transformed::new_transformed(
            LogicalPlan::Limit(limit),
            fetches_all || skips_all,
        ))
    }
}
