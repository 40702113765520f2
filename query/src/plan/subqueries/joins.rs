//! Unnests lateral joins, and outer joins with a subquery in their ON.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan};

use super::build::{
    self, JoinKeys, NameGenerator, check_size, columns, exprs, not_distinct, project,
};
use super::operators;
use super::outer::OuterQuery;
use super::references::{
    correlated_columns, has_lateral, has_subquery, is_in, needed_by_subqueries,
};

/// Pushes the conditions on the left side of a lateral join below it, so that the subquery runs for
/// no row that fails them.
pub(super) fn filter_before_lateral(filter: Filter) -> Result<LogicalPlan> {
    match filter.input.as_ref() {
        LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::Inner | JoinType::Left)
                && has_lateral(&filter.input) =>
        {
            let is_on_left = |condition: &Expr| {
                let is_plain = !has_subquery(condition) && !condition.is_volatile();
                is_plain
                    && condition
                        .column_refs()
                        .into_iter()
                        .all(|column| is_in(join.left.schema(), column))
            };
            let (early, late): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
                .into_iter()
                .cloned()
                .partition(is_on_left);
            let left = Arc::new(build::filter(LogicalPlan::clone(&join.left), early)?);
            let join = Join {
                left,
                ..join.clone()
            };
            build::filter(LogicalPlan::Join(join), late)
        }
        _ => Ok(LogicalPlan::Filter(filter)),
    }
}

/// Unnests a join. `lateral` lists the columns of the left side that the right side references.
/// Neither side may hold a subquery.
pub(super) fn unnest(
    names: &NameGenerator,
    join: Join,
    lateral: Vec<Column>,
) -> Result<LogicalPlan> {
    if lateral.is_empty() && !join.filter.iter().any(has_subquery) {
        return Ok(LogicalPlan::Join(join));
    }
    let mut sides = Sides {
        left: OuterQuery::new(names, LogicalPlan::clone(&join.left)),
        right: OuterQuery::new(names, LogicalPlan::clone(&join.right)),
        kind: join.join_type,
        conditions: join
            .filter
            .clone()
            .map(split_conjunction_owned)
            .unwrap_or_default(),
        lateral,
    };
    let mut depends_on_both = false;
    for condition in &sides.conditions {
        depends_on_both |= depends_on(condition, join.left.schema())?
            && depends_on(condition, join.right.schema())?;
    }
    if depends_on_both {
        sides.move_conditions_into_lateral(names)?;
    } else {
        sides.join_subqueries_to_sides()?;
    }
    let rows = sides.join(JoinKeys::of(&join))?;
    check_size(&rows)?;
    project(rows, exprs(&columns(&join.schema)))
}

/// Whether a subquery in `condition` depends on a column of `side`.
fn depends_on(condition: &Expr, side: &DFSchema) -> Result<bool> {
    Ok(needed_by_subqueries(condition)?
        .iter()
        .any(|column| is_in(side, column)))
}

/// A join that is being rebuilt.
struct Sides<'a> {
    left: OuterQuery<'a>,
    right: OuterQuery<'a>,
    kind: JoinType,
    conditions: Vec<Expr>,
    lateral: Vec<Column>,
}

impl<'a> Sides<'a> {
    /// Joins each subquery in ON to the one side that it depends on.
    fn join_subqueries_to_sides(&mut self) -> Result<()> {
        for condition in &mut self.conditions {
            let side = if depends_on(condition, self.left.rows.schema())? {
                &mut self.left
            } else {
                &mut self.right
            };
            *condition = side.replace(condition.clone())?;
        }
        Ok(())
    }

    /// Rewrites `a LEFT JOIN b ON c` as `a LEFT JOIN LATERAL (SELECT * FROM b WHERE c) ON true`,
    /// for a subquery in `c` that depends on both sides.
    fn move_conditions_into_lateral(&mut self, names: &'a NameGenerator) -> Result<()> {
        if matches!(
            self.kind,
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti
        ) {
            std::mem::swap(&mut self.left, &mut self.right);
            self.kind = self.kind.swap();
        }
        let scope = self.left.rows.schema().clone();
        let from_outside = |part: Expr| -> Result<Transformed<Expr>> {
            match part {
                Expr::Column(column) if is_in(&scope, &column) => {
                    let field = scope.qualified_field_from_column(&column)?.1.clone();
                    Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
                }
                other => Ok(Transformed::no(other)),
            }
        };
        let mut conditions = Vec::new();
        for condition in std::mem::take(&mut self.conditions) {
            conditions.push(condition.transform_up(from_outside)?.data);
        }
        let matches = operators::filter(names, self.right.rows.clone(), conditions)?;
        self.lateral = correlated_columns(&matches, &scope);
        self.right = OuterQuery::new(names, matches);
        Ok(())
    }

    fn join(mut self, keys: JoinKeys) -> Result<LogicalPlan> {
        let mut right = self.right.rows;
        if !self.lateral.is_empty() {
            if !matches!(
                self.kind,
                JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
            ) {
                return plan_err!(
                    "a subquery in the ON of a full join may depend on only one of its sides; \
                     write a left join, and UNION ALL the rows that it lacks"
                );
            }
            let keyed = self.left.dependent_join(&right, &self.lateral)?;
            self.conditions
                .extend(not_distinct(&self.lateral, &keyed.keys));
            right = keyed.plan;
        }
        build::join_by(self.left.rows, right, self.kind, keys, self.conditions)
    }
}
