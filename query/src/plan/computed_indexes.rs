//! Matching a scan's filters with an index that is on expressions, or is partial.
//!
//! The index's SQL is planned as the filters were, and the two are compared as trees.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column as Name, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator, lit};
use withy_model::{Column, Index, Table, Type, Value};

use super::conditions::{bounds, comparison, is_column, key_constraint, listed};
use super::logical::Coercion;
use crate::exec::KeyConstraint;
use crate::types::scalar_of;

/// Plans the text of an expression on the columns of a schema, and does not coerce it.
pub(crate) type Translate = fn(&str, &SessionState, &DFSchema) -> Result<Expr>;

/// The most values of an IN that are each tried on an index's condition.
const MOST_TRIED: usize = 64;

pub(super) struct Matcher<'a> {
    pub table: &'a Table,
    pub state: &'a SessionState,
    pub schema: DFSchema,
    pub translate: Translate,
}

impl Matcher<'_> {
    fn plan(&self, text: &str) -> Result<Expr> {
        let expr = (self.translate)(text, self.state, &self.schema)?;
        Coercion::new(self.state)
            .expr(expr, &self.schema)
            .map(unnormalize_col)
    }

    /// What `filters` allow of the index's term. `None` if the index may lack a row that passes them.
    pub fn constraint(&self, index: &Index, filters: &[Expr]) -> Option<KeyConstraint> {
        if let Some(condition) = &index.spec().condition {
            let condition = self.plan(condition).ok()?;
            let known: Vec<_> = filters.iter().flat_map(split_conjunction).collect();
            split_conjunction(&condition)
                .into_iter()
                .all(|it| self.follows(it, &known))
                .then_some(())?;
        }
        let mut filters = filters.to_vec();
        let mut term = index.term().to_vec();
        for (place, _) in index.positions().enumerate().filter(|it| it.1.is_none()) {
            let expression = self.plan(&term[place].name).ok()?;
            // No column's name has a control character.
            term[place].name = format!("\t{place}");
            let named = |part: Expr| {
                let is_it = part == expression;
                Ok(if is_it {
                    Transformed::yes(Expr::Column(Name::from_name(&term[place].name)))
                } else {
                    Transformed::no(part)
                })
            };
            for filter in &mut filters {
                *filter = std::mem::take(filter).transform_down(named).ok()?.data;
            }
        }
        Some(key_constraint(&term, &filters))
    }

    /// Whether `goal` is sure to be true of each row of which all of `known` are.
    fn follows(&self, goal: &Expr, known: &[&Expr]) -> bool {
        if known.contains(&goal) {
            return true;
        }
        if let Expr::BinaryExpr(either) = goal
            && either.op == Operator::Or
            && [&either.left, &either.right]
                .iter()
                .any(|it| self.follows(it, known))
        {
            return true;
        }
        let names = Vec::from_iter(goal.column_refs());
        let [name] = names[..] else { return false };
        let Ok(position) = self.table.position(&name.name) else {
            return false;
        };
        let column = &self.table.columns()[position];
        // Equal floats and equal JSON may differ in their text, and a uuid may be compared with any.
        let is_exact = !matches!(column.ty, Type::Float | Type::Json);
        is_exact
            && known.iter().any(|fact| {
                self.holds_for_listed(goal, fact, column) || is_within(goal, fact, column)
            })
    }

    fn holds_for_listed(&self, goal: &Expr, fact: &Expr, column: &Column) -> bool {
        let holds = |value: &Value| -> Result<ScalarValue> {
            let value = lit(scalar_of(value, column.ty)?);
            let given = |part: Expr| {
                Ok(if part.try_as_col().is_some() {
                    Transformed::yes(value.clone())
                } else {
                    Transformed::no(part)
                })
            };
            Coercion::new(self.state).evaluate(goal.clone().transform_up(given)?.data)
        };
        let values = listed(fact, column).filter(|it| it.len() <= MOST_TRIED);
        values.is_some_and(|values| {
            values
                .iter()
                .all(|it| matches!(holds(it), Ok(ScalarValue::Boolean(Some(true)))))
        })
    }
}

/// Whether the range of values that `fact` allows lies within that of `goal`, which is a bound or IS NOT NULL.
fn is_within(goal: &Expr, fact: &Expr, column: &Column) -> bool {
    let Some((from, to)) = bounds(fact, column) else {
        return false;
    };
    match (
        goal,
        comparison(goal, column).and_then(|_| bounds(goal, column)),
    ) {
        (Expr::IsNotNull(operand), _) => is_column(operand, column),
        (_, Some((Some(least), None))) => from
            .and_then(|it| it.compare(&least))
            .is_some_and(|it| it.is_ge()),
        (_, Some((None, Some(end)))) => to
            .and_then(|it| it.compare(&end))
            .is_some_and(|it| it.is_le()),
        _ => false,
    }
}
