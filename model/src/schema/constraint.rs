//! CHECK constraints. A row passes one unless its condition is false, so NULL passes.
//!
//! A table's checks are enforced wherever a body is encoded for a write, and one is added only after
//! a job has tested it on all rows. So they hold of every stored row.

use std::collections::HashSet;

use super::{Table, check};
use crate::expression::{Cells, Expression, unsupported};
use crate::{Error, Field, Reason, Result, Type, excerpt, limits};

/// A CHECK constraint as a user gives it. It parses from `EXPRESSION` or `NAME: EXPRESSION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// [`Table::new`] replaces an empty one by PostgreSQL's default, such as `items_price_check`.
    pub name: String,
    /// A condition in SQL, of the forms that docs/constraints.md lists.
    pub expression: String,
}

/// A check that suits its table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct BoundCheck {
    name: String,
    condition: Expression,
}

impl BoundCheck {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The positions of the columns that it names.
    pub fn columns(&self) -> &[usize] {
        self.condition.columns()
    }

    pub fn enforce(&self, table: &Table, cells: Cells<'_, '_>) -> Result<()> {
        let subject = || format!("check {} of table {}", self.name, table.name());
        let error = match self.condition.test(cells) {
            Ok(Some(true) | None) => return Ok(()),
            Ok(Some(false)) => {
                let condition = excerpt(self.condition.text());
                let message = format!("the row violates {}: {condition}", subject());
                Error::new(Reason::CheckViolation, message)
            }
            Err(error) => error.context(subject()),
        };
        Err(error
            .with(Field::Table, table.name())
            .with(Field::Check, &self.name))
    }
}

/// Binds `checks` to the columns of `table`, and names those that have no name. The result is in
/// order of name, in which PostgreSQL tests them too.
pub(super) fn bind_all(table: &Table, checks: &mut [Check]) -> Result<Vec<BoundCheck>> {
    if checks.len() > limits::CHECKS {
        return Err(Error::limit(format!(
            "the table is over the limit of {} checks",
            limits::CHECKS
        )));
    }
    let mut taken = HashSet::new();
    for Check { name, .. } in checks.iter().filter(|it| !it.name.is_empty()) {
        check::name("check", name)?;
        if !taken.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!("two checks are named {name}")));
        }
    }
    let mut bound = Vec::new();
    for Check { name, expression } in checks {
        *expression = expression.trim_ascii().to_owned();
        let condition = Expression::condition(expression, &|name| declared_column(table, name))
            .map_err(|error| error.context(format_args!("check {}", excerpt(expression))))?;
        if name.is_empty() {
            *name = default_name(table, condition.columns(), &mut taken);
        }
        let name = name.clone();
        bound.push(BoundCheck { name, condition });
    }
    bound.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(bound)
}

/// `_id` and `_expires` are refused, since nodes set them.
pub(super) fn declared_column(table: &Table, name: &str) -> Result<(usize, Type)> {
    let position = table.position(name)?;
    if !table.declared().any(|declared| declared == position) {
        return Err(unsupported(format_args!("the hidden column {name}")));
    }
    Ok((position, table.columns()[position].ty))
}

/// The first free one of `t_a_check`, `t_a_check1` and so on, which is added to `taken`.
fn default_name(table: &Table, columns: &[usize], taken: &mut HashSet<String>) -> String {
    let mut stem = match columns {
        [position] => format!("{}_{}", table.name(), table.columns()[*position].name),
        _ => table.name().to_owned(),
    };
    while stem.len() + "_check999".len() > limits::NAME_BYTES {
        stem.pop();
    }
    let mut name = format!("{stem}_check");
    let mut number = 0;
    while !taken.insert(name.to_lowercase()) {
        number += 1;
        name = format!("{stem}_check{number}");
    }
    name
}
