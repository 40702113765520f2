//! The services of a node that runs queries.

mod answer;
mod flight;
mod listings;
mod messages;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use withy_model::{Error, Result, Role, limits};
use withy_proto::peer::tasks_server::TasksServer;
use withy_proto::status_of;
use withy_proto::v1::query_server::{self, QueryServer};
use withy_proto::v1::{self, explain_request};

use self::answer::Answer;
use crate::errors::unknown_if_interrupted;
use crate::sql::Statement;
use crate::station::Station;
use crate::tasks::{TaskService, WorkerService};
use crate::{explain, join, sql};

type Messages = BoxStream<'static, Result<v1::QueryResponse, Status>>;

pub(crate) fn routes(station: Arc<Station>) -> Routes {
    Routes::new(QueryServer::new(Queries(station.clone())).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(
            FlightServiceServer::new(flight::Flight(station.clone())).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .add_service(TasksServer::new(TaskService(station.clone())))
        .add_service(WorkerService(station))
}

/// The guard lets in whoever may read, and leaves the caller's role for the statements that write.
fn role_of<T>(request: &Request<T>) -> Role {
    request.extensions().get().copied().unwrap_or(Role::Read)
}

struct Queries(Arc<Station>);

impl Queries {
    /// The call is accepted at once, so that a client can tell a long query from a node that is gone.
    fn stream(&self, format: i32, answer: impl Future<Output = Result<Answer>> + Send + 'static) -> Response<Messages> {
        let messages = async move {
            let format = format.try_into().map_err(|_| Error::invalid("this release lacks that format"))?;
            messages::encode(answer.await?, format)
        };
        Response::new(self.0.runtime.pump(messages.try_flatten_stream()).map_err(status_of).boxed())
    }
}

#[tonic::async_trait]
impl query_server::Query for Queries {
    type JoinStream = Messages;
    type SqlStream = Messages;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Result<Response<Messages>, Status> {
        let (station, request) = (self.0.clone(), request.into_inner());
        Ok(self.stream(request.format, async move { join::query(&station, request).await.map(Answer::of_query) }))
    }

    async fn sql(&self, request: Request<v1::SqlRequest>) -> Result<Response<Messages>, Status> {
        let (station, role, request) = (self.0.clone(), role_of(&request), request.into_inner());
        let format = request.format;
        let writes = Arc::new(AtomicBool::new(false));
        let noted = writes.clone();
        let answer = async move {
            let statement = sql::prepare(&station, request).await?;
            noted.store(matches!(statement, Statement::Write(_)), Ordering::Release);
            Answer::of(statement, role).await
        };
        let report =
            move |status: Status| if writes.load(Ordering::Acquire) { unknown_if_interrupted(status) } else { status };
        Ok(self.stream(format, answer).map(|messages| messages.map_err(report).boxed()))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Result<Response<v1::ExplainResponse>, Status> {
        let station = self.0.clone();
        let explaining = async move {
            let query = match request.into_inner().query {
                Some(explain_request::Query::Join(request)) => join::query(&station, request).await?,
                Some(explain_request::Query::Sql(request)) => match sql::prepare(&station, request).await? {
                    Statement::Query(query) | Statement::Explain { query, analyzes: false } => query,
                    Statement::Explain { analyzes: true, .. } => {
                        return Err(Error::invalid("Explain runs nothing; send EXPLAIN ANALYZE as a statement"));
                    }
                    Statement::Write(_) => return Err(Error::invalid("only a join or a SELECT can be explained")),
                },
                None => return Err(Error::invalid("give a join or a statement to explain")),
            };
            explain::explain(&query).await
        };
        self.0.runtime.call(explaining).await.map(Response::new).map_err(status_of)
    }

    async fn get_activity(&self, _: Request<v1::GetActivityRequest>) -> Result<Response<v1::Activity>, Status> {
        Ok(Response::new(self.0.activity()))
    }
}
