//! The rows that an INSERT is given: a list of VALUES, or the result of a query.

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{self, Expr, Insert, SetExpr};
use futures::TryStreamExt;
use withy_model::{Error, Result, Table, Value};

use super::defaults::{Cells, check_assignable};
use super::syntax::column_name;
use crate::coordinator::Event;
use crate::errors::from_datafusion;
use crate::plan::Coercion;
use crate::sql::answer::Answer;
use crate::sql::literals::{constant, is_default};
use crate::sql::names::has_subquery;
use crate::sql::rows::write_out;
use crate::sql::statement::GivenRows;
use crate::values::{assign, rewrite_syntax, rows_of, sql_values_of};

/// A value or DEFAULT for each column that an INSERT names.
type Given = Vec<Option<Value>>;

pub(super) struct Source<'a> {
    table: &'a Table,
    positions: Vec<usize>,
    /// Whether the statement names no columns.
    is_implicit: bool,
    listed: Option<Vec<Given>>,
    query: Option<Answer>,
    /// How many rows it has given.
    count: usize,
}

/// The list of a VALUES with no clause around it, and no subquery in it.
pub(super) fn bare_values(source: &ast::Query) -> Option<&ast::Values> {
    let is_bare = source.with.is_none()
        && source.order_by.is_none()
        && source.limit_clause.is_none()
        && source.pipe_operators.is_empty();
    match &*source.body {
        SetExpr::Values(values) if is_bare && !has_subquery(values) => Some(values),
        _ => None,
    }
}

/// Evaluates one cell of VALUES. Each is evaluated alone, so that it is not first cast to a type
/// that it shares with other rows.
fn compute(state: &SessionState, mut expr: Expr) -> Result<Value> {
    write_out(&mut expr)?;
    rewrite_syntax(&mut expr);
    let evaluate = || {
        let expr = state.create_logical_expr_from_sql_expr(
            ast::ExprWithAlias { expr, alias: None },
            &DFSchema::empty(),
        )?;
        sql_values_of(&Coercion::new(state).evaluate(expr)?.to_array()?)
    };
    Ok(evaluate()
        .map_err(from_datafusion)?
        .pop()
        .unwrap_or_default())
}

impl<'a> Source<'a> {
    /// With no more, it gives the one row of DEFAULT VALUES.
    pub fn new(table: &'a Table, insert: &Insert) -> Result<Self> {
        let names = insert
            .columns
            .iter()
            .map(column_name)
            .collect::<Result<Vec<_>>>()?;
        let is_implicit = names.is_empty();
        let positions = if is_implicit {
            table.declared().collect()
        } else {
            table.positions(names.iter().map(String::as_str))?
        };
        Ok(Self {
            table,
            positions,
            is_implicit,
            listed: Some(vec![Vec::new()]),
            query: None,
            count: 0,
        })
    }

    pub fn set_values(&mut self, state: &SessionState, values: &ast::Values) -> Result<()> {
        let cell = |expr: &Expr| match constant(expr) {
            Some(value) => value.map(Some),
            None if is_default(expr) => Ok(None),
            None => compute(state, expr.clone()).map(Some),
        };
        let rows = values.rows.iter().map(|row| row.iter().map(cell).collect());
        self.listed = Some(rows.collect::<Result<_>>()?);
        Ok(())
    }

    pub fn set_rows(&mut self, given: &GivenRows) {
        let rows = given
            .rows
            .iter()
            .map(|row| row.iter().cloned().map(Some).collect());
        self.listed = Some(rows.collect());
        self.count = given.before;
    }

    pub fn set_query(&mut self, answer: Answer) -> Result<()> {
        self.check_width(answer.schema.fields().len())?;
        self.listed = None;
        self.query = Some(answer);
        Ok(())
    }

    fn check_width(&mut self, values: usize) -> Result<()> {
        // As in PostgreSQL, short rows fill the first columns. So an INSERT that is sent again
        // survives an added column.
        if std::mem::take(&mut self.is_implicit) {
            self.positions.truncate(values);
        }
        let columns = self.positions.len();
        if values != columns {
            return Err(Error::invalid(format!(
                "it has {values} values for {columns} columns"
            )));
        }
        Ok(())
    }

    fn cells(&mut self, given: Given) -> Result<Cells> {
        self.check_width(given.len())?;
        let mut cells = vec![None; self.table.columns().len()];
        for (&position, value) in self.positions.iter().zip(given) {
            let column = &self.table.columns()[position];
            if let Some(value) = value {
                check_assignable(column)?;
                cells[position] = Some(assign(value, column)?);
            }
        }
        Ok(cells)
    }

    /// Some more rows, with their values in their columns' types.
    pub async fn next(&mut self) -> Result<Option<Vec<Cells>>> {
        let mut rows = self.listed.take();
        while let (None, Some(query)) = (&rows, &mut self.query) {
            match query.events.try_next().await? {
                Some(Event::Rows(batch)) => {
                    let values = rows_of(&batch).map_err(from_datafusion)?.into_iter();
                    rows = Some(
                        values
                            .map(|row| row.into_iter().map(Some).collect())
                            .collect(),
                    );
                }
                Some(Event::Stats(_)) => {}
                None => self.query = None,
            }
        }
        let convert = |given| {
            self.count += 1;
            self.cells(given)
                .map_err(|error| error.context(format_args!("row {}", self.count)))
        };
        rows.map(|rows| rows.into_iter().map(convert).collect())
            .transpose()
    }
}
