//! Pushes a dependent join down through a subquery, so that it is evaluated for all values of the
//! outer columns at once.
//!
//! The *domain* is the set of distinct values of those columns. It is joined with each part of the
//! subquery that references none of them. Its columns, the *keys*, are carried up through the other
//! operators, and replace the outer references. An operator that looks at several rows, such as an
//! aggregate or a LIMIT, is then partitioned by the keys.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, GroupingSet, Join, JoinType, Limit, LogicalPlan, SubqueryAlias,
    Union, Window, cast, lit, when,
};

use super::build::{
    self, JoinKeys, NameGenerator, columns, exprs, map_preserving_names, named, not_distinct,
    or_empty_group_value, project,
};
use super::functions::opaque;
use super::lower::{self, is_sorted, renamed};
use super::references::outer_columns;

pub(super) struct Domain<'a> {
    pub names: &'a NameGenerator,
    /// The outer rows, or a superset of them.
    pub source: &'a LogicalPlan,
    /// The outer columns that the subquery references. There is at least one.
    pub columns: &'a [Column],
}

/// A decorrelated part of the subquery. It has its original columns under their names, and maybe
/// others.
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    /// For each column of the domain, the column of `plan` that says which value a row belongs to.
    pub keys: Vec<Column>,
}

impl Domain<'_> {
    /// Decorrelates `plan`: the result has its rows for every value of the domain.
    pub fn push_into(&self, plan: &LogicalPlan) -> Result<Keyed> {
        if !self.is_referenced_in(plan) {
            let Keyed { plan: values, keys } = self.values()?;
            let has_no_from =
                matches!(plan, LogicalPlan::EmptyRelation(nothing) if nothing.produce_one_row);
            let plan = if has_no_from {
                values
            } else {
                build::join(plan.clone(), values, JoinType::Inner, Vec::new())?
            };
            return Ok(Keyed { plan, keys });
        }
        match plan {
            LogicalPlan::Projection(projection) => {
                let Keyed { plan, keys } = self.push_into(&projection.input)?;
                let mut items =
                    map_preserving_names(&projection.expr, |item| self.bind(item, &keys))?;
                items.extend(exprs(&keys));
                Ok(Keyed {
                    plan: project(plan, items)?,
                    keys,
                })
            }
            LogicalPlan::Filter(filter) => {
                let Keyed { plan, keys } = self.push_into(&filter.input)?;
                let predicate = self.bind(filter.predicate.clone(), &keys)?;
                let plan = build::filter(plan, [predicate])?;
                Ok(Keyed { plan, keys })
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let Keyed { plan, keys } = self.push_into(&alias.input)?;
                let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
                    Arc::new(plan),
                    alias.alias.clone(),
                )?);
                let keys = keys
                    .into_iter()
                    .map(|key| Column::new(Some(alias.alias.clone()), key.name))
                    .collect();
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
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                self.push_into(&lower::distinct_on(self.names, distinct)?)
            }
            LogicalPlan::Values(values) => self.push_into(&lower::values(values)?),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Unnest(unnest) => {
                let Keyed { plan, keys } = self.push_into(&unnest.input)?;
                let plan =
                    unnest_with_options(plan, unnest.exec_columns.clone(), unnest.options.clone())?;
                Ok(Keyed { plan, keys })
            }
            _ => plan_err!(
                "WITH RECURSIVE cannot use a column of an outer query; join its result instead"
            ),
        }
    }

    fn is_referenced_in(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan)
            .iter()
            .any(|column| self.columns.contains(column))
    }

    /// Replaces the outer references in `expr` by `keys`.
    fn bind(&self, expr: Expr, keys: &[Column]) -> Result<Expr> {
        let bound = expr.transform_up(|part| {
            let Expr::OuterReferenceColumn(_, column) = &part else {
                return Ok(Transformed::no(part));
            };
            Ok(match self.columns.iter().position(|own| own == column) {
                Some(index) => Transformed::yes(Expr::Column(keys[index].clone())),
                None => Transformed::no(part),
            })
        });
        Ok(bound?.data)
    }

    /// The domain as a plan. Its columns have fresh names at each call.
    fn values(&self) -> Result<Keyed> {
        let distinct = build::aggregate(self.source.clone(), exprs(self.columns), Vec::new())?;
        self.with_new_keys(
            distinct,
            Vec::new(),
            self.columns.iter().map(opaque).collect(),
        )
    }

    fn with_new_keys(
        &self,
        input: LogicalPlan,
        mut items: Vec<Expr>,
        keys: Vec<Expr>,
    ) -> Result<Keyed> {
        let keys = keys
            .into_iter()
            .map(|key| self.names.add(&mut items, "key", key))
            .collect();
        Ok(Keyed {
            plan: project(input, items)?,
            keys,
        })
    }

    /// Groups by the keys too. If the aggregate returns a row for empty input, a left join from the
    /// domain restores that row for each value that has no group.
    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        let Keyed { plan, keys } = self.push_into(&aggregate.input)?;
        let mut groups = exprs(&keys);
        groups.extend(map_preserving_names(&aggregate.group_expr, |group| {
            self.bind(group, &keys)
        })?);
        let calls = map_preserving_names(&aggregate.aggr_expr, |call| self.bind(call, &keys))?;
        let plan = build::aggregate(plan, groups, calls)?;

        let output = columns(&aggregate.schema);
        let (groups, results) = output.split_at(output.len() - aggregate.aggr_expr.len());
        let mut items = renamed(groups.iter().map(opaque).collect(), groups);
        items.extend(exprs(results));
        let found = self.with_new_keys(plan, items, keys.iter().map(opaque).collect())?;
        if !has_empty_group(&aggregate.group_expr)? {
            return Ok(found);
        }

        let all = self.values()?;
        let plan = build::join(
            all.plan,
            found.plan,
            JoinType::Left,
            not_distinct(&all.keys, &found.keys),
        )?;
        let mut items = exprs(groups);
        for (call, result) in aggregate.aggr_expr.iter().zip(results) {
            items.push(named(or_empty_group_value(call, result.clone())?, result));
        }
        self.with_new_keys(plan, items, exprs(&all.keys))
    }

    fn window(&self, window: &Window) -> Result<Keyed> {
        let Keyed { plan, keys } = self.push_into(&window.input)?;
        let by_keys = exprs(&keys);
        let calls = map_preserving_names(&window.window_expr, |call| {
            let mut call = self.bind(call.unalias(), &keys)?;
            if let Expr::WindowFunction(function) = &mut call {
                let own = function
                    .params
                    .partition_by
                    .iter()
                    .filter(|term| !by_keys.contains(term));
                function.params.partition_by = by_keys.iter().chain(own).cloned().collect();
            }
            Ok(call)
        })?;
        Ok(Keyed {
            plan: build::window(plan, calls)?,
            keys,
        })
    }

    /// Turns LIMIT and OFFSET into a filter on `row_number()`, partitioned by the keys.
    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let over = |input: LogicalPlan| {
            LogicalPlan::Limit(Limit {
                input: Arc::new(input),
                ..limit.clone()
            })
        };
        let (input, order) = match limit.input.as_ref() {
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                return self.push_into(&over(lower::distinct_on(self.names, distinct)?));
            }
            // The projection may drop columns that the rows are sorted by, so the limit moves below
            // it.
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
        let mut bound_order = Vec::new();
        for key in &order {
            bound_order.push(key.with_expr(self.bind(key.expr.clone(), &keys)?));
        }
        let (plan, number) = self.names.number_rows(plan, &keys, bound_order)?;
        let count = |count: &Expr| self.bind(cast(count.clone(), DataType::Int64), &keys);
        let mut position = cast(number, DataType::Int64);
        let mut conditions = Vec::new();
        if let Some(skip) = limit.skip.as_deref() {
            let skip = count(skip)?;
            position = position - when(skip.clone().is_null(), lit(0_i64)).otherwise(skip)?;
            conditions.push(position.clone().gt(lit(0_i64)));
        }
        if let Some(fetch) = limit.fetch.as_deref() {
            let fetch = count(fetch)?;
            conditions.push(fetch.clone().is_null().or(position.lt_eq(fetch)));
        }
        Ok(Keyed {
            plan: build::filter(plan, conditions)?,
            keys,
        })
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let keys: Vec<Column> = self
            .columns
            .iter()
            .map(|_| self.names.fresh("key"))
            .collect();
        let mut inputs = Vec::new();
        for input in &union.inputs {
            let keyed = self.push_into(input)?;
            let mut items = renamed(exprs(&input.schema().columns()), &union.schema.columns());
            items.extend(renamed(exprs(&keyed.keys), &keys));
            inputs.push(Arc::new(project(keyed.plan, items)?));
        }
        Ok(Keyed {
            plan: LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?),
            keys,
        })
    }

    /// Pushes the domain into each side that needs the keys: one that has an outer reference, or
    /// whose rows can be in the result with no match.
    fn join(&self, join: &Join) -> Result<Keyed> {
        let kind = join.join_type;
        let keyed = |side: &LogicalPlan, is_preserved: bool| -> Result<Keyed> {
            let needs_keys = is_preserved || self.is_referenced_in(side);
            if needs_keys {
                self.push_into(side)
            } else {
                Ok(Keyed {
                    plan: side.clone(),
                    keys: Vec::new(),
                })
            }
        };
        let right = keyed(&join.right, preserves_left(kind.swap()))?;
        let left = keyed(&join.left, preserves_left(kind) || right.keys.is_empty())?;
        let keys = if left.keys.is_empty() || preserves_left(kind.swap()) {
            &right.keys
        } else {
            &left.keys
        };
        let mut conditions = not_distinct(&left.keys, &right.keys);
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
        self.with_new_keys(
            plan,
            exprs(&columns(&join.schema)),
            either.collect::<Result<_>>()?,
        )
    }
}

/// Whether a row of the left side can be in the result without the columns of a right row.
fn preserves_left(kind: JoinType) -> bool {
    matches!(
        kind,
        JoinType::Left
            | JoinType::LeftSemi
            | JoinType::LeftAnti
            | JoinType::LeftMark
            | JoinType::Full
    )
}

/// Whether an aggregate with this GROUP BY returns a row even for empty input.
fn has_empty_group(groups: &[Expr]) -> Result<bool> {
    match groups {
        [] | [Expr::GroupingSet(GroupingSet::Rollup(_) | GroupingSet::Cube(_))] => Ok(true),
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
            match sets.iter().filter(|it| it.is_empty()).count() {
                0 => Ok(false),
                1 => Ok(true),
                _ => plan_err!(
                    "a correlated subquery can have the empty grouping set only once; use UNION ALL"
                ),
            }
        }
        _ => Ok(false),
    }
}
