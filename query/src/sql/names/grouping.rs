//! Two rules of SQL's grouping that DataFusion lacks: HAVING without GROUP BY, and columns that are
//! functionally dependent on a grouped primary key.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Select, UnaryOperator, Value, Visit, visit_expressions,
};
use withy_model::{Error, Result};

use super::namespace::{ColumnId, Namespace};
use super::syntax::{expr_of, item_index, qualified, strip_parens};
use crate::values::call;

/// `sort_keys` are the keys of the query's ORDER BY that are expressions.
pub(super) fn rewrite(select: &mut Select, sort_keys: &[&mut Expr], namespace: &Namespace) {
    match &select.group_by {
        GroupByExpr::Expressions(groups, _) if groups.is_empty() => {
            select.having = select.having.take().map(with_aggregate);
        }
        _ => add_dependent_columns(select, sort_keys, namespace),
    }
}

/// Refuses a unary plus among the keys of grouping sets. The planner drops it, so `x` and `+x` would
/// become one key, where a set can have one and lack the other.
pub(super) fn check_keys(select: &Select) -> Result<()> {
    let GroupByExpr::Expressions(groups, _) = &select.group_by else {
        return Ok(());
    };
    let has_plus = |term: &Expr| {
        let item = item_index(term).and_then(|index| select.projection.get(index));
        let found = visit_expressions(item.and_then(expr_of).unwrap_or(term), |part| match part {
            Expr::UnaryOp {
                op: UnaryOperator::Plus,
                ..
            } => ControlFlow::Break(()),
            _ => Continue(()),
        });
        found.is_break()
    };
    if groups.iter().any(is_grouping_set) && groups.iter().any(has_plus) {
        return Err(Error::invalid(
            "a unary + is not supported in a key of grouping sets; leave it out",
        ));
    }
    Ok(())
}

/// Adds an aggregate to a HAVING without GROUP BY. In SQL such a clause makes one group of all
/// rows, but DataFusion does so only if it finds an aggregate.
fn with_aggregate(condition: Expr) -> Expr {
    let count = call(
        "count",
        vec![Expr::value(Value::Number("1".to_owned(), false))],
    );
    let is_counted = Box::new(Expr::IsNotNull(Box::new(count)));
    Expr::BinaryOp {
        left: Box::new(condition),
        op: BinaryOperator::And,
        right: is_counted,
    }
}

/// If a table's whole primary key is grouped by, each group has one row of it, so the query may use
/// its other columns. Adds those that it uses to GROUP BY.
fn add_dependent_columns(select: &mut Select, sort_keys: &[&mut Expr], namespace: &Namespace) {
    let mut used = HashSet::new();
    collect_columns(&select.projection, namespace, &mut used);
    collect_columns(&select.having, namespace, &mut used);
    collect_columns(&select.named_window, namespace, &mut used);
    for key in sort_keys {
        collect_columns(&**key, namespace, &mut used);
    }
    let GroupByExpr::Expressions(groups, _) = &mut select.group_by else {
        return;
    };
    if groups.iter().any(is_grouping_set) {
        return;
    }
    let mut grouped: Vec<ColumnId> = Vec::new();
    for term in groups.iter() {
        let item = item_index(term).and_then(|index| select.projection.get(index));
        let expr = item.and_then(expr_of).unwrap_or(term);
        grouped.extend(namespace.column(strip_parens(expr)));
    }
    for relation in &namespace.relations {
        let id = |name: &str| ColumnId {
            qualifier: relation.qualifier.clone(),
            name: name.to_owned(),
        };
        let is_grouped = |name: &str| grouped.contains(&id(name));
        if relation.key.is_empty() || !relation.key.iter().all(|name| is_grouped(name.as_str())) {
            continue;
        }
        for name in relation.columns.iter().flatten().map(String::as_str) {
            if used.contains(&id(name)) && !is_grouped(name) {
                groups.push(qualified(&relation.qualifier, name));
            }
        }
    }
}

fn is_grouping_set(term: &Expr) -> bool {
    matches!(
        term,
        Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)
    )
}

fn collect_columns(syntax: &impl Visit, namespace: &Namespace, found: &mut HashSet<ColumnId>) {
    let Continue(()) = visit_expressions(syntax, |expr| {
        found.extend(namespace.column(expr));
        ControlFlow::<Infallible>::Continue(())
    });
}
