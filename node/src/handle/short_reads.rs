//! Reading a few rows of one table, as a get, a scan or a find does, with no word from the meta
//! group.
//!
//! The caller's definition of the table may be stale. A group refuses a call that was built on such
//! a one, and the gateway then reads the latest. So if the node's definition is still the caller's
//! afterwards, it was the latest.

use std::sync::Arc;

use withy_indexer::Bounds;
use withy_model::Feature;
use withy_model::{Error, Index, NodeId, Reason, Result, Table, TableId, Value, stored};

use withy_proto::v1;

use super::Lease;
use crate::cluster::View;
use crate::gateway::{Gateway, Key, RowSink, ScanRequest, find, get, scan};
use crate::routing::{MetaClient, RetryState};

/// A page ends once its values are larger than this.
const PAGE_BYTES: usize = 1 << 20;

/// The tables and indexes that a node knows of.
pub struct KnownCatalog(Arc<View>);

impl KnownCatalog {
    pub(super) fn new(view: Arc<View>) -> Self {
        Self(view)
    }

    /// It rises with every change of the catalog, and with others.
    pub fn version(&self) -> u64 {
        self.0.state.version
    }

    /// The table whose name is this in lower case.
    pub fn table(&self, lower_name: &str) -> Option<&Arc<Table>> {
        let mut tables = self.0.tables.values();
        let exact = self.0.tables.get(lower_name);
        exact.or_else(|| tables.find(|table| table.name().to_lowercase() == lower_name))
    }

    /// Whether an index may be read: it is not being built or dropped.
    pub fn is_ready(&self, index: &Index) -> bool {
        !self.0.state.builds.contains_key(&index.id().0)
    }

    /// Whether the cluster's level allows a feature.
    pub fn has(&self, feature: Feature) -> bool {
        self.0.level >= feature.level
    }

    pub fn table_with_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.0.table_with_id(id)
    }

    /// Users' functions, in order of name.
    pub fn functions(&self) -> impl Iterator<Item = &v1::Function> + Clone {
        self.0.state.functions.values()
    }

    /// The names of all indexes.
    pub fn index_names(&self) -> impl Iterator<Item = &String> {
        self.0.index_ids.keys()
    }

    /// Whether a table is gone, or its copy has taken its place.
    pub fn was_dropped(&self, table: TableId) -> bool {
        self.0.was_dropped(table) || self.0.retired.iter().any(|it| it.id() == table)
    }
}

/// The rows within some bounds, in the order of the table's key or of an index.
pub struct ShortRead<'a> {
    pub table: &'a Table,
    pub index: Option<&'a Index>,
    pub bounds: Bounds,
    /// The positions of the columns to read.
    pub columns: &'a [usize],
    pub reverse: bool,
    pub unordered: bool,
    pub page_rows: usize,
}

#[derive(Default)]
pub struct ShortPage {
    /// Each has a cell for every column of the table, which is NULL unless the column was read.
    pub rows: Vec<Vec<Value>>,
    pub bytes: usize,
    /// `None` after the last page.
    pub next_token: Option<String>,
    /// How many rows and index entries each node sent.
    pub served: Vec<(NodeId, u64)>,
}

struct Sink<'a> {
    read: &'a ShortRead<'a>,
    page: ShortPage,
}

impl RowSink for Sink<'_> {
    fn begin(&mut self, _: Vec<String>) {}

    fn push(&mut self, _: u64, values: impl Iterator<Item = Value>) -> bool {
        if self.page.bytes > PAGE_BYTES {
            return false;
        }
        let mut row = vec![Value::Null; self.read.table.columns().len()];
        for (value, &position) in values.zip(self.read.columns) {
            self.page.bytes += value.size_bytes();
            row[position] = value;
        }
        self.page.rows.push(row);
        true
    }
}

fn is_same(table: &Table, other: &Table) -> bool {
    table.id() == other.id() && table.version() == other.version()
}

/// Whether an error may only say that the request was meant for another definition of the table.
fn is_of_another_shape(error: &Error, meta: &MetaClient, table: &Table) -> bool {
    let latest = meta.view().table(table.name());
    error.reason == Reason::TableChanged || !latest.is_ok_and(|it| is_same(table, &it))
}

pub(super) async fn get(
    gateway: &Gateway,
    meta: &MetaClient,
    table: &Table,
    key: Vec<Value>,
) -> Result<Option<ShortPage>> {
    let keys = [Key::Values(key)];
    let mut retry = RetryState::default();
    retry.hold_key(table);
    let got = match get::get(gateway, table.name(), &keys, &mut retry).await {
        Err(error) if is_of_another_shape(&error, meta, table) => return Ok(None),
        got => got?,
    };
    if !is_same(table, &got.table) {
        return Ok(None);
    }
    let mut page = ShortPage {
        served: got.served,
        ..ShortPage::default()
    };
    for pair in got.rows.iter().filter(|pair| !pair.value.is_empty()) {
        let (_, body) = stored::split(&pair.value)?;
        page.bytes += pair.key.len() + body.len();
        page.rows.push(table.decode_row(&pair.key, body)?);
    }
    Ok(Some(page))
}

pub(super) async fn page(
    gateway: &Gateway,
    meta: &MetaClient,
    read: &ShortRead<'_>,
    lease: Option<&Lease>,
    page_token: String,
) -> Result<Option<ShortPage>> {
    let table = read.table;
    let name = |&position: &usize| table.columns()[position].name.clone();
    let request = ScanRequest {
        table: table.name().to_owned(),
        bounds: read.bounds.clone(),
        filters: Vec::new(),
        columns: read.columns.iter().map(name).collect(),
        reverse: read.reverse,
        unordered: read.unordered,
        count_only: false,
        snapshot: lease.map(|lease| lease.snapshot.clone()),
        page_rows: Some(read.page_rows),
        page_token,
        fingerprint: Vec::new(),
    };
    let mut sink = Sink {
        read,
        page: ShortPage::default(),
    };
    let mut retry = RetryState::default();
    let end = match read.index {
        Some(index) => {
            find::find(gateway, &index.spec().name, &request, &mut sink, &mut retry).await
        }
        None => scan::scan(gateway, &request, &mut sink, &mut retry).await,
    };
    let end = match end {
        Err(error) if is_of_another_shape(&error, meta, table) => return Ok(None),
        end => end?,
    };
    let Ok(latest) = meta.view().table(table.name()) else {
        return Ok(None);
    };
    // With no group asked, nothing has shown that the definition is the latest.
    let is_checked = !end.served.is_empty();
    Ok((is_checked && is_same(table, &latest)).then(|| ShortPage {
        next_token: end.next_token,
        served: end.served.into_iter().collect(),
        ..sink.page
    }))
}
