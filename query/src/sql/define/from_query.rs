//! CREATE TABLE .. AS, as a bulk load: the query's rows go in blocks to a hidden table, which is published
//! once it has them all.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::{self, CreateTableOptions};
use futures::TryStreamExt;
use tokio::time::sleep;
use withy_model::{Load, LoadKind, Origin, Reason, RequestId, Result, Table, TableSpec, block};

use super::tables::{check_form, table_name};
use super::views::result_columns;
use crate::coordinator::Event;
use crate::errors::from_datafusion;
use crate::exec::tasks::Executor;
use crate::plan::Scope;
use crate::sql::answer::Answer;
use crate::sql::clauses::refuse;
use crate::sql::query::plan_query;
use crate::sql::{names, write};
use crate::values::rows_of;

const BLOCK_BYTES: usize = 1 << 20;
/// So many batches are on their way at once.
const BATCHES_AHEAD: usize = 2;
/// Well within the time after which a load with no new rows counts as stalled.
const BEAT_PAUSE: Duration = Duration::from_secs(5);

fn random_id() -> RequestId {
    RequestId(uuid::Uuid::from_u128(rand::random()))
}

/// Returns how many rows the table has got, unless it was there before.
pub(super) async fn create(
    executor: &Arc<Executor>,
    scope: Scope,
    create: &ast::CreateTable,
    id: Option<RequestId>,
) -> Result<Option<u64>> {
    check_form(create)?;
    let Some(syntax) = create.query.clone() else {
        return Ok(None);
    };
    let has_more = !create.columns.is_empty()
        || !create.constraints.is_empty()
        || create.table_options != CreateTableOptions::None;
    refuse(&[
        (
            has_more,
            "CREATE TABLE .. AS takes only a name and a query; name its columns with AS, and give it a key with ALTER TABLE",
        ),
        (
            write::has_locks(&syntax),
            "CREATE TABLE .. AS cannot have FOR UPDATE",
        ),
    ])?;
    let bound = names::bind(&mut syntax.clone(), &scope)?;
    let query = plan_query(scope.clone(), ast::Statement::Query(syntax)).await?;
    let columns = result_columns(&query.schema, &bound, Vec::new())?;
    let name = table_name(&create.name)?;
    let mut spec = TableSpec::new(&name, columns, &[] as &[&str]);
    spec.load = Some(Load {
        kind: LoadKind::Import,
        id: random_id().to_string(),
    });
    let definitions = scope.context.node.definitions();
    let table = match definitions.begin_load(spec, id).await {
        Ok(Some(table)) => table,
        Ok(None) => {
            return Ok(scope
                .find(&name)
                .map(|it| scope.snapshot.size(it.id()).rows));
        }
        Err(error) if create.if_not_exists && error.reason == Reason::AlreadyExists => {
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    let beating = async {
        loop {
            sleep(BEAT_PAUSE).await;
            definitions.prolong_load(&table).await;
        }
    };
    let filled = tokio::select! {
        filled = fill(&scope, &table, Answer::of_query(executor.clone(), query)) => filled,
        never = beating => never,
    };
    match filled {
        Ok(_) => definitions.publish(&table, id).await?,
        Err(_) => definitions.abandon_load(&table).await,
    }
    filled.map(Some)
}

async fn fill(scope: &Scope, table: &Table, answer: Answer) -> Result<u64> {
    let store = |event| async move {
        let Event::Rows(batch) = event else {
            return Ok(0);
        };
        for block in blocks_of(table, &batch)? {
            scope
                .context
                .node
                .definitions()
                .load_block(table, block.into())
                .await?;
        }
        Ok(batch.num_rows() as u64)
    };
    let counts = answer
        .events
        .map_ok(store)
        .try_buffer_unordered(BATCHES_AHEAD);
    counts
        .try_fold(0, |sum, count| async move { Ok(sum + count) })
        .await
}

fn blocks_of(table: &Table, batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let positions: Vec<_> = table.declared().collect();
    let mut origin = Origin {
        request: random_id(),
        number: 0,
        now_micros: 0,
    };
    let mut blocks = Vec::<Vec<u8>>::new();
    for values in rows_of(batch).map_err(from_datafusion)? {
        let row = table.fill(&positions, values, &origin)?.values;
        origin.number += 1;
        let mut rows = blocks
            .pop_if(|last| last.len() < BLOCK_BYTES)
            .unwrap_or_default();
        block::push(&mut rows, &table.row_key(&row)?, &table.encode_body(&row)?);
        blocks.push(rows);
    }
    Ok(blocks)
}
