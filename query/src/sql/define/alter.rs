//! ALTER TABLE. Its actions become one list of [`Alteration`]s, which are made together or not at all. A
//! UNIQUE constraint is an index, and so stands alone.

use datafusion::sql::sqlparser::ast::{
    AlterColumnOperation, AlterTable, AlterTableOperation, CastKind, ColumnDef, DataType, Expr,
    Ident, RenameTableNameKind, TableConstraint,
};
use withy_model::{Alteration, Column, Error, Partitioning, Reason, Result, Table};

use super::constraints::Constraints;
use super::indexes;
use super::tables::{column_of, default_of, partitioning_of, table_name};
use crate::plan::Scope;
use crate::sql::clauses::refuse;
use crate::sql::information::key_name;
use crate::sql::names::strip_parens;
use crate::sql::statement::Request;

pub(super) async fn run(scope: &Scope, statement: &AlterTable, request: &Request) -> Result<()> {
    // No table inherits from another, so ONLY holds.
    let AlterTable {
        name,
        if_exists,
        only: _,
        operations,
        location,
        on_cluster,
        table_type,
        end_token: _,
    } = statement;
    let has_more = location.is_some() || on_cluster.is_some() || table_type.is_some();
    refuse(&[(has_more, "that form of ALTER TABLE is not supported")])?;
    let definitions = scope.context.node.definitions();
    if definitions.was_altered(request.id, &request.text).await? {
        return Ok(());
    }
    let name = table_name(name)?;
    if *if_exists && scope.find(&name).is_none() && scope.snapshot.view(&name).is_none() {
        return Ok(());
    }
    let table = scope.table(&name)?;
    if let [only] = &operations[..]
        && let Some(outcome) = alter_index(scope, &table, only, request).await
    {
        return outcome;
    }
    let mut actions = Actions {
        table: &table,
        alterations: Vec::new(),
        drops_key: false,
    };
    operations.iter().try_for_each(|it| actions.add(it))?;
    let alterations = actions.finish();
    if alterations.is_empty() {
        return Ok(());
    }
    definitions
        .alter_table(
            table.name().to_owned(),
            alterations,
            request.id,
            &request.text,
        )
        .await
}

fn is_key_name(table: &Table, name: &str) -> bool {
    !table.is_round_robin() && key_name(table.name()).to_lowercase() == name.to_lowercase()
}

fn has_check(table: &Table, name: &str) -> bool {
    let mut checks = table.spec().checks.iter();
    checks.any(|it| it.name.to_lowercase() == name.to_lowercase())
}

/// `None` unless the action adds or drops a UNIQUE constraint.
async fn alter_index(
    scope: &Scope,
    table: &Table,
    operation: &AlterTableOperation,
    request: &Request,
) -> Option<Result<()>> {
    match operation {
        AlterTableOperation::AddConstraint {
            constraint: constraint @ TableConstraint::Unique(_),
            not_valid: false,
        } => {
            let add = async {
                let mut constraints = Constraints::default();
                constraints.add(constraint)?;
                let unique = constraints.unique.remove(0);
                let spec = indexes::spec_of(table, &unique.columns, true)?;
                indexes::build(scope, spec, unique.name, "key", request.id).await
            };
            Some(add.await)
        }
        AlterTableOperation::DropConstraint {
            if_exists, name, ..
        } if !has_check(table, &name.value) && !is_key_name(table, &name.value) => {
            // With no such index, it may be this very request that has dropped it.
            let name = match indexes::find(scope, &name.value) {
                Some(index) if index.table == table.name() && index.unique => &index.name,
                Some(_) => return None,
                None => &name.value,
            };
            Some(
                match scope
                    .context
                    .node
                    .definitions()
                    .drop_index(name, request.id)
                    .await
                {
                    Err(error) if error.reason != Reason::IndexNotFound => Err(error),
                    Err(_) if !if_exists => Err(no_constraint(table, name)),
                    _ => Ok(()),
                },
            )
        }
        _ => None,
    }
}

fn no_constraint(table: &Table, name: &str) -> Error {
    Error::invalid(format!("table {} has no constraint {name}", table.name()))
}

fn stands_alone() -> Error {
    Error::invalid("a UNIQUE constraint is added or dropped by an ALTER TABLE of its own")
}

struct Actions<'a> {
    table: &'a Table,
    alterations: Vec<Alteration>,
    /// Whether the primary key is dropped, and no other added so far.
    drops_key: bool,
}

