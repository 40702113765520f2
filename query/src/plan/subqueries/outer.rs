//! Joins each subquery of an operator to the outer rows, and leaves an expression in its place.
//!
//! A scalar subquery becomes a left join. EXISTS becomes a mark join, which adds a column that says
//! whether a row has a match. IN and ALL are forms of ANY, which is an EXISTS with one more
//! condition, and a second test for whether the result is unknown (NULL). As a conjunct of WHERE,
//! such a test becomes a semi join or an anti join.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    Column, ScalarValue, internal_datafusion_err, plan_datafusion_err, plan_err,
};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
    binary_expr, lit, not,
};

use super::build::{self, NameGenerator, aggregate, check_size, exprs, not_distinct};
use super::domain::{Domain, Keyed};
use super::functions::only_value;
use super::pull_up::{self, Unnested};
use super::references::correlated_columns;
use super::repeatable;

/// The input of an operator whose subqueries are being unnested.
pub(super) struct OuterQuery<'a> {
    names: &'a NameGenerator,
    /// The input, joined with the subqueries so far.
    pub rows: LogicalPlan,
    /// The input without those joins, from which domains are taken. It has every row whose answer
    /// matters.
    source: LogicalPlan,
    /// Whether ties were broken in both plans, so that they give the same rows.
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
        Ok(match expr {
            Expr::InSubquery(test) => Some(Self {
                operand: test.expr.as_ref(),
                op: Operator::Eq,
                subquery: test.subquery.subquery.as_ref(),
                is_negated: test.negated,
            }),
            Expr::SetComparison(test) => {
                // `x op ALL (..)` is the negation of ANY with the opposite operator.
                let is_all = test.quantifier != SetQuantifier::Any;
                let op = if is_all {
                    test.op
                        .negate()
                        .ok_or_else(|| plan_datafusion_err!("ALL cannot follow {}", test.op))?
                } else {
                    test.op
                };
                Some(Self {
                    operand: test.expr.as_ref(),
                    op,
                    subquery: test.subquery.subquery.as_ref(),
                    is_negated: is_all,
                })
            }
            _ => None,
        })
    }
}

fn first_column(subquery: &LogicalPlan) -> Result<Expr> {
    match subquery.schema().columns().into_iter().next() {
        Some(column) => Ok(Expr::Column(column)),
        None => plan_err!("a subquery that is used as a value must have one column"),
    }
}

/// Whether `plan` is sure to return at most one row. `LogicalPlan::max_rows` will not do: it takes
/// a SELECT without FROM to have no row.
fn has_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Limit(limit) => {
            matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0 | 1))))
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_) => plan.inputs().into_iter().all(has_one_row_at_most),
        _ => false,
    }
}

fn limited(plan: &LogicalPlan, rows: usize) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan.clone())
        .limit(0, Some(rows))?
        .build()
}

fn negated_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated { not(expr) } else { expr }
}

impl<'a> OuterQuery<'a> {
    pub fn new(names: &'a NameGenerator, rows: LogicalPlan) -> Self {
        Self {
            names,
            source: rows.clone(),
            rows,
            is_repeatable: false,
        }
    }

    /// Declares that the answer does not matter for rows that fail `conditions`, which keeps them
    /// out of the domains.
    pub fn narrow(&mut self, conditions: Vec<Expr>) -> Result<()> {
        self.source = build::filter(self.source.clone(), conditions)?;
        Ok(())
    }

