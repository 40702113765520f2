//! The gRPC services of a node that runs queries: `Query` and Flight SQL for clients, and two for
//! other nodes.
//!
//! The public protobuf messages are decoded and encoded here. Queries are planned and run on their
//! own threads, not on the node's. Only a point statement is too short for that to pay.

mod activity;
mod delegation;
mod flight;
mod functions;
mod join;
mod messages;
mod parameters;
mod pieces;
mod queries;
mod request;
mod session;
pub mod sessions;
mod status;
mod tasks;

use arrow_flight::flight_service_server::FlightServiceServer;
use tonic::service::Routes;
use withy_model::limits;
use withy_proto::peer::tasks_server::TasksServer;
use withy_proto::v1::query_server::QueryServer;

pub(crate) use self::activity::gauges;
use self::flight::Flight;
use self::queries::Queries;
use self::tasks::{TaskService, WorkerService};
use crate::sql::Statements;

pub(crate) fn routes(statements: Statements) -> Routes {
    let executor = statements.executor.clone();
    let queries = Queries {
        statements: statements.clone(),
    };
    let tasks = TasksServer::new(TaskService(queries.clone()))
        .max_decoding_message_size(limits::REQUEST_BYTES);
    let flight = Flight::new(statements);
    let queries = QueryServer::new(queries).max_decoding_message_size(limits::REQUEST_BYTES);
    let flight = FlightServiceServer::new(flight).max_decoding_message_size(limits::REQUEST_BYTES);
    Routes::new(queries)
        .add_service(flight)
        .add_service(tasks)
        .add_service(WorkerService(executor))
}
