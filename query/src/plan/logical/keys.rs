//! An optimizer rule that clears the functional dependencies of an aggregate, which DataFusion
//! derives wrongly.
//!
//! If a column determines some others in the input, DataFusion assumes that it determines the whole
//! result. Its optimizer would then drop sort keys, group keys and DISTINCT. So this rule runs
//! before each rule that relies on them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct ForgetKeys;

impl OptimizerRule for ForgetKeys {
    fn name(&self) -> &'static str {
        "forget_keys"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        forget(plan)
    }
}

fn forget(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_keys = |schema: &DFSchema| !schema.functional_dependencies().is_empty();
    let below = plan.map_children(forget)?;
    let plan = if below.transformed {
        below.data.recompute_schema()?
    } else {
        below.data
    };
    match plan {
        LogicalPlan::Aggregate(mut groups)
            if has_keys(groups.input.schema()) && has_keys(&groups.schema) =>
        {
            let schema = DFSchema::clone(&groups.schema)
                .with_functional_dependencies(FunctionalDependencies::empty())?;
            groups.schema = Arc::new(schema);
            Ok(Transformed::yes(LogicalPlan::Aggregate(groups)))
        }
        plan => Ok(Transformed::new_transformed(plan, below.transformed)),
    }
}
