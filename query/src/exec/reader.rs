//! Reading one span a page at a time.
//!
//! A span of whole partitions of a replica here is read through the column cache, a chunk at a time.
//! Any other is decoded from the stored rows, wherever they lie. So is the rest of one that the
//! cache gives up on, as when its partitions move away.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::error::Result;
use parking_lot::Mutex;
use withy_model::{SnapshotId, Table, TableId, table_changed};
use withy_node::handle::transaction::TableWrites;
use withy_node::handle::{Cursor, Rows};
use withy_proto::peer::Span;
use withy_proto::peer::task_report::Traffic;

use super::tasks::{Task, add_traffic};
use crate::context::Decoder;
use crate::context::cache::{Page, Priority, Reading, Step, Unit};
use crate::errors::to_datafusion;

/// What is read from each span of a scan.
pub(super) struct Request {
    pub task: Arc<Task>,
    pub table: TableId,
    /// The wanted columns, by their positions in the table.
    pub positions: Vec<usize>,
    /// Whether it is for a lookup join, whose traffic is counted apart.
    pub is_lookup: bool,
    /// Whether every span will be read to its end. Only then is the cache used.
    pub reads_to_end: bool,
    /// What the query's transaction has written there. Stored rows with those keys are left out.
    pub writes: Option<Arc<TableWrites>>,
}

pub(super) struct Reader<'a> {
    request: &'a Request,
    pub cursor: Cursor,
    source: Source,
}

enum Source {
    Rows,
    Cache(Box<Chunks>),
    /// Only the number of rows that are left: no column is wanted, or the span is empty.
    Count(u64),
}

/// A reader's place in a unit of the cache.
struct Chunks {
    unit: Arc<Mutex<Unit>>,
    reading: Reading,
    /// The last chunk that was taken.
    step: Step,
    /// How many of its rows were given out.
    row: usize,
}

impl Source {
    /// `None` if the span must be read from the stored rows.
    async fn cached(request: &Request, span: &Span, snapshot: SnapshotId) -> Option<Self> {
        let Request {
            task,
            table,
            positions,
            ..
        } = request;
        let node = &task.context.node;
        // A snapshot of level 1 does not say what its tick is.
        let tick = snapshot
            .tick
            .filter(|_| request.reads_to_end && request.writes.is_none())?;
        let source = node.span_source_at(*table, span, snapshot).await?;
        let version = source.version()?;
        if version.last_tick <= tick && (positions.is_empty() || version.rows == 0) {
            return Some(Self::Count(version.rows));
        }
        let step = Step {
            page: Page::default(),
            is_cached: false,
            next: Some(source.keys.start.clone()),
        };
        let reading = Reading {
            table: source.table()?,
            source,
            snapshot,
            tick,
            positions: positions.clone(),
            priority: Priority {
                is_resident: node.is_cached(*table),
                last_used: task.began,
            },
        };
        Some(Self::Cache(Box::new(Chunks {
            unit: task.context.cache.unit(*table, span),
            reading,
            step,
            row: 0,
        })))
    }
}

impl Chunks {
    fn is_done(&self) -> bool {
        self.row == self.step.page.rows && self.step.next.is_none()
    }

    /// The next rows. With `None` the cache has given up, and `cursor` is where it stopped.
    fn next(&mut self, cursor: &mut Cursor, most_rows: usize) -> Result<Option<Page>> {
        if let Some(start) = self
            .step
            .next
            .as_ref()
            .filter(|_| self.row == self.step.page.rows)
        {
            let Some(step) = self.unit.lock().read(&self.reading, start) else {
                let source = &self.reading.source;
                let has_begun = *start != source.keys.start;
                cursor.position = has_begun.then(|| source.position_before(start));
                return Ok(None);
            };
            self.step = step;
            self.row = 0;
        }
        let page = &self.step.page;
        let start = self.row;
        // A chunk that is only somewhat too large for a batch is not worth copying.
        let is_too_large = page.rows - start > most_rows + most_rows / 2;
        self.row = if is_too_large {
            start + most_rows
        } else {
            page.rows
        };
        let arrays = page.arrays.iter().map(|it| copy_rows(it, start, self.row));
        Ok(Some(Page {
            rows: self.row - start,
            arrays: arrays.collect::<Result<_>>()?,
        }))
    }
}

