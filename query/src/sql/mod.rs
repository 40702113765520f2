//! From the text of a statement to what it asks for.

mod clauses;
mod common_tables;
mod depth;
mod insert;
mod names;
mod once;
mod rows;
mod shapes;
mod tables;
mod text;

use std::sync::Arc;

use datafusion::execution::context::SQLOptions;
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::{self, ObjectType};
use tokio::time::Instant;
use withy_model::{Error, RequestId, Result, Role};
use withy_proto::v1::SqlRequest;

pub(crate) use self::text::count_parameters;
use crate::errors::from_datafusion;
use crate::query::Query;
use crate::session::Scope;
use crate::station::Station;

pub(crate) enum Statement {
    Query(Query),
    Explain { query: Query, analyzes: bool },
    Write(Write),
}

/// A statement that changes something. It is checked only when it runs.
pub(crate) struct Write {
    scope: Scope,
    change: Change,
    request_id: Option<RequestId>,
    received: Instant,
}

enum Change {
    Create(Box<ast::CreateTable>),
    Drop { names: Vec<ast::ObjectName>, if_exists: bool },
    Insert(Box<ast::Insert>),
}

pub(crate) async fn prepare(station: &Arc<Station>, request: SqlRequest) -> Result<Statement> {
    let received = Instant::now();
    let request_id = parse_request_id(&request.request_id)?;
    let (mut statement, spellings) = text::parse(&request.sql, request.parameters)?;
    clauses::check(&statement, &station.state)?;
    shapes::mend(&mut statement)?;
    rows::write_out(&mut statement)?;
    let scope = Scope { spellings: Arc::new(spellings), ..Scope::new(station, request.strategy).await? };
    let change = match statement {
        ast::Statement::Explain { statement, analyze, .. } => {
            return Ok(Statement::Explain { query: query(scope, *statement).await?, analyzes: analyze });
        }
        ast::Statement::CreateTable(create) => Change::Create(create.into()),
        ast::Statement::Drop { object_type: ObjectType::Table, names, if_exists, .. } => {
            Change::Drop { names, if_exists }
        }
        ast::Statement::Insert(insert) => Change::Insert(insert.into()),
        other => return query(scope, other).await.map(Statement::Query),
    };
    Ok(Statement::Write(Write { scope, change, request_id, received }))
}

fn parse_request_id(text: &str) -> Result<Option<RequestId>> {
    if text.is_empty() {
        return Ok(None);
    }
    text.parse().map(|id| Some(RequestId(id))).map_err(|_| Error::invalid("request_id must be a UUID"))
}

async fn query(scope: Scope, mut statement: ast::Statement) -> Result<Query> {
    use ast::Statement::*;
    if !matches!(
        statement,
        Query(_) | ShowTables { .. } | ShowColumns { .. } | ShowFunctions { .. } | ExplainTable { .. }
    ) {
        return Err(Error::invalid(instead(&statement)));
    }
    let state = scope.state().map_err(from_datafusion)?;
    common_tables::check(&statement, &state)?;
    names::add_aliases(&mut statement, &scope, &state);
    let plan = state.statement_to_plan(Parsed::Statement(statement.into())).await.map_err(from_datafusion)?;
    let reads_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    reads_only
        .verify_plan(&plan)
        .map_err(|_| Error::invalid("a query cannot write; use CREATE TABLE, and then INSERT"))?;
    crate::query::Query::new(scope, state, plan)
}

const NO_FILES: &str = "SQL reads and writes no files; use `withy import` and `withy export`";

fn instead(statement: &ast::Statement) -> &'static str {
    use ast::Statement::*;
    match statement {
        Update(_) | Merge(_) => "SQL does not change rows; use `withy update` or `withy txn`",
        Delete(_) | Truncate(_) => "SQL does not delete rows; use `withy delete`, which takes --where",
        AlterTable(_) => "SQL does not alter tables; use `withy table add-column`",
        CreateIndex(_) | Drop { object_type: ObjectType::Index, .. } => {
            "SQL does not manage indexes; use `withy index`"
        }
        CreateView(_) => "there are no views; use WITH in the query",
        Copy { .. } => NO_FILES,
        StartTransaction { .. } | Commit { .. } | Rollback { .. } => {
            "each statement is a transaction of its own; use `withy txn` to change several rows at once"
        }
        Explain { .. } | Insert(_) | CreateTable(_) => "EXPLAIN and EXPLAIN ANALYZE take a SELECT",
        _ => {
            "that statement is not supported; use SELECT, EXPLAIN, SHOW TABLES, DESCRIBE, CREATE TABLE, DROP TABLE or INSERT"
        }
    }
}

impl Write {
    /// Returns how many rows an INSERT wrote.
    pub async fn run(self, role: Role) -> Result<Option<i64>> {
        let Self { scope, change, request_id, received } = self;
        match change {
            Change::Insert(_) => role.require(Role::Write, "INSERT")?,
            Change::Create(_) | Change::Drop { .. } => role.require(Role::Admin, "creating or dropping a table")?,
        }
        let id_text = request_id.map(|id| id.to_string()).unwrap_or_default();
        match change {
            Change::Create(create) => tables::create(&scope, *create, id_text).await.map(|()| None),
            Change::Drop { names, if_exists } => tables::drop(&scope, &names, if_exists, id_text).await.map(|()| None),
            Change::Insert(insert) => insert::run(scope, *insert, request_id, received).await.map(Some),
        }
    }
}
