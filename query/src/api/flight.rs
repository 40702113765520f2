//! Arrow Flight SQL.
//!
//! A ticket or a prepared statement holds its text and parameters, so a node keeps nothing and any node can serve it.
//! A statement that writes runs when its `FlightInfo` is asked for, since clients need not fetch a result.

use std::sync::Arc;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::*;
use arrow_flight::{Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::IpcWriteOptions;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, future};
use prost::Message;
use tonic::{Request, Response, Status};
use withy_model::{Error, Result, Role, Value, limits};
use withy_proto::peer::FlightHandle;
use withy_proto::v1::SqlRequest;
use withy_proto::{encode_all, status_of};

use super::answer::{Answer, pieces, plan_schema};
use super::{listings, role_of};
use crate::coordinator::Event;
use crate::errors::{from_arrow, from_datafusion, from_status, unknown_if_interrupted};
use crate::sql::{self, Statement};
use crate::station::Station;
use crate::types::rows_of;

const HANDLE_FORMAT: u32 = 1;

type Info = Result<Response<FlightInfo>, Status>;
type Data = Result<Response<BoxStream<'static, Result<FlightData, Status>>>, Status>;
type Upload = Request<PeekableFlightDataStream>;

#[derive(Clone)]
pub(super) struct Flight(pub Arc<Station>);

/// A statement that its client takes for part of a transaction must not commit by itself.
fn handle_of(sql: String, transaction_id: Option<Bytes>) -> Result<FlightHandle, Status> {
    if transaction_id.is_some_and(|id| !id.is_empty()) {
        let message = "transaction_id is not supported: each statement is a transaction of its own; turn autocommit on";
        return Err(status_of(Error::invalid(message)));
    }
    Ok(FlightHandle { format: HANDLE_FORMAT, runs: vec![SqlRequest { sql, ..SqlRequest::default() }], written: None })
}

fn decode(handle: Bytes) -> Result<FlightHandle, Status> {
    let handle = FlightHandle::decode(handle).ok().filter(|it| it.format == HANDLE_FORMAT);
    handle.ok_or_else(|| status_of(Error::invalid("that ticket or prepared statement is not one of this release")))
}

fn unbound() -> Status {
    status_of(Error::invalid("no row of parameters is bound"))
}

/// One run of the statement for each row that the client sends.
async fn bind(handle: Bytes, upload: Upload) -> Result<FlightHandle, Status> {
    let (mut handle, mut bytes) = (decode(handle)?, 0);
    let pattern = handle.runs.first().cloned().unwrap_or_default();
    let data = upload.into_inner().try_filter(|data| future::ready(!data.data_header.is_empty()));
    let (mut batches, mut runs) = (FlightRecordBatchStream::new_from_flight_data(data.err_into()), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        if runs.len() + batch.num_rows() > limits::BATCH_ROWS {
            return Err(status_of(Error::limit(format!(
                "at most {} rows of parameters can be bound",
                limits::BATCH_ROWS
            ))));
        }
        for row in rows_of(&batch).map_err(from_datafusion).map_err(status_of)? {
            let run = SqlRequest { parameters: encode_all(row), ..pattern.clone() };
            bytes += run.encoded_len();
            if bytes > limits::REQUEST_BYTES {
                return Err(status_of(Error::limit(
                    "with the statement in each, the rows of parameters are over 16 MiB",
                )));
            }
            runs.push(run);
        }
    }
    // A statement without parameters is bound to no columns and no rows.
    if !runs.is_empty() || batches.schema().is_some_and(|schema| !schema.fields().is_empty()) {
        handle.runs = runs;
    }
    Ok(handle)
}

fn info(schema: &Schema, ticket: Any, descriptor: Request<FlightDescriptor>) -> Info {
    let info = FlightInfo::new().try_with_schema(schema).map_err(from_arrow).map_err(status_of)?;
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.encode_to_vec()));
    Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(descriptor.into_inner())))
}

