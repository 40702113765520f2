//! Placement: deciding where each operator of a query runs.
//!
//! DataFusion makes a physical plan as if one process held every row. That plan is then rebuilt
//! from its scans up, with an exchange between two operators wherever the rows are not yet where
//! the second needs them. DataFusion's own rules for this are not used, because they know only its
//! own hash, and so would move both sides of every join.
//!
//! A *slot* is a node's index among the nodes of the query. Every operator has one partition in
//! each slot that runs it.

mod collecting;
mod estimate;
mod extents;
mod files;
mod filters;
mod join;
mod layout;
mod lookup;
mod moves;
mod narrow;
mod nesting;
mod operators;
mod order;
mod part;
mod planner;
mod strategy;
mod width;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::NetworkBoundaryExt;
use prost::Message;
use withy_model::{NodeId, levels};
use withy_node::handle::{Extent, PlanningSnapshot};

use self::layout::Layout;
use self::planner::Planner;
pub(crate) use self::strategy::JoinExplanation;
use super::logical::{MOST_SENT_BYTES, is_too_large_to_send};
use super::scope::{Scope, Strategy};
use crate::exec::{Plan, StepExec};

/// A plan that is ready to run.
pub(crate) struct Placement {
    pub plan: Plan,
    /// The nodes that run it, in order of id.
    pub slots: Vec<NodeId>,
    /// Innermost first.
    pub joins: Vec<JoinExplanation>,
    /// The estimated size of the plan's widest row, which decides how many rows a batch has.
    pub row_bytes: u64,
    /// All that it may read.
    pub extents: Vec<Extent>,
    /// The digest of the users' functions, or 0 if it calls none.
    pub functions: u64,
}

/// Places an optimized plan on the nodes that `cluster` shows to be up. On a retry that is newer
/// than the scope's own snapshot.
pub(super) async fn place(
    scope: &Scope,
    cluster: &PlanningSnapshot,
    state: &SessionState,
    query: &LogicalPlan,
) -> Result<Placement> {
    let mut plain = DefaultPhysicalPlanner::default()
        .create_physical_plan(query, state)
        .await?;
    if scope.strategy == Strategy::Auto {
        plain = narrow::narrow_aggregates(plain, &scope.snapshot)?;
    }
    let mut scans = Vec::new();
    let mut file_scans = Vec::new();
    plain.apply(|plan| {
        if let Some((scan, _)) = StepExec::as_scan(plan) {
            scans.push((scope.table_of(scan)?, scan));
        }
        file_scans.extend(StepExec::as_files(plan).map(|it| it.0));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let divides_files = file_scans.iter().any(|it| files::is_divisible(it));
    let layout = Layout::new(
        cluster,
        scope.context.node.id(),
        scope.strategy,
        &scans,
        divides_files,
    );
    // Only the coordinator has the rows that its transaction has written.
    let is_local = scans.iter().any(|(table, _)| scope.has_written(table.id()))
        || !cluster.has(levels::SQL_FUNCTIONS)
        || wire::would_change(query)?
        || is_too_large_to_send(query)?
        || file_scans.iter().map(|it| it.encoded_len()).sum::<usize>() > MOST_SENT_BYTES;
    let mut planner = Planner::new(scope, &layout, is_local);
    let result = moves::gather(&layout, planner.place(&plain)?)?;
    let extents = extents::extents(scope, &result.plan)?;
    let mut plan = StepExec::plan(None, "to the client".to_owned(), vec![result.plan])?;
    let Planner {
        joins, row_bytes, ..
    } = planner;
    if plan.exists(|it| Ok(it.is_network_boundary()))? {
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::new(plan));
        plan = state
            .query_planner()
            .create_physical_plan(query, &state)
            .await?;
    }
    let functions = scope.functions();
    let calls_any = !functions.called_in(query).is_empty();
    Ok(Placement {
        functions: if calls_any { functions.digest } else { 0 },
        plan,
        slots: layout.slots,
        joins,
        row_bytes: row_bytes as u64,
        extents,
    })
}

impl Placement {
    /// The stages whose rows go straight into a join.
    pub fn shuffles(&self) -> Vec<u64> {
        fn visit(plan: &Plan, is_side: bool, stages: &mut Vec<u64>) {
            stages.extend(
                plan.as_network_boundary()
                    .filter(|_| is_side)
                    .map(|it| it.input_stage().num() as u64),
            );
            let is_join = plan.is::<HashJoinExec>()
                || plan.is::<NestedLoopJoinExec>()
                || plan.is::<CrossJoinExec>();
            let passes_on =
                is_side && (plan.is::<ProjectionExec>() || plan.is::<CoalescePartitionsExec>());
            for input in plan.children() {
                visit(input, is_join || passes_on, stages);
            }
        }
        let mut stages = Vec::new();
        visit(&self.plan, false, &mut stages);
        stages
    }
}

/// A query planner that returns the plan which [`place`] has put in the session's settings.
/// `datafusion-distributed` wraps it, and so gets that plan and numbers its stages.
#[derive(Debug)]
pub(crate) struct PlacedPlanner;

#[async_trait]
impl QueryPlanner for PlacedPlanner {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = session.config().get_extension::<Plan>();
        plan.map(|it| Plan::clone(&it))
            .ok_or_else(|| internal_datafusion_err!("the plan was not placed"))
    }
}
