//! The columns that DataFusion takes for a key of a grouped result.
//!
//! If a column determines some others in the input, it takes it to determine the whole result. Its optimizer would then
//! drop sort keys, group keys and DISTINCT. So such a result has no known key when one of those rules runs.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::{Optimizer, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
struct ForgetKeys;

impl OptimizerRule for ForgetKeys {
    fn name(&self) -> &'static str {
        "forget_keys"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        forget(plan)
    }
}

fn forget(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_keys = |schema: &DFSchema| !schema.functional_dependencies().is_empty();
    let below = plan.map_children(forget)?;
    let plan = if below.transformed { below.data.recompute_schema()? } else { below.data };
    match plan {
        LogicalPlan::Aggregate(mut groups) if has_keys(groups.input.schema()) && has_keys(&groups.schema) => {
            let schema =
                DFSchema::clone(&groups.schema).with_functional_dependencies(FunctionalDependencies::empty())?;
            groups.schema = Arc::new(schema);
            Ok(Transformed::yes(LogicalPlan::Aggregate(groups)))
        }
        plan => Ok(Transformed::new_transformed(plan, below.transformed)),
    }
}

/// The rules of `optimizer`, with false keys taken away before each that goes by keys.
pub(super) fn distrusting(optimizer: &Optimizer) -> Optimizer {
    let trusting: [&dyn OptimizerRule; 4] = [
        &EliminateDuplicatedExpr::new(),
        &EliminateJoin::new(),
        &OptimizeProjections::new(),
        &ReplaceDistinctWithAggregate::new(),
    ];
    let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = Vec::new();
    for rule in &optimizer.rules {
        if trusting.iter().any(|it| it.name() == rule.name()) {
            rules.push(Arc::new(ForgetKeys));
        }
        rules.push(rule.clone());
    }
    Optimizer::with_rules(rules)
}
