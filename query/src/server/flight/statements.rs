//! Preparing, running and fetching the statements of Flight SQL.
//!
//! A query runs when its ticket is fetched. A statement that writes runs earlier, when its
//! `FlightInfo` is asked for, since clients need not fetch a result.

use std::sync::Arc;

use arrow_flight::sql::{
    ActionCreatePreparedStatementResult, Command, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{FlightData, FlightDescriptor};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Code, Request, Response, Status};
use withy_model::{Error, Result, Role, Value};
use withy_proto::peer::FlightHandle;
use withy_proto::v1::SqlRequest;
use withy_proto::{encode_all, status_of};

use super::encoding::{Data, Info, as_sent, data, encode_schema, info};
use super::handle::{HANDLE_FORMAT, unbound};
use super::listings;
use super::parameters::Parameters;
use super::plans::Plans;
use crate::coordinator::Event;
use crate::exec::tasks::Executor;
use crate::server::answer::{Answer, pieces, plan_schema};
use crate::server::request::{point_parameters, prepare, role_of};
use crate::server::status::unknown_if_interrupted;
use crate::sql::{self, Points, Statement};

#[derive(Clone)]
pub(crate) struct Flight {
    pub executor: Arc<Executor>,
    pub points: Arc<Points>,
    pub plans: Arc<Plans>,
}

impl Flight {
    /// Runs `work` on the threads for queries.
    ///
    /// The box hides the type of `work`, which rustc is slow to prove `Send` in each of its
    /// callers.
    pub(super) fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Executor>) -> F,
    ) -> BoxFuture<'_, Result<T, Status>> {
        let work = work(self.executor.clone());
        Box::pin(async move {
            self.executor
                .context
                .runtime
                .call(work)
                .await
                .map_err(status_of)
        })
    }

    /// The columns of a statement's result, or `None` if it writes.
    async fn schema(&self, run: SqlRequest) -> Result<Option<SchemaRef>, Status> {
        Ok(self.outline(run).await?.0)
    }

    /// As [`schema`](Self::schema), with the number of the statement's plan if that is kept.
    async fn outline(&self, run: SqlRequest) -> Result<(Option<SchemaRef>, u64), Status> {
        if let Some(parameters) = point_parameters(&run) {
            let node = &self.executor.context.node;
            let schema = self.points.schema(node, &run.sql, &parameters).await;
            if let Some(schema) = schema.map_err(status_of)? {
                return Ok((Some(schema), 0));
            }
        }
        let plans = self.plans.clone();
        self.call(async move |executor| {
            Ok(match prepare(&executor.context, run.clone()).await? {
                Statement::Query(query) => (Some(query.schema.clone()), plans.keep(run, query)),
                Statement::Explain { .. } => (Some(plan_schema()), 0),
                Statement::Write(_) => (None, 0),
            })
        })
        .await
    }

    /// Plans the statement with stand-ins for its parameters, to learn the columns of its result.
    pub(super) async fn prepare(
        &self,
        handle: FlightHandle,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let pattern = handle.runs.first().cloned().unwrap_or_default();
        let count = sql::count_parameters(&pattern.sql).map_err(status_of)?;
        let trial = |values: Vec<Value>| SqlRequest {
            parameters: encode_all(values),
            ..pattern.clone()
        };
        let with_nulls = self.schema(trial(vec![Value::Null; count])).await;
        let text = pattern.sql.clone();
        let parameters = self
            .call(move |executor| Parameters::infer(executor.context.clone(), text, count))
            .await?;
        let columns = match with_nulls {
            // The statement may only have refused the NULLs, so it is tried with real values. If it
            // fails with those too, it fails again when it runs.
            Err(status) if count > 0 && status.code() == Code::InvalidArgument => self
                .schema(trial(parameters.examples()))
                .await
                .unwrap_or_default(),
            other => other?,
        };
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.encode_to_vec().into(),
            dataset_schema: encode_schema(&as_sent(
                columns.unwrap_or_else(|| Schema::empty().into()),
            ))?,
            parameter_schema: encode_schema(&parameters.schema())?,
        })
    }

    /// Runs the handle's statement once for each row of parameters, each time as a transaction of
    /// its own. Returns how many rows they wrote in all.
    pub(super) async fn update(&self, role: Role, handle: FlightHandle) -> Result<i64, Status> {
        self.call(async move |executor| {
            let mut written = 0;
            for run in handle.runs {
                match prepare(&executor.context, run).await? {
                    Statement::Write(write) => {
                        written += write.run(&executor, role).await?.unwrap_or(0);
                    }
                    query => {
                        let mut events = Answer::of(&executor, query, role).await?.events;
                        while events.try_next().await?.is_some() {}
                    }
                }
            }
            Ok(written)
        })
        .await
        .map_err(unknown_if_interrupted)
    }

    /// Answers `GetFlightInfo` with a ticket. A write runs now, and its ticket holds only its
    /// count.
    pub(super) async fn offer(
        &self,
        mut handle: FlightHandle,
        descriptor: Request<FlightDescriptor>,
    ) -> Info {
        let first = handle.runs.first().cloned().ok_or_else(unbound)?;
        let schema = match self.outline(first).await? {
            (Some(schema), plan) => {
                handle.plan = plan;
                schema
            }
            (None, _) => {
                handle = FlightHandle {
                    format: HANDLE_FORMAT,
                    written: Some(self.update(role_of(&descriptor), handle).await?),
                    ..FlightHandle::default()
                };
                Answer::of_write(handle.written).map_err(status_of)?.schema
            }
        };
        let ticket = TicketStatementQuery {
            statement_handle: handle.encode_to_vec().into(),
        };
        info(schema, ticket.as_any(), descriptor)
    }

    pub(super) async fn offer_listing(
        &self,
        command: Command,
        descriptor: Request<FlightDescriptor>,
    ) -> Info {
        let listing = listings::list(&self.executor.context.node, command.clone())
            .await
            .map_err(status_of)?;
        info(listing.schema(), command.into_any(), descriptor)
    }

    pub(super) async fn listing(&self, command: Command) -> Data {
        let listing = listings::list(&self.executor.context.node, command)
            .await
            .map_err(status_of)?;
        Ok(Response::new(
            data(listing.schema(), stream::iter([Ok(listing)]))
                .map_err(status_of)
                .boxed(),
        ))
    }
}

