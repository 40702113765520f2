//! Lookups through an index.

use std::sync::Arc;

use futures::stream::BoxStream;
use withy_model::{Error, Index, Reason, Result, Row, Table, TableId, Value};

use crate::pages::Source;
use crate::retry::Aim;
use crate::{Client, Scan, Stats};

/// One index of a cluster.
///
/// The `equal`, `prefix`, `from` and `to` of its scans are over the index's columns, and rows come in the index's
/// order. Unless a scan reads a snapshot, a row whose indexed values change meanwhile may be missed or come twice.
#[derive(Clone)]
pub struct IndexClient {
    client: Client,
    table: Arc<Table>,
    /// Among the table's indexes.
    place: usize,
}

impl Client {
    /// Opens an index. Its lookups fail with [`Reason::IndexNotReady`] until it is built.
    pub async fn index(&self, name: &str) -> Result<IndexClient> {
        let found = self.get_index(name).await?;
        let table = self.table(&found.table).await?.table;
        let Some(place) = table.indexes().iter().position(|index| index.id() == TableId(found.id)) else {
            return Err(Error::new(Reason::IndexNotFound, format!("index {} was dropped", found.name)));
        };
        Ok(IndexClient { client: self.clone(), table, place })
    }
}

impl IndexClient {
    pub fn definition(&self) -> &Index {
        &self.table.indexes()[self.place]
    }

    /// The definition of its table when this handle was made.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Streams rows. If the index holds all the columns that the scan names, no row is fetched and versions are 0.
    pub fn find(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        self.source(&scan, None).rows(scan)
    }

    /// Counts the rows that [`find`](Self::find) would return.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let source = self.source(&scan, None);
        source.count(scan).await
    }

    /// As [`find`](Self::find). The stats grow as the stream is read.
    pub fn find_with_stats(&self, scan: Scan) -> (BoxStream<'static, Result<Row>>, Stats) {
        let stats = Stats::new(self.definition().spec().kind);
        (self.source(&scan, Some(stats.clone())).rows(scan), stats)
    }

    pub async fn count_with_stats(&self, scan: Scan) -> Result<(u64, Stats)> {
        let stats = Stats::new(self.definition().spec().kind);
        let source = self.source(&scan, Some(stats.clone()));
        Ok((source.count(scan).await?, stats))
    }

    fn source(&self, scan: &Scan, stats: Option<Stats>) -> Source {
        Source {
            client: self.client.clone(),
            aim: self.aim(&scan.equal).unwrap_or(Aim::Any),
            table: self.table.name().to_owned(),
            index: Some(self.definition().spec().name.clone()),
            stats,
        }
    }

    /// `None` if the values name no partition, or do not suit the index.
    fn aim(&self, equal: &[Value]) -> Option<Aim> {
        let (table, index) = (self.table(), self.definition());
        if !index.is_local() {
            let term = index.encode_lookup(table, equal).ok()?;
            return Some(self.client.near(index.entries(), &Index::entry_key(&term, &[])));
        }
        let given = |position: &usize| equal.get(index.term().iter().position(|it| it == position)?).cloned();
        let deciding = table.key().iter().take(table.partition_columns()).map(given).collect::<Option<Vec<Value>>>()?;
        Some(self.client.near(table, &table.encode_key_prefix(deciding).ok()?))
    }
}
