//! Preparing, running and fetching the statements of Flight SQL.
//!
//! A query runs when its ticket is fetched. A statement that writes runs earlier, when its
//! `FlightInfo` is asked for, since clients need not fetch a result. So does any of a transaction.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_flight::sql::{
    ActionCreatePreparedStatementResult, Command, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{FlightData, FlightDescriptor};
use bytes::Bytes;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::sleep;
use tonic::{Code, Request, Response, Status};
use withy_model::{Error, Result, Role, Value, limits};
use withy_node::handle::{ConnectionId, Requester, TableRights};
use withy_proto::peer::FlightHandle;
use withy_proto::v1::SqlRequest;
use withy_proto::{encode_all, status_of};

use super::encoding::{Data, Info, as_sent, data, encode_schema, info};
use super::handle::{HANDLE_FORMAT, unbound};
use super::listings;
use super::plans::Plans;
use super::results::Results;
use super::transactions::{Transaction, Transactions};
use crate::coordinator::Event;
use crate::exec::tasks::Executor;
use crate::server::parameters::Parameters;
use crate::server::pieces::pieces;
use crate::server::request::{decode, requester_of, rights_of, role_of};
use crate::server::status::unknown_if_interrupted;
use crate::sql::{self, Answer, Rows, Statement, Statements, plan_schema};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Flight {
    pub(super) statements: Statements,
    pub(super) transactions: Arc<Transactions>,
    plans: Arc<Plans>,
    results: Arc<Results>,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub role: Role,
    pub rights: TableRights,
    requester: Requester,
    /// The connection of the call, if that runs a prepared statement.
    prepared_on: Option<ConnectionId>,
    /// The connection of the call, if that comes from ADBC, which has one transaction at a time on it.
    adbc_on: Option<ConnectionId>,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Self {
        let agent = request.metadata().get("user-agent");
        let is_adbc = agent.is_some_and(|it| it.as_bytes().starts_with(b"ADBC Flight SQL Driver"));
        Self {
            role: role_of(request),
            rights: rights_of(request),
            requester: requester_of(request),
            prepared_on: None,
            adbc_on: request.extensions().get().copied().filter(|_| is_adbc),
        }
    }

    pub fn of_prepared<T>(request: &Request<T>) -> Self {
        Self {
            prepared_on: request.extensions().get().copied(),
            ..Self::of(request)
        }
    }
}

/// What planning tells of a statement.
enum Outline {
    /// It only reads. The number is that of its plan, if that is kept.
    Query(SchemaRef, u64),
    Other(Option<SchemaRef>),
}

fn differing() -> Error {
    Error::invalid("the rows of parameters give results with different columns")
}

/// Ends what clients have left behind, for as long as the service lasts.
async fn sweep(transactions: Weak<Transactions>, results: Weak<Results>) {
    loop {
        sleep(SWEEP_PERIOD).await;
        let Some((transactions, results)) = transactions.upgrade().zip(results.upgrade()) else {
            return;
        };
        transactions.sweep();
        results.sweep();
    }
}

impl Flight {
    pub fn new(statements: Statements) -> Self {
        let flight = Self {
            statements,
            transactions: Arc::default(),
            plans: Arc::default(),
            results: Arc::default(),
        };
        let runtime = &flight.statements.executor.context.runtime;
        runtime.detach(sweep(
            Arc::downgrade(&flight.transactions),
            Arc::downgrade(&flight.results),
        ));
        flight
    }

