//! Cutting a result's batches to the size of a message.

use datafusion::arrow::array::RecordBatch;

use crate::types::bytes_of;

/// The most that the rows of one message take as Arrow columns. Names and tags can make the message
/// a few times larger.
const PIECE_BYTES: usize = 1 << 20;

/// Cuts a batch so that a client's default limit of 4 MiB takes each piece. `extra_bytes` is added
/// for each row.
pub(super) fn pieces(batch: RecordBatch, extra_bytes: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || bytes_of(&batch) + rows * extra_bytes <= PIECE_BYTES {
        return vec![batch];
    }
    [
        batch.slice(0, rows / 2),
        batch.slice(rows / 2, rows - rows / 2),
    ]
    .map(|half| pieces(half, extra_bytes))
    .concat()
}