impl<'a> Reader<'a> {
    /// This node's replicas must have had their time to catch up with the snapshot.
    pub async fn open(request: &'a Request, span: Span, snapshot: SnapshotId) -> Self {
        let source = Source::cached(request, &span, snapshot).await;
        Self {
            request,
            cursor: Cursor::new(request.table, snapshot, span),
            source: source.unwrap_or(Source::Rows),
        }
    }

    pub fn is_done(&self) -> bool {
        match &self.source {
            Source::Rows => self.cursor.is_done(),
            Source::Cache(chunks) => chunks.is_done(),
            Source::Count(rows) => *rows == 0,
        }
    }

    /// The next page. It may be empty before the end, and an empty page may lack its arrays.
    pub async fn next(&mut self, most_rows: usize) -> Result<Page> {
        let (page, is_cached) = match &mut self.source {
            Source::Rows => return self.request.read(&mut self.cursor, most_rows).await,
            Source::Cache(chunks) => {
                let Some(page) = chunks.next(&mut self.cursor, most_rows)? else {
                    self.source = Source::Rows;
                    return Ok(Page::default());
                };
                // Another reader may have filled the chunk after a column was dropped.
                if let Some(table) = chunks.reading.source.table() {
                    check_columns(&table, &self.request.positions).map_err(to_datafusion)?;
                }
                if !chunks.step.is_cached {
                    // Decoding a chunk takes milliseconds, in which the query may be cancelled.
                    tokio::task::yield_now().await;
                }
                (page, chunks.step.is_cached)
            }
            Source::Count(left) => {
                let rows = (*left).min(most_rows as u64);
                *left -= rows;
                let page = Page {
                    rows: rows as usize,
                    arrays: Vec::new(),
                };
                (page, true)
            }
        };
        let mut report = self.request.task.report.lock();
        report.rows_read += page.rows as u64;
        if is_cached {
            report.rows_cached += page.rows as u64;
        }
        Ok(page)
    }
}

/// The rows `start..end` as a copy, since operators count a slice as large as the array that it was
/// cut from.
fn copy_rows(array: &ArrayRef, start: usize, end: usize) -> Result<ArrayRef> {
    if end - start == array.len() {
        return Ok(array.clone());
    }
    // One array by itself would only be sliced again.
    Ok(concat(&[
        &array.slice(start, end - start),
        &array.slice(0, 0),
    ])?)
}

impl Request {
    /// Decodes the next page of stored rows.
    async fn read(&self, cursor: &mut Cursor, most_rows: usize) -> Result<Page> {
        let node = &self.task.context.node;
        let mut rows = node.read(cursor, most_rows).await.map_err(to_datafusion)?;
        self.count(&rows);
        if let Some(writes) = &self.writes {
            rows.pairs.retain(|pair| !writes.has(&pair.key));
        }
        decode(&rows, &self.positions).map_err(to_datafusion)
    }

    /// Adds to the task's report the rows that were read, and those that came from other nodes.
    fn count(&self, rows: &Rows) {
        let own = self.task.context.node.id();
        let report = &mut *self.task.report.lock();
        for (node, &served) in &rows.served {
            report.rows_read += served;
            if *node == own {
                continue;
            }
            let sizes = rows
                .pairs
                .iter()
                .map(|pair| pair.key.len() + pair.value.len());
            let page_bytes = sizes.sum::<usize>() as u64;
            let traffic = Traffic {
                rows: served,
                bytes: page_bytes * served / rows.pairs.len().max(1) as u64,
            };
            let total = if self.is_lookup {
                &mut report.looked_up
            } else {
                &mut report.scanned
            };
            add_traffic(total.get_or_insert_default(), traffic);
            if !report.nodes.contains(&node.0) {
                report.nodes.push(node.0);
            }
        }
    }
}

/// A dropped column reads NULL, also at a snapshot from before.
fn check_columns(table: &Table, positions: &[usize]) -> withy_model::Result<()> {
    let mut columns = positions.iter().filter_map(|&it| table.columns().get(it));
    if columns.any(|column| column.is_dropped) {
        return Err(table_changed(
            table.name(),
            "has lost a column that the query reads",
        ));
    }
    Ok(())
}

/// The columns at `positions` of stored rows.
fn decode(rows: &Rows, positions: &[usize]) -> withy_model::Result<Page> {
    check_columns(&rows.table, positions)?;
    let mut decoder = Decoder::new(&rows.table, positions, rows.pairs.len())?;
    for pair in &rows.pairs {
        decoder.push(&pair.key, &pair.value)?;
    }
    Ok(Page {
        rows: rows.pairs.len(),
        arrays: decoder.finish(),
    })
}
