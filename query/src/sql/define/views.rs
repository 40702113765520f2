//! CREATE VIEW and DROP VIEW. A view's query is planned once here, to check it and to learn what it needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, CreateTableOptions, CreateView, ObjectName};
use withy_model::{Column, Error, ID_COLUMN, RequestId, Result, View, ViewField, ViewSource};

use super::tables::table_name;
use crate::errors::from_datafusion;
use crate::plan::Scope;
use crate::sql::clauses::refuse;
use crate::sql::names::{Bound, UNUSED};
use crate::sql::query::{bound_outline, check_readable, plan_query};
use crate::sql::statement::Request;
use crate::sql::{text, write};
use crate::types::type_of;

/// Whether its ORDER BY chooses no rows, and so would be ignored.
fn has_idle_order(query: &ast::Query) -> bool {
    match &*query.body {
        _ if query.limit_clause.is_some() => false,
        ast::SetExpr::Select(select) if matches!(select.distinct, Some(ast::Distinct::On(_))) => {
            false
        }
        ast::SetExpr::Query(inner) if query.order_by.is_none() => has_idle_order(inner),
        _ => query.order_by.is_some(),
    }
}

fn check_form(create: &CreateView, request: &Request) -> Result<()> {
    let CreateView {
        or_alter,
        or_replace: _,
        materialized,
        secure,
        name: _,
        name_before_not_exists: _,
        columns,
        query,
        options,
        cluster_by,
        comment,
        with_no_schema_binding,
        if_not_exists,
        temporary,
        copy_grants,
        to,
        params,
    } = create;
    let has_options = *or_alter
        || *secure
        || *with_no_schema_binding
        || *copy_grants
        || *options != CreateTableOptions::None
        || !cluster_by.is_empty()
        || comment.is_some()
        || to.is_some()
        || params.is_some()
        || columns
            .iter()
            .any(|it| it.data_type.is_some() || it.options.is_some());
    refuse(&[
        (
            *materialized,
            "a view cannot be MATERIALIZED; use CREATE TABLE .. AS",
        ),
        (
            *temporary,
            "TEMPORARY is not supported; a view lasts until it is dropped",
        ),
        (
            *if_not_exists,
            "a view takes no IF NOT EXISTS; use CREATE OR REPLACE VIEW",
        ),
        (
            has_options,
            "a view has a name, names for its columns and a query, and no options",
        ),
        (!request.parameters.is_empty(), "a view takes no parameters"),
        (write::has_locks(query), "a view cannot have FOR UPDATE"),
        (
            has_idle_order(query),
            "a view keeps no order, so ORDER BY is not supported there without LIMIT; put it in the queries that read the view",
        ),
    ])
}

pub(super) async fn create(mut scope: Scope, create: &CreateView, request: &Request) -> Result<()> {
    check_form(create, request)?;
    // The hidden columns come and go with a table's shape, so no view can have one.
    let mut spellings = HashMap::clone(&scope.spellings);
    spellings.remove(ID_COLUMN);
    scope.spellings = Arc::new(spellings);
    scope.names_expiry = false;

    let (plan, bound) = bound_outline(&scope, create.query.clone()).await?;
    let given: Vec<_> = create
        .columns
        .iter()
        .map(|it| it.name.value.clone())
        .collect();
    let query = plan_query(scope.clone(), ast::Statement::Query(create.query.clone())).await?;
    let mut view = View {
        name: table_name(&create.name)?,
        query: text::defining_query(&request.text)?.to_owned(),
        columns: result_columns(&query.schema, &bound, given)?,
        sources: sources(&scope, &bound, Some(&plan))?,
        functions: Vec::from_iter(scope.functions().called_in(&plan)),
        files: None,
    };
    // The plan lacks what an unused table of WITH names.
    if check_readable(&scope, &view).await.is_err() {
        view.sources = sources(&scope, &bound, None)?;
        let checked = check_readable(&scope, &view).await;
        checked.map_err(|error| {
            error.context("a view cannot rely on a table's key, which may change")
        })?;
    }
    scope
        .context
        .node
        .definitions()
        .create_view(view, create.or_replace, request.id)
        .await
}

/// The columns of a query's result, of which the first get the names `given`.
pub(super) fn result_columns(
    schema: &datafusion::arrow::datatypes::Schema,
    bound: &Bound,
    given: Vec<String>,
) -> Result<Vec<Column>> {
    if given.len() > schema.fields().len() {
        return Err(Error::invalid(
            "there are more names than the query has columns",
        ));
    }
    // A result tells two columns of one name apart by names that nobody would want to keep.
    let own_names = bound.names.iter().flatten().skip(given.len()).cloned();
    let mut taken = HashSet::new();
    if let Some(twice) = given
        .iter()
        .map(|it| it.to_lowercase())
        .chain(own_names)
        .find(|it| !taken.insert(it.clone()))
    {
        return Err(Error::invalid(format!(
            "two columns are named {twice}; give one another name with AS"
        )));
    }
    let mut given = given.into_iter();
    let fields = schema.fields().iter();
    Ok(fields
        .map(|it| {
            Column::new(
                given.next().unwrap_or_else(|| it.name().clone()),
                type_of(it),
            )
        })
        .collect())
}

/// Each column that a plan names, with its qualifier.
fn named_columns(plan: &LogicalPlan) -> Result<HashSet<(String, String)>> {
    let mut named = HashSet::new();
    let mut note = |expr: &Expr| {
        if matches!(expr, Expr::Alias(alias) if alias.name.starts_with(UNUSED)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
            let qualifier = column.relation.as_ref().map_or("", |it| it.table());
            named.insert((qualifier.to_owned(), column.name.clone()));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let walked = plan
        .apply_with_subqueries(|operator| operator.apply_expressions(|expr| expr.apply(&mut note)));
    walked.map_err(from_datafusion)?;
    Ok(named)
}

/// With the columns that `plan` names, or with no plan all of them.
fn sources(scope: &Scope, bound: &Bound, plan: Option<&LogicalPlan>) -> Result<Vec<ViewSource>> {
    let named = plan.map(named_columns).transpose()?;
    let mut qualifiers = BTreeMap::<&str, Vec<_>>::new();
    for used in &bound.uses {
        qualifiers
            .entry(&used.name)
            .or_default()
            .push(used.qualifier.clone());
    }
    let mut sources = Vec::new();
    for (alias, qualifiers) in qualifiers {
        let (name, columns) = match scope.snapshot.view(alias) {
            Some(view) => (view.name, view.columns),
            None => {
                let table = scope.table(alias)?;
                (table.name().to_owned(), table.spec().columns.clone())
            }
        };
        let fields = columns.into_iter().map(|column| ViewField {
            alias: column.name.to_lowercase(),
            column: column.name,
        });
        let is_used = |field: &ViewField| {
            let Some(named) = &named else { return true };
            let names_it =
                |qualifier: &String| named.contains(&(qualifier.clone(), field.alias.clone()));
            qualifiers.iter().any(|it| it.as_ref().is_none_or(names_it))
        };
        sources.push(ViewSource {
            alias: alias.to_owned(),
            name,
            fields: fields.filter(is_used).collect(),
        });
    }
    Ok(sources)
}

pub(super) async fn drop(
    scope: &Scope,
    names: &[ObjectName],
    if_exists: bool,
    id: Option<RequestId>,
) -> Result<()> {
    let names = names.iter().map(table_name).collect::<Result<Vec<_>>>()?;
    scope
        .context
        .node
        .definitions()
        .drop_views(&names, if_exists, id)
        .await
}
