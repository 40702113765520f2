//! Schemas and batches as Flight's messages.

use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::sql::Any;
use arrow_flight::{
    FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::writer::IpcWriteOptions;
use futures::stream::{self, BoxStream};
use futures::{Stream, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status};
use withy_model::Result;
use withy_proto::status_of;

use crate::errors::from_arrow;
use crate::server::status::from_status;

/// The reply to `GetFlightInfo`.
pub(super) type Info = Result<Response<FlightInfo>, Status>;
/// The reply to `DoGet`.
pub(super) type Data = Result<Response<BoxStream<'static, Result<FlightData, Status>>>, Status>;

/// The schema that the batches will have on the wire. The encoder sends a dictionary as its values,
/// and a client refuses any columns but those that it was promised.
pub(super) fn as_sent(schema: SchemaRef) -> SchemaRef {
    let encoder = FlightDataEncoderBuilder::new()
        .with_schema(schema.clone())
        .build(stream::empty());
    encoder.known_schema().unwrap_or(schema)
}

pub(super) fn info(schema: SchemaRef, ticket: Any, descriptor: Request<FlightDescriptor>) -> Info {
    let info = FlightInfo::new()
        .try_with_schema(&as_sent(schema))
        .map_err(from_arrow)
        .map_err(status_of)?;
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.encode_to_vec()));
    Ok(Response::new(
        info.with_endpoint(endpoint)
            .with_descriptor(descriptor.into_inner()),
    ))
}

pub(super) fn data(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> impl Stream<Item = Result<FlightData>> {
    let encoded = FlightDataEncoderBuilder::new()
        .with_schema(schema)
        .build(batches.map_err(status_of).err_into());
    encoded.map_err(Status::from).map_err(from_status)
}

pub(super) fn encode_schema(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    message
        .map(|it| it.0)
        .map_err(from_arrow)
        .map_err(status_of)
}
