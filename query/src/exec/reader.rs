//! Reading one span a page at a time, through the column cache.
//!
//! If the cache has the wanted columns at the snapshot's version of the span, the pages come from
//! there. Otherwise stored rows are decoded, and fill the cache on the way. An entry may be evicted
//! while it is read, and the reader then goes on from the stored rows.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::error::Result;
use withy_model::{TableId, stored};
use withy_node::handle::{Cursor, Rows};
use withy_proto::peer::Span;
use withy_proto::peer::task_report::Traffic;

use super::tasks::{Task, add_traffic};
use crate::context::cache::{Columns, Draft, Key, Page, Priority};
use crate::errors::{interrupted, to_datafusion};
use crate::types::Builder;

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
}

pub(super) struct Reader<'a> {
    request: &'a Request,
    pub cursor: Cursor,
    source: Source<'a>,
}

enum Source<'a> {
    /// Stored rows, and the cache entry that they fill, if any.
    Rows(Option<Fill<'a>>),
    Cache(CachedPages),
    /// Only the number of rows that are left: no column is wanted, or the span is empty.
    Count(u64),
}

/// A cache entry that is being filled.
struct Fill<'a> {
    key: Key,
    /// The entry's columns. Those that the request wants come first.
    positions: Vec<usize>,
    draft: Draft<'a>,
}

/// A reader's place in a cache entry.
#[derive(Default)]
struct CachedPages {
    columns: Weak<Columns>,
    pages_taken: usize,
    /// The wanted columns of the last page that was taken from the entry.
    page: Page,
    /// How many rows of `page` were given out.
    row: usize,
}

impl<'a> Source<'a> {
    async fn choose(request: &'a Request, span: &Span) -> Self {
        let Request {
            task,
            table,
            positions,
            ..
        } = request;
        let node = &task.context.node;
        let cache = &task.context.pool.cache;
        let Some(version) = node.span_version_at(*table, span, task.snapshot()).await else {
            return Self::Rows(None);
        };
        if positions.is_empty() || version.rows == 0 {
            return Self::Count(version.rows);
        }
        let key = (*table, span.clone());
        let mut filled = positions.clone();
        match cache.find(&key, version) {
            Some(columns) if positions.iter().all(|it| columns.positions.contains(it)) => {
                return Self::Cache(CachedPages {
                    columns: Arc::downgrade(&columns),
                    ..CachedPages::default()
                });
            }
            // All columns of an entry come from one reading, so that their rows line up.
            Some(columns) => filled.extend(
                columns
                    .positions
                    .iter()
                    .filter(|it| !positions.contains(it)),
            ),
            None => {}
        }
        let priority = Priority {
            is_resident: node.is_cached(*table),
            last_used: task.began,
        };
        let draft = cache.draft(version, filled.clone(), priority);
        Self::Rows(Some(Fill {
            key,
            positions: filled,
            draft,
        }))
    }
}

impl CachedPages {
    /// The next rows, or `None` if the entry was evicted. It keeps `cursor` at the end of the last
    /// page taken, so that stored rows can be read from there.
    fn next(
        &mut self,
        positions: &[usize],
        cursor: &mut Cursor,
        most_rows: usize,
    ) -> Result<Option<Page>> {
        if self.row == self.page.rows {
            let Some(columns) = self.columns.upgrade() else {
                return Ok(None);
            };
            let (whole, next) = &columns.pages[self.pages_taken];
            let place = |wanted: &usize| columns.positions.iter().position(|it| it == wanted);
            let arrays = positions
                .iter()
                .filter_map(place)
                .map(|place| whole.arrays[place].clone())
                .collect();
            self.page = Page {
                rows: whole.rows,
                arrays,
            };
            self.row = 0;
            self.pages_taken += 1;
            cursor.position.clone_from(next);
        }
        let start = self.row;
        self.row = self.page.rows.min(start + most_rows);
        let arrays = self
            .page
            .arrays
            .iter()
            .map(|array| copy_rows(array, start, self.row))
            .collect::<Result<_>>()?;
        Ok(Some(Page {
            rows: self.row - start,
            arrays,
        }))
    }
}