/// The results of a ticket's runs, end to end.
pub(super) async fn fetch(
    flight: Flight,
    handle: FlightHandle,
) -> Result<impl Stream<Item = Result<FlightData>>> {
    let plan = handle.plan;
    let answer = move |run| {
        let Flight {
            executor,
            points,
            plans,
        } = flight.clone();
        async move {
            if let Some(query) = plans.take(plan, &run) {
                return Ok(Answer::of_query(executor, query));
            }
            if let Some(answer) = Answer::of_point(&executor.context.node, &points, &run).await? {
                return Ok(answer);
            }
            match prepare(&executor.context, run).await? {
                Statement::Write(_) => Err(Error::invalid("a ticket cannot write")),
                query => Answer::of(&executor, query, Role::Read).await,
            }
        }
    };
    let mut answers = stream::iter(handle.runs).then(answer).boxed();
    let Answer { schema, events } = answers
        .try_next()
        .await?
        .map_or_else(|| Answer::of_write(handle.written), Ok)?;
    let promised = schema.clone();
    let like_first = move |answer: Result<Answer>| match answer? {
        answer if answer.schema == promised => Ok(answer.events),
        _ => Err(Error::invalid(
            "the rows of parameters give results with different columns",
        )),
    };
    let batches = events
        .chain(answers.map(like_first).try_flatten())
        .map_ok(|event| match event {
            Event::Rows(batch) => stream::iter(pieces(batch, 0)).map(Ok),
            Event::Stats(_) => stream::iter(Vec::new()).map(Ok),
        });
    Ok(data(schema, batches.try_flatten()))
}
