//! What a scan and a find share: their request, and the page that they fill.

use withy_indexer::Bounds;
use withy_model::{
    Filter, Result, SnapshotId, Stage, Table, TableId, Value, limits, stored, table_changed,
};
use withy_proto::peer::Position;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::get::Served;
use super::scanner::Found;
use super::snapshots::Snapshot;
use super::{Subject, page_token};

const DEFAULT_ROWS: usize = 1_000;

pub(crate) struct ScanRequest {
    /// A find may leave it empty.
    pub table: String,
    pub bounds: Bounds,
    pub filters: Vec<Filter>,
    /// With none, every column that the table's creator named.
    pub columns: Vec<String>,
    pub reverse: bool,
    /// Whether the rows of a hashed table may come in any order, which is faster.
    pub unordered: bool,
    pub count_only: bool,
    pub snapshot: Option<Snapshot>,
    pub page_rows: Option<usize>,
    pub page_token: String,
    /// Bytes that are equal for all pages of one request. A token opens only with the same ones.
    pub fingerprint: Vec<u8>,
}

impl ScanRequest {
    /// The table `name`, in the shape that it had when the snapshot was opened or the first page read.
    pub(super) fn subject<'a>(&self, name: &'a str, gives_keys: bool) -> Subject<'a> {
        let opened = self.snapshot.as_ref().and_then(|it| it.catalog_number);
        Subject {
            since: opened.or_else(|| page_token::changed_at(&self.page_token)),
            ..Subject::new(name, gives_keys)
        }
    }
}

/// Takes a page's rows. It knows how large they are in the client's protocol, so it says when to
/// stop.
pub(crate) trait RowSink: Send {
    /// Called once, before any row.
    fn begin(&mut self, column_names: Vec<String>);
    /// Returns whether the row fitted. The first must.
    fn push(&mut self, version: u64, values: impl Iterator<Item = Value>) -> bool;
}

/// All that is known of a page beside its rows.
pub(crate) struct PageEnd {
    /// `None` after the last page.
    pub next_token: Option<String>,
    /// The rows that matched, returned or not.
    pub count: u64,
    pub partitions_read: u32,
    pub served: Served,
}

/// The paging of a request, checked against its table.
pub(super) struct Paging {
    /// The positions of the columns to return.
    pub columns: Vec<usize>,
    pub most_rows: usize,
    pub start: Option<Position>,
    pub snapshot: Option<SnapshotId>,
    request_hash: u64,
}

impl Paging {
    /// `source` is the table or the index that is read. A token does not outlive it.
    pub fn new(table: &Table, source: TableId, request: &ScanRequest) -> Result<Self> {
        // No row of a retired table expires, so without a snapshot it would show some that are gone.
        let expires = table.expiry_position().is_some() && request.snapshot.is_none();
        if expires && table.stage() == Stage::Retired {
            return Err(table_changed(
                table.name(),
                "has got a new shape since the scan began",
            ));
        }
        let opened = request.snapshot.as_ref().and_then(|it| it.catalog_number);
        let was_there = |&position: &usize| {
            let added = table.columns()[position].added.as_ref();
            added
                .zip(opened)
                .is_none_or(|(added, opened)| added.catalog_number <= opened)
        };
        let columns = if request.columns.is_empty() {
            table.declared().filter(was_there).collect()
        } else {
            table.positions(request.columns.iter().map(String::as_str))?
        };
        let request_hash = xxh3_64_with_seed(&request.fingerprint, source.0.into());
        let snapshot = request.snapshot.as_ref().map(|it| it.id_for(source));
        Ok(Self {
            columns,
            most_rows: request
                .page_rows
                .unwrap_or(DEFAULT_ROWS)
                .min(limits::BATCH_ROWS),
            start: page_token::open(request_hash, &request.page_token)?,
            snapshot: snapshot.transpose()?,
            request_hash,
        })
    }

    /// The columns as a call to a group names them.
    pub fn call_columns(&self) -> Vec<u32> {
        self.columns
            .iter()
            .map(|&position| position as u32)
            .collect()
    }
}

/// A page that is being filled.
pub(super) struct Page<'a, S> {
    table: &'a Table,
    paging: &'a Paging,
    sink: &'a mut S,
    count: u64,
}

impl<'a, S: RowSink> Page<'a, S> {
    pub fn new(table: &'a Table, paging: &'a Paging, sink: &'a mut S) -> Self {
        let name = |&position: &usize| table.columns()[position].name.clone();
        sink.begin(paging.columns.iter().map(name).collect());
        Self {
            table,
            paging,
            sink,
            count: 0,
        }
    }

    /// Returns whether the stored row fitted.
    pub fn push_stored(&mut self, key: &[u8], row: &[u8]) -> Result<bool> {
        let (version, body) = stored::split(row)?;
        Ok(self.push(version, self.table.decode_row(key, body)?))
    }

    /// Returns whether the row, which has a cell for each of the table's columns, fitted.
    pub fn push(&mut self, version: u64, mut cells: Vec<Value>) -> bool {
        let values = self
            .paging
            .columns
            .iter()
            .map(|&position| std::mem::take(&mut cells[position]));
        let fitted = self.sink.push(version, values);
        self.count += u64::from(fitted);
        fitted
    }

    /// Counts a row that is not returned.
    pub fn count(&mut self) {
        self.count += 1;
    }

    pub fn finish(self, found: Found) -> PageEnd {
        let changed_at = self.table.spec().lineage.changed_at;
        PageEnd {
            next_token: found
                .rest
                .map(|position| page_token::seal(self.paging.request_hash, changed_at, position)),
            count: self.count + found.counted,
            partitions_read: found.partitions,
            served: found.served,
        }
    }
}
