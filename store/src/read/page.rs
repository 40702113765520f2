//! Filling one page of a scan. Rows are filtered, projected and counted here, where they are
//! stored, and only the columns that this needs are decoded.

use bytes::Bytes;
use withy_indexer::{entry_of, owner_of};
use withy_model::{BoundFilter, Index, KeyRange, PartitionId, Table, Value, stored};
use withy_proto::decode_all;
use withy_proto::peer::{Page, Position, Scan};
use withy_proto::store::Pair;
use withy_router::bucket_of;

use super::view::ReadView;
use crate::engine::{Pairs, Slice};
use crate::error::{GroupError, unreadable};
use crate::keys;

/// How much a page may look at, so that it is answered in time when filters pass few rows.
const EXAMINED_BYTES: usize = 16 << 20;
/// What looking at a row costs, apart from its size.
const ROW_COST_BYTES: usize = 128;
/// The most rows that are expired in one log entry, which holds up the group's other writes.
pub const DUE_ROWS: usize = 512;

/// A page that is being filled.
pub(super) struct PageBuilder<'a> {
    pub call: &'a Scan,
    pub table: &'a Table,
    /// The local index whose entries are walked.
    index: Option<&'a Index>,
    view: &'a ReadView<'a>,
    hash_partitions: u32,
    filters: Vec<BoundFilter>,
    /// For each column, whether it is returned.
    returned: Vec<bool>,
    /// For each column, whether a filter tests it.
    tested: Vec<bool>,
    /// Whether stored rows hold columns that are not returned.
    projects: bool,
    /// A buffer that each row is decoded into.
    row: Vec<Value>,
    pub page: Page,
    page_bytes: usize,
    examined_bytes: usize,
    /// A row that expires at or before this time is *due*, and the page ends before the first.
    pub due_by: Option<i64>,
    due: Vec<Bytes>,
    before_due: Option<Position>,
    /// How many other rows were passed in the search for more that are due.
    passed_rows: usize,
}

impl<'a> PageBuilder<'a> {
    pub fn new(
        call: &'a Scan,
        table: &'a Table,
        index: Option<&'a Index>,
        view: &'a ReadView<'a>,
        hash_partitions: u32,
    ) -> Result<Self, GroupError> {
        let filters = table.bind(decode_all(call.filters.clone())?)?;
        let mut returned = vec![false; table.columns().len()];
        let mut tested = vec![false; table.columns().len()];
        for &position in &call.columns {
            *returned
                .get_mut(position as usize)
                .ok_or(GroupError::OtherDefinition)? = true;
        }
        for filter in &filters {
            tested[filter.position] = true;
        }
        let projects = table.others().iter().any(|&position| !returned[position]);
        Ok(Self {
            call,
            table,
            index,
            view,
            hash_partitions,
            filters,
            returned,
            tested,
            projects,
            row: Vec::new(),
            page: Page::default(),
            page_bytes: 0,
            examined_bytes: 0,
            due_by: None,
            due: Vec::new(),
            before_due: None,
            passed_rows: 0,
        })
    }

    /// The page, and the keys of due rows that the next page would meet.
    pub fn finish(mut self) -> (Page, Vec<Bytes>) {
        self.page.rest = self.before_due.or(self.page.rest);
        (self.page, self.due)
    }

    /// Whether the scan just counts all present rows, which the totals can answer.
    pub fn only_counts_present_rows(&self) -> bool {
        let is_present = self.call.snapshot == 0 && self.due_by.is_none();
        self.call.count_only && self.filters.is_empty() && is_present
    }

