//! INSERT, as one transaction that fails if any of its keys has a row.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, Expr, SetExpr, TableObject, UnaryOperator};
use futures::TryStreamExt;
use tokio::time::Instant;
use withy_indexer::name_row;
use withy_model::{
    Column, ColumnDefault, Decimal, Error, Origin, Reason, RequestId, Result, Table, Type, Value, limits,
};
use withy_node::site::Site;
use withy_proto::encode_all;
use withy_proto::v1::txn_request::{Check, Operation, operation};
use withy_proto::v1::{self, Condition, PutRequest, TxnRequest};

use super::once::Once;
use super::tables::table_name;
use crate::coordinator::{self, Event};
use crate::errors::from_datafusion;
use crate::plan::{coerce_expr, guard_expr};
use crate::session::Scope;
use crate::types::{rows_of, values_of};

/// One cell for each column that was named. `None` is its default.
type Cells = Vec<Option<Value>>;

/// The value of a plain literal, with every digit that it was given.
pub(super) fn constant(expr: &Expr) -> Option<Result<Value>> {
    let number = |text: &str| {
        let exact = text.parse().map(Value::Int).ok().or_else(|| Decimal::parse(text).map(Value::Decimal));
        exact.map_or_else(|| Value::parse(text, Type::Float), Ok)
    };
    Some(match expr {
        Expr::Value(literal) => match &literal.value {
            ast::Value::Null => Ok(Value::Null),
            ast::Value::Boolean(flag) => Ok(Value::Bool(*flag)),
            ast::Value::SingleQuotedString(text) => Ok(Value::Text(text.clone())),
            ast::Value::Number(text, _) => number(text),
            _ => return None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) if !text.starts_with('-') => {
                number(&format!("-{text}"))
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// As a put would convert it, but for what SQL has always meant otherwise.
pub(super) fn convert(value: Value, column: &Column) -> Result<Value> {
    column.coerce(match (value, column.ty) {
        (Value::Text(text), Type::Bytes) => Value::Bytes(text.into_bytes()),
        (value @ Value::Decimal(_), Type::Float) | (value @ (Value::Uuid(_) | Value::Json(_)), Type::Text) => {
            Value::Text(value.to_string())
        }
        (value @ Value::Date(_), Type::Timestamp) => Value::Text(format!("{value}T00:00:00Z")),
        (value, _) => value,
    })
}

/// Each cell is computed alone, so that it is not first cast to a type that it shares with other rows.
fn compute(state: &SessionState, expr: Expr) -> datafusion::error::Result<Value> {
    let (columns, expr) = (DFSchema::empty(), ast::ExprWithAlias { expr, alias: None });
    let expr = state.create_logical_expr_from_sql_expr(expr, &columns)?;
    let expr = coerce_expr(expr, &columns, &[])?.data;
    let context = SimplifyContext::builder()
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .build();
    let simplifier = ExprSimplifier::new(context);
    let expr = guard_expr(expr, false, &columns)?.data;
    let expr = state.create_physical_expr(simplifier.simplify(expr)?, &columns)?;
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options)?;
    Ok(values_of(&expr.evaluate(&row)?.into_array(1)?)?.pop().unwrap_or_default())
}

fn too_many() -> Error {
    let (rows, mebibytes) = (limits::BATCH_ROWS, limits::REQUEST_BYTES >> 20);
    Error::limit(format!("an INSERT writes at most {rows} rows and {mebibytes} MiB; use several, or `withy import`"))
}

/// The list of a VALUES with no clause around it.
fn bare_values(source: &ast::Query) -> Option<&ast::Values> {
    let is_bare = source.with.is_none()
        && source.order_by.is_none()
        && source.limit_clause.is_none()
        && source.pipe_operators.is_empty();
    match &*source.body {
        SetExpr::Values(values) if is_bare => Some(values),
        _ => None,
    }
}

fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// Whether the rows are sure to be the same if the statement runs again.
fn is_literal(source: &ast::Query) -> bool {
    let is_fixed = |expr: &Expr| is_default(expr) || constant(expr).is_some();
    bare_values(source).is_some_and(|values| values.rows.iter().all(|row| row.iter().all(is_fixed)))
}

async fn rows(scope: Scope, source: Box<ast::Query>) -> Result<Vec<Cells>> {
    let mut rows = Vec::<Cells>::new();
    if let Some(values) = bare_values(&source) {
        let state = scope.state().map_err(from_datafusion)?;
        let cell = |expr: &Expr| match constant(expr) {
            Some(value) => value.map(Some),
            None if is_default(expr) => Ok(None),
            None => compute(&state, expr.clone()).map(Some).map_err(from_datafusion),
        };
        for row in &values.rows {
            rows.push(row.iter().map(cell).collect::<Result<_>>()?);
        }
        return if rows.len() > limits::BATCH_ROWS { Err(too_many()) } else { Ok(rows) };
    }
    let mut bytes = 0;
    let mut events = Box::pin(coordinator::run(super::query(scope, ast::Statement::Query(source)).await?));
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

fn absent() -> Option<Condition> {
    Some(Condition { exists: Some(false), ..Condition::default() })
}

/// One row to write.
struct Put {
    operation: Operation,
    key: Vec<u8>,
    /// With its defaults.
    size_bytes: usize,
}

impl Put {
    /// Refuses here all that the node would refuse without reading a row, so that any later refusal is a group's.
    fn new(table: &Table, positions: &[usize], cells: Cells, origin: &Origin) -> Result<Self> {
        if cells.len() != positions.len() {
            return Err(Error::invalid(format!("it has {} values for {} columns", cells.len(), positions.len())));
        }
        let mut row = v1::Row::default();
        let mut given = Vec::new();
        let mut values = Vec::new();
        for (&position, value) in positions.iter().zip(cells).filter_map(|(position, cell)| Some((position, cell?))) {
            let column = &table.columns()[position];
            let value = column.admit(convert(value, column)?)?;
            row.columns.insert(column.name.clone(), value.clone().into());
            given.push(position);
            values.push(value);
        }
        let whole = table.fill(&given, values, origin)?.values;
        table.encode_body(&whole)?;
        let put =
            PutRequest { table: table.name().to_owned(), row: Some(row), condition: absent(), ..PutRequest::default() };
        Ok(Self {
            operation: Operation { kind: Some(operation::Kind::Put(put)) },
            key: table.row_key(&whole)?,
            size_bytes: whole.iter().map(Value::size_bytes).sum(),
        })
    }
}

/// The rows of a statement, with distinct keys.
struct Puts {
    table: Arc<Table>,
    operations: Vec<Operation>,
    keys: Vec<Vec<u8>>,
}

impl Puts {
    async fn new(
        scope: Scope,
        table: Arc<Table>,
        columns: Vec<ast::ObjectName>,
        source: Box<ast::Query>,
    ) -> Result<Self> {
        let mut names = columns.iter().map(table_name).collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            names = table.spec().columns.iter().map(|column| column.name.clone()).collect();
        }
        let mut positions = table.positions(names.iter().map(String::as_str))?;
        let is_ordered = bare_values(&source).is_some();
        let rows = rows(scope, source).await?;
        // As in PostgreSQL, short rows fill the first columns. So an INSERT that is sent again survives an added column.
        if let Some(first) = rows.first().filter(|_| columns.is_empty()) {
            positions.truncate(first.len());
        }
        // The defaults that are worked out here only stand in for those that the transaction will fill in.
        let now_micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let mut puts = Vec::new();
        let mut seen = HashSet::new();
        let mut bytes = 0;
        for (number, cells) in (1..).zip(rows) {
            let origin = Origin { request: RequestId::default(), number, now_micros };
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
        // A query's rows come in any order, and only the same operations in the same order get their first answer again.
        if !is_ordered {
            puts.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        }
        let (operations, keys) = puts.into_iter().map(|put| (put.operation, put.key)).unzip();
        Ok(Self { table, operations, keys })
    }
}

/// The first of `keys` that has a row. A refused put does not say which it was, but a failed condition does.
async fn first_taken<'a>(site: &Site, table: &Table, keys: &'a [Vec<u8>]) -> Option<&'a [u8]> {
    if let [only] = keys {
        return Some(only.as_slice());
    }
    let mut request = TxnRequest::default();
    for key in keys {
        let key_values = encode_all(table.decode_key_prefix(key));
        let check = Check { table: table.name().to_owned(), key_values, condition: absent(), ..Check::default() };
        request.conditions.push(check);
    }
    let place = site.transact(request).await.ok()?.failed_condition?;
    keys.get(place as usize).map(Vec::as_slice)
}

pub(super) async fn run(scope: Scope, insert: ast::Insert, id: Option<RequestId>, received: Instant) -> Result<i64> {
    let ast::Insert { table: TableObject::TableName(name), columns, source: Some(source), .. } = insert else {
        return Err(Error::invalid("INSERT takes a table, columns, and VALUES or a query"));
    };
    let site = scope.station.site.clone();
    let found = scope.table(&table_name(&name)?);
    let keys_by_clock =
        found.as_ref().is_ok_and(|table| table.key_columns().any(|it| it.default == Some(ColumnDefault::Now)));
    let mut once = Once::new(site.clone(), id, keys_by_clock || !is_literal(&source), received);
    let making = async move { Puts::new(scope, found?, columns, source).await };
    let Puts { table, operations, keys } = once.evaluate(making).await?;
    match once.commit(operations).await {
        Ok(()) => Ok(keys.len() as i64),
        Err(error) if error.reason == Reason::ConditionFailed => {
            let message = match first_taken(&site, &table, &keys).await {
                Some(key) => format!("{} already has a row with the key {}", table.name(), name_row(&table, key)),
                // The row was deleted since.
                None => format!("{} had a row with one of those keys", table.name()),
            };
            Err(Error::new(Reason::UniqueViolation, message))
        }
        Err(error) => Err(error),
    }
}
