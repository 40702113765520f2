//! RETURNING: a query over the rows that a statement has made, before its transaction sees them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use withy_model::{Error, Result, Table, Value};

use super::planned::Planned;
use super::syntax::{Target, check_row_wise, relation, select, visit_own};
use super::work::{Step, Work};
use crate::errors::from_arrow;
use crate::plan::Scope;
use crate::sql::answer::Rows;
use crate::sql::names::{fold_case, has_subquery, last_part, qualified, strip_parens};
use crate::types::{array_of, bytes_of, schema_of};

pub(super) struct Returning {
    table: Arc<Table>,
    alias: String,
    items: Vec<SelectItem>,
    /// The columns of FROM or USING that it names. Their values are *carried* beside each row.
    pub carried: Vec<Expr>,
    /// All columns of the table, and then the carried ones.
    rows: Rows,
}

/// Whole rows of a table as a batch, with more columns after the table's own.
pub(super) fn batch_of(
    schema: &SchemaRef,
    table: &Table,
    rows: &[Vec<Value>],
    more: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = table.columns().iter().enumerate();
    let arrays = columns.map(|(position, column)| array_of(rows, position, column.ty));
    RecordBatch::try_new(schema.clone(), arrays.chain(more).collect()).map_err(from_arrow)
}

fn carried_name(number: usize) -> String {
    format!("carried {number}")
}

/// The parts of a column's name, if `expr` is one.
fn parts_of(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

impl Returning {
    /// `None` if the statement has no RETURNING.
    pub fn new(scope: &Scope, table: &Arc<Table>, target: &Target<'_>) -> Result<Option<Self>> {
        let Some(items) = target.returning else {
            return Ok(None);
        };
        let mut returning = Self {
            table: table.clone(),
            alias: target.alias.clone(),
            items: Vec::new(),
            carried: Vec::new(),
            rows: Rows {
                schema: schema_of(table.columns()),
                batches: Vec::new(),
            },
        };
        for item in items {
            returning.add_item(scope, item, !target.others.is_empty())?;
        }
        Ok(Some(returning))
    }

    fn add_item(&mut self, scope: &Scope, item: &SelectItem, has_others: bool) -> Result<()> {
        let is_plain = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
        let (mut expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (
                expr.clone(),
                parts_of(strip_parens(expr)).and_then(<[_]>::last),
            ),
            SelectItem::ExprWithAlias { expr, alias } => (expr.clone(), Some(alias)),
            SelectItem::Wildcard(options) if is_plain(options) && !has_others => {
                self.add_all();
                return Ok(());
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) if is_plain(options) && last_part(name).as_ref() == Some(&self.alias) => {
                self.add_all();
                return Ok(());
            }
            _ => {
                let alias = &self.alias;
                return Err(Error::invalid(format!(
                    "RETURNING {item} is not supported here; write {alias}.*, or name the columns"
                )));
            }
        };
        check_row_wise(&mut expr, scope, "RETURNING")?;
        if has_others {
            visit_own(&mut expr, |part| {
                self.carry(part);
                Ok(())
            })?;
        }
        self.items.push(match alias.cloned() {
            Some(alias) => SelectItem::ExprWithAlias { expr, alias },
            None => SelectItem::UnnamedExpr(expr),
        });
        Ok(())
    }

    fn add_all(&mut self) {
        for position in self.table.declared() {
            let name = self.table.columns()[position].name.to_lowercase();
            self.items
                .push(SelectItem::UnnamedExpr(qualified(&self.alias, &name)));
        }
    }

    /// Replaces `expr` by a carried column, if it names one of another table.
    fn carry(&mut self, expr: &mut Expr) {
        let is_other = match parts_of(expr) {
            Some([name]) => self.table.position(&name.value).is_err(),
            Some([.., qualifier, _]) => fold_case(qualifier) != self.alias,
            _ => false,
        };
        if is_other {
            let column = qualified(&self.alias, &carried_name(self.carried.len()));
            self.carried.push(std::mem::replace(expr, column));
        }
    }

    /// Gives the types of the carried columns. It comes before any rows.
    pub fn set_carried(&mut self, fields: &[FieldRef]) {
        let named = fields.iter().enumerate().map(|(number, field)| {
            Arc::new(field.as_ref().clone().with_name(carried_name(number)))
        });
        let all: Vec<_> = self
            .rows
            .schema
            .fields()
            .iter()
            .cloned()
            .chain(named)
            .collect();
        self.rows.schema = Arc::new(Schema::new(all));
    }

    pub fn add(
        &mut self,
        work: &Work<'_>,
        rows: &[Vec<Value>],
        carried: Vec<ArrayRef>,
    ) -> Result<()> {
        let batch = batch_of(&self.rows.schema, &self.table, rows, carried)?;
        work.reserve(0, bytes_of(&batch))?;
        self.rows.batches.push(batch);
        Ok(())
    }

    pub async fn evaluate(self, planned: &mut Planned<'_, '_>) -> Step<Rows> {
        let names = self
            .table
            .spec()
            .columns
            .iter()
            .map(|it| (it.name.to_lowercase(), it.name.clone()));
        let mut spellings: HashMap<_, _> = names.collect();
        spellings.extend(HashMap::clone(&planned.scope.spellings));
        planned.scope.spellings = Arc::new(spellings);
        let from = vec![relation(&planned.define_rows(self.rows), &self.alias)];
        let with = planned.with.clone().filter(|_| has_subquery(&self.items));
        let query = select(with, self.items, from, None)?;
        Ok(planned.query(query, None).await?.collect().await?)
    }
}