impl Actions<'_> {
    fn finish(mut self) -> Vec<Alteration> {
        if self.drops_key {
            self.alterations
                .insert(0, Alteration::SetPartitioning(Partitioning::RoundRobin));
        }
        self.alterations
    }

    /// The column with this name, after the actions so far.
    fn column(&self, name: &str) -> Result<Column> {
        let is_it = |other: &str| other.to_lowercase() == name.to_lowercase();
        for alteration in self.alterations.iter().rev() {
            match alteration {
                Alteration::AddColumn(column) | Alteration::SetType(column)
                    if is_it(&column.name) =>
                {
                    return Ok(column.clone());
                }
                Alteration::DropColumn(dropped) if is_it(dropped) => {
                    return Err(Error::new(
                        Reason::ColumnNotFound,
                        format!("column {name} is dropped"),
                    ));
                }
                _ => {}
            }
        }
        Ok(self.table.columns()[self.table.position(name)?].clone())
    }

    fn add(&mut self, operation: &AlterTableOperation) -> Result<()> {
        use AlterTableOperation::*;
        let alteration = match operation {
            AddColumn {
                if_not_exists: true,
                column_def,
                ..
            } if self.column(&column_def.name.value).is_ok() => {
                return Ok(());
            }
            AddColumn {
                column_def,
                column_position: None,
                ..
            } => Alteration::AddColumn(plain_column(column_def)?),
            DropColumn {
                column_names,
                if_exists,
                ..
            } => {
                for name in column_names {
                    if !if_exists || self.column(&name.value).is_ok() {
                        self.alterations
                            .push(Alteration::DropColumn(name.value.clone()));
                    }
                }
                return Ok(());
            }
            RenameColumn {
                old_column_name,
                new_column_name,
            } => Alteration::RenameColumn {
                column: old_column_name.value.clone(),
                name: new_column_name.value.clone(),
            },
            RenameTable {
                table_name: RenameTableNameKind::To(name),
            } => Alteration::Rename(table_name(name)?),
            AlterColumn { column_name, op } => self.column_action(column_name, op)?,
            AddConstraint {
                constraint,
                not_valid: false,
            } => self.constraint(constraint)?,
            DropConstraint {
                name, if_exists, ..
            } => return self.drop_constraint(&name.value, *if_exists),
            SetOptionsParens { options } => {
                let unknown = || Error::invalid("SET takes only (partition = '..')");
                Alteration::SetPartitioning(partitioning_of(options).ok_or_else(unknown)??)
            }
            other => return Err(unsupported(other)),
        };
        self.alterations.push(alteration);
        Ok(())
    }

    fn column_action(&self, name: &Ident, action: &AlterColumnOperation) -> Result<Alteration> {
        let column = name.value.clone();
        Ok(match action {
            AlterColumnOperation::SetNotNull => Alteration::SetNotNull(column),
            AlterColumnOperation::DropNotNull => Alteration::DropNotNull(column),
            AlterColumnOperation::SetDefault { value } => Alteration::SetDefault {
                default: Some(default_of(value, &self.column(&column)?)?),
                column,
            },
            AlterColumnOperation::DropDefault => Alteration::SetDefault {
                column,
                default: None,
            },
            AlterColumnOperation::SetDataType {
                data_type, using, ..
            } => {
                let typed = typed_column(name, data_type)?;
                if using.as_ref().is_some_and(|it| !is_plain_cast(it, &typed)) {
                    return Err(Error::invalid(format!(
                        "USING takes only {name}::{data_type}; to compute other values, add a column and UPDATE it"
                    )));
                }
                Alteration::SetType(typed)
            }
            other => return Err(unsupported(other)),
        })
    }

    fn constraint(&mut self, constraint: &TableConstraint) -> Result<Alteration> {
        let mut constraints = Constraints::default();
        constraints.add(constraint)?;
        if let Some(check) = constraints.checks.pop() {
            return Ok(Alteration::AddCheck(check));
        }
        let key = constraints.keys.pop().ok_or_else(stands_alone)?;
        let has_new_key = self
            .alterations
            .iter()
            .any(|it| matches!(it, Alteration::SetKey(_)));
        if has_new_key || !(self.table.is_round_robin() || std::mem::take(&mut self.drops_key)) {
            let old = key_name(self.table.name());
            return Err(Error::invalid(format!(
                "a table has one primary key; to change it, write DROP CONSTRAINT {old}, ADD PRIMARY KEY (..)"
            )));
        }
        Ok(Alteration::SetKey(key))
    }

    fn drop_constraint(&mut self, name: &str, if_exists: bool) -> Result<()> {
        let mut unique = self.table.unique_indexes();
        if has_check(self.table, name) {
            self.alterations
                .push(Alteration::DropCheck(name.to_owned()));
        } else if is_key_name(self.table, name) {
            self.drops_key = true;
        } else if unique.any(|it| it.spec().name.to_lowercase() == name.to_lowercase()) {
            return Err(stands_alone());
        } else if !if_exists {
            return Err(no_constraint(self.table, name));
        }
        Ok(())
    }
}

fn unsupported(action: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!(
        "{action} is not supported: ALTER TABLE has ADD, DROP, RENAME and ALTER COLUMN, RENAME TO, ADD and DROP \
         CONSTRAINT, and SET (partition = '..')"
    ))
}

/// A column with no constraint that would have to read the rows.
fn plain_column(definition: &ColumnDef) -> Result<Column> {
    let mut constraints = Constraints::default();
    let column = column_of(definition, &mut constraints)?;
    let Constraints {
        keys,
        unique,
        checks,
    } = constraints;
    refuse(&[(
        !(keys.is_empty() && unique.is_empty() && checks.is_empty()),
        "an added column takes only NOT NULL and DEFAULT; add its other constraints afterwards",
    )])?;
    Ok(column)
}

fn typed_column(name: &Ident, data_type: &DataType) -> Result<Column> {
    let column = plain_column(&ColumnDef {
        name: name.clone(),
        data_type: data_type.clone(),
        options: Vec::new(),
    })?;
    refuse(&[(
        column.is_serial(),
        "serial is no type; only a new table's column can be one",
    )])?;
    Ok(column)
}

/// Whether `expr` is the column itself, or its cast to the type that it is to get.
fn is_plain_cast(expr: &Expr, typed: &Column) -> bool {
    match strip_parens(expr) {
        Expr::Identifier(name) => name.value.to_lowercase() == typed.name.to_lowercase(),
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type,
            ..
        } => {
            let cast = typed_column(&Ident::new(&typed.name), data_type);
            cast.as_ref() == Ok(typed) && is_plain_cast(expr, typed)
        }
        _ => false,
    }
}
