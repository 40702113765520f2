//! The rows that an operator's subqueries are asked for. Each subquery is joined to them, and leaves an expression.
//!
//! A value is a left join. EXISTS is a mark join, which adds a column that says whether a row has a match. IN and ALL
//! are forms of ANY, which is an EXISTS with one more condition, and a second test for whether it is unknown. As a part
//! of a WHERE, such a test is a semi or an anti join.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue, internal_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, not,
};

use super::build::{self, Names, aggregate, check_size, exprs, same_values};
use super::domain::{Domain, Keyed};
use super::functions::only_value;
use super::references::correlated_columns;
use super::repeatable;
use super::simple::{self, Unnested};

pub(super) struct Outer<'a> {
    names: &'a Names,
    /// With the subqueries that were joined so far.
    pub rows: LogicalPlan,
    /// Without them. It has every row whose answer matters.
    source: LogicalPlan,
    is_repeatable: bool,
}

/// `operand op ANY (subquery)`, or its negation.
struct Any<'a> {
    operand: &'a Expr,
    op: Operator,
    subquery: &'a LogicalPlan,
    is_negated: bool,
}

impl<'a> Any<'a> {
    fn of(expr: &'a Expr) -> Result<Option<Self>> {
        let (operand, subquery) = match expr {
            Expr::InSubquery(test) => (test.expr.as_ref(), test.subquery.subquery.as_ref()),
            Expr::SetComparison(test) => (test.expr.as_ref(), test.subquery.subquery.as_ref()),
            _ => return Ok(None),
        };
        let mut any = Self { operand, op: Operator::Eq, subquery, is_negated: false };
        match expr {
            Expr::InSubquery(test) => any.is_negated = test.negated,
            Expr::SetComparison(test) if test.quantifier == SetQuantifier::Any => any.op = test.op,
            Expr::SetComparison(test) => {
                any.op = test.op.negate().ok_or_else(|| plan_datafusion_err!("ALL cannot follow {}", test.op))?;
                any.is_negated = true;
            }
            _ => {}
        }
        Ok(Some(any))
    }
}

fn first_column(subquery: &LogicalPlan) -> Result<Expr> {
    match subquery.schema().columns().into_iter().next() {
        Some(column) => Ok(Expr::Column(column)),
        None => plan_err!("a subquery that is used as a value must have one column"),
    }
}

/// `LogicalPlan::max_rows` will not do: it takes a SELECT without FROM to have no row.
fn has_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Limit(limit) => matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0 | 1)))),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.inputs().into_iter().all(has_one_row_at_most)
        }
        _ => false,
    }
}

fn limited(plan: &LogicalPlan, rows: usize) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan.clone()).limit(0, Some(rows))?.build()
}

fn negated_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated { not(expr) } else { expr }
}

impl<'a> Outer<'a> {
    pub fn new(names: &'a Names, rows: LogicalPlan) -> Self {
        Self { names, source: rows.clone(), rows, is_repeatable: false }
    }

    /// Says that the answer does not matter for rows that fail `conditions`.
    pub fn narrow(&mut self, conditions: Vec<Expr>) -> Result<()> {
        self.source = build::filter(self.source.clone(), conditions)?;
        Ok(())
    }

