//! Reads a backup through, with no cluster, and lists what it holds.

use withy_model::{Result, Table, TableId};

use super::format::manifest::Manifest;
use super::format::piece::Piece;
use super::progress::{Progress, Summary};
use super::storage::Location;

/// A backup that can be read whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    pub summary: Summary,
    pub tables: Vec<TableContents>,
    pub views: Vec<String>,
    pub functions: Vec<String>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableContents {
    pub name: String,
    pub indexes: Vec<String>,
    pub rows: u64,
    /// Of its files.
    pub bytes: u64,
}

/// Fails unless the piece is there, matches its checksum, and holds as many rows of `table` as it should.
pub(super) async fn check_piece(piece: &Piece, table: &Table, location: &Location) -> Result<()> {
    let records = piece.read(location).await?;
    records
        .rows(table)
        .try_for_each(|row| row.map(drop))
        .map_err(|error| location.damaged(error))
}

/// Checks the manifest, every definition and every row.
pub async fn check_backup(
    location: &Location,
    report: impl Fn(Progress) + Sync,
) -> Result<Contents> {
    let manifest = Manifest::read(location).await?;
    let summary = manifest.summary();
    let mut tables = Vec::new();
    let mut done = 0;
    for saved in &manifest.tables {
        let indexes = saved
            .indexes
            .iter()
            .map(|it| (TableId::default(), it.spec(&saved.name)));
        let table = saved
            .definition()
            .and_then(|it| it.restore(indexes.collect(), None));
        let table = table.map_err(|error| location.damaged(error))?;
        for piece in &saved.pieces {
            check_piece(piece, &table, location).await?;
            done += u64::from(piece.rows);
            report(Progress::Rows {
                stage: "checking".to_owned(),
                done,
                total: Some(summary.rows),
            });
        }
        tables.push(TableContents {
            name: saved.name.clone(),
            indexes: saved.indexes.iter().map(|it| it.name.clone()).collect(),
            rows: saved.pieces.iter().map(|it| u64::from(it.rows)).sum(),
            bytes: saved.pieces.iter().map(|it| u64::from(it.bytes)).sum(),
        });
    }
    Ok(Contents {
        summary,
        tables,
        views: manifest.views.iter().map(|it| it.name.clone()).collect(),
        functions: manifest
            .functions
            .iter()
            .map(|it| it.name.clone())
            .collect(),
    })
}