fn data(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> impl Stream<Item = Result<FlightData>> {
    let encoded = FlightDataEncoderBuilder::new().with_schema(schema).build(batches.map_err(status_of).err_into());
    encoded.map_err(Status::from).map_err(from_status)
}

fn encode_schema(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    message.map(|it| it.0).map_err(from_arrow).map_err(status_of)
}

impl Flight {
    async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Station>) -> F,
    ) -> Result<T, Status> {
        self.0.runtime.call(work(self.0.clone())).await.map_err(status_of)
    }

    /// The columns of a statement's result, or `None` if it writes.
    async fn schema(&self, run: SqlRequest) -> Result<Option<SchemaRef>, Status> {
        self.call(async |station| {
            Ok(match sql::prepare(&station, run).await? {
                Statement::Query(query) => Some(query.schema),
                Statement::Explain { .. } => Some(plan_schema()),
                Statement::Write(_) => None,
            })
        })
        .await
    }

    /// Each run is a transaction of its own. Returns the rows that they wrote.
    async fn update(&self, role: Role, handle: FlightHandle) -> Result<i64, Status> {
        self.call(async move |station| {
            let mut written = 0;
            for run in handle.runs {
                written += match sql::prepare(&station, run).await? {
                    Statement::Write(write) => write.run(role).await?.unwrap_or(0),
                    query => {
                        Answer::of(query, role).await?.events.try_for_each(|_| future::ok(())).await.map(|()| 0)?
                    }
                };
            }
            Ok(written)
        })
        .await
        .map_err(unknown_if_interrupted)
    }

    async fn offer(&self, mut handle: FlightHandle, descriptor: Request<FlightDescriptor>) -> Info {
        let first = handle.runs.first().cloned().ok_or_else(unbound)?;
        let schema = match self.schema(first).await? {
            Some(schema) => schema,
            None => {
                handle = FlightHandle {
                    format: HANDLE_FORMAT,
                    runs: Vec::new(),
                    written: Some(self.update(role_of(&descriptor), handle).await?),
                };
                Answer::of_write(handle.written).map_err(status_of)?.schema
            }
        };
        info(&schema, TicketStatementQuery { statement_handle: handle.encode_to_vec().into() }.as_any(), descriptor)
    }

    async fn offer_listing(&self, command: Command, descriptor: Request<FlightDescriptor>) -> Info {
        let listing = listings::list(&self.0, command.clone()).await.map_err(status_of)?;
        info(&listing.schema(), command.into_any(), descriptor)
    }

    async fn listing(&self, command: Command) -> Data {
        let listing = listings::list(&self.0, command).await.map_err(status_of)?;
        Ok(Response::new(data(listing.schema(), stream::iter([Ok(listing)])).map_err(status_of).boxed()))
    }
}

