//! SQL for a protocol that another crate speaks, in terms that need no DataFusion. It is no part of the
//! public API.

mod datum;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use withy_model::{Error, Reason, Result, Role, Value};
use withy_node::handle::{NodeHandle, PlanningSnapshot, Requester, TableRights};

pub use self::datum::{Datum, ResultColumn, SqlType};
use super::parameters::Parameters;
use crate::coordinator::Event;
use crate::sql::{self, GivenRows, Request, Session, Statement, Statements};
pub use crate::sql::{SessionState, count_parameters, default_of, is_catalog_name, key_name};

/// A node's SQL.
pub struct Sessions(Statements);

/// One client's session. Dropping it rolls back its transaction.
pub struct Connection {
    statements: Statements,
    session: Session,
    role: Role,
    rights: TableRights,
    requester: Requester,
}

pub struct Answer {
    /// `None` if the statement gives no rows.
    pub columns: Option<Vec<ResultColumn>>,
    /// A query runs as these are read.
    pub rows: BoxStream<'static, Result<Vec<Vec<Datum>>>>,
    pub written: Option<u64>,
}

impl Sessions {
    pub(crate) fn new(statements: Statements) -> Self {
        Self(statements)
    }

    pub fn node(&self) -> &NodeHandle {
        &self.0.executor.context.node
    }

    /// It differs whenever the definitions that this node knows do.
    pub fn catalog_version(&self) -> u64 {
        self.node().catalog().version()
    }

    pub fn open(&self, role: Role, rights: TableRights, requester: Requester) -> Connection {
        Connection {
            statements: self.0.clone(),
            session: Session::new(self.0.clone()),
            role,
            rights,
            requester,
        }
    }

    /// Runs `work` on the threads for queries, with the latest catalog.
    pub async fn with_catalog<T: Send + 'static>(
        &self,
        rights: &TableRights,
        work: impl FnOnce(&PlanningSnapshot) -> T + Send + 'static,
    ) -> Result<T> {
        let snapshot = self.node().planning_snapshot(rights).await?;
        self.0
            .executor
            .context
            .runtime
            .call(async move { Ok(work(&snapshot)) })
            .await
    }

    /// Fails for what the text alone tells, such as a syntax error.
    pub async fn check_syntax(&self, text: &str) -> Result<()> {
        let text = text.to_owned();
        let checking = async move { sql::check_syntax(&text) };
        self.0.executor.context.runtime.call(checking).await
    }

    /// The type that each parameter has by its context, or else text.
    pub async fn parameter_types(&self, text: &str, rights: &TableRights) -> Result<Vec<SqlType>> {
        let context = &self.0.executor.context;
        let inferring = Parameters::infer(
            context.clone(),
            text.to_owned(),
            count_parameters(text)?,
            rights.clone(),
        );
        let parameters = context.runtime.call(inferring.boxed()).await?;
        let sql_type = |(ty, is_list)| match is_list {
            true => SqlType::List(Box::new(SqlType::Stored(ty))),
            false => SqlType::Stored(ty),
        };
        Ok(parameters.types().map(sql_type).collect())
    }

    /// The columns of a statement's result, or `None` if it gives no rows. `examples` stand in for its
    /// parameters, and NULLs do if it refuses those.
    pub async fn columns(
        &self,
        text: &str,
        examples: Vec<Value>,
        rights: &TableRights,
    ) -> Result<Option<Vec<ResultColumn>>> {
        let nulls = vec![Value::Null; examples.len()];
        match self
            .plan(Request::new(text, examples, rights.clone()))
            .await
        {
            Err(error) if !nulls.is_empty() && error.reason == Reason::InvalidArgument => self
                .plan(Request::new(text, nulls, rights.clone()))
                .await
                .or(Err(error)),
            planned => planned,
        }
    }

    async fn plan(&self, request: Request) -> Result<Option<Vec<ResultColumn>>> {
        if let Some(schema) = self.0.points.schema(self.node(), &request).await? {
            return Ok(Some(datum::columns_of(&schema)));
        }
        let context = self.0.executor.context.clone();
        let planning = async move {
            Ok(match sql::prepare(&context, request).await? {
                Statement::Query(query) => Some(query.schema.clone()),
                Statement::Explain { .. } => Some(sql::plan_schema()),
                Statement::Other(schema) => schema,
            })
        };
        let schema = self
            .0
            .executor
            .context
            .runtime
            .call(planning.boxed())
            .await?;
        Ok(schema.map(|it| datum::columns_of(&it)))
    }
}

impl Connection {
    fn request(&self, text: &str, parameters: Vec<Value>) -> Request {
        Request {
            requester: self.requester.clone(),
            ..Request::new(text, parameters, self.rights.clone())
        }
    }

    pub fn state(&self) -> SessionState {
        self.session.state()
    }

    /// Fails if its transaction has.
    pub fn check(&self) -> Result<()> {
        self.session.check()
    }

    /// Whether its transaction was cancelled, or has failed for a client that was silent.
    pub fn was_ended(&self) -> bool {
        self.session.was_ended()
    }

    /// Fails its transaction, as an error of a statement does.
    pub fn fail(&mut self) {
        self.session
            .fail(&Error::invalid("the protocol has had an error"));
    }

    pub fn expire(&mut self) {
        self.session.expire();
    }

    /// Dropping the future fails the transaction.
    pub fn execute(&mut self, text: &str, parameters: Vec<Value>) -> BoxFuture<'_, Result<Answer>> {
        self.execute_within(text, parameters, None)
    }

    /// Unlike dropping the future, the `timeout` never comes between a commit and its answer.
    pub fn execute_within(
        &mut self,
        text: &str,
        parameters: Vec<Value>,
        timeout: Option<Duration>,
    ) -> BoxFuture<'_, Result<Answer>> {
        let request = Request {
            timeout,
            ..self.request(text, parameters)
        };
        Box::pin(async move {
            let answer = self.session.execute(request, self.role).await?;
            let events = match answer.held_bytes {
                Some(_) => answer.events,
                None => self
                    .statements
                    .executor
                    .context
                    .runtime
                    .pump(answer.events)
                    .boxed(),
            };
            let rows = events.try_filter_map(async |event| match event {
                Event::Rows(batch) => datum::rows_of(&batch).map(Some),
                Event::Stats(_) => Ok(None),
            });
            Ok(Answer {
                columns: answer.has_rows.then(|| datum::columns_of(&answer.schema)),
                rows: rows.boxed(),
                written: answer.written,
            })
        })
    }

    /// `start` is an INSERT up to its values. Errors number the rows from `before` + 1.
    pub fn insert(
        &mut self,
        start: &str,
        rows: Vec<Vec<Value>>,
        before: usize,
    ) -> BoxFuture<'_, Result<()>> {
        let request = Request {
            rows: Some(Arc::new(GivenRows { rows, before })),
            ..self.request(&format!("{start} select null"), Vec::new())
        };
        Box::pin(async move { self.session.execute(request, self.role).await.map(drop) })
    }

    /// Runs a CREATE, ALTER or DROP at once, even in a transaction. It uses only tables that have some of
    /// `names`, or with `None` any. Returns how many rows it wrote.
    pub fn define<'a>(
        &'a mut self,
        text: &str,
        names: Option<&'a Vec<String>>,
    ) -> BoxFuture<'a, Result<Option<u64>>> {
        let request = self.request(text, Vec::new());
        Box::pin(async move {
            Ok(self
                .session
                .define(request, self.role, names.map(Vec::as_slice))
                .await?
                .written)
        })
    }
}
