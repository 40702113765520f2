//! A statement as it was sent and as it is parsed, and planning one without running it.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{self, ObjectType, SetExpr, Visit, With, visit_relations};
use tokio::time::Instant;
use withy_model::{RequestId, Result, Value};
use withy_node::handle::{Requester, TableRights};

use super::names::last_part;
use super::query::plan_query;
use super::session::Control;
use super::text::{self, Text};
use super::{clauses, write};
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
    pub rights: TableRights,
    /// When the node got it. An id is remembered for only so long.
    pub received: Instant,
    /// For an INSERT, these take the place of its query's rows.
    pub rows: Option<Arc<GivenRows>>,
    pub requester: Requester,
    /// Zero means none.
    pub timeout: Option<Duration>,
}

pub(crate) struct GivenRows {
    pub rows: Vec<Vec<Value>>,
    /// How many came before them, for an error to count from.
    pub before: usize,
}

impl Request {
    pub fn new(text: impl Into<String>, parameters: Vec<Value>, rights: TableRights) -> Self {
        Self {
            text: text.into(),
            parameters,
            strategy: Strategy::Auto,
            id: None,
            rights,
            received: Instant::now(),
            rows: None,
            requester: Requester::default(),
            timeout: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A query, or else a statement that planning refuses.
    Read,
    /// A query with FOR UPDATE.
    Lock,
    /// INSERT, UPDATE or DELETE.
    Change,
    Truncate,
    /// CREATE, ALTER or DROP.
    Define,
}

pub(super) struct Parsed {
    /// The common tables that stand before an INSERT, UPDATE or DELETE.
    pub with: Option<With>,
    pub syntax: ast::Statement,
    spellings: Arc<HashMap<String, String>>,
    names_expiry: bool,
    strategy: Strategy,
    depth: usize,
    pub rights: TableRights,
    pub rows: Option<Arc<GivenRows>>,
}

/// Takes a statement that writes out of the query that the parser makes of `WITH .. statement`.
pub(super) fn split_with(statement: ast::Statement) -> (Option<With>, ast::Statement) {
    if let ast::Statement::Query(query) = &statement
        && let SetExpr::Insert(inner) | SetExpr::Update(inner) | SetExpr::Delete(inner) =
            &*query.body
    {
        return (query.with.clone(), inner.clone());
    }
    (None, statement)
}

impl Parsed {
    pub fn new(context: &QueryContext, request: &Request) -> Result<Self> {
        let Text {
            statement,
            spellings,
            depth,
        } = text::parse(&request.text, &request.parameters)?;
        let (with, syntax) = split_with(statement);
        let functions = context.functions(&context.node.catalog());
        clauses::check(&syntax, &functions.state)?;
        if let Some(with) = &with {
            clauses::check_common_tables(with, &functions.state)?;
        }
        Ok(Self {
            with,
            syntax,
            spellings: Arc::new(spellings),
            names_expiry: mentions_expiry(&request.text),
            strategy: request.strategy,
            depth,
            rights: request.rights.clone(),
            rows: request.rows.clone(),
        })
    }

    pub fn kind(&self) -> Kind {
        use ast::Statement::*;
        match &self.syntax {
            Insert(_) | Update(_) | Delete(_) => Kind::Change,
            Truncate(_) => Kind::Truncate,
            CreateTable(_)
            | CreateIndex(_)
            | CreateView(_)
            | AlterTable(_)
            | Drop {
                object_type: ObjectType::Table | ObjectType::Index | ObjectType::View,
                ..
            } => Kind::Define,
            Query(query) if write::has_locks(query) => Kind::Lock,
            _ => Kind::Read,
        }
    }

    pub async fn scope(&self, context: &Arc<QueryContext>) -> Result<Scope> {
        Ok(Scope {
            spellings: self.spellings.clone(),
            names_expiry: self.names_expiry,
            depth: self.depth,
            ..Scope::new(context, self.strategy, &self.rights).await?
        })
    }

    /// The names of the tables that it may read or write.
    pub fn table_names(&self) -> Vec<String> {
        let mut names = [table_names(&self.with), table_names(&self.syntax)].concat();
        names.sort_unstable();
        names.dedup();
        names
    }
}

/// Each use of a name as that of a table, in lower case. Some may be those of common tables.
pub(super) fn table_names(syntax: &impl Visit) -> Vec<String> {
    let mut names = Vec::new();
    let _: ControlFlow<()> = visit_relations(syntax, |name| {
        names.extend(last_part(name));
        Continue(())
    });
    names
}

/// A statement that is planned. Nothing has run, and nothing is written.
pub(crate) enum Statement {
    Query(Query),
    Explain {
        query: Query,
        analyzes: bool,
    },
    /// One that writes, locks, or is about a transaction. It has columns if it gives rows.
    Other(Option<SchemaRef>),
}

/// Plans a statement of the kind [`Kind::Read`]. Returns it with whether an EXPLAIN analyzes.
pub(super) async fn plan_read(
    scope: Scope,
    syntax: ast::Statement,
) -> Result<(Query, Option<bool>)> {
    match syntax {
        ast::Statement::Explain {
            statement, analyze, ..
        } => {
            let refusal = "EXPLAIN takes a SELECT without FOR UPDATE";
            clauses::refuse(&[(write::has_locks(&statement), refusal)])?;
            Ok((plan_query(scope, *statement).await?, Some(analyze)))
        }
        other => {
            let mut query = plan_query(scope, other.clone()).await?;
            query.replan = Some(Box::new(move |scope| {
                Box::pin(plan_query(scope, other.clone()))
            }));
            Ok((query, None))
        }
    }
}

pub(crate) async fn prepare(context: &Arc<QueryContext>, request: Request) -> Result<Statement> {
    if Control::parse(&request.text)?.is_some() {
        return Ok(Statement::Other(None));
    }
    let parsed = Parsed::new(context, &request)?;
    if parsed.kind() == Kind::Read {
        let scope = parsed.scope(context).await?;
        return Ok(match plan_read(scope, parsed.syntax).await? {
            (query, None) => Statement::Query(query),
            (query, Some(analyzes)) => Statement::Explain { query, analyzes },
        });
    }
    let Some(query) = write::result_as_query(&parsed)? else {
        return Ok(Statement::Other(None));
    };
    let query = plan_query(parsed.scope(context).await?, ast::Statement::Query(query)).await?;
    Ok(Statement::Other(Some(query.schema)))
}
