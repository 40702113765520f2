//! Joins on `IS NOT DISTINCT FROM`.
//!
//! DataFusion has one setting for whether the NULLs of all of a join's keys match. Its optimizer merges joins and adds
//! keys without regard to it. So such a test stays a filter while the optimizer runs, and becomes a key afterwards.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
struct KeysToFilter;

impl OptimizerRule for KeysToFilter {
    fn name(&self) -> &'static str {
        "keys_to_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Join(mut join) if join.null_equality == NullEquality::NullEqualsNull => {
                let tests =
                    join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                join.filter = conjunction(tests.chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

/// Runs the rules of `optimizer`.
pub(super) fn optimize(optimizer: &Optimizer, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let (find_keys, mut rules) = (Arc::new(ExtractEquijoinPredicate::new()), Vec::new());
    for rule in &optimizer.rules {
        rules.push(rule.clone());
        if rule.name() == find_keys.name() {
            rules.push(Arc::new(KeysToFilter));
        }
    }
    let plan = Optimizer::with_rules(rules).optimize(plan, config, |_, _| {})?;
    Optimizer::with_rules(vec![find_keys]).optimize(plan, config, |_, _| {})
}
