//! The rows that a client sends with a call: parameters, or data to ingest.

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::PeekableFlightDataStream;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{TryStreamExt, future};
use tonic::{Code, Request};
use withy_model::{Error, Result, Value};
use withy_proto::error_of;

use crate::errors::{from_datafusion, interrupted};
use crate::values::rows_of;

/// A `DoPut` call.
pub(super) type Upload = Request<PeekableFlightDataStream>;

/// How many rows are unpacked at a time. A small batch can stand for very many bytes, as one with a
/// dictionary does.
const SLICE_ROWS: usize = 64;

pub(super) struct Rows {
    batches: FlightRecordBatchStream,
    /// What is left of the batch that is being read.
    rest: Option<RecordBatch>,
}

fn unreadable(error: FlightError) -> Error {
    match error {
        FlightError::Tonic(status) => error_of(&status).unwrap_or_else(|| match status.code() {
            Code::OutOfRange => {
                Error::limit("a record batch is over the limit of 16 MiB; send smaller batches")
            }
            _ => interrupted(status.message()),
        }),
        other => Error::invalid(format!("the record batches cannot be read: {other}")),
    }
}

impl Rows {
    pub fn new(upload: Upload) -> Self {
        let data = upload
            .into_inner()
            .try_filter(|data| future::ready(!data.data_header.is_empty()));
        Self {
            batches: FlightRecordBatchStream::new_from_flight_data(data.err_into()),
            rest: None,
        }
    }

    /// The upload's schema. It is known after the first read, if the client sent one.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.batches.schema().cloned()
    }

    /// The next few rows, or `None` at the end.
    pub async fn read(&mut self) -> Result<Option<Vec<Vec<Value>>>> {
        if self.rest.is_none() {
            self.rest = self.batches.try_next().await.map_err(unreadable)?;
        }
        let Some(batch) = self.rest.take() else {
            return Ok(None);
        };
        let count = batch.num_rows().min(SLICE_ROWS);
        let left = batch.num_rows() - count;
        self.rest = (left > 0).then(|| batch.slice(count, left));
        rows_of(&batch.slice(0, count))
            .map(Some)
            .map_err(from_datafusion)
    }
}
