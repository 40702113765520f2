//! INSERT.

use datafusion::sql::sqlparser::ast::{Insert, OnInsert, SetExpr};
use withy_model::Table;

use super::changes::Changes;
use super::defaults::fill;
use super::planned::Planned;
use super::source::{Source, bare_values};
use super::syntax::{Target, parse_query};
use super::update::Made;
use super::upsert::Upsert;
use super::work::{Outcome, Step};
use crate::errors::from_datafusion;
use crate::sql::catalog::session_state;
use crate::sql::statement::GivenRows;

async fn source<'a>(
    planned: &mut Planned<'_, '_>,
    table: &'a Table,
    insert: &Insert,
    given: Option<&GivenRows>,
) -> Step<Source<'a>> {
    let mut source = Source::new(table, insert)?;
    if let Some(given) = given {
        source.set_rows(given);
        return Ok(source);
    }
    let Some(rows) = &insert.source else {
        return Ok(source);
    };
    if let Some(values) = bare_values(rows) {
        let mut state = session_state(&planned.scope).map_err(from_datafusion)?;
        state.execution_props_mut().query_execution_start_time = Some(planned.work.open.began);
        source.set_values(&state, values)?;
        return Ok(source);
    }
    let mut query = rows.clone();
    if planned.with.is_some() {
        let inner = std::mem::replace(&mut query, parse_query("SELECT 1")?);
        query.with = planned.with.clone();
        *query.body = SetExpr::Query(inner);
    }
    source.set_query(planned.query(query, None).await?)?;
    Ok(source)
}

pub(super) async fn run(
    planned: &mut Planned<'_, '_>,
    insert: &Insert,
    given: Option<&GivenRows>,
) -> Step<Outcome> {
    let target = Target::of_insert(insert)?;
    let table = planned.table(target.name)?;
    let mut made = Made::new(&planned.scope, table.clone(), &target, |_| true)?;
    let mut upsert = None;
    if let Some(OnInsert::OnConflict(clause)) = &insert.on {
        upsert = Some(Upsert::new(&planned.scope, &table, clause)?);

        planned.open_snapshot().await?;
    }
    let mut source = source(planned, &table, insert, given).await?;
    while let Some(cells) = source.next().await? {
        let filled = fill(planned.work, &table, cells).await?;
        for it in &filled {
            made.changes.put(None, &it.row, it.has_ttl)?;
        }
        made.changes.check_room(planned.work)?;
        if let Some(returning) = made.returning.as_mut().filter(|_| upsert.is_none()) {
            let rows: Vec<_> = filled.into_iter().map(|it| it.row).collect();
            returning.add(planned.work, &rows, Vec::new())?;
        }
    }
    if let Some(upsert) = upsert {
        let proposed = std::mem::replace(&mut made.changes, Changes::new(&table, |_| true));
        upsert.resolve(planned, target, proposed, &mut made).await?;
    }
    made.finish(planned).await
}