/// The results of a ticket's runs, end to end.
async fn fetch(station: Arc<Station>, handle: FlightHandle) -> Result<impl Stream<Item = Result<FlightData>>> {
    let answer = move |run| {
        let station = station.clone();
        async move {
            match sql::prepare(&station, run).await? {
                Statement::Write(_) => Err(Error::invalid("a ticket cannot write")),
                query => Answer::of(query, Role::Read).await,
            }
        }
    };
    let mut answers = stream::iter(handle.runs).then(answer).boxed();
    let Answer { schema, events } = answers.try_next().await?.map_or_else(|| Answer::of_write(handle.written), Ok)?;
    let promised = schema.clone();
    let like_first = move |answer: Result<Answer>| match answer? {
        answer if answer.schema == promised => Ok(answer.events),
        _ => Err(Error::invalid("the rows of parameters give results with different columns")),
    };
    let batches = events.chain(answers.map(like_first).try_flatten()).map_ok(|event| match event {
        Event::Rows(batch) => stream::iter(pieces(batch, 0)).map(Ok),
        Event::Stats(_) => stream::iter(Vec::new()).map(Ok),
    });
    Ok(data(schema, batches.try_flatten()))
}

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    async fn get_flight_info_statement(
        &self,
        command: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        let CommandStatementQuery { query, transaction_id } = command;
        self.offer(handle_of(query, transaction_id)?, request).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer(decode(command.prepared_statement_handle)?, request).await
    }

    async fn do_get_statement(&self, ticket: TicketStatementQuery, _: Request<Ticket>) -> Data {
        let fetching = fetch(self.0.clone(), decode(ticket.statement_handle)?).try_flatten_stream();
        Ok(Response::new(self.0.runtime.pump(fetching).map_err(status_of).boxed()))
    }

    async fn do_put_statement_update(&self, command: CommandStatementUpdate, upload: Upload) -> Result<i64, Status> {
        let CommandStatementUpdate { query, transaction_id } = command;
        self.update(role_of(&upload), handle_of(query, transaction_id)?).await
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: CommandPreparedStatementQuery,
        upload: Upload,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let handle = bind(command.prepared_statement_handle, upload).await?;
        // The client would keep this handle, which has lost the statement.
        if handle.runs.is_empty() {
            return Err(unbound());
        }
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.encode_to_vec().into()) })
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: CommandPreparedStatementUpdate,
        upload: Upload,
    ) -> Result<i64, Status> {
        self.update(role_of(&upload), bind(command.prepared_statement_handle, upload).await?).await
    }

    async fn do_action_create_prepared_statement(
        &self,
        request: ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let ActionCreatePreparedStatementRequest { query, transaction_id } = request;
        let count = sql::count_parameters(&query).map_err(status_of)?;
        let handle = handle_of(query, transaction_id)?;
        let trial = SqlRequest { parameters: encode_all(vec![Value::Null; count]), ..handle.runs[0].clone() };
        let columns = match self.schema(trial).await {
            // It may be NULL that the statement cannot take. If not, it fails again when it runs.
            Err(status) if count > 0 && status.code() == tonic::Code::InvalidArgument => None,
            other => other?,
        };
        let parameters: Vec<_> =
            (1..=count).map(|number| Field::new(format!("${number}"), DataType::Null, true)).collect();
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.encode_to_vec().into(),
            dataset_schema: encode_schema(&columns.unwrap_or_else(|| Schema::empty().into()))?,
            parameter_schema: encode_schema(&Schema::new(parameters))?,
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn get_flight_info_catalogs(&self, command: CommandGetCatalogs, request: Request<FlightDescriptor>) -> Info {
        self.offer_listing(Command::CommandGetCatalogs(command), request).await
    }

    async fn get_flight_info_schemas(&self, command: CommandGetDbSchemas, request: Request<FlightDescriptor>) -> Info {
        self.offer_listing(Command::CommandGetDbSchemas(command), request).await
    }

    async fn get_flight_info_tables(&self, command: CommandGetTables, request: Request<FlightDescriptor>) -> Info {
        self.offer_listing(Command::CommandGetTables(command), request).await
    }

    async fn get_flight_info_table_types(
        &self,
        command: CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetTableTypes(command), request).await
    }

    async fn get_flight_info_sql_info(&self, command: CommandGetSqlInfo, request: Request<FlightDescriptor>) -> Info {
        self.offer_listing(Command::CommandGetSqlInfo(command), request).await
    }

    async fn do_get_catalogs(&self, command: CommandGetCatalogs, _: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetCatalogs(command)).await
    }

    async fn do_get_schemas(&self, command: CommandGetDbSchemas, _: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetDbSchemas(command)).await
    }

    async fn do_get_tables(&self, command: CommandGetTables, _: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetTables(command)).await
    }

    async fn do_get_table_types(&self, command: CommandGetTableTypes, _: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetTableTypes(command)).await
    }

    async fn do_get_sql_info(&self, command: CommandGetSqlInfo, _: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetSqlInfo(command)).await
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
