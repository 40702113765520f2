//! The dependent join: a subquery, worked out for every value of the outer columns at once.
//!
//! The *domain* is the distinct values of those columns. It is joined with each part of the subquery that names none
//! of them, and its columns, the *keys*, ride up through the other operators and stand in for the outer ones. An
//! operator that looks at several rows, such as an aggregate or a LIMIT, then does so for each value of the keys apart.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, GroupingSet, Join, JoinType, Limit, LogicalPlan, SubqueryAlias, Union, Window, cast,
    lit, when,
};

use super::build::{self, JoinKeys, Names, columns, exprs, keeping_names, named, or_of_no_rows, project, same_values};
use super::functions::opaque;
use super::lower::{self, is_sorted, renamed};
use super::references::outer_columns;

pub(super) struct Domain<'a> {
    pub names: &'a Names,
    /// The outer rows, or more.
    pub source: &'a LogicalPlan,
    /// The outer columns that the subquery names. There is at least one.
    pub columns: &'a [Column],
}

/// A part of the subquery. It has the columns that it had, under their names, and maybe others.
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    /// For each column of the domain, the value that a row is there for.
    pub keys: Vec<Column>,
}

impl Domain<'_> {
    pub fn push_into(&self, plan: &LogicalPlan) -> Result<Keyed> {
        if !self.is_named_in(plan) {
            let Keyed { plan: values, keys } = self.values()?;
            let has_no_from = matches!(plan, LogicalPlan::EmptyRelation(nothing) if nothing.produce_one_row);
            let plan =
                if has_no_from { values } else { build::join(plan.clone(), values, JoinType::Inner, Vec::new())? };
            return Ok(Keyed { plan, keys });
        }
        match plan {
            LogicalPlan::Projection(projection) => {
                let Keyed { plan, keys } = self.push_into(&projection.input)?;
                let mut items = keeping_names(&projection.expr, |item| self.bind(item, &keys))?;
                items.extend(exprs(&keys));
                Ok(Keyed { plan: project(plan, items)?, keys })
            }
            LogicalPlan::Filter(filter) => {
                let Keyed { plan, keys } = self.push_into(&filter.input)?;
                Ok(Keyed { plan: build::filter(plan, [self.bind(filter.predicate.clone(), &keys)?])?, keys })
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let Keyed { plan, keys } = self.push_into(&alias.input)?;
                let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), alias.alias.clone())?);
                let keys = keys.into_iter().map(|key| Column::new(Some(alias.alias.clone()), key.name)).collect();
                Ok(Keyed { plan, keys })
            }
            // The order of a subquery's rows matters only to its LIMIT.
            LogicalPlan::Sort(sort) => self.push_into(&sort.input),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let groups = exprs(&columns(input.schema()));
                self.aggregate(&Aggregate::try_new(input.clone(), groups, Vec::new())?)
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.push_into(&lower::distinct_on(self.names, distinct)?),
            LogicalPlan::Values(values) => self.push_into(&lower::values(values)?),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join) => self.join(join),
            _ => {
                plan_err!("WITH RECURSIVE and unnest cannot use a column of an outer query; join their result instead")
            }
        }
    }

    fn is_named_in(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.columns.contains(column))
    }

    /// Puts `keys` in place of the outer columns.
    fn bind(&self, expr: Expr, keys: &[Column]) -> Result<Expr> {
        let bound = expr.transform_up(|part| {
            let Expr::OuterReferenceColumn(_, column) = &part else { return Ok(Transformed::no(part)) };
            Ok(match self.columns.iter().position(|own| own == column) {
                Some(place) => Transformed::yes(Expr::Column(keys[place].clone())),
                None => Transformed::no(part),
            })
        });
        Ok(bound?.data)
    }

    /// The domain itself, with other names at each call.
    fn values(&self) -> Result<Keyed> {
        let distinct = build::aggregate(self.source.clone(), exprs(self.columns), Vec::new())?;
        self.with_new_keys(distinct, Vec::new(), self.columns.iter().map(opaque).collect())
    }

    fn with_new_keys(&self, input: LogicalPlan, mut items: Vec<Expr>, keys: Vec<Expr>) -> Result<Keyed> {
        let keys = keys.into_iter().map(|key| self.names.add(&mut items, "key", key)).collect();
        Ok(Keyed { plan: project(input, items)?, keys })
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        let Keyed { plan, keys } = self.push_into(&aggregate.input)?;
        let mut groups = exprs(&keys);
        groups.extend(keeping_names(&aggregate.group_expr, |group| self.bind(group, &keys))?);
        let calls = keeping_names(&aggregate.aggr_expr, |call| self.bind(call, &keys))?;
        let plan = build::aggregate(plan, groups, calls)?;

        let output = columns(&aggregate.schema);
        let (groups, totals) = output.split_at(output.len() - aggregate.aggr_expr.len());
        let mut items = renamed(groups.iter().map(opaque).collect(), groups);
        items.extend(exprs(totals));
        let found = self.with_new_keys(plan, items, keys.iter().map(opaque).collect())?;
        if !has_row_for_no_rows(&aggregate.group_expr)? {
            return Ok(found);
        }

        let all = self.values()?;
        let plan = build::join(all.plan, found.plan, JoinType::Left, same_values(&all.keys, &found.keys))?;
        let mut items = exprs(groups);
        for (call, total) in aggregate.aggr_expr.iter().zip(totals) {
            items.push(named(or_of_no_rows(call, total.clone())?, total));
        }
        self.with_new_keys(plan, items, exprs(&all.keys))
    }

    fn window(&self, window: &Window) -> Result<Keyed> {
        let Keyed { plan, keys } = self.push_into(&window.input)?;
        let by_keys = exprs(&keys);
        let calls = keeping_names(&window.window_expr, |call| {
            let mut call = self.bind(call.unalias(), &keys)?;
            if let Expr::WindowFunction(function) = &mut call {
                let own = function.params.partition_by.iter().filter(|term| !by_keys.contains(term));
                function.params.partition_by = by_keys.iter().chain(own).cloned().collect();
            }
            Ok(call)
        })?;
        Ok(Keyed { plan: build::window(plan, calls)?, keys })
    }

    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let over = |input: LogicalPlan| LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() });
        let (input, order) = match limit.input.as_ref() {
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                return self.push_into(&over(lower::distinct_on(self.names, distinct)?));
            }
            // It leaves out columns that the rows are sorted by.
            LogicalPlan::Projection(projection) if is_sorted(&projection.input) => {
                let limited = over(LogicalPlan::clone(&projection.input));
                return self.push_into(&project(limited, projection.expr.clone())?);
            }
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), sort.expr.clone()),
            unsorted => (unsorted, Vec::new()),
        };
        // These refuse a negative count.
        limit.get_skip_type()?;
        limit.get_fetch_type()?;

        let Keyed { plan, keys } = self.push_into(input)?;
        let order = order.iter().map(|key| Ok(key.with_expr(self.bind(key.expr.clone(), &keys)?)));
        let (plan, number) = self.names.number_rows(plan, &keys, order.collect::<Result<_>>()?)?;
        let count = |count: &Expr| self.bind(cast(count.clone(), DataType::Int64), &keys);
        let mut place = cast(number, DataType::Int64);
        let mut conditions = Vec::new();
        if let Some(skip) = limit.skip.as_deref() {
            let skip = count(skip)?;
            place = place - when(skip.clone().is_null(), lit(0_i64)).otherwise(skip)?;
            conditions.push(place.clone().gt(lit(0_i64)));
        }
        if let Some(fetch) = limit.fetch.as_deref() {
            let fetch = count(fetch)?;
            conditions.push(fetch.clone().is_null().or(place.lt_eq(fetch)));
        }
        Ok(Keyed { plan: build::filter(plan, conditions)?, keys })
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let keys: Vec<Column> = self.columns.iter().map(|_| self.names.fresh("key")).collect();
        let mut inputs = Vec::new();
        for input in &union.inputs {
            let keyed = self.push_into(input)?;
            let mut items = renamed(exprs(&input.schema().columns()), &union.schema.columns());
            items.extend(renamed(exprs(&keyed.keys), &keys));
            inputs.push(Arc::new(project(keyed.plan, items)?));
        }
        Ok(Keyed { plan: LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?), keys })
    }

    /// A side needs the keys if it names an outer column, or if a row of it can be in the result with no partner.
    fn join(&self, join: &Join) -> Result<Keyed> {
        let kind = join.join_type;
        let keyed = |side: &LogicalPlan, is_kept: bool| -> Result<Keyed> {
            let needs_keys = is_kept || self.is_named_in(side);
            if needs_keys { self.push_into(side) } else { Ok(Keyed { plan: side.clone(), keys: Vec::new() }) }
        };
        let right = keyed(&join.right, keeps_left(kind.swap()))?;
        let left = keyed(&join.left, keeps_left(kind) || right.keys.is_empty())?;
        let keys = if left.keys.is_empty() || keeps_left(kind.swap()) { &right.keys } else { &left.keys };
        let mut conditions = same_values(&left.keys, &right.keys);
        if let Some(condition) = &join.filter {
            conditions.push(self.bind(condition.clone(), keys)?);
        }
        let keys = keys.clone();
        let plan = build::join_by(left.plan, right.plan, kind, JoinKeys::of(join), conditions)?;
        if kind != JoinType::Full {
            return Ok(Keyed { plan, keys });
        }
        let pairs = exprs(&left.keys).into_iter().zip(exprs(&right.keys));
        let either = pairs.map(|(left, right)| when(left.clone().is_null(), right).otherwise(left));
        self.with_new_keys(plan, exprs(&columns(&join.schema)), either.collect::<Result<_>>()?)
    }
}

/// Whether a row of the left side can be in the result without the columns of a right one.
fn keeps_left(kind: JoinType) -> bool {
    matches!(kind, JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark | JoinType::Full)
}

/// Whether an aggregate with this GROUP BY gives a row even if it gets none.
fn has_row_for_no_rows(groups: &[Expr]) -> Result<bool> {
    match groups {
        [] | [Expr::GroupingSet(GroupingSet::Rollup(_) | GroupingSet::Cube(_))] => Ok(true),
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => match sets.iter().filter(|it| it.is_empty()).count() {
            0 => Ok(false),
            1 => Ok(true),
            _ => plan_err!("a correlated subquery can have the empty grouping set only once; use UNION ALL"),
        },
        _ => Ok(false),
    }
}
