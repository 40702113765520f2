//! The scan operator: reads a task's share of a table into Arrow batches.
//!
//! Several readers run at once, and each takes the next span that nobody has read. So the rows come
//! in no fixed order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;
use withy_model::{Column, TableId};
use withy_proto::decode_all;
use withy_proto::peer::{ScanStep, Span};

use super::own_rows;
use super::reader::{Reader, Request};
use super::stream::Batches;
use super::tasks::Task;
use crate::context::cache::Page;
use crate::context::cores;
use crate::errors::{interrupted, to_datafusion};
use crate::types::{bytes_of, schema_of};

/// More readers than this would outrun the one operator that takes their rows.
pub(super) const MOST_READERS: usize = 4;
/// A lookup join has more readers: its spans are short, so it mostly waits for other nodes.
const LOOKUP_READERS: usize = 16;
/// Pages with less than one part in so many of a batch's rows are joined, unless those are wide.
const SHORT_PARTS: usize = 8;
/// How many pages a task reads before it reaches the test hook `query-scan-later`.
const EARLY_PAGES: u64 = 4;

struct Scan {
    request: Request,
    schema: SchemaRef,
    page_rows: usize,
    /// The spans that no reader has taken yet.
    spans: Mutex<std::vec::IntoIter<Span>>,
    /// How many more rows are needed to reach the scan's limit.
    wanted: AtomicU64,
}

pub(super) fn schema(scan: &ScanStep) -> Result<SchemaRef> {
    Ok(schema_of(
        &decode_all::<_, Column>(scan.columns.clone()).map_err(to_datafusion)?,
    ))
}

/// The only share, or else that of the task's slot.
pub(super) fn share_of<'a, T>(shares: &'a [T], task: &Task) -> Result<&'a T> {
    let place = if shares.len() == 1 {
        0
    } else {
        task.start.slot as usize
    };
    let missing = || to_datafusion(interrupted("a scan has no share for a node"));
    shares.get(place).ok_or_else(missing)
}

pub(super) fn run(
    step: &ScanStep,
    schema: SchemaRef,
    task: Arc<Task>,
    batch_rows: usize,
) -> Result<Batches> {
    let spans = share_of(&step.shares, &task)?;
    let readers = match (step.is_lookup, step.limit) {
        (true, _) => LOOKUP_READERS,
        (_, Some(limit)) if limit <= batch_rows as u64 => 1,
        _ => cores().min(MOST_READERS),
    };
    let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 1);
    let request = Request {
        writes: task.writes_to(TableId(step.table)),
        task,
        table: TableId(step.table),
        positions: step
            .positions
            .iter()
            .map(|&position| position as usize)
            .collect(),
        is_lookup: step.is_lookup,
        reads_to_end: !step.is_lookup && step.limit.is_none(),
    };
    let scan = Arc::new(Scan {
        request,
        schema,
        page_rows: batch_rows,
        spans: Mutex::new(spans.spans.clone().into_iter()),
        wanted: AtomicU64::new(step.limit.unwrap_or(u64::MAX)),
    });
    for _ in 0..readers.min(spans.spans.len()) {
        let scan = scan.clone();
        let sender = batches.tx();
        batches.spawn(async move { scan.read(sender).await });
    }
    if let Some(writes) = &scan.request.writes {
        let rows = own_rows::within(writes, &spans.spans);
        let sender = batches.tx();
        batches.spawn(async move { scan.send_own(&rows, sender).await });
    }
    Ok(batches.build().boxed())
}

impl Scan {
    fn batch(&self, Page { rows, arrays }: Page) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &options,
        )?)
    }

    /// Sends the rows that the query's transaction has written. They do not count toward the limit.
    async fn send_own(
        &self,
        rows: &[own_rows::Row],
        batches: Sender<Result<RecordBatch>>,
    ) -> Result<()> {
        let Request {
            task,
            table,
            positions,
            ..
        } = &self.request;
        let table = task
            .context
            .node
            .table(*table)
            .await
            .map_err(to_datafusion)?;
        for some in rows.chunks(self.page_rows) {
            let page = own_rows::decode(&table, positions, some).map_err(to_datafusion)?;
            if batches.send(self.batch(page)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Reads spans until none is left that no other call has taken, or no more rows are needed.
    async fn read(&self, batches: Sender<Result<RecordBatch>>) -> Result<()> {
        let task = &self.request.task;
        let node = &task.context.node;
        let next_span = || self.spans.lock().next();
        let snapshot = task.snapshot().await;
        // A small table has a few rows in each of many spans, and every batch costs each operator.
        let row_bytes = task.context.pool.batch_bytes() / self.page_rows;
        let mut short = Vec::new();
        let mut short_rows = 0;
        while let Some(span) = next_span() {
            let mut reader = Reader::open(&self.request, span, snapshot).await;
            while !reader.is_done() {
                let wanted = self.wanted.load(Ordering::Relaxed);
                if wanted == 0 {
                    return Ok(());
                }
                node.pause_for_test("query-scan", &reader.cursor).await;
                if task.pages.fetch_add(1, Ordering::Relaxed) >= EARLY_PAGES {
                    node.pause_for_test("query-scan-later", &reader.cursor)
                        .await;
                }
                let Page { rows, arrays } = reader
                    .next(wanted.min(self.page_rows as u64) as usize)
                    .await?;
                if rows == 0 {
                    continue;
                }
                let less = |wanted: u64| Some(wanted.saturating_sub(rows as u64));
                self.wanted
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, less)
                    .ok();
                let batch = self.batch(Page { rows, arrays })?;
                let is_short = self.request.reads_to_end
                    && rows < self.page_rows / SHORT_PARTS
                    && bytes_of(&batch) < rows * row_bytes;
                let batch = if is_short {
                    short.push(batch);
                    short_rows += rows;
                    if short_rows < self.page_rows / 2 {
                        continue;
                    }
                    short_rows = 0;
                    concat_batches(&self.schema, &std::mem::take(&mut short))?
                } else {
                    batch
                };
                if batches.send(Ok(batch)).await.is_err() {
                    return Ok(());
                }
            }
        }
        if !short.is_empty() {
            let batch = concat_batches(&self.schema, &short)?;
            batches.send(Ok(batch)).await.ok();
        }
        Ok(())
    }
}
