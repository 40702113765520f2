//! The public `Query` service: joins, SQL, their plans, and the node's activity.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use tonic::{Request, Response, Status};
use withy_model::{Error, Result, Role};
use withy_proto::status_of;
use withy_proto::v1::{self, explain_request, query_server};

use super::activity::activity;
use super::answer::Answer;
use super::request::{prepare, role_of};
use super::status::unknown_if_interrupted;
use super::{join, messages};
use crate::context::QueryContext;
use crate::coordinator;
use crate::exec::tasks::Executor;
use crate::plan::Query;
use crate::sql::{Points, Statement};

type Messages = BoxStream<'static, Result<v1::QueryResponse, Status>>;

#[derive(Clone)]
pub(super) struct Queries {
    pub executor: Arc<Executor>,
    pub points: Arc<Points>,
}

impl Queries {
    /// Streams an answer. The response's headers go out at once, before any planning, so that a
    /// client can tell a long query from a node that is gone.
    fn stream(
        &self,
        format: i32,
        answer: impl Future<Output = Result<Answer>> + Send + 'static,
    ) -> Messages {
        let messages = async move { encode(answer.await?, format) };
        let runtime = &self.executor.context.runtime;
        let messages = runtime.pump(messages.try_flatten_stream());
        messages.map_err(status_of).boxed()
    }

    fn plan_and_run(&self, request: v1::SqlRequest, role: Role) -> Messages {
        let executor = self.executor.clone();
        let format = request.format;
        let writes = Arc::new(AtomicBool::new(false));
        let noted = writes.clone();
        let answer = async move {
            let statement = prepare(&executor.context, request).await?;
            noted.store(matches!(statement, Statement::Write(_)), Ordering::Release);
            Answer::of(&executor, statement, role).await
        };
        let report = move |status: Status| {
            if writes.load(Ordering::Acquire) {
                unknown_if_interrupted(status)
            } else {
                status
            }
        };
        self.stream(format, answer).map_err(report).boxed()
    }
}

fn encode(answer: Answer, format: i32) -> Result<impl Stream<Item = Result<v1::QueryResponse>>> {
    let unknown = |_| Error::invalid("this release lacks that format");
    messages::encode(answer, format.try_into().map_err(unknown)?)
}

#[tonic::async_trait]
impl query_server::Query for Queries {
    type JoinStream = Messages;
    type SqlStream = Messages;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<Messages>, Status> {
        let executor = self.executor.clone();
        let request = request.into_inner();
        Ok(Response::new(self.stream(request.format, async move {
            let query = join::query(&executor.context, request).await?;
            Ok(Answer::of_query(executor, query))
        })))
    }

    async fn sql(&self, request: Request<v1::SqlRequest>) -> Result<Response<Messages>, Status> {
        let role = role_of(&request);
        let request = request.into_inner();
        let queries = self.clone();
        let messages = async move {
            let node = &queries.executor.context.node;
            let point = Answer::of_point(node, &queries.points, &request).await;
            let Some(answer) = point.map_err(status_of)? else {
                return Ok(queries.plan_and_run(request, role));
            };
            let messages = encode(answer, request.format).map_err(status_of)?;
            Ok(messages.map_err(status_of).boxed())
        };
        Ok(Response::new(messages.try_flatten_stream().boxed()))
    }

    async fn explain(
        &self,
        request: Request<v1::ExplainRequest>,
    ) -> Result<Response<v1::ExplainResponse>, Status> {
        let context = self.executor.context.clone();
        let explaining = async move {
            let query = query_to_explain(&context, request.into_inner()).await?;
            coordinator::explain(&query)
                .await
                .map(messages::encode_explanation)
        };
        let response = self.executor.context.runtime.call(explaining).await;
        response.map(Response::new).map_err(status_of)
    }

    async fn get_activity(
        &self,
        _: Request<v1::GetActivityRequest>,
    ) -> Result<Response<v1::Activity>, Status> {
        Ok(Response::new(activity(&self.executor)))
    }
}

async fn query_to_explain(
    context: &Arc<QueryContext>,
    request: v1::ExplainRequest,
) -> Result<Query> {
    let statement = match request.query {
        Some(explain_request::Query::Join(request)) => return join::query(context, request).await,
        Some(explain_request::Query::Sql(request)) => prepare(context, request).await?,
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
        Statement::Write(_) => Err(Error::invalid("only a join or a SELECT can be explained")),
    }
}
