//! Reading a task's share of a table into Arrow's columns, several spans at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use parking_lot::Mutex;
use withy_model::{Column, TableId, stored};
use withy_node::site::{Cursor, Rows};
use withy_proto::decode_all;
use withy_proto::peer::task_report::Traffic;
use withy_proto::peer::{ScanStep, Span};

use super::Batches;
use crate::engine::cores;
use crate::errors::{interrupted, to_datafusion};
use crate::tasks::{Task, add};
use crate::types::{Builder, schema_of};

/// More readers than this would outrun the one operator that takes their rows.
const MOST_READERS: usize = 4;
/// A lookup's spans are short, and it waits for other nodes more than it works.
const LOOKUP_READERS: usize = 16;
/// The pages of a task that a test can let pass before it holds the rest.
const EARLY_PAGES: u64 = 4;

struct Scan {
    task: Arc<Task>,
    table: TableId,
    positions: Vec<usize>,
    schema: SchemaRef,
    is_lookup: bool,
    page_rows: usize,
    spans: Mutex<std::vec::IntoIter<Span>>,
    /// How many more rows are needed.
    wanted: AtomicU64,
}

pub(super) fn schema(scan: &ScanStep) -> Result<SchemaRef> {
    Ok(schema_of(&decode_all::<_, Column>(scan.columns.clone()).map_err(to_datafusion)?))
}

pub(super) fn run(step: &ScanStep, schema: SchemaRef, task: Arc<Task>, batch_rows: usize) -> Result<Batches> {
    let share = if step.shares.len() == 1 { 0 } else { task.start.slot as usize };
    let spans = step.shares.get(share).ok_or_else(|| to_datafusion(interrupted("a scan has no share for a node")))?;
    let readers = match (step.is_lookup, step.limit) {
        (true, _) => LOOKUP_READERS,
        (_, Some(limit)) if limit <= batch_rows as u64 => 1,
        _ => cores().min(MOST_READERS),
    };
    let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 1);
    let scan = Arc::new(Scan {
        task,
        table: TableId(step.table),
        positions: step.positions.iter().map(|&position| position as usize).collect(),
        schema,
        is_lookup: step.is_lookup,
        page_rows: batch_rows,
        spans: Mutex::new(spans.spans.clone().into_iter()),
        wanted: AtomicU64::new(step.limit.unwrap_or(u64::MAX)),
    });
    for _ in 0..readers.min(spans.spans.len()) {
        let (scan, sender) = (scan.clone(), batches.tx());
        batches.spawn(async move {
            let mut cursor = None;
            while let Some(batch) = scan.next(&mut cursor).await? {
                if batch.num_rows() > 0 && sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    Ok(batches.build().boxed())
}

impl Scan {
    /// The next page of a reader's span, or of one that no reader has taken yet.
    async fn next(&self, current: &mut Option<Cursor>) -> Result<Option<RecordBatch>> {
        let (site, snapshot) = (&self.task.station.site, self.task.start.snapshot);
        if current.as_ref().is_none_or(Cursor::is_done) {
            *current = self.spans.lock().next().map(|span| Cursor::new(self.table, snapshot, span));
        }
        let wanted = self.wanted.load(Ordering::Relaxed);
        let Some(cursor) = current.as_mut().filter(|_| wanted > 0) else { return Ok(None) };
        self.task.caught_up.get_or_init(|| site.catch_up(snapshot)).await;
        site.wait_while_held("query-scan", cursor).await;
        if self.task.pages.fetch_add(1, Ordering::Relaxed) >= EARLY_PAGES {
            site.wait_while_held("query-scan-later", cursor).await;
        }
        let rows = site.read(cursor, wanted.min(self.page_rows as u64) as usize).await.map_err(to_datafusion)?;
        let less = |wanted: u64| Some(wanted.saturating_sub(rows.pairs.len() as u64));
        self.wanted.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).ok();
        self.count(&rows);
        let columns = self.decode(&rows).map_err(to_datafusion)?.into_iter().map(Builder::finish).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.pairs.len()));
        Ok(Some(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?))
    }

    fn decode(&self, rows: &Rows) -> withy_model::Result<Vec<Builder>> {
        let (table, mut row) = (&rows.table, Vec::new());
        let mut is_wanted = vec![false; table.columns().len()];
        let mut builders = Vec::with_capacity(self.positions.len());
        for &position in &self.positions {
            let column = table.columns().get(position).ok_or_else(|| interrupted("a node lacks a new column"))?;
            is_wanted[position] = true;
            builders.push(Builder::new(column.ty, rows.pairs.len()));
        }
        for pair in rows.pairs.iter().filter(|_| !self.positions.is_empty()) {
            table.decode_into(&pair.key, stored::split(&pair.value)?.1, |position| is_wanted[position], &mut row)?;
            builders.iter_mut().zip(&self.positions).for_each(|(builder, &position)| builder.push(&row[position]));
        }
        Ok(builders)
    }

    fn count(&self, rows: &Rows) {
        let (own, report) = (self.task.station.site.id(), &mut *self.task.report.lock());
        for (node, &served) in &rows.served {
            report.rows_read += served;
            if *node != own {
                let bytes: usize = rows.pairs.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
                let bytes = bytes as u64 * served / rows.pairs.len().max(1) as u64;
                let total = if self.is_lookup { &mut report.looked_up } else { &mut report.scanned };
                add(total.get_or_insert_default(), Traffic { rows: served, bytes });
                report.nodes.extend(Some(node.0).filter(|id| !report.nodes.contains(id)));
            }
        }
    }
}
