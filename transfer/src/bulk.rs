//! Bulk load: rows for a hidden table are encoded here, sorted as replicas store them, and sent in
//! blocks. No two blocks of a load overlap, which is what spares replicas a look-up for each row.

use std::mem::take;
use std::panic::resume_unwind;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use withy_client::TableClient;
use withy_client::sort::Sorter;
use withy_model::{ColumnDefault, Result, Table, Value, block};
use withy_router::bucket_of;

use crate::task::task_failed;

/// Rows pass to the sorting thread in batches of this size.
const BATCH_BYTES: usize = 1 << 20;
/// Enough for the reader to go on during much of the time in which a run is sorted and written.
const QUEUED_BATCHES: usize = 16;
/// Other writes to a group wait while it stores a block.
const BLOCK_BYTES: usize = 1 << 20;
const BLOCK_ROWS: u64 = 10_000;
const BLOCKS_IN_FLIGHT: usize = 4;
/// A row is sorted by its hash partition, in this many bytes, and then by its key.
const BUCKET_BYTES: usize = size_of::<u32>();

/// Whether the client can make whole rows for `table`. `now()` needs a node's clock.
pub(crate) fn needs_no_node(table: &Table) -> bool {
    let mut defaults = table.columns().iter().flat_map(|column| &column.default);
    defaults.all(|default| *default != ColumnDefault::Now)
}

/// Takes the rows of one load. A second thread encodes and sorts them while the caller reads on.
pub(crate) struct BulkLoad {
    batch: Vec<Vec<Value>>,
    batch_bytes: usize,
    batches: SyncSender<Vec<Vec<Value>>>,
    sorting: JoinHandle<Result<Sorter>>,
}

/// All rows of a load, ready to be sent.
pub(crate) struct SortedRows(Sorter);

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    rows: u64,
}

impl BulkLoad {
    /// `table` must have the columns and the version of the table that gets the rows.
    pub fn new(table: Table, hash_partitions: u32) -> Self {
        let (batches, received) = sync_channel(QUEUED_BATCHES);
        let rows = received.into_iter().flatten();
        Self {
            batch: Vec::new(),
            batch_bytes: 0,
            batches,
            sorting: thread::spawn(move || sort_rows(&table, hash_partitions, rows)),
        }
    }

    /// Adds a whole row that suits the table. Returns false if the sort has failed, and
    /// [`Self::finish`] then says why.
    pub fn push(&mut self, row: Vec<Value>) -> bool {
        self.batch_bytes +=
            size_of_val(&row[..]) + row.iter().map(Value::size_bytes).sum::<usize>();
        self.batch.push(row);
        if self.batch_bytes < BATCH_BYTES {
            return true;
        }
        self.batch_bytes = 0;
        self.batches.send(take(&mut self.batch)).is_ok()
    }

    pub fn finish(self) -> Result<SortedRows> {
        self.batches.send(self.batch).ok();
        drop(self.batches);
        let sorted = self
            .sorting
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic));
        sorted.map(SortedRows)
    }
}

/// What the user is told when a sort fails.
pub(crate) fn sort_failed(cause: std::io::Error) -> withy_model::Error {
    withy_model::Error::invalid(format!(
        "cannot sort the rows in {}: {cause}; set TMPDIR to a folder with room for them",
        std::env::temp_dir().display()
    ))
}

fn sort_rows(
    table: &Table,
    hash_partitions: u32,
    rows: impl Iterator<Item = Vec<Value>>,
) -> Result<Sorter> {
    let mut sorter = Sorter::default();
    for row in rows {
        let key = table.row_key(&row)?;
        let bucket = bucket_of(table, &key, hash_partitions).map_or(0, |bucket| bucket.0);
        let body = table.encode_body(&row)?;
        let pushed = sorter.push([&bucket.to_be_bytes(), &key], &body);
        pushed.map_err(sort_failed)?;
    }
    Ok(sorter)
}

impl SortedRows {
    /// Sends all rows, and tells `sent` how many each block had once it is stored.
    pub async fn send(self, target: &TableClient, mut sent: impl FnMut(u64)) -> Result<()> {
        let (sender, mut blocks) = mpsc::channel(1);
        let cutting = spawn_blocking(move || cut_blocks(self.0, &sender));
        let store =
            |Block { bytes, rows }| async move { target.load_block(bytes).await.map(|()| rows) };
        let mut stored = stream::poll_fn(move |context| blocks.poll_recv(context))
            .map(store)
            .buffer_unordered(BLOCKS_IN_FLIGHT);
        while let Some(rows) = stored.try_next().await? {
            sent(rows);
        }
        cutting.await.map_err(task_failed)?
    }
}

/// It ends early, with no error, if the receiver is dropped.
fn cut_blocks(sorter: Sorter, sender: &mpsc::Sender<Block>) -> Result<()> {
    let mut block = Block::default();
    let merged = sorter.finish().map_err(sort_failed)?.merge(|key, body| {
        block::push(&mut block.bytes, &key[BUCKET_BYTES..], body);
        block.rows += 1;
        let has_room = block.bytes.len() < BLOCK_BYTES && block.rows < BLOCK_ROWS;
        has_room || sender.blocking_send(take(&mut block)).is_ok()
    });
    merged.map_err(sort_failed)?;
    if block.rows > 0 {
        sender.blocking_send(block).ok();
    }
    Ok(())
}
