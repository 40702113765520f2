//! The `Join` call: builds the logical plan for a request to join two tables or views.

use std::sync::Arc;

use datafusion::common::{JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use withy_model::{Column, Comparison, Error, Filter, Reason, Result, Table, Type, limits};
use withy_node::handle::TableRights;
use withy_proto::decode_all;
use withy_proto::v1::{JoinRequest, join_request};

use super::request::decode_strategy;
use crate::context::QueryContext;
use crate::errors::from_datafusion;
use crate::plan::{Provider, Query, Scope};
use crate::sql;
use crate::types::scalar_of;

/// The aliases of the two tables in the plan. A request may use them too.
const SIDES: [&str; 2] = ["left", "right"];

/// The left table and the right. A view stands here as a table with its columns.
struct Tables([Arc<Table>; 2]);

/// A column of one of the two tables.
#[derive(Clone, Copy)]
struct SideColumn<'a> {
    side: usize,
    column: &'a Column,
}

impl SideColumn<'_> {
    fn expr(self) -> Expr {
        Expr::Column(datafusion::common::Column::new(
            Some(SIDES[self.side]),
            self.column.name.to_lowercase(),
        ))
    }
}

impl Tables {
    fn column(&self, side: usize, name: &str) -> Option<SideColumn<'_>> {
        self.0[side].position(name).ok().map(|position| SideColumn {
            side,
            column: &self.0[side].columns()[position],
        })
    }

    /// What the result calls a column: its name, with its table in front if both sides have that
    /// name.
    fn label(&self, named: SideColumn<'_>) -> String {
        let table = if self.0[0].name() == self.0[1].name() {
            SIDES[named.side]
        } else {
            self.0[named.side].name()
        };
        let name = &named.column.name;
        self.column(1 - named.side, name)
            .map_or(name.clone(), |_| format!("{table}.{name}"))
    }

    /// The column of one of `sides` that has this name, alone or qualified by its table or its
    /// side.
    fn find(&self, name: &str, sides: &[usize]) -> Result<SideColumn<'_>> {
        let qualified = |&side: &usize| {
            let is_table = |table: &str| {
                [SIDES[side], self.0[side].name()]
                    .iter()
                    .any(|it| it.to_lowercase() == table.to_lowercase())
            };
            name.match_indices('.')
                .filter(|(dot, _)| is_table(&name[..*dot]))
                .find_map(|(dot, _)| self.column(side, &name[dot + 1..]))
        };
        let mut found: Vec<_> = sides
            .iter()
            .filter_map(|&side| self.column(side, name))
            .collect();
        if found.is_empty() {
            found = sides.iter().filter_map(qualified).collect();
        }
        match found[..] {
            [only] => Ok(only),
            [one, other] => Err(Error::invalid(format!(
                "both sides have {name}; name {} or {}",
                self.label(one),
                self.label(other)
            ))),
            _ => {
                let tables = sides
                    .iter()
                    .map(|&side| self.0[side].name())
                    .collect::<Vec<_>>()
                    .join(" or ");
                Err(Error::new(
                    Reason::ColumnNotFound,
                    format!("there is no column {name} in {tables}"),
                ))
            }
        }
    }

    /// The equality of two columns, if their types can be compared.
    fn key(&self, key: &join_request::Key) -> Result<Expr> {
        let left = self.find(&key.left, &[0])?;
        let right = self.find(&key.right, &[1])?;
        let kind = |ty: Type| match ty {
            Type::Float | Type::Decimal { .. } => Type::Int,
            Type::Uuid | Type::Json => Type::Text,
            Type::Date => Type::Timestamp,
            other => other,
        };
        let one = left.column.ty;
        let other = right.column.ty;
        if kind(one) != kind(other) {
            let left = self.label(left);
            let right = self.label(right);
            return Err(Error::invalid(format!(
                "{left} is {one} and {right} is {other}, so they cannot be joined; SQL can cast one"
            )));
        }
        Ok(left.expr().eq(right.expr()))
    }

    /// The side that a filter is on, and its condition.
    fn condition(&self, filter: Filter) -> Result<(usize, Expr)> {
        let named = self.find(&filter.column, &[0, 1])?;
        let filter = named.column.normalize(filter)?;
        // Binding the filter refuses whatever a scan with it would refuse.
        self.0[named.side].bind(vec![Filter {
            column: named.column.name.clone(),
            ..filter.clone()
        }])?;
        let value = || {
            scalar_of(&filter.value, named.column.ty)
                .map(lit)
                .map_err(from_datafusion)
        };
        let condition = match filter.comparison {
            Comparison::Equal => named.expr().eq(value()?),
            Comparison::NotEqual => named.expr().not_eq(value()?),
            Comparison::Less => named.expr().lt(value()?),
            Comparison::LessOrEqual => named.expr().lt_eq(value()?),
            Comparison::Greater => named.expr().gt(value()?),
            Comparison::GreaterOrEqual => named.expr().gt_eq(value()?),
            Comparison::IsNull => named.expr().is_null(),
            Comparison::IsNotNull => named.expr().is_not_null(),
        };
        Ok((named.side, condition))
    }

    /// The columns in `names`. If there are none, all columns of `sides` but `_id` and `_expires`.
    fn outputs(&self, names: &[String], sides: &[usize]) -> Result<Vec<Expr>> {
        let all = |&side: &usize| {
            self.0[side]
                .spec()
                .columns
                .iter()
                .map(move |column| SideColumn { side, column })
        };
        let mut outputs = Vec::new();
        let mut labels = Vec::new();
        let mut chosen = names
            .iter()
            .map(|name| self.find(name, sides))
            .collect::<Result<Vec<_>>>()?;
        if chosen.is_empty() {
            chosen = sides.iter().flat_map(all).collect();
        }
        for named in chosen {
            let label = self.label(named);
            if labels.contains(&label) {
                return Err(Error::invalid(format!("the column {label} is named twice")));
            }
            outputs.push(named.expr().alias(&label));
            labels.push(label);
        }
        Ok(outputs)
    }
}

