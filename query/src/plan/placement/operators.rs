//! How each kind of operator, other than a join, is put over inputs that are placed already.
//!
//! An operator runs where its rows lie if it can. Otherwise they are repartitioned, or gathered on
//! the coordinator.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions,
};
use withy_model::{Partitioning, Table, Type};
use withy_proto::peer::step::Kind;
use withy_proto::peer::{ScanStep, WindowStep};

use super::estimate::{Estimate, share_passing};
use super::layout::Layout;
use super::moves::{colocate, is_partitioned_by};
use super::part::{Distribution, Key, Part, column_of};
use super::{collecting, filters, moves, wire};
use crate::context::Pool;
use crate::exec::{Plan, StepExec};
use crate::plan::scope::Scope;

/// How many rows a group of GROUP BY is assumed to have.
const GROUP_ROWS: f64 = 5.0;

/// The same operator over other inputs.
pub(super) fn replace(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    if inputs.is_empty() {
        return Ok(plan.clone());
    }
    plan.clone().replace_children(
        inputs,
        ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
    )
}

/// The operator over `inputs`, each sorted if the operator needs that.
fn over(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    let plan = replace(plan, inputs.clone())?;
    let mut sorted = Vec::new();
    for (input, needed) in inputs.into_iter().zip(plan.required_input_ordering()) {
        let Some(order) = needed.map(|it| it.into_single()) else {
            sorted.push(input);
            continue;
        };
        let input = without_order(input)?;
        let properties = input.equivalence_properties();
        if properties.ordering_satisfy_requirement(order.clone())? {
            sorted.push(input);
        } else {
            sorted.push(Arc::new(SortExec::new(LexOrdering::from(order), input)));
        }
    }
    replace(&plan, sorted)
}

/// The operator over one placed input, whose distribution and estimate it keeps.
fn over_part(plan: &Plan, input: Part) -> Result<Part> {
    Ok(Part {
        plan: over(plan, vec![input.plan.clone()])?,
        ..input
    })
}

/// The same rows, with no column known to be constant or in order. DataFusion would go on believing
/// that of a column after grouping sets have put NULLs in it.
fn without_properties(plan: Plan) -> Result<Plan> {
    let nothing = Arc::new(EmptyExec::new(plan.schema()));
    Ok(Arc::new(CoalescePartitionsExec::new(UnionExec::try_new(
        vec![plan, nothing],
    )?)))
}

/// The same rows, in no known order, for an operator that would skip work on rows that it takes for
/// sorted. DataFusion derives false orders from the frames of windows, and from a unique key that it
/// follows through a projection by position.
fn without_order(plan: Plan) -> Result<Plan> {
    if plan.output_ordering().is_some() {
        without_properties(plan)
    } else {
        Ok(plan)
    }
}

/// With `is_local`, the coordinator reads all rows itself.
pub(super) fn scan(
    scope: &Scope,
    layout: &Layout<'_>,
    is_local: bool,
    scan: &ScanStep,
    words: &str,
) -> Result<Part> {
    let table = scope.table_of(scan)?;
    let mut scan = scan.clone();
    let size = scope.snapshot.size(table.id());
    let estimate = Estimate::of_scan(table, size, scan.rows);
    let distribution = if layout.is_divided(table, &scan) && !is_local {
        scan.shares = layout.divide(table, &scan);
        let sources: Vec<_> = scan
            .positions
            .iter()
            .map(|&position| Some(position as usize))
            .collect();
        Distribution::Partitioned(hashed_columns(table)).projected(&sources)
    } else if *table.partitioning() == Partitioning::Replicated && scan.limit.is_none() {
        Distribution::Replicated
    } else {
        Distribution::Coordinator
    };
    let plan = StepExec::plan(Some(Kind::Scan(scan)), words.to_owned(), Vec::new())?;
    Ok(Part {
        plan,
        distribution,
        estimate,
        tables: [table.name().to_owned()].into(),
    })
}

/// The columns whose hash decides a row's partition. Only a hash table has any.
fn hashed_columns(table: &Table) -> Vec<Key> {
    if !matches!(table.partitioning(), Partitioning::Hash(_)) {
        return Vec::new();
    }
    let key = |&position: &usize| Key {
        columns: vec![position],
        is_uuid: table.columns()[position].ty == Type::Uuid,
    };
    table.key()[..table.partition_columns()]
        .iter()
        .map(key)
        .collect()
}

