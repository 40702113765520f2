//! [`IndexClient`]: lookups through one index.

use std::sync::Arc;

use futures::stream::BoxStream;
use withy_model::{Error, Index, Reason, Result, Row, Table};

use super::lifecycle;
use crate::catalog;
use crate::connection::Connection;
use crate::scan::{self, Page, Scan, Source, Stats};

/// One index of a cluster.
///
/// The `equal`, `prefix`, `from` and `to` of its scans are over the index's columns, and rows come
/// in the index's order. Unless a scan reads a snapshot, a row whose indexed values change
/// meanwhile may be missed or come twice.
#[derive(Clone)]
pub struct IndexClient {
    connection: Connection,
    table: Arc<Table>,
    /// The index's position among those of `table`.
    position: usize,
}

impl IndexClient {
    /// Fetches the index, and then its table. Between the two the index may be dropped, or get another id
    /// with a copy of its table.
    pub(crate) async fn open(connection: &Connection, name: &str) -> Result<Self> {
        let found = lifecycle::fetch(connection, name).await?;
        let table = catalog::open(connection, &found.table).await?;
        let Some(position) = table
            .indexes()
            .iter()
            .position(|index| index.spec().name == found.name)
        else {
            let message = format!("index {} was dropped", found.name);
            return Err(Error::new(Reason::IndexNotFound, message));
        };
        Ok(Self {
            connection: connection.clone(),
            table,
            position,
        })
    }

    /// The index's definition when this handle was made.
    pub fn definition(&self) -> &Index {
        &self.table.indexes()[self.position]
    }

    /// The definition of its table when this handle was made.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Streams rows. If the index covers the scan, by holding all the columns that it names, no row
    /// is fetched and versions are 0.
    pub fn find(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        let source = self.source(&scan, None);
        scan::rows(source, scan)
    }

    /// As [`find_with_stats`](Self::find_with_stats), in pages that each have a cursor to go on from.
    pub fn pages(&self, scan: Scan) -> (BoxStream<'static, Result<Page>>, Stats) {
        let stats = Stats::new(self.definition().spec().kind);
        let source = self.source(&scan, Some(stats.clone()));
        (scan::resumable(source, scan), stats)
    }

    /// The rows up to the scan's limit, and the cursor after them, which may lie within a run of equal terms.
    pub async fn page(&self, scan: Scan) -> Result<Page> {
        scan::collect(self.pages(scan).0).await
    }

    /// Counts the rows that [`find`](Self::find) would return.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let source = self.source(&scan, None);
        scan::count(source, scan).await
    }

    /// As [`find`](Self::find), and also says how much of the cluster was touched. The stats grow
    /// as the stream is read.
    pub fn find_with_stats(&self, scan: Scan) -> (BoxStream<'static, Result<Row>>, Stats) {
        let stats = Stats::new(self.definition().spec().kind);
        let source = self.source(&scan, Some(stats.clone()));
        (scan::rows(source, scan), stats)
    }

    /// As [`count`](Self::count), and also says how much of the cluster was touched.
    pub async fn count_with_stats(&self, scan: Scan) -> Result<(u64, Stats)> {
        let stats = Stats::new(self.definition().spec().kind);
        let source = self.source(&scan, Some(stats.clone()));
        Ok((scan::count(source, scan).await?, stats))
    }

    fn source(&self, scan: &Scan, stats: Option<Stats>) -> Source {
        Source::of_index(
            &self.connection,
            &self.table,
            self.definition(),
            scan,
            stats,
        )
    }
}
