//! An import into a new table amid the faults: the table must appear whole or not at all.

use std::fmt::Write as _;
use std::fs;

use withy_client::{Client, Reason, Result, Scan};
use withy_transfer::{ImportOptions, import};

use super::history::History;

const TABLE: &str = "imported";
/// More than one of the import's batches.
const ROWS: u64 = 6_500;

/// Imports a file, checks what that left, and drops the table for the next time.
pub async fn import_and_check(client: &Client, history: &History) -> Result<String> {
    // One may be left whose import or drop had an unknown outcome.
    if is_visible_and_whole(client, history).await? {
        client.drop_table(TABLE).await?;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("imported.csv");
    let mut text = "id\n".to_owned();
    (0..ROWS).for_each(|id| writeln!(text, "{id}").unwrap());
    fs::write(&file, text).unwrap();
    let mut options = ImportOptions::default();
    options.key = vec!["id".to_owned()];

    let outcome = import(client, TABLE, Some(&file), options, drop).await;
    is_visible_and_whole(client, history).await?;
    Ok(format!("{} rows", outcome?.rows))
}

/// Whether the table can be read. It is a violation if it can, and lacks rows.
async fn is_visible_and_whole(client: &Client, history: &History) -> Result<bool> {
    let count = async { client.table(TABLE).await?.count(Scan::default()).await };
    match count.await {
        Ok(ROWS) => Ok(true),
        Ok(rows) => {
            history.violated("imports", format!("{rows} of {ROWS} rows are visible"));
            Ok(true)
        }
        Err(error) if matches!(error.reason, Reason::TableNotFound | Reason::Refused) => Ok(false),
        Err(error) => Err(error),
    }
}
