//! Where each kind of operator runs. One that is not known here runs on the coordinator, over all rows.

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
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions};
use withy_model::{Partitioning, Type};
use withy_proto::peer::ScanStep;
use withy_proto::peer::step::Kind;
use withy_proto::v1::Strategy;

use super::estimate::{Estimate, share_passing};
use super::join::Join;
use super::order::Tree;
use super::part::{Key, Part, Place, column_of};
use super::{Planner, filters, nesting, table_of, wire};
use crate::steps::{Plan, StepExec};
use crate::tasks::batch_rows;

/// How many rows a group is taken to have.
const GROUP_ROWS: f64 = 5.0;

pub(super) fn replace(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    if inputs.is_empty() {
        return Ok(plan.clone());
    }
    plan.clone().replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

/// The operator over `inputs`, each sorted if the operator needs that.
fn over(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    let plan = replace(plan, inputs.clone())?;
    let mut sorted = Vec::new();
    for (input, needed) in inputs.into_iter().zip(plan.required_input_ordering()) {
        sorted.push(match needed.map(|it| it.into_single()) {
            Some(order) if !input.equivalence_properties().ordering_satisfy_requirement(order.clone())? => {
                Arc::new(SortExec::new(LexOrdering::from(order), input))
            }
            _ => input,
        });
    }
    replace(&plan, sorted)
}

/// The same rows, with no column known to be constant or in order. DataFusion would go on believing that of a column
/// after grouping sets have put NULLs in it.
fn without_promises(plan: Plan) -> Result<Plan> {
    let nothing = Arc::new(EmptyExec::new(plan.schema()));
    Ok(Arc::new(CoalescePartitionsExec::new(UnionExec::try_new(vec![plan, nothing])?)))
}

impl Part {
    fn under(self, plan: &Plan) -> Result<Self> {
        Ok(Self { plan: over(plan, vec![self.plan.clone()])?, ..self })
    }

    fn computing<'a>(self, mut exprs: impl Iterator<Item = &'a PhysicalExprRef>) -> Self {
        if exprs.any(is_volatile) { Self { place: self.place.once(), ..self } } else { self }
    }
}

