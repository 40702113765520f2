//! INSERT while a cluster is being upgraded, and some of its nodes know no SQL transactions. It is
//! then one request of puts, each on the condition that its key has no row.

mod once;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use datafusion::sql::sqlparser::ast::{Expr, Insert, Statement};
use withy_model::{Error, Origin, Reason, RequestId, Result, Table, Value, limits};
use withy_node::handle::{Action, Condition, Expiry, Operation, RowInput};

use self::once::{Attempt, Outcome};
use super::changes::{key_taken, key_twice};
use super::defaults::{Cells, given};
use super::source::{Source, bare_values};
use super::syntax::Target;
use crate::errors::from_datafusion;
use crate::exec::tasks::Executor;
use crate::plan::Scope;
use crate::sql::answer::Answer;
use crate::sql::catalog::session_state;
use crate::sql::define::table_name;
use crate::sql::literals::{constant, is_default};
use crate::sql::query::plan_query;
use crate::sql::statement::Request;

/// One row to write.
struct Put {
    operation: Operation,
    key: Vec<u8>,
    /// The size of the row with its defaults.
    size_bytes: usize,
}

impl Put {
    /// Makes every check that the node would make without reading a row. So a later refusal comes
    /// from a group, which records it under the request id.
    fn new(table: &Table, cells: Cells, number: usize) -> Result<Self> {
        let (positions, values) = given(cells);
        let names = positions.iter().map(|&it| table.columns()[it].name.clone());
        let mut named: Vec<_> = names.zip(values.clone()).collect();
        // In order of name, so that the request does not depend on how the columns were listed.
        named.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        // These defaults serve only the checks. The transaction fills in the real ones.
        let origin = Origin {
            request: RequestId::default(),
            number: number as u32,
            now_micros: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
        };
        let whole = table.fill(&positions, values, &origin)?.values;
        table.encode_body(&whole)?;
        Ok(Self {
            operation: Operation {
                table: table.name().to_owned(),
                action: Action::Put(RowInput::Named(named)),
                condition: Some(Condition {
                    exists: Some(false),
                    ..Condition::default()
                }),
                expiry: Expiry::Usual,
            },
            key: table.row_key(&whole)?,
            size_bytes: whole.iter().map(Value::size_bytes).sum(),
        })
    }
}

/// The rows of a statement, with distinct keys.
async fn puts(
    executor: &Arc<Executor>,
    scope: Scope,
    table: &Table,
    insert: &Insert,
) -> Result<Vec<Put>> {
    let mut source = Source::new(table, insert)?;
    let values = insert.source.as_deref().and_then(bare_values);
    if let Some(values) = values {
        source.set_values(&session_state(&scope).map_err(from_datafusion)?, values)?;
    } else if let Some(query) = insert.source.clone() {
        let query = plan_query(scope, Statement::Query(query)).await?;
        source.set_query(Answer::of_query(executor.clone(), query))?;
    }
    let mut puts = Vec::new();
    let mut seen = HashSet::new();
    let mut bytes = 0;
    while let Some(rows) = source.next().await? {
        for cells in rows {
            let put = Put::new(table, cells, puts.len())?;
            if !seen.insert(put.key.clone()) {
                return Err(key_twice(table, &put.key));
            }
            bytes += put.size_bytes;
            puts.push(put);
        }
        if puts.len() > limits::BATCH_ROWS || bytes > limits::REQUEST_BYTES {
            return Err(Error::limit(format!(
                "until the cluster is upgraded, an INSERT writes at most {} rows and {} MiB",
                limits::BATCH_ROWS,
                limits::REQUEST_BYTES >> 20
            )));
        }
    }
    // A query's rows come in any order, and a retry gets its first answer only if it has the same
    // operations in the same order.
    if values.is_none() {
        puts.sort_unstable_by(|one, other| one.key.cmp(&other.key));
    }
    Ok(puts)
}

/// Whether the keys are sure to be the same if the statement runs again.
fn has_fixed_keys(table: &Table, insert: &Insert) -> bool {
    let is_fixed = |expr: &Expr| is_default(expr) || constant(expr).is_some();
    let values = insert.source.as_deref().and_then(bare_values);
    values.is_some_and(|it| it.rows.iter().all(|row| row.iter().all(is_fixed)))
        && !table.has_clock_in_key()
}

/// Returns how many rows it wrote.
pub(in crate::sql) async fn insert_at_level_one(
    executor: &Arc<Executor>,
    scope: Scope,
    insert: &Insert,
    request: &Request,
) -> Result<u64> {
    let table = scope.table(&table_name(Target::of_insert(insert)?.name)?)?;
    let node = scope.context.node.clone();
    let mut attempt = Attempt::new(
        node,
        request.id,
        !has_fixed_keys(&table, insert),
        request.received,
    );
    let puts = attempt
        .evaluate(puts(executor, scope, &table, insert))
        .await?;
    let (operations, keys): (Vec<_>, Vec<_>) =
        puts.into_iter().map(|put| (put.operation, put.key)).unzip();
    let Outcome::ConditionFailed { index } = attempt.commit(operations).await? else {
        return Ok(keys.len() as u64);
    };
    Err(match keys.get(index) {
        Some(key) => key_taken(&table, key),
        // The answer was remembered from an earlier attempt, which had more rows.
        None => Error::new(
            Reason::UniqueViolation,
            format!("{} had a row with one of those keys", table.name()),
        ),
    })
}
