//! INSERT, as one transaction of puts, each on the condition that its key has no row.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{self, Expr, SetExpr, TableObject};
use futures::TryStreamExt;
use tokio::time::Instant;
use withy_indexer::name_row;
use withy_model::{ColumnDefault, Error, Origin, Reason, RequestId, Result, Table, Value, limits};
use withy_node::handle::{Action, Condition, Expiry, Operation, RowInput};

use super::literals::{constant, convert};
use super::once::{Attempt, Outcome};
use super::tables::table_name;
use crate::coordinator::{self, Event};
use crate::errors::from_datafusion;
use crate::exec::tasks::Executor;
use crate::plan::{Coercion, Scope};
use crate::sql::catalog::session_state;
use crate::sql::names::has_subquery;
use crate::sql::query::plan_query;
use crate::sql::rows::write_out;
use crate::values::{rewrite_syntax, rows_of, sql_values_of};

/// One row: a cell for each column that was named. `None` stands for DEFAULT.
type Cells = Vec<Option<Value>>;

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

fn too_many() -> Error {
    let rows = limits::BATCH_ROWS;
    let mebibytes = limits::REQUEST_BYTES >> 20;
    Error::limit(format!(
        "an INSERT writes at most {rows} rows and {mebibytes} MiB; use several, or `withy import`"
    ))
}

/// The list of a VALUES with no clause around it, and no subquery in it.
fn bare_values(source: &ast::Query) -> Option<&ast::Values> {
    let is_bare = source.with.is_none()
        && source.order_by.is_none()
        && source.limit_clause.is_none()
        && source.pipe_operators.is_empty();
    match &*source.body {
        SetExpr::Values(values) if is_bare && !has_subquery(values) => Some(values),
        _ => None,
    }
}

fn is_default(expr: &Expr) -> bool {
    let Expr::Identifier(word) = expr else {
        return false;
    };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default")
}

/// Whether the rows are sure to be the same if the statement runs again.
fn is_literal(source: &ast::Query) -> bool {
    let is_fixed = |expr: &Expr| is_default(expr) || constant(expr).is_some();
    bare_values(source).is_some_and(|values| values.rows.iter().all(|row| row.iter().all(is_fixed)))
}

fn listed_rows(scope: &Scope, values: &ast::Values) -> Result<Vec<Cells>> {
    let state = session_state(scope).map_err(from_datafusion)?;
    let cell = |expr: &Expr| match constant(expr) {
        Some(value) => value.map(Some),
        None if is_default(expr) => Ok(None),
        None => compute(&state, expr.clone()).map(Some),
    };
    let mut rows = Vec::<Cells>::new();
    for row in &values.rows {
        rows.push(row.iter().map(cell).collect::<Result<_>>()?);
    }
    if rows.len() > limits::BATCH_ROWS {
        return Err(too_many());
    }
    Ok(rows)
}

/// The rows to insert: those that `source` lists, or else its result as a query.
async fn source_rows(
    executor: &Arc<Executor>,
    scope: Scope,
    source: Box<ast::Query>,
) -> Result<Vec<Cells>> {
    if let Some(values) = bare_values(&source) {
        return listed_rows(&scope, values);
    }
    let query = plan_query(scope, ast::Statement::Query(source)).await?;
    let mut events = Box::pin(coordinator::run(executor.clone(), query));
    let mut rows = Vec::<Cells>::new();
    let mut bytes = 0;
    while let Some(event) = events.try_next().await? {
        let Event::Rows(batch) = event else { continue };
        for row in rows_of(&batch).map_err(from_datafusion)? {
            bytes += row.iter().map(Value::size_bytes).sum::<usize>();
            rows.push(row.into_iter().map(Some).collect());
        }
        if rows.len() > limits::BATCH_ROWS || bytes > limits::REQUEST_BYTES {
            return Err(too_many());
        }
    }
    Ok(rows)
}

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
    fn new(table: &Table, positions: &[usize], cells: Cells, origin: &Origin) -> Result<Self> {
        if cells.len() != positions.len() {
            return Err(Error::invalid(format!(
                "it has {} values for {} columns",
                cells.len(),
                positions.len()
            )));
        }
        let mut named = Vec::new();
        let mut given = Vec::new();
        let mut values = Vec::new();
        for (&position, cell) in positions.iter().zip(cells) {
            let Some(value) = cell else { continue };
            let column = &table.columns()[position];
            let value = column.admit(convert(value, column)?)?;
            named.push((column.name.clone(), value.clone()));
            given.push(position);
            values.push(value);
        }
        let whole = table.fill(&given, values, origin)?.values;
        table.encode_body(&whole)?;
        // In order of name, so that the request does not depend on how the columns were listed.
        named.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let is_absent = Condition {
            exists: Some(false),
            ..Condition::default()
        };
        Ok(Self {
            operation: Operation {
                table: table.name().to_owned(),
                action: Action::Put(RowInput::Named(named)),
                condition: Some(is_absent),
                expiry: Expiry::Usual,
            },
            key: table.row_key(&whole)?,
            size_bytes: whole.iter().map(Value::size_bytes).sum(),
        })
    }
}

