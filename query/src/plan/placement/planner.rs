//! The walk over DataFusion's physical plan that rebuilds it bottom-up.
//!
//! Each operator's inputs are placed first, and `operators` or `strategy` then puts the operator
//! over them. An operator that is not known here runs on the coordinator, over all rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::join::Join;
use super::layout::Layout;
use super::order::{Branch, Tree};
use super::part::{Key, Part};
use super::strategy::{JoinExplanation, JoinPlanner};
use super::{files, moves, nesting, operators, width};
use crate::exec::{Plan, StepExec, window_calls};
use crate::plan::scope::{Scope, Strategy};

pub(super) struct Planner<'a> {
    scope: &'a Scope,
    layout: &'a Layout<'a>,
    /// Whether the operators at hand must stay on the coordinator, which then reads the rows from
    /// where they lie.
    is_local: bool,
    /// The joins that were placed so far.
    pub joins: Vec<JoinExplanation>,
    /// The estimated size of the widest row so far.
    pub row_bytes: f64,
}

impl<'a> Planner<'a> {
    pub fn new(scope: &'a Scope, layout: &'a Layout<'a>, is_local: bool) -> Self {
        Self {
            scope,
            layout,
            is_local,
            joins: Vec::new(),
            row_bytes: 1.0,
        }
    }

    /// Places an operator and all below it.
    pub fn place(&mut self, plan: &Plan) -> Result<Part> {
        // A recursive query runs its operators many times, and rows can move between nodes only
        // once.
        let was_local = self.is_local;
        self.is_local |= plan.is::<RecursiveQueryExec>() || nesting::is_unsendable(plan);
        let mut part = self.place_operator(plan)?;
        self.is_local = was_local;
        let made = width::of_operator(plan, part.estimate.text_bytes)?;
        self.row_bytes = self.row_bytes.max(made.row_bytes);
        part.estimate.text_bytes = made.text_bytes;
        self.finish(part)
    }

    /// Notes how wide the part's rows are. If its stage is too deep to take more operators, ends it
    /// with an exchange.
    fn finish(&mut self, mut part: Part) -> Result<Part> {
        self.row_bytes = self.row_bytes.max(part.row_bytes());
        if !nesting::is_full(&part.plan) {
            return Ok(part);
        }
        part.distribution = part.distribution.evaluated_once();
        if !moves::is_distributed(self.layout, &part) {
            return Ok(part);
        }
        let mut keys = part.distribution.keys().to_vec();
        if keys.is_empty() && !part.plan.schema().fields().is_empty() {
            keys.push(Key::plain(0));
        }
        moves::repartition(self.layout, part, keys)
    }

    fn place_operator(&mut self, plan: &Plan) -> Result<Part> {
        let layout = self.layout;
        if let Some((scan, words)) = StepExec::as_scan(plan) {
            operators::scan(self.scope, layout, self.is_local, scan, words)
        } else if let Some((step, words)) = StepExec::as_files(plan) {
            files::scan(layout, self.is_local, step, words)
        } else if self.scope.strategy == Strategy::Auto
            && let Some(tree) = Tree::of(plan)?
        {
            self.join_in_order(tree, &plan.schema())
        } else if let Some(join) = Join::of(plan) {
            let sides = [self.place(&join.inputs[0])?, self.place(&join.inputs[1])?];
            self.join(&join, sides)
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let input = self.place(filter.input())?;
            operators::filter(&self.scope.context.pool, filter, input)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            operators::projection(plan, projection, self.place(projection.input())?)
        } else if let Some(last) = plan.downcast_ref::<AggregateExec>()
            && let Some(first) = last.input().downcast_ref::<AggregateExec>()
        {
            operators::aggregate(layout, first, last, self.place(first.input())?)
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            operators::sort(layout, sort, self.place(sort.input())?)
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            operators::limit(layout, plan, limit, self.place(limit.input())?)
        } else if let Some(limit) = plan.downcast_ref::<LocalLimitExec>() {
            // It stands below a global limit, which adds its own local one where that helps.
            self.place(limit.input())
        } else if let Some([call, ..]) = window_calls(plan)
            && let [input] = plan.children()[..]
        {
            operators::window(layout, plan, call.partition_by(), self.place(input)?)
        } else {
            let mut inputs = Vec::new();
            for input in plan.children() {
                inputs.push(self.place(input)?);
            }
            operators::combine(layout, plan, inputs)
        }
    }

    fn join(&mut self, join: &Join, sides: [Part; 2]) -> Result<Part> {
        let planner = JoinPlanner {
            scope: self.scope,
            layout: self.layout,
            is_local: self.is_local,
        };
        let (part, explanation) = planner.join(join, sides)?;
        self.joins.push(explanation);
        Ok(part)
    }

    /// Joins the tree's inputs two at a time, in the order that it chooses. `schema` is that of the
    /// tree as it was written.
    fn join_in_order(&mut self, mut tree: Tree, schema: &Schema) -> Result<Part> {
        let mut branches = Vec::new();
        for (input, columns) in std::mem::take(&mut tree.inputs) {
            let part = self.place(&input)?;
            branches.push(Branch {
                input,
                part,
                columns,
            });
        }
        let values = tree.distinct_values(&branches);
        while let Some([left, right]) = tree.best_pair(&branches, &values) {
            let sides = [&branches[left], &branches[right]];
            let join = tree.take_join(sides, &values)?;
            let part = self.join(&join, sides.map(|side| side.part.clone()))?;
            let columns = sides
                .iter()
                .flat_map(|side| &side.columns)
                .copied()
                .collect();
            let mut joined = Branch {
                input: Arc::clone(&part.plan),
                part,
                columns,
            };
            branches.remove(right);
            if branches.len() > 1 {
                joined.part = self.finish(tree.needed_columns(&joined)?)?;
                joined.columns.retain(|&column| tree.needs(column));
                joined.input = joined.part.plan.clone();
            }
            branches[left] = joined;
        }
        tree.result(&branches[0], schema)
    }
}
