//! Builders for logical operators, whose columns keep the names that the operators above them use.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, Filter, Join, JoinConstraint, JoinType, LogicalPlan,
    Operator, Projection, SortExpr, SubqueryAlias, Window, binary_expr, lit, when,
};
use withy_model::Error;

use crate::errors::to_datafusion;
use crate::plan::MOST_OPERATORS;
use crate::values::as_written;

/// Unnesting copies parts of the plan, and those of nested subqueries again at each level.
const MOST_UNNESTED_OPERATORS: usize = 2 * MOST_OPERATORS;

/// Generates column and table names that nothing else in the plan has.
#[derive(Default)]
pub(super) struct NameGenerator {
    issued: Cell<usize>,
}

impl NameGenerator {
    pub fn fresh(&self, prefix: &str) -> Column {
        self.issued.set(self.issued.get() + 1);
        Column::new_unqualified(format!("__{prefix}_{}", self.issued.get()))
    }

    /// Appends `expr` to `items` under a fresh name, and returns that column.
    pub fn add(&self, items: &mut Vec<Expr>, prefix: &str, expr: Expr) -> Column {
        let column = self.fresh(prefix);
        items.push(named(expr, &column));
        column
    }

    /// Projects `input` to `exprs` under fresh names, so that the result can be joined with any
    /// other plan. Returns the new columns too.
    pub fn export(
        &self,
        input: LogicalPlan,
        exprs: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Column>)> {
        let items = exprs
            .into_iter()
            .map(|expr| named(expr, &self.fresh("column")))
            .collect();
        let table = TableReference::bare(self.fresh("subquery").name);
        let alias = SubqueryAlias::try_new(Arc::new(project(input, items)?), table)?;
        let columns = alias.schema.columns();
        Ok((LogicalPlan::SubqueryAlias(alias), columns))
    }

    /// Numbers the rows of each partition from 1, and returns that column too.
    pub fn number_rows(
        &self,
        input: LogicalPlan,
        partition: &[Column],
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let mut call = row_number().partition_by(exprs(partition));
        if !order.is_empty() {
            call = call.order_by(order);
        }
        let number = self.fresh("number");
        let plan = window(input, vec![named(call.build()?, &number)])?;
        Ok((plan, Expr::Column(number)))
    }
}

/// The columns of `schema`, without the internal grouping id, which DataFusion's analyzer may
/// remove.
pub(super) fn columns(schema: &DFSchema) -> Vec<Column> {
    schema
        .columns()
        .into_iter()
        .filter(|column| column.name != Aggregate::INTERNAL_GROUPING_ID)
        .collect()
}

pub(super) fn exprs(columns: &[Column]) -> Vec<Expr> {
    columns.iter().cloned().map(Expr::Column).collect()
}

pub(super) fn named(expr: Expr, name: &Column) -> Expr {
    expr.unalias()
        .alias_qualified(name.relation.clone(), name.name.clone())
}

/// Rewrites each expression of an operator, and keeps the name of its output column.
pub(super) fn map_preserving_names(
    items: &[Expr],
    mut change: impl FnMut(Expr) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let mut change_one = |item: Expr| -> Result<Transformed<Expr>> {
        let name = NamePreserver::new_for_projection().save(&item);
        Ok(Transformed::yes(name.restore(change(item)?)))
    };
    let mut changed = Vec::new();
    for item in items.iter().cloned() {
        // Each member of a grouping set is a column.
        let is_set = matches!(item, Expr::GroupingSet(_));
        let item = if is_set {
            item.map_children(&mut change_one)?
        } else {
            change_one(item)?
        };
        changed.push(item.data);
    }
    Ok(changed)
}

pub(super) fn project(input: LogicalPlan, items: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(items, Arc::new(input)).map(LogicalPlan::Projection)
}

pub(super) fn filter(
    input: LogicalPlan,
    conditions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn aggregate(
    input: LogicalPlan,
    groups: Vec<Expr>,
    calls: Vec<Expr>,
) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), groups, calls).map(LogicalPlan::Aggregate)
}

pub(super) fn window(input: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Window::try_new(calls, Arc::new(input)).map(LogicalPlan::Window)
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let no_keys = JoinKeys {
        pairs: Vec::new(),
        nulls: NullEquality::NullEqualsNothing,
    };
    join_by(left, right, kind, no_keys, conditions)
}

/// The equijoin keys of a join, which come from USING, INTERSECT or EXCEPT.
pub(super) struct JoinKeys {
    pairs: Vec<(Expr, Expr)>,
    nulls: NullEquality,
}

impl JoinKeys {
    pub fn of(join: &Join) -> Self {
        Self {
            pairs: join.on.clone(),
            nulls: join.null_equality,
        }
    }
}

pub(super) fn join_by(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    keys: JoinKeys,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    // Only an inner join may have no condition at all.
    let needs_one = kind != JoinType::Inner && keys.pairs.is_empty();
    let filter = conjunction(conditions).or_else(|| needs_one.then(|| lit(true)));
    Join::try_new(
        Arc::new(left),
        Arc::new(right),
        keys.pairs,
        filter,
        kind,
        JoinConstraint::On,
        keys.nulls,
        false,
    )
    .map(LogicalPlan::Join)
}

/// The conditions `column IS NOT DISTINCT FROM partner`, pair by pair.
pub(super) fn not_distinct(columns: &[Column], partners: &[Column]) -> Vec<Expr> {
    let pairs = exprs(columns).into_iter().zip(exprs(partners));
    pairs
        .map(|(column, partner)| {
            binary_expr(
                as_written(column),
                Operator::IsNotDistinctFrom,
                as_written(partner),
            )
        })
        .collect()
}

/// The value of the aggregate `call`, whose column is `found`, after a left join that may have
/// found no group.
///
/// Over no rows most aggregates are NULL, but a count is 0. Forgetting that is the "count bug".
pub(super) fn or_empty_group_value(call: &Expr, found: Column) -> Result<Expr> {
    let found = Expr::Column(found);
    match empty_group_value(call) {
        Some(value) => when(found.clone().is_null(), lit(value)).otherwise(found),
        None => Ok(found),
    }
}

/// The value of the aggregate `call` over no rows, or `None` if that is NULL.
pub(super) fn empty_group_value(call: &Expr) -> Option<ScalarValue> {
    match call {
        Expr::Alias(alias) => empty_group_value(&alias.expr),
        // The only group that has no rows is that of the empty grouping set. It leaves out every
        // argument, so all their bits are set.
        Expr::AggregateFunction(call) if call.func.name() == "grouping" => {
            let mask = i32::MAX >> 31_usize.saturating_sub(call.params.args.len());
            Some(ScalarValue::Int32(Some(mask)))
        }
        Expr::AggregateFunction(call) => call
            .func
            .default_value(&DataType::Int64)
            .ok()
            .filter(|it| !it.is_null()),
        _ => None,
    }
}

/// Fails if unnesting has made the plan too large.
pub(super) fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut operators = 0;
    plan.apply(|_| {
        operators += 1;
        if operators > MOST_UNNESTED_OPERATORS {
            let message = format!(
                "with its subqueries made into joins, the statement is over \
                 {MOST_UNNESTED_OPERATORS} operators"
            );
            return Err(to_datafusion(Error::limit(message)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