    /// The rows or index entries of one partition, with the engine's prefix taken off their keys.
    pub fn open(&self, partition: PartitionId, keys: &KeyRange) -> Pairs<'a> {
        let prefix = match self.index {
            Some(index) => keys::index_entry(index.id(), partition, &[]),
            None => keys::row(self.table.id(), partition, &[]),
        };
        let pairs = self.view.range(&keys.under(&prefix), self.call.reverse);
        Box::new(
            pairs.map(move |pair| pair.map(|(key, row)| (Slice::new(&key[prefix.len()..]), row))),
        )
    }

    /// Looks up the row of a local index entry, and adds it if it still has that entry.
    fn add_indexed_row(&mut self, index: &Index, entry_key: Slice) -> Result<(), GroupError> {
        let key = owner_of(index, &entry_key, &[])?;
        // The key of a row in a range does not name the range, so any range's id will do.
        let partition =
            bucket_of(self.table, &key, self.hash_partitions).unwrap_or(PartitionId::FIRST_RANGE);
        let row_key = keys::row(self.table.id(), partition, &key);
        let Some(row) = self.view.get(&row_key).map_err(unreadable)? else {
            return Ok(());
        };
        self.examined_bytes += ROW_COST_BYTES + row.len();
        self.table.decode_into(
            &key,
            stored::split(&row)?.1,
            |position| index.inputs().contains(&position),
            &mut self.row,
        )?;
        if entry_of(index, &key, &self.row).is_some_and(|entry| entry.key == *entry_key) {
            self.add_row(entry_key, &key, row)?;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.page.rows.len() + self.passed_rows >= self.call.limit_rows.max(1) as usize
            || self.due.len() >= DUE_ROWS
            || self.page_bytes > self.call.limit_bytes as usize
            || self.examined_bytes > EXAMINED_BYTES
    }

    /// Takes rows until the page is full. Returns whether it reached the end of `rows`; otherwise
    /// the page says where to go on.
    pub fn fill(&mut self, partition: PartitionId, rows: Pairs<'_>) -> Result<bool, GroupError> {
        for pair in rows {
            let (key, row) = pair.map_err(unreadable)?;
            if self.is_full() {
                self.page.rest = Some(self.before(partition, &key));
                return Ok(false);
            }
            self.examined_bytes += ROW_COST_BYTES + key.len() + row.len();
            match self.index {
                Some(_) if self.call.entries_only => self.push(key.clone(), Bytes::from_owner(row)),
                Some(index) => self.add_indexed_row(index, key.clone())?,
                None => self.add_row(key.clone(), &key, row)?,
            }
            if !self.due.is_empty() && self.before_due.is_none() {
                self.before_due = Some(self.before(partition, &key));
            }
        }
        Ok(true)
    }

    fn before(&self, partition: PartitionId, key: &[u8]) -> Position {
        let is_bucket = partition < PartitionId::FIRST_RANGE;
        Position {
            bucket: if is_bucket { partition.0 } else { 0 },
            cut: Some(KeyRange::cut_before(key, self.call.reverse).into()),
        }
    }

    /// Filters, counts and projects a row. `sort_key` is what the scan is ordered by: the row's own
    /// `key`, or that of its index entry.
    fn add_row(&mut self, sort_key: Slice, key: &[u8], row: Slice) -> withy_model::Result<()> {
        let (tick, body) = stored::split(&row)?;
        if let Some(now) = self.due_by {
            if self.table.expiry_of(body)?.is_some_and(|it| it <= now) {
                self.due.push(Bytes::copy_from_slice(key));
                return Ok(());
            }
            if !self.due.is_empty() {
                self.passed_rows += 1;
                return Ok(());
            }
        }
        if !self.filters.is_empty() {
            self.table
                .decode_into(key, body, |position| self.tested[position], &mut self.row)?;
            if !self.filters.iter().all(|filter| filter.matches(&self.row)) {
                return Ok(());
            }
        }
        self.page.count += 1;
        if self.call.count_only {
            return Ok(());
        }
        let value = if self.projects {
            self.table
                .decode_into(key, body, |position| self.returned[position], &mut self.row)?;
            stored::join(tick, &self.table.reencode_body(&self.row)).into()
        } else {
            Bytes::from_owner(row)
        };
        self.push(sort_key, value);
        Ok(())
    }

    fn push(&mut self, key: Slice, value: Bytes) {
        self.page_bytes += key.len() + value.len();
        self.page.rows.push(Pair {
            key: Bytes::from_owner(key),
            value,
        });
    }
}
