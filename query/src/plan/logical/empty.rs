//! Removing operators that can give no row: DataFusion's `PropagateEmptyRelation`, but for a union
//! that is left with one input.
//!
//! DataFusion would select that input's columns by the union's names, which lack their tables. A
//! condition that is pushed down through such a list loses its columns.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union};
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct PropagateEmpty;

/// The input of a union whose other inputs are all empty.
fn only_input(union: &Union) -> Option<&Arc<LogicalPlan>> {
    let is_empty = |plan: &LogicalPlan| matches!(plan, LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row);
    let mut others = union.inputs.iter().filter(|input| !is_empty(input));
    others.next().filter(|_| others.next().is_none())
}

impl OptimizerRule for PropagateEmpty {
    fn name(&self) -> &'static str {
        "propagate_empty"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Union(union) = &plan
            && let Some(input) = only_input(union)
        {
            let pairs = input.schema().columns().into_iter();
            let items = pairs.zip(union.schema.columns()).map(|(own, wanted)| {
                Expr::Column(own).alias_qualified(wanted.relation, wanted.name)
            });
            let select = Projection::try_new_with_schema(
                items.collect(),
                input.clone(),
                union.schema.clone(),
            )?;
            return Ok(Transformed::yes(LogicalPlan::Projection(select)));
        }
        PropagateEmptyRelation::new().rewrite(plan, config)
    }
}
