//! The order of the passes that turn a statement's logical plan into the one that is placed.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerRule};

use super::coercion::Coercion;
use super::empty::PropagateEmpty;
use super::join_keys::KeysToFilter;
use super::keys::ForgetKeys;
use super::limits::ClampLimits;
use super::pushdown::PushDownConditions;
use super::{group_keys, guards, sets, subtotals, sums};
use crate::plan::subqueries;
use crate::values;

/// DataFusion's rules for subqueries and for simplifying expressions are left out, since withy's
/// own passes have done that work by then.
pub(crate) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OptimizeUnions::new()),
        Arc::new(ForgetKeys),
        Arc::new(ReplaceDistinctWithAggregate::new()),
        Arc::new(ForgetKeys),
        Arc::new(EliminateJoin::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(KeysToFilter),
        Arc::new(ForgetKeys),
        Arc::new(EliminateDuplicatedExpr::new()),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmpty),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(ClampLimits),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushDownConditions),
        Arc::new(SingleDistinctToGroupBy::new()),
        Arc::new(CommonSubexprEliminate::new()),
        Arc::new(ForgetKeys),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// Also returns the columns of the result. They are taken before the optimizer's rules run, since
/// those may lose the marks of uuid and json columns.
pub(crate) fn optimize(
    state: &SessionState,
    plan: LogicalPlan,
) -> Result<(LogicalPlan, Vec<Field>)> {
    let plan = super::json_keys::compare_by_value(sets::count_copies(plan)?)?;
    let plan = subqueries::unnest(plan)?;
    let plan = group_keys::sort_grouping_sets(plan)?;
    let plan = ResolveGroupingFunction::new().analyze(plan, state.config_options())?;
    let plan = Coercion::new(state).plan(plan)?;
    let columns = plan
        .schema()
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_nullable(true))
        .collect();
    let plan = state.optimizer().optimize(plan, state, |_, _| {})?;
    let find_keys = Optimizer::with_rules(vec![Arc::new(ExtractEquijoinPredicate::new())]);
    let plan = find_keys.optimize(plan, state, |_, _| {})?;
    let plan = group_keys::group_intervals(plan)?;
    let plan = group_keys::drop_repeated_keys(plan)?;
    let plan = group_keys::partition_by_columns(plan)?;
    let plan = guards::protect(plan)?;
    let plan = sums::widen_sums(plan)?;
    let plan = subtotals::add_subtotals(plan)?;
    let plan = sums::speed_up_decimals(plan)?;
    let plan = values::arrange_windows(plan)?;
    Ok((plan, columns))
}
