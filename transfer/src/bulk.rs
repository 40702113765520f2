//! Bulk load: rows for a hidden table are encoded here, sorted as replicas store them, and sent in
//! blocks. No two blocks of a load overlap, which is what spares replicas a look-up for each row.

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use withy_client::TableClient;
use withy_model::{ColumnDefault, Result, Table, Value, block};
use withy_router::bucket_of;

use crate::sort::{Sorter, sort_failed};
use crate::task::task_failed;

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

/// The rows of one load, until they are sent.
pub(crate) struct BulkLoad {
    hash_partitions: u32,
    sorter: Sorter,
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    rows: u64,
}

impl BulkLoad {
    pub fn new(hash_partitions: u32) -> Self {
        Self {
            hash_partitions,
            sorter: Sorter::default(),
        }
    }

    /// Adds a whole row. `table` must have the columns and the version of the table that gets it.
    pub fn push(&mut self, table: &Table, row: &[Value]) -> Result<()> {
        let key = table.row_key(row)?;
        let bucket = bucket_of(table, &key, self.hash_partitions).map_or(0, |bucket| bucket.0);
        let body = table.encode_body(row)?;
        let pushed = self.sorter.push([&bucket.to_be_bytes(), &key], &body);
        pushed.map_err(sort_failed)
    }

    /// Sends all rows, and tells `sent` how many each block had once it is stored.
    pub async fn send(self, target: &TableClient, mut sent: impl FnMut(u64)) -> Result<()> {
        let (sender, mut blocks) = mpsc::channel(1);
        let cutting = spawn_blocking(move || cut_blocks(self.sorter, &sender));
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
    let merged = sorter.merge(|key, body| {
        block::push(&mut block.bytes, &key[BUCKET_BYTES..], body);
        block.rows += 1;
        let has_room = block.bytes.len() < BLOCK_BYTES && block.rows < BLOCK_ROWS;
        has_room || sender.blocking_send(std::mem::take(&mut block)).is_ok()
    });
    merged.map_err(sort_failed)?;
    if block.rows > 0 {
        sender.blocking_send(block).ok();
    }
    Ok(())
}
