//! Taking apart the syntax of a statement that writes, and building the queries that carry it out.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Delete, Expr, FromTable, Insert, ObjectName,
    Query, SelectItem, SetExpr, TableFactor, TableObject, TableWithJoins, Update,
    UpdateTableFromKind, VisitMut, VisitorMut, With,
};
use datafusion::sql::sqlparser::parser::Parser;
use withy_model::{Error, Result};

use crate::plan::Scope;
use crate::sql::dialect::Grammar;
use crate::sql::names::{binary, fold_case, last_part, new_alias, quoted};
use crate::sql::rows::members;

/// The table that a statement writes, and the rows that it joins that with.
#[derive(Clone)]
pub(super) struct Target<'a> {
    pub name: &'a ObjectName,
    /// What the statement's expressions call it.
    pub alias: String,
    pub others: Vec<TableWithJoins>,
    pub selection: Option<Expr>,
    pub returning: Option<&'a [SelectItem]>,
}

impl<'a> Target<'a> {
    pub fn of_insert(insert: &'a Insert) -> Result<Self> {
        let TableObject::TableName(name) = &insert.table else {
            return Err(Error::invalid("INSERT takes the name of a table"));
        };
        let alias = insert.table_alias.as_ref().map(|it| fold_case(&it.alias));
        Ok(Self {
            name,
            alias: alias.or_else(|| last_part(name)).unwrap_or_default(),
            others: Vec::new(),
            selection: None,
            returning: insert.returning.as_deref(),
        })
    }

    pub fn of_update(update: &'a Update) -> Result<Self> {
        let others = match &update.from {
            Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) => {
                from.clone()
            }
            None => Vec::new(),
        };
        Self::new(
            Some(&update.table),
            others,
            &update.selection,
            &update.returning,
        )
    }

    pub fn of_delete(delete: &'a Delete) -> Result<Self> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        Self::new(
            from.first(),
            delete.using.clone().unwrap_or_default(),
            &delete.selection,
            &delete.returning,
        )
    }

    fn new(
        table: Option<&'a TableWithJoins>,
        others: Vec<TableWithJoins>,
        selection: &Option<Expr>,
        returning: &'a Option<Vec<SelectItem>>,
    ) -> Result<Self> {
        let refusal = || {
            Error::invalid(
                "UPDATE and DELETE write one stored table; name others after FROM or USING",
            )
        };
        let table = table.filter(|it| it.joins.is_empty()).ok_or_else(refusal)?;
        let TableFactor::Table {
            name,
            alias,
            args: None,
            ..
        } = &table.relation
        else {
            return Err(refusal());
        };
        if alias.as_ref().is_some_and(|it| !it.columns.is_empty()) {
            return Err(Error::invalid(
                "the table that is written takes no list of columns",
            ));
        }
        let alias = alias.as_ref().map(|it| fold_case(&it.name));
        Ok(Self {
            name,
            alias: alias.or_else(|| last_part(name)).unwrap_or_default(),
            others,
            selection: selection.clone(),
            returning: returning.as_deref(),
        })
    }

    /// Selects `items` from the rows that the statement is about, with `source` in the table's place.
    pub fn select(
        &self,
        with: Option<With>,
        items: Vec<SelectItem>,
        source: &str,
    ) -> Result<Box<Query>> {
        let mut from = vec![relation(source, &self.alias)];
        from.extend(self.others.iter().cloned());
        select(with, items, from, self.selection.clone())
    }

    pub fn add_condition(&mut self, condition: Expr) {
        let both = |old| {
            binary(
                Expr::Nested(Box::new(old)),
                BinaryOperator::And,
                condition.clone(),
            )
        };
        self.selection = Some(self.selection.take().map_or(condition.clone(), both));
    }
}

pub(super) fn parse_query(text: &str) -> Result<Box<Query>> {
    let parsed = Parser::new(&Grammar)
        .try_with_sql(text)
        .and_then(|mut it| it.parse_query());
    parsed.map_err(|cause| Error::internal(cause.to_string()))
}

pub(super) fn select(
    with: Option<With>,
    items: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    selection: Option<Expr>,
) -> Result<Box<Query>> {
    let mut query = parse_query("SELECT 1")?;
    query.with = with;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = items;
        select.from = from;
        select.selection = selection;
    }
    Ok(query)
}

pub(super) fn relation(name: &str, alias: &str) -> TableWithJoins {
    let relation = TableFactor::Table {
        name: quoted(name).into(),
        alias: Some(new_alias(alias)),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    };
    TableWithJoins {
        relation,
        joins: Vec::new(),
    }
}

/// The items of a select list, under names that no column has.
pub(super) fn numbered(exprs: impl IntoIterator<Item = Expr>) -> Vec<SelectItem> {
    let item = |(number, expr)| SelectItem::ExprWithAlias {
        expr,
        alias: quoted(&format!("item {number}")),
    };
    exprs.into_iter().enumerate().map(item).collect()
}

/// The name of a column that is written.
pub(super) fn column_name(name: &ObjectName) -> Result<String> {
    let qualified = || {
        Error::invalid(format!(
            "{name} is written, so it takes no table's name before it"
        ))
    };
    last_part(name)
        .filter(|_| name.0.len() == 1)
        .ok_or_else(qualified)
}

/// Each column of a SET with its value.
pub(super) fn assigned(assignments: &[Assignment]) -> Result<Vec<(String, &Expr)>> {
    let mut pairs = Vec::new();
    for Assignment { target, value } in assignments {
        match target {
            AssignmentTarget::ColumnName(name) => pairs.push((column_name(name)?, value)),
            AssignmentTarget::Tuple(names) => {
                let values = members(value).filter(|it| it.len() == names.len());
                let values = values.ok_or_else(|| {
                    Error::invalid(
                        "SET (a, b) takes a list of as many values, and no query; use FROM",
                    )
                })?;
                for (name, value) in names.iter().zip(values) {
                    pairs.push((column_name(name)?, value));
                }
            }
        }
    }
    Ok(pairs)
}

/// Calls `visit` on each part of an expression that is in no subquery, innermost first.
pub(super) fn visit_own(expr: &mut Expr, visit: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    let outcome = expr.visit(&mut Own { visit, depth: 0 });
    outcome.break_value().map_or(Ok(()), Err)
}

struct Own<F> {
    visit: F,
    depth: usize,
}

impl<F: FnMut(&mut Expr) -> Result<()>> VisitorMut for Own<F> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if self.depth > 0 {
            return Continue(());
        }
        (self.visit)(expr).map_or_else(Break, Continue)
    }
}

/// Refuses a function that would make the expression depend on other rows than its own, or give several.
pub(super) fn check_row_wise(expr: &mut Expr, scope: &Scope, clause: &str) -> Result<()> {
    visit_own(expr, |part| {
        let Expr::Function(call) = part else {
            return Ok(());
        };
        let name = last_part(&call.name).unwrap_or_default();
        if call.over.is_some()
            || name == "unnest"
            || scope
                .context
                .state
                .aggregate_functions()
                .contains_key(&name)
        {
            return Err(Error::invalid(format!(
                "{clause} cannot call {name}, which works on several rows; use a subquery"
            )));
        }
        Ok(())
    })
}