    /// Joins the subqueries of `expr` to the rows, and returns an equivalent expression without
    /// them.
    pub fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| {
            let replacement = match &part {
                Expr::ScalarSubquery(subquery) => Some(self.scalar(&subquery.subquery)?),
                Expr::Exists(test) => {
                    let rows = self.exists_rows(&test.subquery.subquery)?;
                    Some(negated_if(test.negated, self.mark(rows)?))
                }
                other => Any::of(other)?.map(|test| self.any(&test)).transpose()?,
            };
            Ok(replacement.map_or(Transformed::no(part), Transformed::yes))
        });
        Ok(replaced?.data)
    }

    /// Applies one conjunct of a WHERE, as a semi or anti join if it can. Returns what is left of
    /// it to filter by.
    pub fn restrict(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let (test, is_negated) = match condition {
            Expr::Not(test) => (*test, true),
            test => (test, false),
        };
        let kind = |is_anti: bool| {
            if is_anti {
                JoinType::LeftAnti
            } else {
                JoinType::LeftSemi
            }
        };
        let test = test
            .map_children(|operand| self.replace(operand).map(Transformed::yes))?
            .data;
        if let Expr::Exists(exists) = &test {
            let rows = self.exists_rows(&exists.subquery.subquery)?;
            self.join(rows, kind(exists.negated != is_negated))?;
            return Ok(None);
        }
        if let Some(any) = Any::of(&test)? {
            let is_anti = any.is_negated != is_negated;
            let matches = self.matches(&any)?;
            self.join(matches, kind(is_anti))?;
            return if is_anti {
                Ok(self.is_unknown(&any)?.map(not))
            } else {
                Ok(None)
            };
        }
        Ok(Some(negated_if(is_negated, self.replace(test)?)))
    }

    /// Evaluates `subquery` for every value of `columns`, which must be all the columns of these
    /// rows that it references.
    pub fn dependent_join(&mut self, subquery: &LogicalPlan, columns: &[Column]) -> Result<Keyed> {
        if repeatable::is_volatile(subquery)? {
            return plan_err!(
                "this correlated subquery runs once for all outer rows with the same values, so \
                 it cannot call a volatile function such as random() or uuid(); call that in the \
                 outer query"
            );
        }
        repeatable::check(&self.source, columns)?;
        if !self.is_repeatable {
            self.rows = repeatable::break_ties(self.names, self.rows.clone())?;
            self.source = repeatable::break_ties(self.names, self.source.clone())?;
            self.is_repeatable = true;
        }
        let domain = Domain {
            names: self.names,
            source: &self.source,
            columns,
        };
        domain.push_into(subquery)
    }

    fn correlated_columns(&self, subquery: &LogicalPlan) -> Vec<Column> {
        correlated_columns(subquery, self.source.schema())
    }

    /// Joins `subquery` to the rows, and returns its value.
    fn join(&mut self, subquery: Unnested, kind: JoinType) -> Result<Expr> {
        self.rows = build::join(self.rows.clone(), subquery.rows, kind, subquery.conditions)?;
        check_size(&self.rows)?;
        Ok(subquery.value)
    }

    /// Adds a mark join, and returns the column that says whether a row has a match in `subquery`.
    fn mark(&mut self, subquery: Unnested) -> Result<Expr> {
        self.join(subquery, JoinType::LeftMark)?;
        let mark = self.rows.schema().columns().pop();
        mark.map(Expr::Column)
            .ok_or_else(|| internal_datafusion_err!("a mark join has no mark"))
    }

    /// Unnests a subquery of any shape. `value` is an expression over the subquery's columns.
    fn unnested(&mut self, subquery: &LogicalPlan, value: Expr) -> Result<Unnested> {
        let columns = self.correlated_columns(subquery);
        let Keyed { plan, keys } = if columns.is_empty() {
            Keyed {
                plan: subquery.clone(),
                keys: Vec::new(),
            }
        } else {
            self.dependent_join(subquery, &columns)?
        };
        let (rows, exported) = self
            .names
            .export(plan, [vec![value], exprs(&keys)].concat())?;
        let conditions = not_distinct(&columns, &exported[1..]);
        Ok(Unnested {
            rows,
            conditions,
            value: Expr::Column(exported[0].clone()),
        })
    }

    /// Unnests the subquery of an EXISTS, whose columns do not matter.
    fn exists_rows(&mut self, subquery: &LogicalPlan) -> Result<Unnested> {
        if self.correlated_columns(subquery).is_empty() {
            return self.unnested(&limited(subquery, 1)?, lit(true));
        }
        match pull_up::unnest_filter(self.names, subquery, Some(&lit(true)), self.source.schema())?
        {
            Some(rows) => Ok(rows),
            None => self.unnested(subquery, lit(true)),
        }
    }

    /// Unnests the subquery of an ANY, which has one column.
    fn members(&mut self, subquery: &LogicalPlan) -> Result<Unnested> {
        match pull_up::unnest_filter(self.names, subquery, None, self.source.schema())? {
            Some(rows) => Ok(rows),
            None => self.unnested(subquery, first_column(subquery)?),
        }
    }

    /// The members for which the comparison is true.
    fn matches(&mut self, test: &Any<'_>) -> Result<Unnested> {
        let mut members = self.members(test.subquery)?;
        members.conditions.insert(
            0,
            binary_expr(test.operand.clone(), test.op, members.value.clone()),
        );
        Ok(members)
    }

    /// An expression for whether the comparison with some member is NULL. `None` if it never is.
    fn is_unknown(&mut self, test: &Any<'_>) -> Result<Option<Expr>> {
        let member = first_column(test.subquery)?;
        // The nullability of an outer reference was recorded before the subqueries of its own query
        // became joins, so it cannot be trusted.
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
            members
                .conditions
                .push(is_null.or(members.value.clone().is_null()));
            return self.mark(members).map(Some);
        }
        // Without correlation two counts answer for all rows, where a join would compare each row
        // with every member.
        let (rows, counts) = self.aggregate_pair(
            test.subquery.clone(),
            &[],
            [count(lit(1_i64)), count(member)],
        )?;
        let all = Expr::Column(counts[0].clone());
        let known = Expr::Column(counts[1].clone());
        let value = all.clone().gt(known).or(is_null.and(all.gt(lit(0_i64))));
        let counted = Unnested {
            rows,
            conditions: Vec::new(),
            value,
        };
        self.join(counted, JoinType::Left).map(Some)
    }

    fn any(&mut self, test: &Any<'_>) -> Result<Expr> {
        let matches = self.matches(test)?;
        let mut answer = self.mark(matches)?;
        if let Some(is_unknown) = self.is_unknown(test)? {
            answer = answer.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
        }
        Ok(negated_if(test.is_negated, answer))
    }

    /// Computes two aggregates for each value of `keys`. The columns that it returns are the two
    /// results, and then the keys.
    fn aggregate_pair(
        &self,
        input: LogicalPlan,
        keys: &[Column],
        calls: [Expr; 2],
    ) -> Result<(LogicalPlan, Vec<Column>)> {
        let mut named_calls = Vec::new();
        let results = calls.map(|call| self.names.add(&mut named_calls, "total", call));
        self.names.export(
            aggregate(input, exprs(keys), named_calls)?,
            [exprs(&results), exprs(keys)].concat(),
        )
    }

    /// Joins a scalar subquery to the rows, and returns its value.
    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let columns = self.correlated_columns(subquery);
        let value = first_column(subquery)?;
        let first_and_count = [first_value(value.clone(), Vec::new()), count(lit(1_i64))];
        let grouped = if columns.is_empty() {
            None
        } else {
            pull_up::unnest_aggregate(self.names, subquery, self.source.schema())?
        };
        let unnested = if let Some(grouped) = grouped {
            grouped
        } else if has_one_row_at_most(subquery) {
            self.unnested(subquery, value)?
        } else if columns.is_empty() {
            // The row count is checked before the join, so that the value is a plain column by
            // which a table can be looked up.
            let (rows, results) =
                self.aggregate_pair(limited(subquery, 2)?, &[], first_and_count)?;
            self.unnested(&rows, only_value(results[0].clone(), results[1].clone())?)?
        } else {
            // The row count is checked after the join, since a CASE may skip the outer rows that
            // have more than one match.
            let Keyed { plan, keys } = self.dependent_join(subquery, &columns)?;
            let (rows, results) = self.aggregate_pair(plan, &keys, first_and_count)?;
            let value = only_value(results[0].clone(), results[1].clone())?;
            Unnested {
                rows,
                conditions: not_distinct(&columns, &results[2..]),
                value,
            }
        };
        self.join(unnested, JoinType::Left)
    }
}
