//! The calls of Flight SQL. Each only hands its request to the module that carries it out.

use arrow_flight::sql::server::FlightSqlService;
use arrow_flight::sql::*;
use arrow_flight::{Action, FlightDescriptor, HandshakeRequest, HandshakeResponse, Ticket};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};
use withy_proto::status_of;

use super::encoding::{Data, Info};
use super::handle::{bind, decode, handle_of, unbound};
use super::ingest;
use super::statements::{Caller, Flight, fetch};
use super::upload::{Rows, Upload};
use crate::server::request::rights_of;
use crate::server::status::unknown_if_interrupted;

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    async fn do_handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Result<Response<BoxStream<'static, Result<HandshakeResponse, Status>>>, Status> {
        Err(Status::unimplemented(
            "there are no users or passwords; leave them out, and give a token if one is needed",
        ))
    }

    async fn do_action_begin_transaction(
        &self,
        _: ActionBeginTransactionRequest,
        request: Request<Action>,
    ) -> Result<ActionBeginTransactionResult, Status> {
        let connection = request.extensions().get().copied().unwrap_or_default();
        let id = self.transactions.begin(&self.statements, connection).await;
        Ok(ActionBeginTransactionResult {
            transaction_id: id.map_err(status_of)?,
        })
    }

    async fn do_action_end_transaction(
        &self,
        request: ActionEndTransactionRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        let commits = match request.action() {
            EndTransaction::Commit => true,
            EndTransaction::Rollback => false,
            EndTransaction::Unspecified => {
                return Err(Status::invalid_argument(
                    "say whether to commit or to roll back",
                ));
            }
        };
        self.transactions
            .end(&request.transaction_id, commits)
            .await
            .map_err(status_of)
    }

    async fn get_flight_info_statement(
        &self,
        command: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        let CommandStatementQuery {
            query,
            transaction_id,
        } = command;
        let (caller, handle) = (Caller::of(&request), handle_of(query, transaction_id));
        self.within(
            caller.clone(),
            handle.transaction.clone(),
            self.offer(caller, handle, request),
        )
        .await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        let caller = Caller::of_prepared(&request);
        let handle = decode(command.prepared_statement_handle)?;
        self.within(
            caller.clone(),
            handle.transaction.clone(),
            self.offer(caller, handle, request),
        )
        .await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Data {
        let fetching = fetch(
            self.clone(),
            decode(ticket.statement_handle)?,
            Caller::of(&request),
        )
        .try_flatten_stream();
        Ok(Response::new(
            self.statements
                .executor
                .context
                .runtime
                .pump(fetching)
                .map_err(status_of)
                .boxed(),
        ))
    }

    async fn do_put_statement_update(
        &self,
        command: CommandStatementUpdate,
        upload: Upload,
    ) -> Result<i64, Status> {
        let CommandStatementUpdate {
            query,
            transaction_id,
        } = command;
        let (caller, handle) = (Caller::of(&upload), handle_of(query, transaction_id));
        self.within(
            caller.clone(),
            handle.transaction.clone(),
            self.update(caller, handle),
        )
        .await
    }

    async fn do_put_statement_ingest(
        &self,
        command: CommandStatementIngest,
        upload: Upload,
    ) -> Result<i64, Status> {
        let caller = Caller::of(&upload);
        let id = command.transaction_id.clone().unwrap_or_default();
        let rows = Rows::new(upload);
        let flight = self.clone();
        let own = caller.clone();
        let ingesting = self.call(move |_| ingest::run(flight, own, command, rows));
        self.within(caller.clone(), id, ingesting)
            .await
            .map_err(unknown_if_interrupted)
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: CommandPreparedStatementQuery,
        upload: Upload,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let caller = Caller::of_prepared(&upload);
        let handle = decode(command.prepared_statement_handle)?;
        let handle = self
            .within(
                caller.clone(),
                handle.transaction.clone(),
                bind(handle, upload),
            )
            .await?;
        // A handle with no runs has lost the statement's text, and the client would keep it in
        // place of its own.
        if handle.runs.is_empty() {
            return Err(unbound());
        }
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(handle.encode_to_vec().into()),
        })
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: CommandPreparedStatementUpdate,
        upload: Upload,
    ) -> Result<i64, Status> {
        let caller = Caller::of_prepared(&upload);
        let handle = decode(command.prepared_statement_handle)?;
        let id = handle.transaction.clone();
        let updating = async {
            self.update(caller.clone(), bind(handle, upload).await?)
                .await
        };
        self.within(caller.clone(), id, updating).await
    }

    async fn do_action_create_prepared_statement(
        &self,
        request: ActionCreatePreparedStatementRequest,
        action: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let ActionCreatePreparedStatementRequest {
            query,
            transaction_id,
        } = request;
        let handle = handle_of(query, transaction_id);
        self.within(
            Caller::of(&action),
            handle.transaction.clone(),
            self.prepare(handle, rights_of(&action)),
        )
        .await
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn get_flight_info_catalogs(
        &self,
        command: CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetCatalogs(command), request)
            .await
    }

    async fn get_flight_info_schemas(
        &self,
        command: CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetDbSchemas(command), request)
            .await
    }

    async fn get_flight_info_tables(
        &self,
        command: CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetTables(command), request)
            .await
    }

    async fn get_flight_info_table_types(
        &self,
        command: CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetTableTypes(command), request)
            .await
    }

    async fn get_flight_info_sql_info(
        &self,
        command: CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetSqlInfo(command), request)
            .await
    }

    async fn get_flight_info_primary_keys(
        &self,
        command: CommandGetPrimaryKeys,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetPrimaryKeys(command), request)
            .await
    }

    async fn get_flight_info_imported_keys(
        &self,
        command: CommandGetImportedKeys,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetImportedKeys(command), request)
            .await
    }

    async fn get_flight_info_exported_keys(
        &self,
        command: CommandGetExportedKeys,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetExportedKeys(command), request)
            .await
    }

    async fn get_flight_info_cross_reference(
        &self,
        command: CommandGetCrossReference,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetCrossReference(command), request)
            .await
    }

    async fn get_flight_info_xdbc_type_info(
        &self,
        command: CommandGetXdbcTypeInfo,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.offer_listing(Command::CommandGetXdbcTypeInfo(command), request)
            .await
    }

    async fn do_get_catalogs(&self, command: CommandGetCatalogs, ticket: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetCatalogs(command), ticket)
            .await
    }

    async fn do_get_schemas(&self, command: CommandGetDbSchemas, ticket: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetDbSchemas(command), ticket)
            .await
    }

    async fn do_get_tables(&self, command: CommandGetTables, ticket: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetTables(command), ticket)
            .await
    }

    async fn do_get_table_types(
        &self,
        command: CommandGetTableTypes,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetTableTypes(command), ticket)
            .await
    }

    async fn do_get_sql_info(&self, command: CommandGetSqlInfo, ticket: Request<Ticket>) -> Data {
        self.listing(Command::CommandGetSqlInfo(command), ticket)
            .await
    }

    async fn do_get_primary_keys(
        &self,
        command: CommandGetPrimaryKeys,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetPrimaryKeys(command), ticket)
            .await
    }

    async fn do_get_imported_keys(
        &self,
        command: CommandGetImportedKeys,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetImportedKeys(command), ticket)
            .await
    }

    async fn do_get_exported_keys(
        &self,
        command: CommandGetExportedKeys,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetExportedKeys(command), ticket)
            .await
    }

    async fn do_get_cross_reference(
        &self,
        command: CommandGetCrossReference,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetCrossReference(command), ticket)
            .await
    }

    async fn do_get_xdbc_type_info(
        &self,
        command: CommandGetXdbcTypeInfo,
        ticket: Request<Ticket>,
    ) -> Data {
        self.listing(Command::CommandGetXdbcTypeInfo(command), ticket)
            .await
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
