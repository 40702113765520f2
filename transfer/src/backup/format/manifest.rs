//! The manifest: the JSON file that lists a backup's tables and pieces, inside an envelope with a
//! format number and a checksum.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use withy_model::{Error, Reason, Result};

use super::definition::SavedTable;
use super::function::SavedFunction;
use super::piece::checksum;
use super::view::SavedView;
use crate::backup::progress::Summary;
use crate::backup::storage::Location;

const FILE: &str = "manifest.json";
/// The newest format. It adds expiries, times to live, histories, checks, serial columns, views and functions, which
/// a release that reads only format 1 would ignore or refuse. A backup that has none of them is still
/// written in format 1.
const FORMAT: u64 = 2;
const LIMIT_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub id: String,
    pub cluster_id: String,
    pub taken_at: String,
    pub tables: Vec<SavedTable>,
    /// Each comes after those that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<SavedView>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<SavedFunction>,
}

/// The one field that every format has. It is read first, so that a newer format is not reported as
/// damage.
#[derive(Deserialize)]
struct Header {
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u64,
    /// The checksum of `contents`, byte for byte as it stands in the file.
    checksum: String,
    contents: Box<RawValue>,
}

impl Manifest {
    /// Refuses a `location` that already has a manifest.
    pub async fn check_absent(location: &Location) -> Result<()> {
        if location.read(FILE, 0).await?.is_none() {
            return Ok(());
        }
        let message = format!(
            "{location} already holds a backup, and a backup replaces nothing; name a new place"
        );
        Err(Error::new(Reason::AlreadyExists, message))
    }

    pub async fn write(&self, location: &Location) -> Result<()> {
        let bytes = self
            .encode()
            .map_err(|cause| Error::internal(cause.to_string()))?;
        if bytes.len() as u64 > LIMIT_BYTES {
            return Err(Error::limit(
                "the backup's manifest is over the limit of 1 GiB",
            ));
        }
        // Another backup may have found the place empty too, and finished first.
        Self::check_absent(location).await?;
        location.write(FILE, bytes).await
    }

    fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let text = serde_json::to_string_pretty(self)?;
        let checksum = checksum(text.as_bytes());
        let needs_format_2 = !self.views.is_empty()
            || !self.functions.is_empty()
            || self.tables.iter().any(SavedTable::needs_format_2);
        serde_json::to_vec(&Envelope {
            format: if needs_format_2 { FORMAT } else { 1 },
            checksum,
            contents: RawValue::from_string(text)?,
        })
    }

    pub async fn read(location: &Location) -> Result<Self> {
        let Some(bytes) = location.read(FILE, LIMIT_BYTES).await? else {
            let message = if location.is_empty().await? {
                format!("there is no backup at {location}")
            } else {
                format!("{location} has no {FILE}, so it is an unfinished backup, or none")
            };
            return Err(Error::invalid(message));
        };
        let unreadable = |cause: serde_json::Error| {
            location.damaged(format_args!("{FILE} cannot be read: {cause}"))
        };
        let Header { format } = serde_json::from_slice::<Header>(&bytes).map_err(unreadable)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::invalid(format!(
                "the backup at {location} has format {format}, but this withy reads formats \
                 1 to {FORMAT}; use a newer one"
            )));
        }
        let envelope: Envelope = serde_json::from_slice(&bytes).map_err(unreadable)?;
        if checksum(envelope.contents.get().as_bytes()) != envelope.checksum {
            return Err(location.damaged(format_args!("{FILE} does not match its checksum")));
        }
        serde_json::from_str(envelope.contents.get()).map_err(unreadable)
    }

    pub fn summary(&self) -> Summary {
        let pieces = || self.tables.iter().flat_map(|table| &table.pieces);
        let indexes: usize = self.tables.iter().map(|table| table.indexes.len()).sum();
        Summary {
            id: self.id.clone(),
            taken_at: self.taken_at.clone(),
            tables: self.tables.len() as u64,
            indexes: indexes as u64,
            views: self.views.len() as u64,
            functions: self.functions.len() as u64,
            rows: pieces().map(|piece| u64::from(piece.rows)).sum(),
            bytes: pieces().map(|piece| u64::from(piece.bytes)).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use withy_model::Table;

    use super::*;

    fn format_of(table: &Table) -> u64 {
        let manifest = Manifest {
            id: String::new(),
            cluster_id: String::new(),
            taken_at: String::new(),
            tables: vec![SavedTable::new(table, Vec::new(), Vec::new())],
            views: Vec::new(),
            functions: Vec::new(),
        };
        let header: Header = serde_json::from_slice(&manifest.encode().unwrap()).unwrap();
        header.format
    }

    #[test]
    fn only_a_backup_that_needs_format_2_has_it() {
        assert_eq!(format_of(&Table::kv()), 1);
        assert_eq!(format_of(&Table::kv().with_expiry().unwrap()), 2);
    }
}