    /// Runs `work` on the threads for queries.
    ///
    /// The box hides the type of `work`, which rustc is slow to prove `Send` in each of its
    /// callers.
    pub(super) fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Executor>) -> F,
    ) -> BoxFuture<'_, Result<T, Status>> {
        let work = work(self.statements.executor.clone());
        Box::pin(async move {
            self.statements
                .executor
                .context
                .runtime
                .call(work)
                .await
                .map_err(status_of)
        })
    }

    /// Makes a call that names a transaction, or none. Whatever its error, that fails the transaction.
    pub(super) async fn within<T>(
        &self,
        caller: Caller,
        id: Bytes,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        if let Some(connection) = caller.adbc_on.filter(|_| id.is_empty()) {
            self.transactions
                .check_autocommit(connection)
                .await
                .map_err(status_of)?;
        }
        let outcome = call.await;
        if let Err(status) = &outcome
            && let Ok(Some(mut transaction)) = self.transactions.take(&id, caller.prepared_on).await
        {
            transaction.fail(&Error::invalid(status.message()));
        }
        outcome
    }

    /// The columns of a statement's result, or `None` if it gives no rows.
    async fn schema(
        &self,
        run: SqlRequest,
        rights: &TableRights,
    ) -> Result<Option<SchemaRef>, Status> {
        Ok(match self.outline(run, rights).await? {
            Outline::Query(schema, _) => Some(schema),
            Outline::Other(schema) => schema,
        })
    }

    async fn outline(&self, run: SqlRequest, rights: &TableRights) -> Result<Outline, Status> {
        let Statements {
            executor, points, ..
        } = &self.statements;
        let request = decode(run.clone(), rights).map_err(status_of)?;
        if let Some(schema) = points
            .schema(&executor.context.node, &request)
            .await
            .map_err(status_of)?
        {
            return Ok(Outline::Query(schema, 0));
        }
        let plans = self.plans.clone();
        self.call(async move |executor| {
            Ok(match sql::prepare(&executor.context, request).await? {
                Statement::Query(query) => {
                    Outline::Query(query.schema.clone(), plans.keep(run, query))
                }
                Statement::Explain { .. } => Outline::Query(plan_schema(), 0),
                Statement::Other(schema) => Outline::Other(schema),
            })
        })
        .await
    }

    /// Plans the statement with stand-ins for its parameters, to learn the columns of its result.
    pub(super) async fn prepare(
        &self,
        handle: FlightHandle,
        rights: TableRights,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let pattern = handle.runs.first().cloned().unwrap_or_default();
        let count = sql::count_parameters(&pattern.sql).map_err(status_of)?;
        let trial = |values: Vec<Value>| SqlRequest {
            parameters: encode_all(values),
            ..pattern.clone()
        };
        let with_nulls = self.schema(trial(vec![Value::Null; count]), &rights).await;
        let text = pattern.sql.clone();
        let own = rights.clone();
        let parameters = self
            .call(move |executor| Parameters::infer(executor.context.clone(), text, count, own))
            .await?;
        let columns = match with_nulls {
            // The statement may only have refused the NULLs, so it is tried with real values. If it
            // fails with those too, it fails again when it runs.
            Err(status) if count > 0 && status.code() == Code::InvalidArgument => self
                .schema(trial(parameters.examples()), &rights)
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

    /// Runs a statement in a transaction, or else as one of its own.
    pub(super) async fn execute(
        &self,
        transaction: Option<&mut Transaction>,
        request: sql::Request,
        caller: &Caller,
    ) -> Result<Answer> {
        let request = sql::Request {
            requester: caller.requester.clone(),
            ..request
        };
        match transaction {
            Some(transaction) => transaction.execute(request, caller.role).await,
            None => self.statements.run_alone(request, caller.role).await,
        }
    }

    /// Runs the handle's statement once for each row of parameters. Returns how many rows they wrote in
    /// all.
    pub(super) async fn update(&self, caller: Caller, handle: FlightHandle) -> Result<i64, Status> {
        let flight = self.clone();
        self.call(async move |_| {
            let mut transaction = flight
                .transactions
                .take(&handle.transaction, caller.prepared_on)
                .await?;
            let mut written = 0;
            for run in handle.runs {
                let mut answer = flight
                    .execute(
                        transaction.as_deref_mut(),
                        decode(run, &caller.rights)?,
                        &caller,
                    )
                    .await?;
                written += answer.written.unwrap_or(0) as i64;
                while answer.events.try_next().await?.is_some() {}
            }
            Ok(written)
        })
        .await
        .map_err(unknown_if_interrupted)
    }

    /// As [`Self::update`], and returns their results as one.
    async fn run_all(&self, caller: Caller, handle: FlightHandle) -> Result<Answer> {
        let mut transaction = self
            .transactions
            .take(&handle.transaction, caller.prepared_on)
            .await?;
        let is_single = handle.runs.len() == 1;
        let mut written = None;
        let mut all = None::<Rows>;
        let mut bytes = 0;
        for run in handle.runs {
            let answer = self
                .execute(
                    transaction.as_deref_mut(),
                    decode(run, &caller.rights)?,
                    &caller,
                )
                .await?;
            if is_single {
                return Ok(answer);
            }
            written = answer.written.map(|count| count + written.unwrap_or(0));
            if !answer.has_rows {
                continue;
            }
            let rows = answer.collect().await?;
            bytes += rows.bytes();
            let refusal = match &mut all {
                _ if bytes > limits::TRANSACTION_BYTES => {
                    Error::limit("the results are over 256 MiB; bind fewer rows of parameters")
                }
                Some(all) if all.schema != rows.schema => differing(),
                Some(all) => {
                    all.batches.extend(rows.batches);
                    continue;
                }
                None => {
                    all = Some(rows);
                    continue;
                }
            };
            transaction.iter_mut().for_each(|it| it.fail(&refusal));
            return Err(refusal);
        }
        Answer::of_write(written, all)
    }

    /// Answers `GetFlightInfo` with a ticket.
    pub(super) async fn offer(
        &self,
        caller: Caller,
        mut handle: FlightHandle,
        descriptor: Request<FlightDescriptor>,
    ) -> Info {
        let first = handle.runs.first().cloned().ok_or_else(unbound)?;
        let schema;
        if handle.transaction.is_empty()
            && let Outline::Query(columns, plan) = self.outline(first, &caller.rights).await?
        {
            handle.plan = plan;
            schema = columns;
        } else {
            let flight = self.clone();
            let running = self.call(async move |_| flight.run_all(caller, handle).await);
            let answer = running.await.map_err(unknown_if_interrupted)?;
            schema = answer.schema.clone();
            handle = FlightHandle {
                format: HANDLE_FORMAT,
                written: answer.written.map(|count| count as i64),
                result: if answer.has_rows {
                    self.results.keep(answer)
                } else {
                    0
                },
                ..FlightHandle::default()
            };
        }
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
        let rights = rights_of(&descriptor);
        let listing = listings::list(
            &self.statements.executor.context.node,
            command.clone(),
            &rights,
        )
        .await
        .map_err(status_of)?;
        info(listing.schema(), command.into_any(), descriptor)
    }

    pub(super) async fn listing(
        &self,
        command: Command,
        ticket: Request<arrow_flight::Ticket>,
    ) -> Data {
        let rights = rights_of(&ticket);
        let listing = listings::list(&self.statements.executor.context.node, command, &rights)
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
    Caller {
        rights, requester, ..
    }: Caller,
) -> Result<impl Stream<Item = Result<FlightData>>> {
    let plan = handle.plan;
    let kept = (handle.result != 0).then(|| flight.results.take(handle.result));
    let answer = move |run| {
        let flight = flight.clone();
        let rights = rights.clone();
        let requester = requester.clone();
        async move {
            let kept = flight.plans.take(plan, &run);
            let delegate = flight
                .statements
                .executor
                .context
                .delegate()
                .filter(|_| !rights.is_limited());
            let delegated = delegate.map(|node| (node, run.clone()));
            let request = sql::Request {
                requester,
                ..decode(run, &rights)?
            };
            if let Some((node, run)) = delegated
                && let Some(answer) = Box::pin(crate::server::delegation::answer(
                    &flight.statements,
                    node,
                    &request,
                    run,
                ))
                .await?
            {
                return Ok(answer);
            }
            match kept.filter(|query| *query.scope.snapshot.rights() == rights) {
                Some(query) => {
                    let answer = Answer::of_query(flight.statements.executor.clone(), query);
                    Answer::of_statement(flight.statements.begin(&request), async { Ok(answer) })
                        .await
                }
                // So a ticket cannot write.
                None => flight.statements.run_alone(request, Role::Read).await,
            }
        }
    };
    let mut answers = stream::iter(kept)
        .chain(stream::iter(handle.runs).then(answer))
        .boxed();
    let count = || Answer::of_write(handle.written.map(|count| count as u64), None);
    let Answer { schema, events, .. } = answers.try_next().await?.map_or_else(count, Ok)?;
    let promised = schema.clone();
    let like_first = move |answer: Result<Answer>| match answer? {
        answer if answer.schema == promised => Ok(answer.events),
        _ => Err(differing()),
    };
    let batches = events
        .chain(answers.map(like_first).try_flatten())
        .map_ok(|event| match event {
            Event::Rows(batch) => stream::iter(pieces(batch, 0)).map(Ok),
            Event::Stats(_) => stream::iter(Vec::new()).map(Ok),
        });
    Ok(data(schema, batches.try_flatten()))
}
