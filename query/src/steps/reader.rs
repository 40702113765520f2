//! Reading one span a page at a time: from the cache if it has the columns, or else from the rows, to fill it.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::error::Result;
use withy_model::{TableId, stored};
use withy_node::site::{Cursor, Rows};
use withy_proto::peer::Span;
use withy_proto::peer::task_report::Traffic;

use crate::cache::{Claim, Columns, Draft, Key, Page};
use crate::errors::{interrupted, to_datafusion};
use crate::tasks::{Task, add};
use crate::types::Builder;

/// What is read from each span of a scan.
pub(super) struct Request {
    pub task: Arc<Task>,
    pub table: TableId,
    pub positions: Vec<usize>,
    pub is_lookup: bool,
    /// Whether every span will be read to its end.
    pub is_whole: bool,
}

pub(super) struct Reader<'a> {
    request: &'a Request,
    pub cursor: Cursor,
    source: Source<'a>,
}

enum Source<'a> {
    Rows(Option<Fill<'a>>),
    Cache(Replay),
    /// How many rows are left, if no column of them is wanted or there are none.
    Count(u64),
}

struct Fill<'a> {
    key: Key,
    /// Those that are wanted come first.
    positions: Vec<usize>,
    draft: Draft<'a>,
}

#[derive(Default)]
struct Replay {
    columns: Weak<Columns>,
    pages_taken: usize,
    /// The wanted columns of the last page that was taken, and how many of its rows were given out.
    page: Page,
    row: usize,
}

impl<'a> Source<'a> {
    async fn choose(Request { task, table, positions, .. }: &'a Request, span: &Span) -> Self {
        let (site, cache) = (&task.station.site, &task.station.pool.cache);
        let Some(edition) = site.edition_at(*table, span, task.start.snapshot).await else { return Self::Rows(None) };
        if positions.is_empty() || edition.rows == 0 {
            return Self::Count(edition.rows);
        }
        let (key, mut filled) = ((*table, span.clone()), positions.clone());
        match cache.find(&key, edition) {
            Some(columns) if positions.iter().all(|it| columns.positions.contains(it)) => {
                return Self::Cache(Replay { columns: Arc::downgrade(&columns), ..Replay::default() });
            }
            // All columns of an entry come from one reading, so that their rows line up.
            Some(columns) => filled.extend(columns.positions.iter().filter(|it| !positions.contains(it))),
            None => {}
        }
        let draft = cache.draft(edition, filled.clone(), Claim { is_kept: site.keeps(*table), used: task.began });
        Self::Rows(Some(Fill { key, positions: filled, draft }))
    }
}

impl Replay {
    /// `None` if the entry is gone. The cursor is kept after the last page, so that it can go on from there.
    fn next(&mut self, positions: &[usize], cursor: &mut Cursor, most_rows: usize) -> Result<Option<Page>> {
        if self.row == self.page.rows {
            let Some(columns) = self.columns.upgrade() else { return Ok(None) };
            let (whole, next) = &columns.pages[self.pages_taken];
            let place = |wanted: &usize| columns.positions.iter().position(|it| it == wanted);
            let arrays = positions.iter().filter_map(place).map(|place| whole.arrays[place].clone()).collect();
            (self.page, self.row, self.pages_taken) = (Page { rows: whole.rows, arrays }, 0, self.pages_taken + 1);
            cursor.position.clone_from(next);
        }
        let start = self.row;
        self.row = self.page.rows.min(start + most_rows);
        let arrays = self.page.arrays.iter().map(|array| part(array, start, self.row)).collect::<Result<_>>()?;
        Ok(Some(Page { rows: self.row - start, arrays }))
    }
}

impl<'a> Reader<'a> {
    /// The node's replicas should have heard of the snapshot by now.
    pub async fn open(request: &'a Request, span: Span) -> Self {
        let source = if request.is_whole { Source::choose(request, &span).await } else { Source::Rows(None) };
        Self { request, cursor: Cursor::new(request.table, request.task.start.snapshot, span), source }
    }

    pub fn is_done(&self) -> bool {
        match &self.source {
            Source::Rows(_) => self.cursor.is_done(),
            Source::Cache(it) => it.pages_taken > 0 && it.row == it.page.rows && self.cursor.position.is_none(),
            Source::Count(rows) => *rows == 0,
        }
    }

    /// The next page, which may be empty before the end, and then may lack its arrays.
    pub async fn next(&mut self, most_rows: usize) -> Result<Page> {
        let Request { task, positions, .. } = self.request;
        let page = match &mut self.source {
            Source::Rows(fill) => return self.request.read(&mut self.cursor, fill, most_rows).await,
            Source::Cache(replay) => {
                let Some(page) = replay.next(positions, &mut self.cursor, most_rows)? else {
                    self.source = Source::Rows(None);
                    return Ok(Page::default());
                };
                page
            }
            Source::Count(left) => {
                let rows = (*left).min(most_rows as u64);
                *left -= rows;
                Page { rows: rows as usize, arrays: Vec::new() }
            }
        };
        let mut report = task.report.lock();
        report.rows_read += page.rows as u64;
        report.rows_cached += page.rows as u64;
        Ok(page)
    }
}

/// A copy, since operators count a slice as large as the array that it was cut from.
fn part(array: &ArrayRef, start: usize, end: usize) -> Result<ArrayRef> {
    if end - start == array.len() {
        return Ok(array.clone());
    }
    Ok(take(array, &UInt32Array::from_iter_values(start as u32..end as u32), None)?)
}

impl Request {
    async fn read(&self, cursor: &mut Cursor, fill: &mut Option<Fill<'_>>, most_rows: usize) -> Result<Page> {
        let (site, pool) = (&self.task.station.site, &self.task.station.pool);
        let rows = site.read(cursor, most_rows).await.map_err(to_datafusion)?;
        self.count(&rows);
        let positions = fill.as_ref().map_or(&self.positions, |fill| &fill.positions);
        let mut page = decode(&rows, positions).map_err(to_datafusion)?;
        fill.take_if(|it| !it.draft.append(&mut page, cursor.position.clone(), pool.spare_bytes()));
        if let Some(Fill { key, draft, .. }) = fill.take_if(|_| cursor.is_done()) {
            draft.finish(key);
        }
        page.arrays.truncate(self.positions.len());
        Ok(page)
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

fn decode(rows: &Rows, positions: &[usize]) -> withy_model::Result<Page> {
    let (table, mut row) = (&rows.table, Vec::new());
    let mut is_wanted = vec![false; table.columns().len()];
    let mut builders = Vec::with_capacity(positions.len());
    for &position in positions {
        let column = table.columns().get(position).ok_or_else(|| interrupted("a node lacks a new column"))?;
        is_wanted[position] = true;
        builders.push(Builder::new(column.ty, rows.pairs.len()));
    }
    for pair in rows.pairs.iter().filter(|_| !positions.is_empty()) {
        table.decode_into(&pair.key, stored::split(&pair.value)?.1, |position| is_wanted[position], &mut row)?;
        builders.iter_mut().zip(positions).for_each(|(builder, &position)| builder.push(&row[position]));
    }
    Ok(Page { rows: rows.pairs.len(), arrays: builders.into_iter().map(Builder::finish).collect() })
}
