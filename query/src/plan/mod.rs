//! Deciding where each operator of a query runs.
//!
//! DataFusion plans the query as if one process held every row. That plan is then rebuilt from its scans up, with a
//! move between two operators wherever the rows are not yet where the second needs them. DataFusion's own rules for
//! this are not used, because they know only its own hash, and so would move both sides of every join.

mod coercion;
mod conditions;
mod estimate;
mod exact;
mod filters;
mod guards;
mod join;
mod keys;
mod layout;
mod limits;
mod lookup;
mod moves;
mod narrow;
mod nesting;
mod nulls;
mod numbers;
mod operators;
mod order;
mod overflow;
mod part;
mod provider;
mod rewrite;
mod sets;
mod strategy;
mod subqueries;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::NetworkBoundaryExt;
use withy_model::{NodeId, Table, TableId, levels};
use withy_node::site::Chart;
use withy_proto::v1::{Strategy, explain_response};

pub(crate) use self::coercion::{analyzer_rules, coerce_expr};
pub(crate) use self::exact::guard_expr;
use self::layout::Layout;
pub(crate) use self::provider::Provider;
use crate::session::Scope;
use crate::steps::{Plan, StepExec};

/// A plan that is ready to run.
pub(crate) struct Placement {
    pub plan: Plan,
    /// The nodes that run it, in order of id.
    pub slots: Vec<NodeId>,
    /// Those that it reads.
    pub tables: BTreeSet<String>,
    pub joins: Vec<explain_response::Join>,
    /// An estimate for its widest row.
    pub row_bytes: u64,
}

struct Planner<'a> {
    scope: &'a Scope,
    layout: Layout<'a>,
    /// Whether the operators at hand must stay on the coordinator, which then reads the rows from where they lie.
    is_local: bool,
    joins: Vec<explain_response::Join>,
    row_bytes: f64,
}

pub(crate) fn optimize(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = subqueries::unnest(sets::count_copies(plan)?)?;
    let plan = exact::guard(state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?)?;
    let plan = nulls::optimize(&keys::distrusting(&limits::clamping(state.optimizer())), plan, state)?;
    overflow::widen_sums(overflow::check_all(guards::protect(plan)?)?)
}

/// Those that [`optimize`] puts into a plan. Every node must know them.
pub(crate) fn own_functions() -> impl Iterator<Item = ScalarUDF> {
    overflow::functions().into_iter().chain([exact::float_text()]).chain(subqueries::functions())
}

/// Places an optimized plan on the nodes that `chart` shows to be up.
pub(crate) async fn place(
    scope: &Scope,
    chart: &Chart,
    state: &SessionState,
    query: &LogicalPlan,
) -> Result<Placement> {
    let mut plain = DefaultPhysicalPlanner::default().create_physical_plan(query, state).await?;
    if scope.strategy == Strategy::Auto {
        plain = narrow::narrow_aggregates(plain, &scope.chart)?;
    }
    let mut scans = Vec::new();
    plain.apply(|plan| {
        if let Some((scan, _)) = StepExec::as_scan(plan) {
            scans.push((table_of(scope, scan.table)?, scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let tables = scans.iter().map(|(table, _)| table.name().to_owned()).collect();
    let layout = Layout::new(chart, scope.station.site.id(), scope.strategy, &scans);
    let is_local = !chart.has(levels::SQL_FUNCTIONS) || wire::would_change(query)?;
    let mut planner = Planner { scope, layout, is_local, joins: Vec::new(), row_bytes: 1.0 };
    let result = planner.place(&plain)?;
    let mut plan = StepExec::plan(None, "to the client".to_owned(), vec![planner.gather(result)?.plan])?;
    let Planner { layout, joins, row_bytes, .. } = planner;
    if plan.exists(|it| Ok(it.is_network_boundary()))? {
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::new(plan));
        plan = state.query_planner().create_physical_plan(query, &state).await?;
    }
    Ok(Placement { plan, slots: layout.slots, tables, joins, row_bytes: row_bytes as u64 })
}

fn table_of(scope: &Scope, id: u32) -> Result<&Arc<Table>> {
    scope.chart.table_with_id(TableId(id)).ok_or_else(|| internal_datafusion_err!("a scan has no table"))
}

impl Placement {
    /// The stages whose rows go straight into a join.
    pub fn shuffles(&self) -> Vec<u64> {
        fn visit(plan: &Plan, is_side: bool, stages: &mut Vec<u64>) {
            stages.extend(plan.as_network_boundary().filter(|_| is_side).map(|it| it.input_stage().num() as u64));
            let is_join = plan.is::<HashJoinExec>() || plan.is::<NestedLoopJoinExec>() || plan.is::<CrossJoinExec>();
            let passes_on = is_side && (plan.is::<ProjectionExec>() || plan.is::<CoalescePartitionsExec>());
            plan.children().into_iter().for_each(|input| visit(input, is_join || passes_on, stages));
        }
        let mut stages = Vec::new();
        visit(&self.plan, false, &mut stages);
        stages
    }
}

/// Hands the plan in the session's settings to the distributed planner, which numbers its stages.
#[derive(Debug)]
pub(crate) struct Placed;

#[async_trait]
impl QueryPlanner for Placed {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = session.config().get_extension::<Plan>();
        plan.map(|it| Plan::clone(&it)).ok_or_else(|| internal_datafusion_err!("the plan was not placed"))
    }
}
