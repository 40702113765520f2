//! The columns of one item of FROM: a stored table, a subquery or a table function.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};

use datafusion::sql::sqlparser::ast::{
    Expr, TableAlias, TableAliasColumnDef, Visit, visit_expressions,
};
use withy_model::{Error, ID_COLUMN, Result};

use super::PRIME;
use super::namespace::{Column, ColumnNames, Namespace, Relation};
use super::select_list::OutputColumn;
use super::syntax::{fold_case, qualified, quoted};
use crate::plan::{SCHEMA, Scope, Temporary};
use crate::types::type_of;

/// Looks a table up in the catalog. If it is not there, the relation's columns are not known.
pub(super) fn stored_table(scope: &Scope, qualifier: String, schema: Option<String>) -> Relation {
    let (table, is_whole) = match scope.temporaries.get(&qualifier) {
        Some(Temporary::Rows(rows)) => {
            let fields = rows.schema.fields().iter();
            let names = fields.clone().map(|it| it.name().to_owned()).collect();
            return Relation {
                types: fields.map(|field| type_of(field)).collect(),
                ..Relation::new(qualifier, Some(names))
            };
        }
        Some(Temporary::Whole(table)) => (Some(table.clone()), true),
        None => (scope.find(&qualifier), false),
    };
    let Some(table) = table.filter(|_| schema.is_none_or(|schema| schema == SCHEMA)) else {
        return Relation::new(qualifier, None);
    };
    let positions = if is_whole {
        Temporary::positions(&table)
    } else {
        scope.visible(&table)
    };
    let visible: Vec<_> = positions.iter().map(|&it| &table.columns()[it]).collect();
    let columns = visible
        .iter()
        .map(|column| column.name.to_lowercase())
        .collect();
    let types = visible.iter().map(|column| column.ty).collect();
    let key = table
        .key_columns()
        .map(|column| column.name.to_lowercase())
        .collect();
    Relation {
        qualifier,
        columns: Some(columns),
        key,
        types,
        has_expiry: (is_whole || scope.names_expiry) && table.expiry_position().is_some(),
        hides_id: is_whole && table.is_round_robin() && !scope.spellings.contains_key(ID_COLUMN),
        value: None,
    }
}

/// Applies a table's alias, which may rename its columns too.
pub(super) fn with_alias(mut relation: Relation, alias: &mut Option<TableAlias>) -> Relation {
    let Some(alias) = alias else {
        return relation;
    };
    relation.qualifier = fold_case(&alias.name);
    if !alias.columns.is_empty() {
        let names = relation.columns.take();
        let outputs = names.map(|names| names.into_iter().map(OutputColumn::named).collect());
        relation.columns = name_columns(alias, outputs);
        relation.key.clear();
    }
    relation
}

/// A relation of which nothing is known but what its alias says.
pub(super) fn from_alias(alias: Option<&TableAlias>) -> Relation {
    match alias {
        Some(alias) => Relation::new(
            fold_case(&alias.name),
            name_columns(&mut alias.clone(), None),
        ),
        None => Relation::default(),
    }
}

/// An alias with no list of columns.
pub(crate) fn new_alias(name: &str) -> TableAlias {
    TableAlias {
        explicit: true,
        name: quoted(name),
        columns: Vec::new(),
        at: None,
    }
}

/// Makes `alias` list the columns of its subquery, unless DataFusion has the right names for them
/// already. Returns the names. Columns of one name get a suffix, so that only `*` reaches them.
pub(super) fn name_columns(
    alias: &mut TableAlias,
    outputs: Option<Vec<OutputColumn>>,
) -> ColumnNames {
    let mut names: Vec<String> = alias
        .columns
        .iter()
        .map(|column| fold_case(&column.name))
        .collect();
    let Some(outputs) = outputs else {
        return Some(names).filter(|names| !names.is_empty());
    };
    let not_renamed = outputs.iter().skip(names.len());
    names.extend(not_renamed.map(|output| output.sql_name.clone()));
    let mut uses = HashMap::<String, usize>::new();
    for name in &names {
        *uses.entry(name.clone()).or_default() += 1;
    }
    for (index, name) in names.iter_mut().enumerate() {
        if uses[name.as_str()] > 1 {
            *name = format!("{name}{PRIME}{index}");
        }
    }
    let plan_names = outputs.iter().map(|output| &output.plan_name);
    if !(alias.columns.is_empty() && plan_names.eq(&names)) {
        alias.columns = names
            .iter()
            .map(|name| TableAliasColumnDef {
                name: quoted(name),
                data_type: None,
            })
            .collect();
    }
    Some(names)
}

/// Refuses a table function whose arguments name a column or hold a subquery.
pub(super) fn check_constant(arguments: &impl Visit) -> Result<()> {
    let names_column = |expr: &Expr| match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => Break(()),
        _ => Continue(()),
    };
    if visit_expressions(arguments, names_column).is_break() {
        return Err(Error::invalid(
            "a function in FROM takes only constants; join a longer series, and filter it",
        ));
    }
    Ok(())
}

/// The namespace of a function such as `generate_series`. In PostgreSQL its one column has the name
/// of the alias, while DataFusion calls it `value`.
pub(super) fn table_function(function: &str, alias: &mut Option<TableAlias>) -> Namespace {
    let alias = alias.get_or_insert_with(|| new_alias(function));
    let qualifier = fold_case(&alias.name);
    let columns = name_columns(alias, None);
    if columns.is_some() {
        return Namespace::of(Relation::new(qualifier, columns));
    }
    let column = Column {
        name: qualifier.clone(),
        expr: qualified(&qualifier, "value"),
        is_merged: true,
    };
    Namespace {
        relations: vec![Relation::new(qualifier, Some(vec!["value".to_owned()]))],
        star: vec![column],
    }
}
