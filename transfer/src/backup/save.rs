//! Taking a backup: one snapshot with the definitions of its instant, then the rows table by table, then the manifest.

use futures::future::try_join;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use withy_client::{Client, IndexStatus, Scan, Snapshot};
use withy_model::{Error, Partitioning, Reason, Result, Row, Table};
use xxhash_rust::xxh3::xxh3_64;

use super::definition::{SavedIndex, SavedTable};
use super::manifest::Manifest;
use super::piece::Records;
use super::{Location, Progress, Report, Summary};

/// How often a snapshot is opened, if definitions change meanwhile each time.
const OPENINGS: usize = 20;

/// A snapshot, and the catalog as it was while that opened.
struct Cut {
    snapshot: Snapshot,
    tables: Vec<Table>,
    indexes: Vec<IndexStatus>,
}

struct Saver<'a> {
    client: &'a Client,
    location: &'a Location,
    cut: &'a Cut,
    report: Report<'a>,
    id: String,
    pieces: u64,
    rows: u64,
}

/// Writes one snapshot of every table, with its definition and those of its indexes, to a `location` that is empty.
///
/// A table that is still being restored is left out, with a notice.
pub async fn backup(client: &Client, location: &Location, report: impl Fn(Progress) + Sync) -> Result<Summary> {
    Manifest::check_absent(location).await?;
    if !location.is_empty().await? {
        let message = format!("{location} is not empty, and a backup replaces nothing; name a new place");
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    let cluster_id = client.status().await?.cluster_id;
    let cut = Cut::open(client).await?;
    let taken_at = format!("{:.0}", jiff::Timestamp::now());
    let id = format!("{:016x}", xxh3_64(format!("{cluster_id} {}", cut.snapshot.id()).as_bytes()));
    let mut saver = Saver { client, location, cut: &cut, report: &report, id: id.clone(), pieces: 0, rows: 0 };
    let outcome = saver.save_all().await;
    // One that cannot be closed ends with its lease, and takes nothing from what was written.
    cut.snapshot.close().await.ok();
    let tables = outcome.map_err(|error| error.context("the backup is unfinished"))?;
    let manifest = Manifest { id, cluster_id, taken_at, tables };
    manifest.write(location).await?;
    Ok(manifest.summary())
}

impl Cut {
    /// A snapshot does not hold the catalog, so that is read before and after it until the two agree.
    async fn open(client: &Client) -> Result<Self> {
        let versions = |tables: &[Table]| tables.iter().map(|it| (it.id(), it.version())).collect::<Vec<_>>();
        for _ in 0..OPENINGS {
            let tables = client.tables().await?;
            let indexes = client.indexes().await?;
            let snapshot = client.snapshot(&[]).await?;
            if versions(&client.tables().await?) == versions(&tables) {
                return Ok(Self { snapshot, tables, indexes });
            }
            snapshot.close().await.ok();
        }
        Err(Error::new(Reason::Contended, "tables or indexes changed each time a snapshot was opened; try again"))
    }

    fn indexes_of(&self, table: &Table) -> Vec<SavedIndex> {
        let kept = self.indexes.iter().filter(|index| index.spec.table == table.name() && index.state != "dropping");
        kept.map(|index| SavedIndex::new(&index.spec, index.state == "ready")).collect()
    }
}

impl Saver<'_> {
    async fn save_all(&mut self) -> Result<Vec<SavedTable>> {
        let (cut, mut all) = (self.cut, Vec::new());
        for table in &cut.tables {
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
            // A scan goes by name, and a snapshot does not keep the rows of a table that is dropped.
            if !still_exists(self.client, table.name(), table.id().0).await? {
                let message = format!("table {} was dropped meanwhile; take the backup again", table.name());
                return Err(Error::new(Reason::TableNotFound, message));
            }
            all.push(outcome.map_err(|error| error.context(format_args!("table {}", table.name())))?);
        }
        Ok(all)
    }

    async fn save(&mut self, table: &Table) -> Result<SavedTable> {
        let source = self.client.table(table.name()).await?;
        let starts = match table.partitioning() {
            Partitioning::Range(_) => source.partitions().await?.into_iter().map(|range| range.from).collect(),
            _ => Vec::new(),
        };
        let mut saved = SavedTable::new(table, starts, self.cut.indexes_of(table));
        let definition = saved.definition()?;
        let mut scan = Scan::default().at(&self.cut.snapshot);
        // Named, to get `_id`, and not to get a column that is added meanwhile.
        scan.columns = table.columns().iter().map(|column| column.name.clone()).collect();
        scan.unordered = true;
        let mut rows = source.scan(scan).fuse().boxed();
        let mut records = gather(&mut rows, &definition).await?;
        while !records.is_empty() {
            self.pieces += 1;
            let file = format!("{}-{:06}.rows", self.id, self.pieces);
            let (piece, next) = try_join(records.write(self.location, file), gather(&mut rows, &definition)).await?;
            records = next;
            self.rows += u64::from(piece.rows);
            saved.pieces.push(piece);
            (self.report)(Progress::Rows { stage: "backing up".to_owned(), done: self.rows, total: None });
        }
        Ok(saved)
    }
}

/// The rows of the next piece. There are none once the scan is over.
async fn gather(rows: &mut BoxStream<'static, Result<Row>>, table: &Table) -> Result<Records> {
    let mut records = Records::default();
    while !records.is_full() {
        let Some(row) = rows.try_next().await? else { break };
        records.push(table, row.values())?;
    }
    Ok(records)
}

/// Whether the table called `name` is still the one with this id.
pub(super) async fn still_exists(client: &Client, name: &str, id: u32) -> Result<bool> {
    match client.table(name).await {
        Ok(table) => Ok(table.definition().id().0 == id),
        Err(error) if error.reason == Reason::TableNotFound => Ok(false),
        Err(error) => Err(error),
    }
}
