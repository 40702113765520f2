//! An optimizer rule that keeps two kinds of test out of a join's keys while other rules run. Each
//! stays a filter, and becomes a key afterwards.
//!
//! - `IS NOT DISTINCT FROM`. DataFusion has one setting for whether NULLs match, for all keys of a
//!   join. Its optimizer merges joins and adds keys without regard to that setting.
//! - An inner join's key with several columns on one side. When DataFusion reorders the joins, those
//!   columns can end up on both sides, and it then drops the key.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct KeysToFilter;

impl OptimizerRule for KeysToFilter {
    fn name(&self) -> &'static str {
        "keys_to_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else {
            return Ok(Transformed::no(plan));
        };
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let may_be_reordered = join.join_type == JoinType::Inner;
        let has_several_columns = |side: &Expr| side.column_refs().len() > 1;
        let must_move = |(left, right): &mut (Expr, Expr)| {
            nulls_match
                || (may_be_reordered && (has_several_columns(left) || has_several_columns(right)))
        };
        let op = if nulls_match {
            Operator::IsNotDistinctFrom
        } else {
            Operator::Eq
        };
        let mut tests: Vec<Expr> = join
            .on
            .extract_if(.., must_move)
            .map(|(left, right)| binary_expr(left, op, right))
            .collect();
        let is_changed = nulls_match || !tests.is_empty();
        tests.extend(join.filter.take());
        join.filter = conjunction(tests);
        join.null_equality = NullEquality::NullEqualsNothing;
        Ok(Transformed::new_transformed(
            LogicalPlan::Join(join),
            is_changed,
        ))
    }
}