pub(super) async fn query(
    context: &Arc<QueryContext>,
    request: JoinRequest,
    rights: &TableRights,
) -> Result<Query> {
    let scope = Scope::new(context, decode_strategy(request.strategy)?, rights).await?;
    let mut query = plan(scope, request.clone()).await?;
    query.replan = Some(Box::new(move |scope| {
        Box::pin(plan(scope, request.clone()))
    }));
    Ok(query)
}

async fn plan(scope: Scope, request: JoinRequest) -> Result<Query> {
    let join_type = match join_request::Type::try_from(request.r#type) {
        Ok(join_request::Type::Inner) => JoinType::Inner,
        Ok(join_request::Type::Left) => JoinType::Left,
        Ok(join_request::Type::Right) => JoinType::Right,
        Ok(join_request::Type::Full) => JoinType::Full,
        Ok(join_request::Type::Semi) => JoinType::LeftSemi,
        Ok(join_request::Type::Anti) => JoinType::LeftAnti,
        Err(_) => return Err(Error::invalid("this release lacks that type of join")),
    };
    if request.on.is_empty() {
        return Err(Error::invalid(
            "a join needs at least one pair of columns to be equal",
        ));
    }
    if request.on.len() + request.filters.len() > limits::SQL_DEPTH {
        return Err(Error::limit(format!(
            "the join is over the limit of {} keys and filters",
            limits::SQL_DEPTH
        )));
    }
    let names = [request.left.as_str(), &request.right];
    let views = names.map(|name| scope.snapshot.view(name));
    let [left, right] = [0, 1].map(|side| match &views[side] {
        Some(view) => view.as_table().map(Arc::new),
        None => scope.table(names[side]),
    });
    let tables = Tables([left?, right?]);
    let returns_right = !matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti);
    let mut on = request
        .on
        .iter()
        .map(|key| tables.key(key))
        .collect::<Result<Vec<_>>>()?;
    let mut after = Vec::new();
    for filter in decode_all::<_, Filter>(request.filters)? {
        let (side, condition) = tables.condition(filter)?;
        // A semi or anti join returns no right columns to filter afterwards.
        if side == 1 && !returns_right {
            on.push(condition);
        } else {
            after.push(condition);
        }
    }
    let outputs = tables.outputs(&request.columns, if returns_right { &[0, 1] } else { &[0] })?;
    let state = sql::session_state(&scope).map_err(from_datafusion)?;
    let (of_views, reused) = match views {
        [None, None] => Default::default(),
        _ => sql::plan_pair(&scope, &state, [0, 1].map(|side| tables.0[side].name())).await?,
    };
    let build = || -> datafusion::error::Result<LogicalPlan> {
        let [left, right] = [0, 1].map(|side| {
            if let Some(plan) = of_views.get(side).filter(|_| views[side].is_some()) {
                return Ok(LogicalPlanBuilder::from(plan.clone()));
            }
            let source = provider_as_source(Arc::new(Provider::new(
                scope.clone(),
                tables.0[side].clone(),
                tables.0[side].named().collect(),
                sql::translate,
            )));
            LogicalPlanBuilder::scan(TableReference::bare(SIDES[side]), source, None)
        });
        let joined = after.into_iter().try_fold(
            left?.join_on(right?.build()?, join_type, on)?,
            LogicalPlanBuilder::filter,
        )?;
        let mut plan = joined.project(outputs)?;
        if let Some(limit) = request.limit {
            plan = plan.limit(0, Some(limit.min(i64::MAX as u64) as usize))?;
        }
        if request.count_only {
            plan = plan.aggregate(Vec::<Expr>::new(), [count(lit(1)).alias("count")])?;
        }
        plan.build()
    };
    let plan = build().map_err(from_datafusion)?;
    sql::optimize(scope, state, plan, &reused)
}
