//! INSERT, as one transaction that fails if any of its keys has a row.

use std::collections::HashSet;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, Expr, SetExpr, TableObject, UnaryOperator};
use futures::TryStreamExt;
use withy_indexer::name_row;
use withy_model::{Column, ColumnDefault, Decimal, Error, Reason, Result, Table, Type, Value, limits};
use withy_proto::v1::txn_request::{Check, Operation, operation};
use withy_proto::v1::{self, Condition, PutRequest, TxnRequest};

use super::tables::table_name;
use crate::coordinator::{self, Event};
use crate::errors::from_datafusion;
use crate::plan::{check_constant, guard_expr};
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
    let expr = expr.transform_up(|expr| Ok(check_constant(expr, &columns)))?.data;
    let context = SimplifyContext::builder()
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .build();
    let simplifier = ExprSimplifier::new(context);
    let expr = guard_expr(simplifier.coerce(expr, &columns)?, false, &columns)?.data;
    let expr = state.create_physical_expr(simplifier.simplify(expr)?, &columns)?;
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options)?;
    Ok(values_of(&expr.evaluate(&row)?.into_array(1)?)?.pop().unwrap_or_default())
}

fn too_many() -> Error {
    let (rows, mebibytes) = (limits::BATCH_ROWS, limits::REQUEST_BYTES >> 20);
    Error::limit(format!("an INSERT writes at most {rows} rows and {mebibytes} MiB; use several, or `withy import`"))
}

/// The rows, and whether they would be the same if the statement ran again.
async fn rows(scope: Scope, source: Box<ast::Query>) -> Result<(Vec<Cells>, bool)> {
    let is_bare = source.with.is_none() && source.limit_clause.is_none() && source.fetch.is_none();
    let (mut rows, mut is_steady, mut bytes) = (Vec::<Cells>::new(), is_bare, 0);
    if let (SetExpr::Values(values), true) = (&*source.body, is_bare) {
        let state = scope.state().map_err(from_datafusion)?;
        let mut cell = |expr: &Expr| match constant(expr) {
            Some(value) => value.map(Some),
            None if expr.to_string().eq_ignore_ascii_case("default") => Ok(None),
            None => {
                is_steady = false;
                compute(&state, expr.clone()).map(Some).map_err(from_datafusion)
            }
        };
        for row in &values.rows {
            rows.push(row.iter().map(&mut cell).collect::<Result<_>>()?);
        }
        return if rows.len() > limits::BATCH_ROWS { Err(too_many()) } else { Ok((rows, is_steady)) };
    }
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
    Ok((rows, false))
}

/// Returns the row's key too, unless a default has a part in it.
fn put(table: &Table, positions: &[usize], cells: Cells) -> Result<(Operation, Option<Vec<u8>>)> {
    if cells.len() != positions.len() {
        return Err(Error::invalid(format!("it has {} values for {} columns", cells.len(), positions.len())));
    }
    let (mut row, mut key) = (v1::Row::default(), vec![None; table.key().len()]);
    for (&position, value) in positions.iter().zip(cells).filter_map(|(position, cell)| Some((position, cell?))) {
        let column = &table.columns()[position];
        let value = column.admit(convert(value, column)?)?;
        if let Some(place) = table.key().iter().position(|&it| it == position) {
            key[place] = Some(value.clone());
        }
        row.columns.insert(column.name.clone(), value.into());
    }
    let key = key.into_iter().collect::<Option<Vec<_>>>().map(|values| table.encode_key(values)).transpose()?;
    let condition = Some(Condition { exists: Some(false), ..Condition::default() });
    let put = PutRequest { table: table.name().to_owned(), row: Some(row), condition, ..PutRequest::default() };
    Ok((Operation { kind: Some(operation::Kind::Put(put)) }, key))
}

pub(super) async fn run(scope: Scope, insert: ast::Insert, request_id: String) -> Result<i64> {
    let has_clause =
        insert.on.is_some() || insert.or.is_some() || insert.returning.is_some() || insert.partitioned.is_some();
    let is_plain = !(has_clause || insert.ignore || insert.overwrite || insert.replace_into);
    let (TableObject::TableName(name), Some(source), true) = (&insert.table, insert.source, is_plain) else {
        return Err(Error::invalid(
            "INSERT takes a table, columns, and VALUES or a query; to replace a row use `withy put`",
        ));
    };
    let (table, station) = (scope.table(&table_name(name)?)?, scope.station.clone());
    let mut names = insert.columns.iter().map(table_name).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        names = table.spec().columns.iter().map(|column| column.name.clone()).collect();
    }
    let positions = table.positions(names.iter().map(String::as_str))?;
    let ((rows, is_steady), mut keys) = (rows(scope, source).await?, HashSet::new());
    let mut request = TxnRequest { request_id, ..TxnRequest::default() };
    for (number, cells) in (1..).zip(rows) {
        let (put, key) = put(&table, &positions, cells).map_err(|error| error.context(format_args!("row {number}")))?;
        if let Some(key) = key.and_then(|key| keys.replace(key)) {
            return Err(Error::new(
                Reason::UniqueViolation,
                format!("two rows have the key {}", name_row(&table, &key)),
            ));
        }
        request.operations.push(put);
    }
    // The group of a transaction's first key remembers its id, so that key must be the same in a retry.
    let keys_by_clock = table.key_columns().any(|column| column.default == Some(ColumnDefault::Now));
    if (keys_by_clock || !is_steady) && !request.request_id.is_empty() {
        request.conditions.push(Check { key: request.request_id.clone().into(), ..Check::default() });
    }
    let count = request.operations.len() as i64;
    station.site.transact(request).await.map(|_| count).map_err(|error| match error.reason {
        Reason::ConditionFailed => {
            let cause = error.message.split_once(": ").map_or(&*error.message, |it| it.1);
            Error::new(Reason::UniqueViolation, format!("{} has a row with one of those keys: {cause}", table.name()))
        }
        _ => error,
    })
}
