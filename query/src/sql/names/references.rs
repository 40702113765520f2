//! Rewrites the references in an expression that DataFusion would not resolve, or would resolve
//! wrongly.

use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use withy_model::{Error, Result};

use super::namespace::Namespace;
use super::syntax::{fold_case, last_part, quoted};

/// Rewrites the top node of `expr`. The innermost of `namespaces` is last.
pub(super) fn resolve(expr: &mut Expr, namespaces: &[Namespace]) -> Result<()> {
    match expr {
        Expr::Identifier(name) => {
            let name = fold_case(name);
            let nearest = namespaces
                .iter()
                .rev()
                .find(|namespace| namespace.may_have(&name));
            if let Some(merged) = nearest.and_then(|namespace| namespace.merged(&name)) {
                *expr = merged.clone();
            }
        }
        // In `d.day`, DataFusion would take a nearer column `d` for a struct before it looked for
        // an outer table `d`. A made-up schema name in front prevents that.
        Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
            let qualifier = fold_case(&parts[0]);
            let owner = namespaces
                .iter()
                .rposition(|namespace| namespace.has_table(&qualifier));
            if owner.is_some_and(|owner| {
                namespaces[owner + 1..]
                    .iter()
                    .any(|namespace| namespace.has(&qualifier))
            }) {
                parts.insert(0, quoted("outer query"));
            }
        }
        Expr::Function(call) if last_part(&call.name).as_deref() == Some("count") => {
            let FunctionArguments::List(list) = &mut call.args else {
                return Ok(());
            };
            let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            if let [FunctionArg::Unnamed(argument)] = &mut list.args[..] {
                rewrite_count_star(argument, is_distinct, namespaces.last())?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Rewrites `count(t.*)`, which must leave out the rows in which an outer join found no row of `t`.
/// DataFusion takes it for `count(*)`.
fn rewrite_count_star(
    argument: &mut FunctionArgExpr,
    is_distinct: bool,
    namespace: Option<&Namespace>,
) -> Result<()> {
    match argument {
        FunctionArgExpr::Expr(_) => Ok(()),
        _ if is_distinct => Err(Error::invalid(
            "count(DISTINCT ..) takes no *; name a key, or a row of columns",
        )),
        FunctionArgExpr::QualifiedWildcard(table) => {
            let marker = namespace
                .zip(last_part(table))
                .and_then(|(namespace, table)| namespace.presence_marker(&table));
            let refusal = || {
                Error::invalid(format!(
                    "count({table}.*) needs a key; count a column that is never NULL"
                ))
            };
            *argument = FunctionArgExpr::Expr(marker.ok_or_else(refusal)?);
            Ok(())
        }
        _ => Ok(()),
    }
}
