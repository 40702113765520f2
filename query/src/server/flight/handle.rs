//! Tickets and the handles of prepared statements.
//!
//! Both are a [`FlightHandle`], which holds the statement's text and parameters. So a node keeps
//! nothing between two calls, and any node can serve the next.

use bytes::Bytes;
use prost::Message;
use tonic::Status;
use withy_model::{Error, Result, limits};
use withy_proto::peer::FlightHandle;
use withy_proto::v1::SqlRequest;
use withy_proto::{encode_all, status_of};

use super::upload::{Rows, Upload};

pub(super) const HANDLE_FORMAT: u32 = 1;

pub(super) fn handle_of(sql: String, transaction_id: Option<Bytes>) -> FlightHandle {
    FlightHandle {
        format: HANDLE_FORMAT,
        runs: vec![SqlRequest {
            sql,
            ..SqlRequest::default()
        }],
        transaction: transaction_id.unwrap_or_default(),
        ..FlightHandle::default()
    }
}

pub(super) fn decode(handle: Bytes) -> Result<FlightHandle, Status> {
    let handle = FlightHandle::decode(handle)
        .ok()
        .filter(|it| it.format == HANDLE_FORMAT);
    handle.ok_or_else(|| {
        status_of(Error::invalid(
            "that ticket or prepared statement is not one of this release",
        ))
    })
}

pub(super) fn unbound() -> Status {
    status_of(Error::invalid("no row of parameters is bound"))
}

/// Binds parameters. The handle gets one run of the statement for each row that the client sends.
pub(super) async fn bind(mut handle: FlightHandle, upload: Upload) -> Result<FlightHandle, Status> {
    let pattern = handle.runs.first().cloned().unwrap_or_default();
    let mut upload = Rows::new(upload);
    let mut runs = Vec::new();
    let mut bytes = 0;
    while let Some(rows) = upload.read().await.map_err(status_of)? {
        if runs.len() + rows.len() > limits::BATCH_ROWS {
            return Err(status_of(Error::limit(format!(
                "at most {} rows of parameters can be bound",
                limits::BATCH_ROWS
            ))));
        }
        for row in rows {
            let run = SqlRequest {
                parameters: encode_all(row),
                ..pattern.clone()
            };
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
    if !runs.is_empty()
        || upload
            .schema()
            .is_some_and(|schema| !schema.fields().is_empty())
    {
        handle.runs = runs;
    }
    Ok(handle)
}
