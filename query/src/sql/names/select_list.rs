//! Gives the items of a select list aliases that DataFusion can tell apart, from each other and
//! from the input columns.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::SelectItem;

use super::PRIME;
use super::namespace::Namespace;
use super::syntax::{expr_of, quoted, strip_parens};

/// An output column of a query.
pub(super) struct OutputColumn {
    /// The name by SQL's rules. Several columns may share it.
    pub sql_name: String,
    /// The name that DataFusion knows the column by.
    pub plan_name: String,
}

impl OutputColumn {
    /// A column that has the same name for both.
    pub fn named(name: String) -> Self {
        Self {
            sql_name: name.clone(),
            plan_name: name,
        }
    }
}

/// `sql_name`, with the item's position appended for as long as the name is taken. `index` counts
/// from 0.
fn unique_name(sql_name: &str, index: usize, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = sql_name.to_owned();
    while is_taken(&name) {
        name = format!("{name}_{}", index + 1);
    }
    name
}

/// Gives an alias to every item but a plain column. An alias for which `is_column` holds gets a
/// [`PRIME`]. Returns the output columns, or `None` if an unexpanded wildcard hides some.
pub(super) fn assign_aliases(
    items: &mut [SelectItem],
    sql_names: Vec<Option<String>>,
    namespace: &Namespace,
    is_column: impl Fn(&str) -> bool,
) -> Option<Vec<OutputColumn>> {
    let has_wildcard = sql_names.iter().any(Option::is_none);
    let all_names: HashSet<String> = sql_names.iter().flatten().cloned().collect();
    let mut plain_columns = HashSet::new();
    let mut plain_names: HashSet<String> = HashSet::new();
    let mut taken: HashSet<String> = HashSet::new();
    let mut outputs = Vec::new();
    for (index, (item, sql_name)) in items.iter_mut().zip(sql_names).enumerate() {
        let Some(expr) = expr_of(item) else { continue };
        let Some(sql_name) = sql_name else { continue };
        let column = namespace
            .column(strip_parens(expr))
            .filter(|it| it.name == sql_name);
        let may_repeat_wildcard = has_wildcard && column.is_some();

        // Two plain columns may have one name, since their tables tell them apart.
        let is_free = !taken.contains(&sql_name) || plain_names.contains(&sql_name);
        let mut is_plain = false;
        if let Some(column) = column
            && is_free
            && !(has_wildcard && namespace.may_be_in_wildcard(&column))
        {
            is_plain = plain_columns.insert(column);
        }

        let mut plan_name = sql_name.clone();
        if is_plain {
            plain_names.insert(sql_name.clone());
        } else {
            let is_taken = |name: &str| {
                let is_reserved = if name == sql_name {
                    may_repeat_wildcard
                } else {
                    all_names.contains(name)
                };
                is_reserved || taken.contains(name)
            };
            let result_name = unique_name(&sql_name, index, is_taken);
            plan_name = result_name.clone();
            while is_column(&plan_name)
                || (plan_name != result_name && all_names.contains(&plan_name))
            {
                plan_name.push(PRIME);
            }
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: quoted(&plan_name),
            };
            taken.insert(result_name);
        }
        taken.insert(sql_name.clone());
        outputs.push(OutputColumn {
            sql_name,
            plan_name,
        });
    }
    Some(outputs).filter(|_| !has_wildcard)
}
