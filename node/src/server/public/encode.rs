//! From the gateway's results to the messages of the service `Kv`.

use prost::Message;
use withy_model::{Reason, Result, Table, Value, limits, stored};
use withy_proto::store::Pair;
use withy_proto::{encode_time, v1};

use crate::gateway::scanner::PAGE_BYTES;
use crate::gateway::txn::TxnOutcome;
use crate::gateway::write::Written;
use crate::gateway::{Action, Applied, Key, Operation, PageEnd, RowInput, RowSink};

fn named_row(table: &Table, row: &Pair) -> Result<v1::Row> {
    let (version, body) = stored::split(&row.value)?;
    row_of(table, &row.key, version, body)
}

/// A row with every column by name, `_id` too. `_expires` has a field of its own.
pub(super) fn row_of(table: &Table, key: &[u8], version: u64, body: &[u8]) -> Result<v1::Row> {
    let mut row = v1::Row {
        version,
        ..v1::Row::default()
    };
    for (position, value) in table.decode_row(key, body)?.into_iter().enumerate() {
        if table.columns()[position].is_dropped {
            continue;
        }
        if table.expiry_position() != Some(position) {
            let name = table.columns()[position].name.clone();
            row.columns.insert(name, value.into());
        } else if let Value::Timestamp(micros) = value {
            row.expire_time = Some(encode_time(micros));
        }
    }
    Ok(row)
}

/// A row in the form that its key was named in. A missing one has version 0.
pub(super) fn found(table: &Table, is_plain: bool, row: &Pair) -> Result<v1::GetResponse> {
    if row.value.is_empty() {
        return Ok(v1::GetResponse::default());
    }
    let (version, body) = stored::split(&row.value)?;
    let mut response = v1::GetResponse {
        version,
        expire_time: table.expiry_of(body)?.map(encode_time),
        ..v1::GetResponse::default()
    };
    if is_plain {
        let mut cells = Vec::new();
        table.decode_into(&row.key, body, |position| position == 1, &mut cells)?;
        if let Value::Bytes(value) = cells.swap_remove(1) {
            response.value = value;
        }
    } else {
        response.row = Some(named_row(table, row)?);
    }
    Ok(response)
}

pub(super) fn write_result(table: &Table, applied: Applied) -> Result<v1::WriteResult> {
    let table = applied.table.as_deref().unwrap_or(table);
    Ok(v1::WriteResult {
        version: applied.version.unwrap_or(0),
        row: applied.row.map(|row| named_row(table, &row)).transpose()?,
        failure: None,
    })
}

/// Updates lose their rows from the one that passes the limit on; those of puts came in the
/// request.
///
/// Each write stands by itself and is applied by now, so none can be refused for the others' size.
pub(super) fn batch(writes: &[Result<Operation>], written: Written) -> v1::BatchWriteResponse {
    let mut updated_bytes = 0;
    let mut results = Vec::with_capacity(writes.len());
    for (write, mut result) in writes.iter().zip(written.results) {
        if let (
            Ok(Operation {
                action: Action::Update { .. },
                ..
            }),
            Ok(applied),
        ) = (write, &mut result)
        {
            updated_bytes += applied.row.as_ref().map_or(0, |row| row.value.len());
            if updated_bytes > limits::REQUEST_BYTES {
                applied.row = None;
            }
        }
        let encoded = result.and_then(|applied| write_result(&written.table, applied));
        results.push(encoded.unwrap_or_else(|error| v1::WriteResult {
            failure: Some(error.into()),
            ..v1::WriteResult::default()
        }));
    }
    v1::BatchWriteResponse { results }
}

/// The first `conditions` of the operations are the request's conditions. That one of them failed
/// is an answer, and any other refusal is an error.
pub(super) fn transaction(
    operations: &[Operation],
    conditions: usize,
    outcome: TxnOutcome,
) -> Result<v1::TxnResponse> {
    let mut response = v1::TxnResponse::default();
    match outcome {
        TxnOutcome::Committed(results) => {
            response.committed = true;
            for (operation, (table, applied)) in operations.iter().zip(results).skip(conditions) {
                let is_plain = matches!(
                    operation.action,
                    Action::Get(Key::Plain(_)) | Action::Put(RowInput::Plain { .. })
                );
                response.results.push(match &applied.row {
                    Some(row) => found(&table, is_plain, row)?,
                    None => v1::GetResponse {
                        version: applied.version.unwrap_or(0),
                        ..v1::GetResponse::default()
                    },
                });
            }
        }
        TxnOutcome::Refused { index, error } => match error.reason {
            Reason::ConditionFailed if index < conditions => {
                response.failed_condition = Some(index as u32);
                response.message = error.message;
            }
            reason if error.is_index_refusal() || reason == Reason::Overloaded => {
                return Err(error);
            }
            _ => {
                return Err(error.context(format_args!(
                    "operation {}",
                    index.saturating_sub(conditions)
                )));
            }
        },
    }
    Ok(response)
}

/// Collects a page of a scan or a find, up to the size that one message may have.
pub(super) struct PageEncoder {
    /// Whether rows list their values, in place of naming each column.
    compact: bool,
    response: v1::ScanResponse,
    bytes: usize,
}

impl PageEncoder {
    pub fn new(compact: bool) -> Self {
        Self {
            compact,
            response: v1::ScanResponse::default(),
            bytes: 0,
        }
    }

    pub fn finish(self, end: PageEnd) -> v1::ScanResponse {
        v1::ScanResponse {
            next_page_token: end.next_token.unwrap_or_default(),
            count: end.count,
            partitions_read: end.partitions_read,
            nodes: end.served.into_keys().map(|node| node.0).collect(),
            ..self.response
        }
    }
}

impl RowSink for PageEncoder {
    fn begin(&mut self, column_names: Vec<String>) {
        self.response.column_names = column_names;
    }

    fn push(&mut self, version: u64, values: impl Iterator<Item = Value>) -> bool {
        let values = values.map(v1::Value::from);
        let mut row = v1::Row {
            version,
            ..v1::Row::default()
        };
        if self.compact {
            row.values = values.collect();
        } else {
            row.columns = self
                .response
                .column_names
                .iter()
                .cloned()
                .zip(values)
                .collect();
        }
        // With its field's tag and length.
        self.bytes += row.encoded_len() + 5;
        let fits = self.bytes <= PAGE_BYTES || self.response.rows.is_empty();
        if fits {
            self.response.rows.push(row);
        }
        fits
    }
}
