//! Takes a backup: opens one snapshot, writes the rows table by table, and writes the manifest
//! last.

use futures::future::try_join;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use withy_client::{Client, Scan};
use withy_model::{Error, Partitioning, Reason, Result, Row, Table};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{CatalogSnapshot, current_origin};
use super::format::definition::SavedTable;
use super::format::function::SavedFunction;
use super::format::manifest::Manifest;
use super::format::piece::Records;
use super::format::view::{SavedView, resting_on};
use super::progress::{Progress, Report, Summary};
use super::storage::Location;

/// A backup that is being written.
struct Saver<'a> {
    client: &'a Client,
    location: &'a Location,
    catalog: &'a CatalogSnapshot,
    report: Report<'a>,
    /// The backup's id, which starts the name of each piece.
    id: String,
    /// The number of the latest piece, counted over all tables.
    pieces: u64,
    /// The rows written so far.
    rows: u64,
}

/// Writes one snapshot of every table, with its definition and those of its indexes, the views and the functions, to a
/// `location` that is empty.
///
/// A table that is still being restored is left out, with a notice. Locks are left out too.
pub async fn backup(
    client: &Client,
    location: &Location,
    report: impl Fn(Progress) + Sync,
) -> Result<Summary> {
    backup_tables(client, location, &[], report).await
}

/// As [`backup`], of only these tables, the views that read no others, and the functions that those call. No names
/// means all.
pub async fn backup_tables(
    client: &Client,
    location: &Location,
    names: &[String],
    report: impl Fn(Progress) + Sync,
) -> Result<Summary> {
    Manifest::check_absent(location).await?;
    if !location.is_empty().await? {
        let message =
            format!("{location} is not empty, and a backup replaces nothing; name a new place");
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    let cluster_id = client.status().await?.cluster_id;
    let catalog = CatalogSnapshot::open(client, names).await?;
    let taken_at = format!("{:.0}", jiff::Timestamp::now());
    let origin = format!("{cluster_id} {}", catalog.snapshot.id());
    let id = format!("{:016x}", xxh3_64(origin.as_bytes()));
    let mut saver = Saver {
        client,
        location,
        catalog: &catalog,
        report: &report,
        id: id.clone(),
        pieces: 0,
        rows: 0,
    };
    let outcome = saver.save_all().await;
    // A snapshot that cannot be closed ends with its lease, and what was written stays valid.
    catalog.snapshot.close().await.ok();
    let tables = outcome.map_err(|error| error.context("the backup is unfinished"))?;
    let views = catalog
        .views
        .iter()
        .filter(|it| names.is_empty() || !it.sources.is_empty());
    let views = views.cloned().map(SavedView::new).collect();
    let (views, others) = resting_on(tables.iter().map(|it| it.name.as_str()), views);
    let is_called = |name: &String| {
        catalog.views.iter().any(|it| {
            it.functions.contains(name) && views.iter().any(|saved| saved.name == it.name)
        })
    };
    let functions = catalog
        .functions
        .into_iter()
        .filter(|it| names.is_empty() || is_called(&it.name));
    let functions = functions.map(SavedFunction::new).collect();
    for SavedView { name, .. } in others.iter().filter(|_| names.is_empty()) {
        report(Progress::Notice(format!(
            "view {name} is left out, as is something that it reads"
        )));
    }
    let manifest = Manifest {
        id,
        cluster_id,
        taken_at,
        tables,
        views,
        functions,
    };
    manifest.write(location).await?;
    Ok(manifest.summary())
}

impl Saver<'_> {
    async fn save_all(&mut self) -> Result<Vec<SavedTable>> {
        let catalog = self.catalog;
        let mut all = Vec::new();
        for table in &catalog.tables {
            if table.holds_locks() {
                continue;
            }
            if table.is_hidden() {
                let notice = format!(
                    "table {} is left out, since it is not whole: its state is {}",
                    table.name(),
                    table.state()
                );
                (self.report)(Progress::Notice(notice));
                continue;
            }
            let outcome = self.save(table).await;
            // A scan finds its table by name, and a snapshot does not keep the rows of a dropped
            // table. So the rows are right only if the table is still the same one.
            if current_origin(self.client, table.name()).await? != Some(table.origin()) {
                let message = format!(
                    "table {} was dropped or renamed meanwhile; take the backup again",
                    table.name()
                );
                return Err(Error::new(Reason::TableNotFound, message));
            }
            let in_table = |error: Error| error.context(format_args!("table {}", table.name()));
            all.push(outcome.map_err(in_table)?);
        }
        Ok(all)
    }

    async fn save(&mut self, table: &Table) -> Result<SavedTable> {
        let source = self.client.table(table.name()).await?;
        let starts = match table.partitioning() {
            Partitioning::Range(_) => {
                let ranges = source.partitions().await?;
                // A job may have given the table another key since the snapshot.
                let now = self.client.fetch_table(table.name()).await?;
                let is_same = now.definition().id() == table.id();
                let starts = ranges.into_iter().map(|range| range.from);
                starts.filter(|_| is_same).collect()
            }
            _ => Vec::new(),
        };
        let mut saved = SavedTable::new(table, starts, self.catalog.indexes_of(table));
        let definition = saved.definition()?;
        let mut scan = Scan::default().at(&self.catalog.snapshot);
        // The columns are named, in order to get `_id` and `_expires` where the pieces have them,
        // and to leave out any that is added meanwhile. If that is `_expires`, no row of the
        // snapshot has an expiry.
        scan.columns = definition
            .columns()
            .iter()
            .map(|column| column.name.clone())
            .collect();
        scan.unordered = true;
        let mut rows = source.scan(scan).fuse().boxed();
        let mut records = fetch_piece(&mut rows, &definition).await?;
        while !records.is_empty() {
            self.pieces += 1;
            let file = format!("{}-{:06}.rows", self.id, self.pieces);
            // One piece is compressed and written while the rows of the next are fetched.
            let (piece, next) = try_join(
                records.write(self.location, file),
                fetch_piece(&mut rows, &definition),
            )
            .await?;
            records = next;
            self.rows += u64::from(piece.rows);
            saved.pieces.push(piece);
            (self.report)(Progress::Rows {
                stage: "backing up".to_owned(),
                done: self.rows,
                total: None,
            });
        }
        Ok(saved)
    }
}

/// The rows of the next piece. There are none once the scan is over.
async fn fetch_piece(rows: &mut BoxStream<'static, Result<Row>>, table: &Table) -> Result<Records> {
    let mut records = Records::default();
    while !records.is_full() {
        let Some(row) = rows.try_next().await? else {
            break;
        };
        records.push(table, row.values())?;
    }
    Ok(records)
}
