//! Resolves the keys of ORDER BY, GROUP BY and DISTINCT ON that refer to an item of the select
//! list: by its position, its name or its expression.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderBy, OrderByKind, Select, SelectItem,
};
use withy_model::{Error, Result};

use super::namespace::Namespace;
use super::select_list::OutputColumn;
use super::syntax::{expr_of, fold_case, has_subquery, item_index, position, strip_parens};

pub(super) fn sort_keys(order: Option<&mut OrderBy>) -> Vec<&mut Expr> {
    match order.map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter_mut().map(|key| &mut key.expr).collect(),
        _ => Vec::new(),
    }
}

fn ambiguous(name: &str) -> Error {
    Error::invalid(format!(
        "ORDER BY {name} could mean more than one item; write its position"
    ))
}

/// For the ORDER BY of a set operation: replaces the name of an output column by its position.
pub(super) fn sort_by_position(key: &mut Expr, outputs: Option<&[OutputColumn]>) -> Result<()> {
    let Expr::Identifier(name) = strip_parens(key) else {
        return Ok(());
    };
    let name = fold_case(name);
    let outputs = outputs.unwrap_or_default();
    let indices: Vec<usize> = (0..outputs.len())
        .filter(|&index| outputs[index].sql_name == name)
        .collect();
    match indices[..] {
        [] => {}
        [index] => *key = position(index),
        _ => return Err(ambiguous(&name)),
    }
    Ok(())
}

/// The index of the item that `key` refers to, if any.
fn referenced_item(
    key: &Expr,
    items: &[SelectItem],
    sql_names: &[Option<String>],
    namespace: &Namespace,
) -> Result<Option<usize>> {
    let item = |index: usize| expr_of(&items[index]).map(strip_parens);
    let is_same = |one: Option<&Expr>, other: Option<&Expr>| {
        let column = |expr: Option<&Expr>| namespace.column(expr?);
        one == other || (column(one).is_some() && column(one) == column(other))
    };
    let mut by_name = None;
    if let Expr::Identifier(name) = strip_parens(key) {
        let mut indices =
            (0..items.len()).filter(|&index| sql_names[index] == Some(fold_case(name)));
        by_name = indices.next();
        if indices.any(|index| !is_same(item(index), by_name.and_then(item))) {
            return Err(ambiguous(&fold_case(name)));
        }
    }
    let by_text = || (0..items.len()).find(|&index| item(index) == Some(strip_parens(key)));
    // The positions after an unexpanded wildcard are not known.
    let known = sql_names
        .iter()
        .take_while(|sql_name| sql_name.is_some())
        .count();
    Ok(item_index(key)
        .or(by_name)
        .or_else(by_text)
        .filter(|&index| index < known))
}

/// Replaces each key of GROUP BY or ORDER BY that refers to an item by the item's position, or
/// under DISTINCT ON by its expression. Returns the sort keys that are expressions afterwards,
/// whose names are yet to be bound.
pub(super) fn resolve<'a>(
    select: &mut Select,
    keys: &'a mut [&mut Expr],
    sql_names: &[Option<String>],
    namespace: &Namespace,
) -> Result<Vec<&'a mut Expr>> {
    let items = &select.projection;
    if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
        flatten_rows(groups);
        for group in groups {
            if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = group {
                for key in sets.iter_mut().flatten() {
                    inline_in_set(key, items, sql_names, namespace)?;
                }
            } else if let Some(index) = grouped_item(group, items, sql_names, namespace)? {
                *group = position(index);
            }
        }
    }
    if let Some(Distinct::On(terms)) = &mut select.distinct {
        for term in terms {
            inline_item(term, items, sql_names, namespace)?;
        }
        for key in keys.iter_mut() {
            inline_item(key, items, sql_names, namespace)?;
        }
        return Ok(keys.iter_mut().map(|key| &mut **key).collect());
    }
    let mut others = Vec::new();
    for key in keys {
        match referenced_item(key, items, sql_names, namespace)? {
            Some(index) => **key = position(index),
            None => others.push(&mut **key),
        }
    }
    Ok(others)
}

/// Replaces a key that refers to an item by a copy of the item's expression.
fn inline_item(
    key: &mut Expr,
    items: &[SelectItem],
    sql_names: &[Option<String>],
    namespace: &Namespace,
) -> Result<()> {
    let index = referenced_item(key, items, sql_names, namespace)?;
    let Some(expr) = index.and_then(|index| expr_of(&items[index])) else {
        return Ok(());
    };
    // A copy of an integer literal would be taken for a position.
    if item_index(expr).is_some() || strip_parens(expr) == strip_parens(key) {
        return Ok(());
    }
    // Copies of subqueries would multiply with each level of nesting.
    if has_subquery(expr) {
        return Err(Error::invalid(
            "under DISTINCT ON, a key cannot mean an item with a subquery; select it in a WITH",
        ));
    }
    *key = expr.clone();
    Ok(())
}

/// `GROUP BY (a, b)` means `GROUP BY a, b`, and `GROUP BY ()` one group of all rows.
fn flatten_rows(groups: &mut Vec<Expr>) {
    fn members(key: &Expr) -> Vec<Expr> {
        match strip_parens(key) {
            Expr::Tuple(row) => row.iter().flat_map(members).collect(),
            _ => vec![key.clone()],
        }
    }
    let is_row = |key: &Expr| matches!(strip_parens(key), Expr::Tuple(_));
    if groups.iter().any(is_row) {
        *groups = groups.iter().flat_map(members).collect();
        if groups.is_empty() {
            groups.push(Expr::GroupingSets(vec![Vec::new()]));
        }
    }
}

/// The index of the item that a key of GROUP BY names, or gives the position of. An input column
/// takes precedence over an item of the same name.
fn grouped_item(
    key: &Expr,
    items: &[SelectItem],
    sql_names: &[Option<String>],
    namespace: &Namespace,
) -> Result<Option<usize>> {
    match strip_parens(key) {
        Expr::Identifier(name) if !namespace.may_have(&fold_case(name)) => {
            referenced_item(key, items, sql_names, namespace)
        }
        Expr::Value(_) if item_index(key).is_some() => {
            referenced_item(key, items, sql_names, namespace)
        }
        _ => Ok(None),
    }
}

/// Replaces a key of a grouping set that refers to an item by a copy of the item's expression,
/// since DataFusion takes a number there for a constant.
fn inline_in_set(
    key: &mut Expr,
    items: &[SelectItem],
    sql_names: &[Option<String>],
    namespace: &Namespace,
) -> Result<()> {
    let index = grouped_item(key, items, sql_names, namespace)?;
    match index.and_then(|index| expr_of(&items[index])) {
        // Copies of subqueries would multiply with each level of nesting.
        Some(expr) if !has_subquery(expr) => *key = expr.clone(),
        _ if item_index(key).is_some() => {
            return Err(Error::invalid(format!(
                "in a grouping set, {key} must be the position of an item that has no subquery"
            )));
        }
        _ => {}
    }
    Ok(())
}
