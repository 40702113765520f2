//! Type coercion for columns that have several sources: those of VALUES, of set operations and of
//! recursive queries.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, NullEquality, plan_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Projection,
    RecursiveQuery, TableScan, Union, Values, Window, cast,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use withy_model::limits::DECIMAL_DIGITS;

use super::coercion::Coercion;
use crate::types::type_name;
use crate::values::{
    self, Purpose, QUOTIENT_SCALE, VALUES_EXPR, common_type, unify, with_logical_type,
};

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect()
}

/// Gives all items in each column of `rows` one type. `schemas` has the columns that each row can
/// name.
fn unify_columns(rows: &mut [Vec<Expr>], schemas: &[&DFSchema]) -> Result<()> {
    for place in 0..rows.first().map_or(0, Vec::len) {
        let cells = rows
            .iter_mut()
            .map(|row| &mut row[place])
            .zip(schemas.iter().copied());
        let mark = unify(cells.collect(), Purpose::Choosing)?;
        for (row, schema) in rows.iter_mut().zip(schemas) {
            row[place] = with_logical_type(std::mem::take(&mut row[place]), mark, schema);
        }
    }
    Ok(())
}

/// A cell of VALUES without the cast that DataFusion's planner put on it.
fn as_written(cell: Expr) -> Expr {
    match cell.unalias() {
        Expr::Cast(it) => as_written(*it.expr),
        other => other,
    }
}

/// Unwraps a cell of VALUES from the call of [`VALUES_EXPR`], which kept it apart from that cast.
pub(super) fn without_wrapper(expr: Expr) -> Expr {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == VALUES_EXPR => call.args.swap_remove(0),
        other => other,
    }
}

pub(super) fn values(coercion: &Coercion<'_>, values: Values) -> Result<LogicalPlan> {
    let none = DFSchema::empty();
    let typed = |row: Vec<Expr>| {
        row.into_iter()
            .map(|cell| coercion.expr(as_written(cell), &none))
            .collect()
    };
    let mut rows: Vec<Vec<Expr>> = values
        .values
        .into_iter()
        .map(typed)
        .collect::<Result<_>>()?;
    let schemas = vec![&none; rows.len()];
    unify_columns(&mut rows, &schemas)?;
    let simplified = |row: Vec<Expr>| {
        row.into_iter()
            .map(|cell| coercion.simplify(cell, &none))
            .collect()
    };
    LogicalPlanBuilder::values(rows.into_iter().map(simplified).collect::<Result<_>>()?)?.build()
}

/// The columns of a union's input. A literal of its select list stands for itself, so that it can
/// still be read as the type of the other inputs.
fn items(input: &LogicalPlan) -> Vec<Expr> {
    let LogicalPlan::Projection(select) = input else {
        return columns(input);
    };
    let item = |(item, column): (&Expr, Expr)| {
        Some(item.clone().unalias())
            .filter(|it| it.as_literal().is_some())
            .unwrap_or(column)
    };
    select.expr.iter().zip(columns(input)).map(item).collect()
}

pub(super) fn union(coercion: &Coercion<'_>, inputs: Vec<Arc<LogicalPlan>>) -> Result<LogicalPlan> {
    let mut rows: Vec<Vec<Expr>> = inputs.iter().map(|input| items(input)).collect();
    unify_columns(
        &mut rows,
        &inputs
            .iter()
            .map(|input| &**input.schema())
            .collect::<Vec<_>>(),
    )?;
    let mut typed = Vec::new();
    for (input, row) in inputs.into_iter().zip(rows) {
        typed.push(Arc::new(
            coercion.project(Arc::unwrap_or_clone(input), row)?,
        ));
    }
    // The optimizer assumes that the inputs have the column names of the union.
    let mut union = Union::try_new_with_loose_types(typed)?;
    let names: Vec<&String> = union
        .schema
        .fields()
        .iter()
        .map(|field| field.name())
        .collect();
    for input in &mut union.inputs {
        if !input
            .schema()
            .fields()
            .iter()
            .map(|field| field.name())
            .eq(names.iter().copied())
        {
            let items = columns(input)
                .into_iter()
                .zip(&names)
                .map(|(column, name)| column.alias(*name));
            *input = Arc::new(LogicalPlan::Projection(Projection::try_new(
                items.collect(),
                input.clone(),
            )?));
        }
    }
    TypeCoercionRewriter::coerce_union(union)
}

/// Types a join's keys. INTERSECT and EXCEPT are joins too: their rows come from the left side, but
/// have the common types of both.
pub(super) fn join(coercion: &Coercion<'_>, join: &mut Join) -> Result<()> {
    let schemas = [join.left.schema().clone(), join.right.schema().clone()];
    if join.null_equality == NullEquality::NullEqualsNull {
        let mut lefts = columns(&join.left);
        let mut rights = columns(&join.right);
        for (left, right) in &join.on {
            let left = lefts.iter_mut().find(|item| *item == left);
            if let Some((left, right)) = left.zip(rights.iter_mut().find(|item| *item == right)) {
                unify(
                    vec![(left, &*schemas[0]), (right, &*schemas[1])],
                    Purpose::Choosing,
                )?;
            }
        }
        join.left = Arc::new(cast_side(coercion, &join.left, lefts)?);
        join.right = Arc::new(cast_side(coercion, &join.right, rights)?);
    }
    for (left, right) in &mut join.on {
        values::coerce_join_key((left, join.left.schema()), (right, join.right.schema()))?;
        *left = coercion.simplify(std::mem::take(left), join.left.schema())?;
        *right = coercion.simplify(std::mem::take(right), join.right.schema())?;
    }
    Ok(())
}