    /// The same expression, with no subquery in it.
    pub fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| {
            let replacement = match &part {
                Expr::ScalarSubquery(subquery) => Some(self.value(&subquery.subquery)?),
                Expr::Exists(test) => {
                    let rows = self.any_rows(&test.subquery.subquery)?;
                    Some(negated_if(test.negated, self.mark(rows)?))
                }
                other => Any::of(other)?.map(|test| self.any(&test)).transpose()?,
            };
            Ok(replacement.map_or(Transformed::no(part), Transformed::yes))
        });
        Ok(replaced?.data)
    }

    /// Takes one of the conditions that AND joins in a WHERE. Returns what is left of it to filter by.
    pub fn restrict(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let (test, is_negated) = match condition {
            Expr::Not(test) => (*test, true),
            test => (test, false),
        };
        let kind = |is_anti: bool| if is_anti { JoinType::LeftAnti } else { JoinType::LeftSemi };
        let test = test.map_children(|operand| self.replace(operand).map(Transformed::yes))?.data;
        if let Expr::Exists(exists) = &test {
            let rows = self.any_rows(&exists.subquery.subquery)?;
            self.join(rows, kind(exists.negated != is_negated))?;
            return Ok(None);
        }
        if let Some(any) = Any::of(&test)? {
            let is_anti = any.is_negated != is_negated;
            let matches = self.matches(&any)?;
            self.join(matches, kind(is_anti))?;
            return if is_anti { Ok(self.is_unknown(&any)?.map(not)) } else { Ok(None) };
        }
        Ok(Some(negated_if(is_negated, self.replace(test)?)))
    }

    /// `subquery` for every value of `columns`, which are all that it names of these rows.
    pub fn for_each_value(&mut self, subquery: &LogicalPlan, columns: &[Column]) -> Result<Keyed> {
        if repeatable::is_volatile(subquery)? {
            return plan_err!(
                "this correlated subquery runs once for all outer rows with the same values, so it cannot call a \
                 volatile function such as random() or uuid(); call that in the outer query"
            );
        }
        repeatable::check(&self.source, columns)?;
        if !self.is_repeatable {
            self.rows = repeatable::break_ties(self.names, self.rows.clone())?;
            self.source = repeatable::break_ties(self.names, self.source.clone())?;
            self.is_repeatable = true;
        }
        Domain { names: self.names, source: &self.source, columns }.push_into(subquery)
    }

    fn correlated_columns(&self, subquery: &LogicalPlan) -> Vec<Column> {
        correlated_columns(subquery, self.source.schema())
    }

    /// Returns the subquery's value.
    fn join(&mut self, subquery: Unnested, kind: JoinType) -> Result<Expr> {
        self.rows = build::join(self.rows.clone(), subquery.rows, kind, subquery.conditions)?;
        check_size(&self.rows)?;
        Ok(subquery.value)
    }

    /// Whether a row has a match in `subquery`.
    fn mark(&mut self, subquery: Unnested) -> Result<Expr> {
        self.join(subquery, JoinType::LeftMark)?;
        let mark = self.rows.schema().columns().pop();
        mark.map(Expr::Column).ok_or_else(|| internal_datafusion_err!("a mark join has no mark"))
    }

    /// The general way. `value` is an expression of the subquery's columns.
    fn unnested(&mut self, subquery: &LogicalPlan, value: Expr) -> Result<Unnested> {
        let columns = self.correlated_columns(subquery);
        let Keyed { plan, keys } = if columns.is_empty() {
            Keyed { plan: subquery.clone(), keys: Vec::new() }
        } else {
            self.for_each_value(subquery, &columns)?
        };
        let (rows, exported) = self.names.export(plan, [vec![value], exprs(&keys)].concat())?;
        let conditions = same_values(&columns, &exported[1..]);
        Ok(Unnested { rows, conditions, value: Expr::Column(exported[0].clone()) })
    }

    /// The rows of a subquery whose columns do not matter.
    fn any_rows(&mut self, subquery: &LogicalPlan) -> Result<Unnested> {
        if self.correlated_columns(subquery).is_empty() {
            return self.unnested(&limited(subquery, 1)?, lit(true));
        }
        match simple::selected(self.names, subquery, Some(&lit(true)), self.source.schema())? {
            Some(rows) => Ok(rows),
            None => self.unnested(subquery, lit(true)),
        }
    }

    /// The rows of a subquery of one column.
    fn members(&mut self, subquery: &LogicalPlan) -> Result<Unnested> {
        match simple::selected(self.names, subquery, None, self.source.schema())? {
            Some(rows) => Ok(rows),
            None => self.unnested(subquery, first_column(subquery)?),
        }
    }

    /// The members of which the comparison is true.
    fn matches(&mut self, test: &Any<'_>) -> Result<Unnested> {
        let mut members = self.members(test.subquery)?;
        members.conditions.insert(0, binary_expr(test.operand.clone(), test.op, members.value.clone()));
        Ok(members)
    }

    /// Whether the comparison with some member is unknown. `None` if it never is.
    fn is_unknown(&mut self, test: &Any<'_>) -> Result<Option<Expr>> {
        let member = first_column(test.subquery)?;
        // An outer reference was noted as nullable or not before the subqueries of its own query became joins.
        let may_be_null = test.operand.contains_outer()
            || test.operand.nullable(self.rows.schema()).unwrap_or(true)
            || member.nullable(test.subquery.schema())?
            || !test.subquery.all_out_ref_exprs().is_empty();
        if !may_be_null {
            return Ok(None);
        }
        let is_null = test.operand.clone().is_null();
        if !self.correlated_columns(test.subquery).is_empty() {
            let mut members = self.members(test.subquery)?;
            members.conditions.push(is_null.or(members.value.clone().is_null()));
            return self.mark(members).map(Some);
        }
        // Two counts say it for all rows, where a join would compare each with every member.
        let (rows, counts) = self.totals(test.subquery.clone(), &[], [count(lit(1_i64)), count(member)])?;
        let all = Expr::Column(counts[0].clone());
        let known = Expr::Column(counts[1].clone());
        let value = all.clone().gt(known).or(is_null.and(all.gt(lit(0_i64))));
        self.join(Unnested { rows, conditions: Vec::new(), value }, JoinType::Left).map(Some)
    }

    fn any(&mut self, test: &Any<'_>) -> Result<Expr> {
        let matches = self.matches(test)?;
        let mut answer = self.mark(matches)?;
        if let Some(is_unknown) = self.is_unknown(test)? {
            answer = answer.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
        }
        Ok(negated_if(test.is_negated, answer))
    }

    /// Two aggregates for each value of `keys`. The columns that it returns are theirs, and then the keys.
    fn totals(&self, input: LogicalPlan, keys: &[Column], calls: [Expr; 2]) -> Result<(LogicalPlan, Vec<Column>)> {
        let mut named_calls = Vec::new();
        let totals = calls.map(|call| self.names.add(&mut named_calls, "total", call));
        self.names.export(aggregate(input, exprs(keys), named_calls)?, [exprs(&totals), exprs(keys)].concat())
    }

    fn value(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let columns = self.correlated_columns(subquery);
        let value = first_column(subquery)?;
        let first_and_count = [first_value(value.clone(), Vec::new()), count(lit(1_i64))];
        let grouped =
            if columns.is_empty() { None } else { simple::grouped(self.names, subquery, self.source.schema())? };
        let unnested = if let Some(grouped) = grouped {
            grouped
        } else if has_one_row_at_most(subquery) {
            self.unnested(subquery, value)?
        } else if columns.is_empty() {
            // Checked before the join, so that the value is a column by which a table can be looked up.
            let (rows, totals) = self.totals(limited(subquery, 2)?, &[], first_and_count)?;
            self.unnested(&rows, only_value(totals[0].clone(), totals[1].clone())?)?
        } else {
            // Checked after it, since a CASE may spare the rows that have more than one.
            let Keyed { plan, keys } = self.for_each_value(subquery, &columns)?;
            let (rows, totals) = self.totals(plan, &keys, first_and_count)?;
            let value = only_value(totals[0].clone(), totals[1].clone())?;
            Unnested { rows, conditions: same_values(&columns, &totals[2..]), value }
        };
        self.join(unnested, JoinType::Left)
    }
}