/// The rows of a statement, with distinct keys.
struct Puts {
    table: Arc<Table>,
    operations: Vec<Operation>,
    /// The encoded key of each operation.
    keys: Vec<Vec<u8>>,
}

impl Puts {
    async fn new(
        executor: &Arc<Executor>,
        scope: Scope,
        table: Arc<Table>,
        columns: Vec<ast::ObjectName>,
        source: Box<ast::Query>,
    ) -> Result<Self> {
        let mut names = columns.iter().map(table_name).collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            names = table
                .spec()
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect();
        }
        let mut positions = table.positions(names.iter().map(String::as_str))?;
        let is_ordered = bare_values(&source).is_some();
        let rows = source_rows(executor, scope, source).await?;
        // As in PostgreSQL, short rows fill the first columns. So an INSERT that is sent again
        // survives an added column.
        if let Some(first) = rows.first().filter(|_| columns.is_empty()) {
            positions.truncate(first.len());
        }
        // The defaults that are computed here serve only the checks. The transaction fills in the
        // real ones.
        let now_micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let mut puts = Vec::new();
        let mut seen = HashSet::new();
        let mut bytes = 0;
        for (number, cells) in (1..).zip(rows) {
            let origin = Origin {
                request: RequestId::default(),
                number,
                now_micros,
            };
            let put = Put::new(&table, &positions, cells, &origin)
                .map_err(|error| error.context(format_args!("row {number}")))?;
            if !seen.insert(put.key.clone()) {
                let message = format!("two rows have the key {}", name_row(&table, &put.key));
                return Err(Error::new(Reason::UniqueViolation, message));
            }
            bytes += put.size_bytes;
            if bytes > limits::REQUEST_BYTES {
                return Err(too_many());
            }
            puts.push(put);
        }
        // A query's rows come in any order, and a retry gets its first answer only if it has the
        // same operations in the same order.
        if !is_ordered {
            puts.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        }
        let (operations, keys) = puts.into_iter().map(|put| (put.operation, put.key)).unzip();
        Ok(Self {
            table,
            operations,
            keys,
        })
    }
}

/// The refusal of an INSERT whose operation number `row` found its key taken.
fn key_taken(table: &Table, keys: &[Vec<u8>], row: usize) -> Error {
    let message = match keys.get(row) {
        Some(key) => format!(
            "{} already has a row with the key {}",
            table.name(),
            name_row(table, key)
        ),
        // The answer was remembered from an earlier attempt, which had more rows.
        None => format!("{} had a row with one of those keys", table.name()),
    };
    Error::new(Reason::UniqueViolation, message)
}

/// Returns how many rows it wrote.
pub(super) async fn run(
    executor: &Arc<Executor>,
    scope: Scope,
    insert: ast::Insert,
    id: Option<RequestId>,
    received: Instant,
) -> Result<i64> {
    let ast::Insert {
        table: TableObject::TableName(name),
        columns,
        source: Some(source),
        ..
    } = insert
    else {
        return Err(Error::invalid(
            "INSERT takes a table, columns, and VALUES or a query",
        ));
    };
    let node = scope.context.node.clone();
    let found = scope.table(&table_name(&name)?);
    let keys_by_clock = found.as_ref().is_ok_and(|table| {
        table
            .key_columns()
            .any(|it| it.default == Some(ColumnDefault::Now))
    });
    let keys_may_differ = keys_by_clock || !is_literal(&source);
    let mut attempt = Attempt::new(node, id, keys_may_differ, received);
    let making = async move { Puts::new(executor, scope, found?, columns, source).await };
    let Puts {
        table,
        operations,
        keys,
    } = attempt.evaluate(making).await?;
    match attempt.commit(operations).await? {
        Outcome::Committed => Ok(keys.len() as i64),
        Outcome::ConditionFailed { index } => Err(key_taken(&table, &keys, index)),
    }
}
