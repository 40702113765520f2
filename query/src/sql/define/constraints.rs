//! PRIMARY KEY, UNIQUE and CHECK in a CREATE TABLE or an ALTER TABLE.

use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::sqlparser::ast::{
    self, CheckConstraint, ConstraintCharacteristics, DeferrableInitial, Expr, Ident, IndexColumn,
    NullsDistinctOption, PrimaryKeyConstraint, TableConstraint, UniqueConstraint,
    visit_expressions_mut,
};
use withy_model::{Check, Error, Result};

use crate::sql::clauses::refuse;

pub(super) const NO_FOREIGN_KEYS: &str = "a foreign key is not supported; leave out REFERENCES, and read the other row in the transaction that writes";

#[derive(Default)]
pub(super) struct Constraints {
    /// The columns of each PRIMARY KEY. Its name is dropped.
    pub keys: Vec<Vec<String>>,
    pub unique: Vec<Unique>,
    pub checks: Vec<Check>,
}

pub(super) struct Unique {
    pub name: Option<String>,
    pub columns: Vec<String>,
}

pub(super) fn column_names(columns: &[IndexColumn]) -> Result<Vec<String>> {
    let name = |part: &IndexColumn| match part {
        IndexColumn {
            column:
                ast::OrderByExpr {
                    expr: Expr::Identifier(name),
                    options:
                        ast::OrderByOptions {
                            asc: None | Some(true),
                            nulls_first: None,
                        },
                    with_fill: None,
                },
            operator_class: None,
        } => Ok(name.value.clone()),
        _ => Err(Error::invalid(format!(
            "{part} is not supported: a key or a constraint lists plain columns, and an index is read in either direction"
        ))),
    };
    columns.iter().map(name).collect()
}

fn check_form(
    what: &str,
    has_options: bool,
    characteristics: &Option<ConstraintCharacteristics>,
) -> Result<()> {
    let ConstraintCharacteristics {
        deferrable,
        initially,
        enforced,
    } = characteristics.unwrap_or_default();
    let is_deferred =
        deferrable == Some(true) || matches!(initially, Some(DeferrableInitial::Deferred));
    refuse(&[
        (
            has_options,
            &format!("{what} takes no USING and no other options"),
        ),
        (
            is_deferred,
            &format!("{what} cannot be DEFERRABLE or DEFERRED"),
        ),
        (
            enforced == Some(false),
            &format!("{what} cannot be NOT ENFORCED"),
        ),
    ])
}

/// An expression as text that parses to the same. The parser's own spelling leaves some quotes in
/// a string single, and makes a comment of two minus signs.
pub(super) fn spelled(expr: &Expr) -> String {
    let mut expr = expr.clone();
    let _: ControlFlow<()> = visit_expressions_mut(&mut expr, |part| {
        match part {
            Expr::Value(literal) => {
                if let ast::Value::SingleQuotedString(text) = &literal.value {
                    literal.value =
                        ast::Value::Placeholder(format!("'{}'", text.replace('\'', "''")));
                }
            }
            Expr::UnaryOp { expr: operand, .. } if operand.to_string().starts_with('-') => {
                **operand = Expr::Nested(operand.clone());
            }
            _ => {}
        }
        Continue(())
    });
    expr.to_string()
}

// In each method, `own` is the column that the constraint was written on, if it was on one.
impl Constraints {
    pub fn add(&mut self, constraint: &TableConstraint) -> Result<()> {
        match constraint {
            TableConstraint::PrimaryKey(key) => self.add_key(key, None),
            TableConstraint::Unique(unique) => self.add_unique(unique, None, &None),
            TableConstraint::Check(check) => self.add_check(check, &None),
            TableConstraint::ForeignKey(_) => Err(Error::invalid(NO_FOREIGN_KEYS)),
            other => Err(Error::invalid(format!(
                "{other} is not supported; use CREATE INDEX"
            ))),
        }
    }

    pub fn add_key(&mut self, key: &PrimaryKeyConstraint, own: Option<&str>) -> Result<()> {
        let PrimaryKeyConstraint {
            name: _,
            index_name: _,
            index_type,
            columns,
            index_options,
            characteristics,
        } = key;
        check_form(
            "a primary key",
            index_type.is_some() || !index_options.is_empty(),
            characteristics,
        )?;
        self.keys
            .push(own.map_or_else(|| column_names(columns), |it| Ok(vec![it.to_owned()]))?);
        Ok(())
    }

    pub fn add_unique(
        &mut self,
        unique: &UniqueConstraint,
        own: Option<&str>,
        own_name: &Option<Ident>,
    ) -> Result<()> {
        let UniqueConstraint {
            name,
            index_name,
            index_type_display: _,
            index_type,
            columns,
            index_options,
            characteristics,
            nulls_distinct,
        } = unique;
        check_form(
            "UNIQUE",
            index_type.is_some() || !index_options.is_empty(),
            characteristics,
        )?;
        refuse(&[(
            *nulls_distinct == NullsDistinctOption::NotDistinct,
            "NULLS NOT DISTINCT is not supported",
        )])?;
        let name = [own_name, name, index_name].into_iter().flatten().next();
        self.unique.push(Unique {
            name: name.map(|it| it.value.clone()),
            columns: own.map_or_else(|| column_names(columns), |it| Ok(vec![it.to_owned()]))?,
        });
        Ok(())
    }

    pub fn add_check(&mut self, check: &CheckConstraint, own_name: &Option<Ident>) -> Result<()> {
        let CheckConstraint {
            name,
            expr,
            enforced,
        } = check;
        refuse(&[(*enforced == Some(false), "a CHECK cannot be NOT ENFORCED")])?;
        let name = own_name.as_ref().or(name.as_ref());
        self.checks.push(Check {
            name: name.map(|it| it.value.clone()).unwrap_or_default(),
            expression: spelled(expr),
        });
        Ok(())
    }
}