pub(super) fn filter(pool: &Pool, filter: &FilterExec, mut part: Part) -> Result<Part> {
    if is_volatile(filter.predicate()) {
        part.distribution = part.distribution.evaluated_once();
    }
    // A scan's estimate already reflects the conditions that it could use, so they must not count
    // twice.
    let rows = if StepExec::as_scan(&part.plan).is_some() {
        part.estimate.unfiltered
    } else {
        part.estimate.rows
    };
    part.estimate = part
        .estimate
        .at_most(rows * share_passing(filter.predicate()));
    // A filter gathers the rows that pass until they make a batch. With a batch of one row it
    // passes them on as they come.
    let batch_rows = if collecting::has_collected_values(&part.plan)? {
        1
    } else {
        pool.batch_rows(part.row_bytes() as u64)
    };
    let predicate = filters::in_cheap_order(filter.predicate(), &part.plan.schema());
    let filter = FilterExecBuilder::from(filter)
        .with_predicate(predicate)
        .with_input(part.plan);
    Ok(Part {
        plan: Arc::new(filter.with_batch_size(batch_rows).build()?),
        ..part
    })
}

/// `plan` is `projection` itself.
pub(super) fn projection(plan: &Plan, projection: &ProjectionExec, mut part: Part) -> Result<Part> {
    let items = projection.expr();
    match filters::with_projection(&part.plan, items)? {
        Some(filter) => part.plan = filter,
        None => {
            part = over_part(plan, part)?;
            if items.iter().any(|item| is_volatile(&item.expr)) {
                part.distribution = part.distribution.evaluated_once();
            }
        }
    }
    let sources: Vec<_> = items.iter().map(|item| column_of(&item.expr)).collect();
    part.distribution = part.distribution.projected(&sources);
    Ok(part)
}

/// An aggregate with the groups and functions of `like`, in `mode`, over `part`.
fn aggregate_over(mode: AggregateMode, like: &AggregateExec, part: Part) -> Result<Part> {
    let plan: Plan = Arc::new(AggregateExec::try_new(
        mode,
        like.group_expr().clone(),
        like.aggr_expr().to_vec(),
        like.filter_expr().to_vec(),
        part.plan.clone(),
        like.input_schema(),
    )?);
    over_part(&plan, part)
}

/// `first` and `last` are DataFusion's partial and final phases. They stay two if each node can
/// aggregate its own rows before they move. They become one if no rows need to move, or if the
/// aggregate must see all rows of a group together.
pub(super) fn aggregate(
    layout: &Layout<'_>,
    first: &AggregateExec,
    last: &AggregateExec,
    mut part: Part,
) -> Result<Part> {
    let groups = first.group_expr();
    let keys: Vec<_> = groups
        .expr()
        .iter()
        .filter(|_| groups.is_single())
        .map(|it| column_of(&it.0))
        .collect();
    part.plan = if groups.has_grouping_set() {
        without_properties(part.plan)?
    } else {
        without_order(part.plan)?
    };
    let is_ordered = first
        .aggr_expr()
        .iter()
        .any(|function| !function.order_bys().is_empty());
    // DataFusion does not merge the partial results of grouping sets that are all empty.
    let has_only_empty_sets = groups.has_grouping_set() && groups.expr().is_empty();
    let collects = collecting::collects(first);
    let needs_all_rows = is_ordered || collects || has_only_empty_sets;
    if collects && collecting::can_sort_by_group(first) {
        part = collecting::aggregate_sorted(layout, first, part)?;
    } else if needs_all_rows
        || !moves::is_distributed(layout, &part)
        || is_partitioned_by(&part, &keys)
    {
        part = colocate(layout, part, &keys)?;
        if groups.has_grouping_set() && !has_only_empty_sets {
            // In a single phase, DataFusion cannot read back the grouping sets that it has spilled.
            part = aggregate_over(AggregateMode::Partial, first, part)?;
            part = aggregate_over(AggregateMode::Final, last, part)?;
        } else {
            part = aggregate_over(AggregateMode::Single, first, part)?;
        }
        part.distribution = part.distribution.projected(&keys);
    } else {
        part.distribution = Distribution::Partitioned(Vec::new());
        part = aggregate_over(AggregateMode::Partial, first, part)?;
        let leading_columns: Vec<_> = (0..keys.len()).map(Some).collect();
        part = colocate(layout, part, &leading_columns)?;
        part = aggregate_over(AggregateMode::Final, last, part)?;
    }
    let group_rows = if groups.is_empty() {
        f64::MAX
    } else {
        GROUP_ROWS
    };
    part.estimate = part.estimate.grouped(group_rows);
    Ok(part)
}