/// Casts one side of INTERSECT or EXCEPT. Two integers may become one float, so the casts go below
/// the DISTINCT, or the window that numbers the copies.
fn cast_side(
    coercion: &Coercion<'_>,
    side: &LogicalPlan,
    mut items: Vec<Expr>,
) -> Result<LogicalPlan> {
    match side {
        LogicalPlan::Distinct(Distinct::All(rows)) => Ok(LogicalPlan::Distinct(Distinct::All(
            Arc::new(coercion.project(LogicalPlan::clone(rows), items)?),
        ))),
        LogicalPlan::Window(copies) => {
            items.truncate(copies.input.schema().fields().len());
            let rows = coercion.project(LogicalPlan::clone(&copies.input), items)?;
            Window::try_new(copies.window_expr.clone(), Arc::new(rows)).map(LogicalPlan::Window)
        }
        _ => coercion.project(side.clone(), items),
    }
}

/// Types a recursive query. A column has the type of the first term, widened so that it can grow.
/// If the second term gives another type, the column gets one that holds both.
pub(super) fn recursive(coercion: &Coercion<'_>, query: RecursiveQuery) -> Result<LogicalPlan> {
    let first = coercion.plan(Arc::unwrap_or_clone(query.static_term))?;
    // The second term is wrapped in a projection, with DataFusion's casts to the first term's
    // types. That is taken off.
    let term = match query.recursive_term.as_ref() {
        LogicalPlan::Projection(select) => &select.input,
        _ => &query.recursive_term,
    };
    let second_over = |fields: &[Field]| coercion.plan(with_work_table(term, &query.name, fields)?);
    let roomy = |field: &Arc<Field>| {
        Field::clone(field)
            .with_data_type(with_room(field.data_type(), 0))
            .with_nullable(true)
    };
    let mut fields: Vec<Field> = first.schema().fields().iter().map(roomy).collect();
    let mut second = second_over(&fields)?;
    let mut has_grown = false;
    for (field, next) in fields.iter_mut().zip(second.schema().fields()) {
        let types = [field.data_type().clone(), next.data_type().clone()];
        let refusal = || {
            plan_datafusion_err!(
                "a column of WITH RECURSIVE is both {}",
                types.each_ref().map(type_name).join(" and ")
            )
        };
        let common = common_type(&types, Purpose::Choosing).ok_or_else(refusal)?;
        if common != types[0] {
            field.set_data_type(with_room(&common, QUOTIENT_SCALE as i8));
            has_grown = true;
        }
    }
    if has_grown {
        second = second_over(&fields)?;
    }
    let [first, second] = [first, second].map(|term| {
        let typed = |(column, field): (Expr, &Field)| match column.get_type(term.schema()) {
            Ok(ty) if ty == *field.data_type() => column,
            _ => cast(column, field.data_type().clone()),
        };
        let items = columns(&term).into_iter().zip(&fields).map(typed).collect();
        coercion.project(term, items).map(Arc::new)
    });
    RecursiveQuery::try_new(query.name, first?, second?, query.is_distinct)
        .map(LogicalPlan::RecursiveQuery)
}

/// The widest type of the same kind. A decimal gets at least `least_places`.
fn with_room(ty: &DataType, least_places: i8) -> DataType {
    match ty {
        DataType::Decimal128(_, places) => {
            DataType::Decimal128(DECIMAL_DIGITS, least_places.max(*places))
        }
        ty if ty.is_integer() => DataType::Int64,
        other => other.clone(),
    }
}

/// If `scan` reads the working table of a recursive query, the name of that query.
pub(super) fn work_table_of(scan: &TableScan) -> Option<String> {
    Some(
        source_as_provider(&scan.source)
            .ok()?
            .downcast_ref::<CteWorkTable>()?
            .name()
            .to_owned(),
    )
}

/// `term`, with the types of `fields` in each scan of the working table `name`.
fn with_work_table(term: &LogicalPlan, name: &str, fields: &[Field]) -> Result<LogicalPlan> {
    let retyped = term.clone().transform_up(|plan| match plan {
        LogicalPlan::TableScan(scan) if work_table_of(&scan).as_deref() == Some(name) => {
            let names = scan
                .projected_schema
                .fields()
                .iter()
                .map(|field| field.name());
            let fields: Vec<Field> = fields
                .iter()
                .zip(names)
                .map(|(field, name)| field.clone().with_name(name))
                .collect();
            let source = provider_as_source(Arc::new(CteWorkTable::new(
                name,
                Arc::new(Schema::new(fields)),
            )));
            LogicalPlanBuilder::scan(scan.table_name, source, None)?
                .build()
                .map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(retyped?.data)
}
