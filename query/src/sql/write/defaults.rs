//! Giving rows their defaults, serial ids and expiry.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Statement;
use futures::future::BoxFuture;
use withy_model::{Column, ColumnDefault, Error, Result, Table, Value};
use withy_node::handle::TableRights;

use super::syntax::parse_query;
use super::work::Work;
use crate::errors::from_datafusion;
use crate::plan::{Scope, Strategy};
use crate::sql::answer::Answer;
use crate::sql::names::quoted;
use crate::sql::query::plan_query;
use crate::values::rows_of;

/// A cell for each column of a table. `None` stands for DEFAULT.
pub(in crate::sql) type Cells = Vec<Option<Value>>;

/// The positions and the values of the cells that are not DEFAULT.
pub(in crate::sql) fn given(cells: Cells) -> (Vec<usize>, Vec<Value>) {
    let cells = cells.into_iter().enumerate();
    cells
        .filter_map(|(position, cell)| Some((position, cell?)))
        .unzip()
}

/// A whole row that suits its table.
pub(in crate::sql) struct Filled {
    pub row: Vec<Value>,
    /// Whether its expiry is the table's default.
    pub has_ttl: bool,
}

/// Refuses a column that takes no value but DEFAULT.
pub(in crate::sql) fn check_assignable(column: &Column) -> Result<()> {
    if column.default == Some(ColumnDefault::Identity) {
        return Err(column.blame(Error::invalid(
            "it is GENERATED ALWAYS, and takes only DEFAULT",
        )));
    }
    Ok(())
}

pub(in crate::sql) async fn fill(
    work: &mut Work<'_>,
    table: &Arc<Table>,
    mut rows: Vec<Cells>,
) -> Result<Vec<Filled>> {
    for (position, column) in table.columns().iter().enumerate() {
        if column.is_serial() {
            let cells = rows.iter_mut().map(|row| &mut row[position]);
            let missing: Vec<_> = cells.filter(|cell| cell.is_none()).collect();
            let ids = draw_ids(work, table, position, missing.len()).await?;
            for (cell, id) in missing.into_iter().zip(ids) {
                *cell = Some(Value::Int(id));
            }
        }
    }
    let expiry = table.expiry_position().zip(table.spec().ttl);
    let mut filled = Vec::with_capacity(rows.len());
    for mut cells in rows {
        let expiry = expiry.filter(|&(position, _)| cells[position].is_none());
        // The commit counts the time to live anew, from its own instant.
        if let Some((position, ttl)) = expiry {
            cells[position] = Some(Value::Timestamp(
                work.origin.now_micros + ttl.as_micros() as i64,
            ));
        }
        let (positions, values) = given(cells);
        let row = table.fill(&positions, values, &work.origin)?.values;
        work.origin.number += 1;
        filled.push(Filled {
            row,
            has_ttl: expiry.is_some(),
        });
    }
    Ok(filled)
}

async fn draw_ids(
    work: &Work<'_>,
    table: &Arc<Table>,
    position: usize,
    count: usize,
) -> Result<Vec<i64>> {
    let mut highest = None;
    loop {
        if let Some(ids) = work
            .node()
            .draw_ids(table.id(), position, count, highest)
            .await?
        {
            return Ok(ids);
        }
        highest = Some(highest_value(work, table, position).await?);
    }
}

/// The highest value of a column now, or 0. It is no read of the transaction.
fn highest_value<'a>(
    work: &Work<'a>,
    table: &Table,
    position: usize,
) -> BoxFuture<'a, Result<i64>> {
    let column = quoted(&table.columns()[position].name.to_lowercase());
    let text = format!(
        "SELECT max({column}) FROM {}",
        quoted(&table.name().to_lowercase())
    );
    let executor = work.executor.clone();
    Box::pin(work.executor.context.runtime.call(async move {
        let scope = Scope::new(&executor.context, Strategy::Auto, &TableRights::default()).await?;
        let query = plan_query(scope, Statement::Query(parse_query(&text)?)).await?;
        for batch in Answer::of_query(executor, query).collect().await?.batches {
            if let [Value::Int(highest)] = rows_of(&batch).map_err(from_datafusion)?.concat()[..] {
                return Ok(highest.max(0));
            }
        }
        Ok(0)
    }))
}
