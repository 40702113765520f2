//! The functions in FROM that expand JSON into rows, such as `jsonb_array_elements`. Each becomes a lateral subquery.

use datafusion::sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, SelectItem, SetExpr, TableFactor,
};
use datafusion::sql::sqlparser::parser::Parser;
use withy_model::{Error, Result};

use super::super::dialect::Grammar;
use super::relations::new_alias;
use super::syntax::{fold_case, last_part, quoted};
use crate::values::expansion;

/// Rewrites `factor` if it is such a call. Returns whether it gives one column, for which its name then stands too.
pub(super) fn rewrite(factor: &mut TableFactor) -> Result<bool> {
    let (name, arguments, alias) = match factor {
        TableFactor::Table {
            name,
            args: Some(arguments),
            alias,
            ..
        } => (name, &arguments.args, alias),
        TableFactor::Function {
            name, args, alias, ..
        } => (name, &*args, alias),
        _ => return Ok(false),
    };
    let function = last_part(name).unwrap_or_default();
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(json))] = &arguments[..] else {
        return Ok(false);
    };
    let Some(columns) = expansion(&function, json) else {
        return Ok(false);
    };
    let alias = alias.take().unwrap_or_else(|| new_alias(&function));
    let is_scalar = columns.len() == 1;
    let item = |(name, expr): (&str, _)| {
        let name = if name.is_empty() {
            fold_case(&alias.name)
        } else {
            name.to_owned()
        };
        SelectItem::ExprWithAlias {
            expr,
            alias: quoted(&name),
        }
    };
    let parsed = Parser::new(&Grammar)
        .try_with_sql("SELECT 1")
        .and_then(|mut it| it.parse_query());
    let mut subquery = parsed.map_err(|cause| Error::internal(cause.to_string()))?;
    if let SetExpr::Select(select) = &mut *subquery.body {
        select.projection = columns.into_iter().map(item).collect();
    }
    *factor = TableFactor::Derived {
        lateral: true,
        subquery,
        alias: Some(alias),
        sample: None,
    };
    Ok(is_scalar)
}
