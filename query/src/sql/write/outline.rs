//! Queries that stand in for a statement that writes, so that planning one tells its types. They are
//! never run.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, OnConflict, OnConflictAction, OnInsert, Query, SelectItem, Statement,
};
use withy_model::Result;

use super::syntax::{Target, assigned, relation};
use super::upsert::EXCLUDED;
use crate::sql::define::table_name;
use crate::sql::literals::is_default;
use crate::sql::names::{binary, qualified};
use crate::sql::statement::{Parsed, split_with};

fn target_of(statement: &Statement) -> Result<Option<Target<'_>>> {
    match statement {
        Statement::Insert(insert) => Target::of_insert(insert).map(Some),
        Statement::Update(update) => Target::of_update(update).map(Some),
        Statement::Delete(delete) => Target::of_delete(delete).map(Some),
        _ => Ok(None),
    }
}

/// A query with the columns of the statement's result, if it gives rows.
pub(in crate::sql) fn result_as_query(parsed: &Parsed) -> Result<Option<Box<Query>>> {
    if let Statement::Query(query) = &parsed.syntax {
        return Ok(Some(query.clone()));
    }
    let Some(
        target @ Target {
            returning: Some(items),
            ..
        },
    ) = target_of(&parsed.syntax)?
    else {
        return Ok(None);
    };
    let table = table_name(target.name)?.to_lowercase();
    target
        .select(parsed.with.clone(), items.to_vec(), &table)
        .map(Some)
}

/// A query with the statement's conditions and RETURNING, in which each value of SET is compared with
/// its column.
pub(crate) fn with_assignments_as_query(statement: Statement) -> Option<Box<Query>> {
    let (with, statement) = split_with(statement);
    let mut target = target_of(&statement).ok()??;
    let table = table_name(target.name).ok()?.to_lowercase();
    let mut assignments = &[][..];
    if let Statement::Update(update) = &statement {
        assignments = &update.assignments;
    } else if let Statement::Insert(insert) = &statement
        && let Some(OnInsert::OnConflict(OnConflict {
            action: OnConflictAction::DoUpdate(update),
            ..
        })) = &insert.on
    {
        assignments = &update.assignments;
        target.others = vec![relation(&table, EXCLUDED)];
        target.selection = update.selection.clone();
    }
    let mut items = target.returning.unwrap_or_default().to_vec();
    for (column, value) in assigned(assignments).ok()? {
        if !is_default(value) {
            let value = Expr::Nested(Box::new(value.clone()));
            items.push(SelectItem::UnnamedExpr(binary(
                qualified(&target.alias, &column),
                BinaryOperator::Eq,
                value,
            )));
        }
    }
    if items.is_empty() {
        items.push(SelectItem::Wildcard(Default::default()));
    }
    target.select(with, items, &table).ok()
}