impl Planner<'_> {
    pub(super) fn place(&mut self, plan: &Plan) -> Result<Part> {
        // A recursive query runs its operators many times, and rows can move between nodes only once.
        let was_local = self.is_local;
        self.is_local |= plan.is::<RecursiveQueryExec>() || nesting::is_unsendable(plan);
        let part = self.place_operator(plan)?;
        self.is_local = was_local;
        self.finish(part)
    }

    /// Notes how wide its rows are, and ends its stage if that is full.
    pub(super) fn finish(&mut self, mut part: Part) -> Result<Part> {
        self.row_bytes = self.row_bytes.max(part.row_bytes());
        if nesting::is_full(&part.plan) {
            part.place = part.place.once();
            if self.is_apart(&part) {
                let any_column = (!part.plan.schema().fields().is_empty()).then(|| Key::plain(0));
                let keys = Some(part.place.keys().to_vec()).filter(|keys| !keys.is_empty());
                part = self.spread(part, keys.unwrap_or(any_column.into_iter().collect()))?;
            }
        }
        Ok(part)
    }

    fn place_operator(&mut self, plan: &Plan) -> Result<Part> {
        if let Some((scan, words)) = StepExec::as_scan(plan) {
            self.scan(scan, words)
        } else if self.scope.strategy == Strategy::Auto
            && let Some(tree) = Tree::of(plan)?
        {
            self.join_in_order(tree, &plan.schema())
        } else if let Some(join) = Join::of(plan) {
            self.join(&join)
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            self.filter(filter)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let exprs = projection.expr().iter().map(|it| &it.expr);
            let part = self.place(projection.input())?;
            let part = match filters::with_projection(&part.plan, projection.expr())? {
                Some(plan) => Part { plan, ..part },
                None => part.under(plan)?.computing(exprs.clone()),
            };
            Ok(Part { place: part.place.projected(&exprs.map(column_of).collect::<Vec<_>>()), ..part })
        } else if let Some(last) = plan.downcast_ref::<AggregateExec>()
            && let Some(first) = last.input().downcast_ref::<AggregateExec>()
        {
            self.aggregate(first, last)
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            self.sort(sort)
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            let mut part = self.place(limit.input())?;
            if let Some(most) = limit.fetch().map(|fetch| fetch.saturating_add(limit.skip())) {
                part.estimate = part.estimate.at_most(most as f64);
                if self.is_apart(&part) && wire::carries_count(most) {
                    part.plan = Arc::new(LocalLimitExec::new(part.plan, most));
                }
            }
            self.gather(part)?.under(plan)
        } else if let Some(limit) = plan.downcast_ref::<LocalLimitExec>() {
            // It stands below a global limit, which makes its own.
            self.place(limit.input())
        } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
            self.window(plan, window.input(), &window.partition_keys())
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            self.window(plan, window.input(), &window.partition_keys())
        } else {
            self.combine(plan)
        }
    }

    fn scan(&mut self, scan: &ScanStep, words: &str) -> Result<Part> {
        let (table, mut scan) = (table_of(self.scope, scan.table)?, scan.clone());
        let size = self.scope.chart.size(table.id());
        let estimate = Estimate::of_scan(table, size, scan.rows);
        let place = if self.layout.is_dealt(table, &scan) && !self.is_local {
            scan.shares = self.layout.deal(table, &scan);
            let is_hashed = matches!(table.partitioning(), Partitioning::Hash(_));
            let hashed = &table.key()[..if is_hashed { table.partition_columns() } else { 0 }];
            let key = |&it: &usize| Key { columns: vec![it], is_uuid: table.columns()[it].ty == Type::Uuid };
            let sources: Vec<_> = scan.positions.iter().map(|&position| Some(position as usize)).collect();
            Place::Spread(hashed.iter().map(key).collect()).projected(&sources)
        } else if *table.partitioning() == Partitioning::Replicated && scan.limit.is_none() {
            Place::Everywhere
        } else {
            Place::Here
        };
        let plan = StepExec::plan(Some(Kind::Scan(scan)), words.to_owned(), Vec::new())?;
        Ok(Part { plan, place, estimate, tables: [table.name().to_owned()].into() })
    }

    fn filter(&mut self, filter: &FilterExec) -> Result<Part> {
        let mut part = self.place(filter.input())?.computing([filter.predicate()].into_iter());
        // A scan's estimate knows of the conditions already, if it could use them.
        let rows = if StepExec::as_scan(&part.plan).is_some() { part.estimate.unfiltered } else { part.estimate.rows };
        part.estimate = part.estimate.at_most(rows * share_passing(filter.predicate()));
        let batch_rows = batch_rows(&self.scope.station, part.row_bytes() as u64);
        let predicate = filters::in_cheap_order(filter.predicate(), &part.plan.schema());
        let filter = FilterExecBuilder::from(filter).with_predicate(predicate).with_input(part.plan);
        Ok(Part { plan: Arc::new(filter.with_batch_size(batch_rows).build()?), ..part })
    }

    /// Brings the rows that are equal in `keys` to one slot, unless they are there.
    fn meet(&self, part: Part, keys: &[Option<usize>]) -> Result<Part> {
        let plain: Vec<_> = keys.iter().flatten().copied().map(Key::plain).collect();
        if !part.place.projected(keys).keys().is_empty() {
            Ok(part)
        } else if part.place.is_spread() && !plain.is_empty() {
            self.spread(part, plain)
        } else {
            self.gather(part)
        }
    }

    fn aggregate(&mut self, first: &AggregateExec, last: &AggregateExec) -> Result<Part> {
        let remake = |mode, like: &AggregateExec, part: Part| -> Result<Part> {
            let (groups, functions) = (like.group_expr().clone(), like.aggr_expr().to_vec());
            let (filters, input) = (like.filter_expr().to_vec(), part.plan.clone());
            let plan = AggregateExec::try_new(mode, groups, functions, filters, input, like.input_schema())?;
            part.under(&(Arc::new(plan) as Plan))
        };
        let (mut part, groups) = (self.place(first.input())?, first.group_expr());
        let keys: Vec<_> = groups.expr().iter().filter(|_| groups.is_single()).map(|it| column_of(&it.0)).collect();
        if groups.has_grouping_set() {
            part.plan = without_promises(part.plan)?;
        }
        let is_ordered = first.aggr_expr().iter().any(|function| !function.order_bys().is_empty());
        // DataFusion does not merge the partial results of grouping sets that are all empty.
        let needs_all_rows = is_ordered || groups.has_grouping_set() && groups.expr().is_empty();
        if needs_all_rows || !self.is_apart(&part) || !part.place.projected(&keys).keys().is_empty() {
            part = remake(AggregateMode::Single, first, self.meet(part, &keys)?)?;
            part.place = part.place.projected(&keys);
        } else {
            part = remake(AggregateMode::Partial, first, Part { place: Place::Spread(Vec::new()), ..part })?;
            part = remake(AggregateMode::Final, last, self.meet(part, &Vec::from_iter((0..keys.len()).map(Some)))?)?;
        }
        Ok(Part { estimate: part.estimate.grouped(if groups.is_empty() { f64::MAX } else { GROUP_ROWS }), ..part })
    }

    fn sort(&mut self, sort: &SortExec) -> Result<Part> {
        let mut part = self.place(sort.input())?;
        part.plan = Arc::new(SortExec::new(sort.expr().clone(), part.plan).with_fetch(sort.fetch()));
        if self.is_apart(&part) {
            let merge = SortPreservingMergeExec::new(sort.expr().clone(), self.streams(part.plan)?);
            part.plan = Arc::new(merge.with_fetch(sort.fetch()));
        }
        let estimate = part.estimate.at_most(sort.fetch().map_or(f64::MAX, |fetch| fetch as f64));
        Ok(Part { place: Place::Here, estimate, ..part })
    }

    fn window(&mut self, plan: &Plan, input: &Plan, keys: &[PhysicalExprRef]) -> Result<Part> {
        let part = self.place(input)?;
        self.meet(part, &keys.iter().map(column_of).collect::<Vec<_>>())?.under(plan)
    }

    /// A union stays spread if one of its inputs is. Anything else is gathered.
    fn combine(&mut self, plan: &Plan) -> Result<Part> {
        let parts = plan.children().into_iter().map(|input| self.place(input)).collect::<Result<Vec<_>>>()?;
        let is_spread = plan.is::<UnionExec>() && parts.iter().any(|part| part.place.is_spread());
        let estimate = parts.iter().map(|part| part.estimate).reduce(Estimate::plus).unwrap_or(Estimate::FEW);
        let tables = parts.iter().flat_map(|part| part.tables.clone()).collect();
        let bring = |part: Part| match (is_spread, part.place.is_spread()) {
            (true, true) => Ok(part),
            (true, false) => self.spread(part, Vec::new()),
            (false, _) => self.gather(part),
        };
        let mut plan = over(plan, parts.into_iter().map(|part| Ok(bring(part)?.plan)).collect::<Result<_>>()?)?;
        if plan.output_partitioning().partition_count() > 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        Ok(Part { plan, place: if is_spread { Place::Spread(Vec::new()) } else { Place::Here }, estimate, tables })
    }
}
