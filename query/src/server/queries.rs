//! The public `Query` service: joins, SQL, their plans, users' functions, and the node's activity.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};
use withy_model::{Error, Result};
use withy_node::handle::TableRights;
use withy_proto::status_of;
use withy_proto::v1::{self, explain_request, query_server};

use super::activity::activity;
use super::request::{decode, prepare, requester_of, rights_of, role_of};
use super::{delegation, functions, join, messages, session};
use crate::context::QueryContext;
use crate::plan::Query;
use crate::sql::{self, Answer, Statement, Statements};
use crate::{coordinator, running};

pub(super) type Messages = BoxStream<'static, Result<v1::QueryResponse, Status>>;

#[derive(Clone)]
pub(super) struct Queries {
    pub statements: Statements,
}

impl Queries {
    /// Streams an answer. The response's headers go out at once, before any planning, so that a
    /// client can tell a long query from a node that is gone.
    pub fn stream(
        &self,
        format: i32,
        answer: impl Future<Output = Result<Answer>> + Send + 'static,
    ) -> Response<Messages> {
        let context = self.statements.executor.context.clone();
        let messages = async move {
            let format = messages::format_of(format)?;
            messages::stream(&context, answer.await?, format)
        };
        Response::new(messages.try_flatten_stream().map_err(status_of).boxed())
    }
}

#[tonic::async_trait]
impl query_server::Query for Queries {
    type JoinStream = Messages;
    type SqlStream = Messages;
    type SessionStream = session::Responses;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<Messages>, Status> {
        let executor = self.statements.executor.clone();
        let rights = rights_of(&request);
        let requester = requester_of(&request);
        let request = request.into_inner();
        let text = format!("join {} with {}", request.left, request.right);
        let statement = self
            .statements
            .running
            .open(None)
            .begin(&text, &requester, None);
        Ok(self.stream(request.format, async move {
            let context = executor.context.clone();
            let planning = async move {
                let query = join::query(&executor.context, request, &rights).await?;
                Ok(Answer::of_query(executor, query))
            };
            Answer::of_statement(statement, context.runtime.call(planning)).await
        }))
    }

    async fn sql(&self, request: Request<v1::SqlRequest>) -> Result<Response<Messages>, Status> {
        let role = role_of(&request);
        let rights = rights_of(&request);
        let requester = requester_of(&request);
        let message = request.into_inner();
        let statements = self.statements.clone();
        let format = message.format;
        let delegate = statements
            .executor
            .context
            .delegate()
            .filter(|_| !rights.is_limited());
        let delegated = delegate.map(|node| (node, message.clone()));
        let request = decode(message, &rights).map(|it| sql::Request { requester, ..it });
        let context = statements.executor.context.clone();
        let messages = async move {
            let format = messages::format_of(format)?;
            let request = request?;
            if let Some((node, message)) = delegated
                && let Some(messages) =
                    Box::pin(delegation::relay(&statements, node, &request, message)).await?
            {
                return Ok(messages);
            }
            let answer = statements.run_alone(request, role).await?;
            Ok(messages::stream(&context, answer, format)?.boxed())
        };
        Ok(Response::new(
            messages.try_flatten_stream().map_err(status_of).boxed(),
        ))
    }

    async fn list_queries(
        &self,
        request: Request<v1::ListQueriesRequest>,
    ) -> Result<Response<v1::ListQueriesResponse>, Status> {
        let Statements {
            running, executor, ..
        } = &self.statements;
        running::list(running, executor, &requester_of(&request))
            .await
            .map(Response::new)
            .map_err(status_of)
    }

    async fn cancel_query(
        &self,
        request: Request<v1::CancelQueryRequest>,
    ) -> Result<Response<v1::CancelQueryResponse>, Status> {
        let Statements {
            running, executor, ..
        } = &self.statements;
        let requester = requester_of(&request);
        running::cancel(running, executor, &requester, request.into_inner().id)
            .await
            .map_err(status_of)?;
        Ok(Response::new(v1::CancelQueryResponse {}))
    }

    async fn create_function(
        &self,
        request: Request<v1::CreateFunctionRequest>,
    ) -> Result<Response<v1::CreateFunctionResponse>, Status> {
        let creating = functions::create(&self.statements.executor.context, request.into_inner());
        creating.await.map_err(status_of)?;
        Ok(Response::new(v1::CreateFunctionResponse {}))
    }

    async fn call(
        &self,
        request: Request<v1::CallRequest>,
    ) -> Result<Response<v1::CallResponse>, Status> {
        let calling = functions::call(&self.statements.executor.context, request.into_inner());
        calling.await.map(Response::new).map_err(status_of)
    }

    async fn session(
        &self,
        request: Request<Streaming<v1::SqlRequest>>,
    ) -> Result<Response<session::Responses>, Status> {
        let role = role_of(&request);
        let rights = rights_of(&request);
        Ok(Response::new(session::serve(
            self.statements.clone(),
            role,
            rights,
            requester_of(&request),
            request.into_inner(),
        )))
    }

    async fn explain(
        &self,
        request: Request<v1::ExplainRequest>,
    ) -> Result<Response<v1::ExplainResponse>, Status> {
        let context = self.statements.executor.context.clone();
        let explaining = async move {
            let rights = rights_of(&request);
            let query = query_to_explain(&context, request.into_inner(), &rights).await?;
            coordinator::explain(&query)
                .await
                .map(messages::encode_explanation)
        };
        let response = self
            .statements
            .executor
            .context
            .runtime
            .call(explaining)
            .await;
        response.map(Response::new).map_err(status_of)
    }

    async fn get_activity(
        &self,
        _: Request<v1::GetActivityRequest>,
    ) -> Result<Response<v1::Activity>, Status> {
        Ok(Response::new(activity(&self.statements.executor)))
    }
}

async fn query_to_explain(
    context: &Arc<QueryContext>,
    request: v1::ExplainRequest,
    rights: &TableRights,
) -> Result<Query> {
    let statement = match request.query {
        Some(explain_request::Query::Join(request)) => {
            return join::query(context, request, rights).await;
        }
        Some(explain_request::Query::Sql(request)) => prepare(context, request, rights).await?,
        None => return Err(Error::invalid("give a join or a statement to explain")),
    };
    match statement {
        Statement::Query(query)
        | Statement::Explain {
            query,
            analyzes: false,
        } => Ok(query),
        Statement::Explain { analyzes: true, .. } => Err(Error::invalid(
            "Explain runs nothing; send EXPLAIN ANALYZE as a statement",
        )),
        Statement::Other(_) => Err(Error::invalid("only a join or a SELECT can be explained")),
    }
}