impl<'a> Reader<'a> {
    /// Call it after `NodeHandle::catch_up`, so that this node's replicas know of the snapshot.
    pub async fn open(request: &'a Request, span: Span) -> Self {
        let source = if request.reads_to_end {
            Source::choose(request, &span).await
        } else {
            Source::Rows(None)
        };
        Self {
            request,
            cursor: Cursor::new(request.table, request.task.snapshot(), span),
            source,
        }
    }

    pub fn is_done(&self) -> bool {
        match &self.source {
            Source::Rows(_) => self.cursor.is_done(),
            Source::Cache(it) => {
                it.pages_taken > 0 && it.row == it.page.rows && self.cursor.position.is_none()
            }
            Source::Count(rows) => *rows == 0,
        }
    }

    /// The next page. It may be empty before the end, and an empty page may lack its arrays.
    pub async fn next(&mut self, most_rows: usize) -> Result<Page> {
        let Request {
            task, positions, ..
        } = self.request;
        let page = match &mut self.source {
            Source::Rows(fill) => {
                return self.request.read(&mut self.cursor, fill, most_rows).await;
            }
            Source::Cache(pages) => {
                let Some(page) = pages.next(positions, &mut self.cursor, most_rows)? else {
                    self.source = Source::Rows(None);
                    return Ok(Page::default());
                };
                page
            }
            Source::Count(left) => {
                let rows = (*left).min(most_rows as u64);
                *left -= rows;
                Page {
                    rows: rows as usize,
                    arrays: Vec::new(),
                }
            }
        };
        let mut report = task.report.lock();
        report.rows_read += page.rows as u64;
        report.rows_cached += page.rows as u64;
        Ok(page)
    }
}

/// The rows `start..end` as a copy, since operators count a slice as large as the array that it was
/// cut from.
fn copy_rows(array: &ArrayRef, start: usize, end: usize) -> Result<ArrayRef> {
    if end - start == array.len() {
        return Ok(array.clone());
    }
    Ok(take(
        array,
        &UInt32Array::from_iter_values(start as u32..end as u32),
        None,
    )?)
}

impl Request {
    /// Decodes the next page of stored rows, and adds it to `fill`.
    async fn read(
        &self,
        cursor: &mut Cursor,
        fill: &mut Option<Fill<'_>>,
        most_rows: usize,
    ) -> Result<Page> {
        let node = &self.task.context.node;
        let pool = &self.task.context.pool;
        let rows = node.read(cursor, most_rows).await.map_err(to_datafusion)?;
        self.count(&rows);
        let positions = fill
            .as_ref()
            .map_or(&self.positions, |fill| &fill.positions);
        let mut page = decode(&rows, positions).map_err(to_datafusion)?;
        if let Some(Fill { draft, .. }) = fill.as_ref()
            && !draft.append(&mut page, cursor.position.clone(), pool.spare_bytes())
        {
            *fill = None;
        }
        if let Some(Fill { key, draft, .. }) = fill.take_if(|_| cursor.is_done()) {
            draft.finish(key);
        }
        page.arrays.truncate(self.positions.len());
        Ok(page)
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

/// The columns at `positions` of stored rows.
fn decode(rows: &Rows, positions: &[usize]) -> withy_model::Result<Page> {
    let table = &rows.table;
    let mut row = Vec::new();
    let mut is_wanted = vec![false; table.columns().len()];
    let mut builders = Vec::with_capacity(positions.len());
    for &position in positions {
        let column = table
            .columns()
            .get(position)
            .ok_or_else(|| interrupted("a node lacks a new column"))?;
        is_wanted[position] = true;
        builders.push(Builder::new(column.ty, rows.pairs.len()));
    }
    for pair in rows.pairs.iter().filter(|_| !positions.is_empty()) {
        table.decode_into(
            &pair.key,
            stored::split(&pair.value)?.1,
            |position| is_wanted[position],
            &mut row,
        )?;
        for (builder, &position) in builders.iter_mut().zip(positions) {
            builder.push(&row[position]);
        }
    }
    Ok(Page {
        rows: rows.pairs.len(),
        arrays: builders.into_iter().map(Builder::finish).collect(),
    })
}
