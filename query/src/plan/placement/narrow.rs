//! Semi-join reduction of an aggregate: skipping the groups that the join above it would drop.
//!
//! A simple correlated subquery becomes an aggregate over every key, which is then joined with the
//! outer rows. If the keys of those rows all come from a small table under a selective condition,
//! only the rows with such a key are aggregated. Only whole groups are skipped, and only ones with
//! no match, so the answer stays the same.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use withy_model::TableId;
use withy_node::handle::PlanningSnapshot;

use super::estimate::share_passing;
use super::join::Join;
use super::moves::pick;
use super::operators::replace;
use super::part::column_of;
use crate::exec::{Plan, StepExec};

/// The keys' table is read twice, so its condition must be estimated to pass at most this share of
/// it.
const MOST_PASSING: f64 = 0.1;
/// The aggregate must also read a table with at least this many times the rows of the keys' table.
const LEAST_FACTOR: u64 = 4;

/// A column of a filtered scan, which gives the same rows however often it runs.
struct Keys {
    plan: Plan,
    column: usize,
}

pub(super) fn narrow_aggregates(plan: Plan, snapshot: &PlanningSnapshot) -> Result<Plan> {
    let narrow_a_side = |plan: Plan| {
        let Some(join) = Join::of(&plan).filter(drops_nulls) else {
            return Ok(Transformed::no(plan));
        };
        for (side, pair) in join
            .pairs()
            .into_iter()
            .flat_map(|pair| [(0, pair), (1, pair)])
        {
            if !join.preserves(side)
                && let Some(keys) = keys_of(&join.inputs[1 - side], pair[1 - side])
                && let Some(narrowed) = narrow(&join.inputs[side], pair[side], &keys, snapshot)?
            {
                let mut inputs = join.inputs.to_vec();
                inputs[side] = narrowed;
                return replace(&plan, inputs).map(Transformed::yes);
            }
        }
        Ok(Transformed::no(plan))
    };
    Ok(plan.transform_up(narrow_a_side)?.data)
}

fn drops_nulls(join: &Join) -> bool {
    join.nulls == NullEquality::NullEqualsNothing
}

/// A filtered scan whose column has every value that this column of `plan` can have.
fn keys_of(plan: &Plan, column: usize) -> Option<Keys> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return keys_of(
            projection.input(),
            column_of(&projection.expr()[column].expr)?,
        );
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let Some((scan, _)) = StepExec::as_scan(filter.input()) else {
            return keys_of(filter.input(), column);
        };
        let is_deterministic = scan.limit.is_none() && !is_volatile(filter.predicate());
        // Floats that fall into one group may be two different keys of a join.
        let is_exact = !plan.schema().field(column).data_type().is_floating();
        let is_selective = share_passing(filter.predicate()) <= MOST_PASSING;
        return (is_deterministic && is_exact && is_selective).then(|| Keys {
            plan: plan.clone(),
            column,
        });
    }
    let join = Join::of(plan).filter(drops_nulls)?;
    let left_width = join.inputs[0].schema().fields().len();
    let (side, column) = match join.join_type {
        JoinType::Inner if column >= left_width => (1, column - left_width),
        JoinType::Inner | JoinType::LeftSemi => (0, column),
        JoinType::RightSemi => (1, column),
        _ => return None,
    };
    let mut partners = join
        .pairs()
        .into_iter()
        .filter(|pair| pair[side] == column)
        .map(|pair| pair[1 - side]);
    keys_of(&join.inputs[side], column)
        .or_else(|| partners.find_map(|it| keys_of(&join.inputs[1 - side], it)))
}

/// `plan` with a semi join below its aggregate. `None` unless the column is one that an aggregate
/// groups by, and that aggregate is large enough.
fn narrow(
    plan: &Plan,
    column: usize,
    keys: &Keys,
    snapshot: &PlanningSnapshot,
) -> Result<Option<Plan>> {
    let above = |input: &Plan, column: Option<usize>| {
        let narrowed = column
            .map(|column| narrow(input, column, keys, snapshot))
            .transpose()?
            .flatten();
        narrowed.map(|input| replace(plan, vec![input])).transpose()
    };
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return above(
            projection.input(),
            column_of(&projection.expr()[column].expr),
        );
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return above(filter.input(), Some(column));
    }
    if let Some(last) = plan.downcast_ref::<AggregateExec>()
        && let Some(first) = last.input().downcast_ref::<AggregateExec>()
        && first.group_expr().is_single()
        && let Some(key) = first
            .group_expr()
            .expr()
            .get(column)
            .filter(|it| column_of(&it.0).is_some())
        && most_rows(first.input(), snapshot)? >= LEAST_FACTOR * most_rows(&keys.plan, snapshot)?
    {
        let wanted = pick(keys.plan.clone(), [keys.column].into_iter())?;
        let partner: PhysicalExprRef = Arc::new(Column::new(wanted.schema().field(0).name(), 0));
        let on = vec![(key.0.clone(), partner)];
        let rows = HashJoinExecBuilder::new(first.input().clone(), wanted, on, JoinType::LeftSemi)
            .build_exec()?;
        return replace(plan, vec![replace(last.input(), vec![rows])?]).map(Some);
    }
    Ok(None)
}

/// The size of the largest table that `plan` reads.
fn most_rows(plan: &Plan, snapshot: &PlanningSnapshot) -> Result<u64> {
    let mut most = 1;
    plan.apply(|plan| {
        most = most.max(
            StepExec::as_scan(plan).map_or(0, |(scan, _)| snapshot.size(TableId(scan.table)).rows),
        );
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(most)
}