/// Each node sorts its own rows, and the coordinator merges them.
pub(super) fn sort(layout: &Layout<'_>, sort: &SortExec, mut part: Part) -> Result<Part> {
    let input = without_order(part.plan)?;
    part.plan = Arc::new(SortExec::new(sort.expr().clone(), input).with_fetch(sort.fetch()));
    if moves::is_distributed(layout, &part) {
        let streams = moves::streams(layout, part.plan)?;
        let merge = SortPreservingMergeExec::new(sort.expr().clone(), streams);
        part.plan = Arc::new(merge.with_fetch(sort.fetch()));
    }
    let most_rows = sort.fetch().map_or(f64::MAX, |fetch| fetch as f64);
    part.estimate = part.estimate.at_most(most_rows);
    part.distribution = Distribution::Coordinator;
    Ok(part)
}

/// The limit runs on the coordinator, and each node sends no more rows than it could need. `plan`
/// is `limit` itself.
pub(super) fn limit(
    layout: &Layout<'_>,
    plan: &Plan,
    limit: &GlobalLimitExec,
    mut part: Part,
) -> Result<Part> {
    if let Some(fetch) = limit.fetch() {
        let most = fetch.saturating_add(limit.skip());
        part.estimate = part.estimate.at_most(most as f64);
        if moves::is_distributed(layout, &part) && wire::carries_count(most) {
            part.plan = Arc::new(LocalLimitExec::new(part.plan, most));
        }
    }
    over_part(plan, moves::gather(layout, part)?)
}

/// `keys` are those of the window's PARTITION BY.
pub(super) fn window(
    layout: &Layout<'_>,
    plan: &Plan,
    keys: &[PhysicalExprRef],
    part: Part,
) -> Result<Part> {
    let keys: Vec<_> = keys.iter().map(column_of).collect();
    let mut part = over_part(plan, colocate(layout, part, &keys)?)?;
    let words = if moves::is_distributed(layout, &part) {
        "each node has whole partitions"
    } else {
        "on the coordinator"
    };
    let step = Kind::Window(WindowStep {});
    part.plan = StepExec::plan(Some(step), words.to_owned(), vec![part.plan])?;
    Ok(part)
}

/// Any other operator. A union stays partitioned if one of its inputs is, and all else runs on the
/// coordinator.
pub(super) fn combine(layout: &Layout<'_>, plan: &Plan, parts: Vec<Part>) -> Result<Part> {
    let stays_partitioned =
        plan.is::<UnionExec>() && parts.iter().any(|part| part.distribution.is_partitioned());
    let estimate = parts
        .iter()
        .map(|part| part.estimate)
        .reduce(Estimate::plus)
        .unwrap_or(Estimate::FEW);
    let tables = parts.iter().flat_map(|part| part.tables.clone()).collect();
    let mut inputs = Vec::new();
    for part in parts {
        let moved = if !stays_partitioned {
            moves::gather(layout, part)?
        } else if part.distribution.is_partitioned() {
            part
        } else {
            moves::repartition(layout, part, Vec::new())?
        };
        inputs.push(moved.plan);
    }
    let mut plan = over(plan, inputs)?;
    if plan.output_partitioning().partition_count() > 1 {
        plan = Arc::new(CoalescePartitionsExec::new(plan));
    }
    let distribution = if stays_partitioned {
        Distribution::Partitioned(Vec::new())
    } else {
        Distribution::Coordinator
    };
    Ok(Part {
        plan,
        distribution,
        estimate,
        tables,
    })
}
