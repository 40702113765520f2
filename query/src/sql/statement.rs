//! Preparing a statement of any kind. Nothing runs here, and nothing is written.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, ObjectType};
use tokio::time::Instant;
use withy_model::{RequestId, Result, Value};

use super::query::plan_query;
use super::write::{Change, Write};
use super::{clauses, text};
use crate::context::QueryContext;
use crate::plan::{Query, Scope, Strategy, mentions_expiry};

/// A statement as a client sent it.
pub(crate) struct Request {
    pub text: String,
    /// The values of `$1`, `$2` and so on, or of each `?` in turn.
    pub parameters: Vec<Value>,
    pub strategy: Strategy,
    /// Makes a write that is sent again take effect once.
    pub id: Option<RequestId>,
}

/// A statement that is ready to run.
pub(crate) enum Statement {
    Query(Query),
    Explain { query: Query, analyzes: bool },
    Write(Write),
}

pub(crate) async fn prepare(context: &Arc<QueryContext>, request: Request) -> Result<Statement> {
    let received = Instant::now();
    let (statement, spellings) = text::parse(&request.text, request.parameters)?;
    clauses::check(&statement, &context.state)?;
    let scope = Scope {
        spellings: Arc::new(spellings),
        names_expiry: mentions_expiry(&request.text),
        ..Scope::new(context, request.strategy).await?
    };
    let change = match statement {
        ast::Statement::Explain {
            statement, analyze, ..
        } => {
            return Ok(Statement::Explain {
                query: plan_query(scope, *statement).await?,
                analyzes: analyze,
            });
        }
        ast::Statement::CreateTable(create) => Change::Create(create.into()),
        ast::Statement::Drop {
            object_type: ObjectType::Table,
            names,
            if_exists,
            ..
        } => Change::Drop { names, if_exists },
        ast::Statement::Insert(insert) => Change::Insert(insert.into()),
        other => return plan_query(scope, other).await.map(Statement::Query),
    };
    Ok(Statement::Write(Write::new(
        scope, change, request.id, received,
    )))
}
