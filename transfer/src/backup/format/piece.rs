//! A piece: a few MiB of one table's rows in one file. Checksums, resuming and memory use all go by
//! the piece.
//!
//! The file is a gzip stream of records. A record is a row's key and then its body, as the model
//! encodes them, each after its length (4 bytes, big-endian).

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use withy_model::{Error, Result, Table, Value};
use xxhash_rust::xxh3::xxh3_128;

use crate::backup::storage::Location;
use crate::task::task_failed;
use crate::values::key::describe_key;

/// A piece ends with the row that takes its records to this size.
const FULL_BYTES: usize = 4 << 20;
/// No piece is larger, compressed or not.
const LIMIT_BYTES: u64 = 16 << 20;

/// A piece's entry in the manifest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Piece {
    file: String,
    pub rows: u32,
    pub bytes: u32,
    checksum: String,
}

/// The decompressed contents of a piece.
#[derive(Default)]
pub(crate) struct Records {
    pub bytes: Vec<u8>,
    pub rows: u32,
}

pub(super) fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

impl Piece {
    /// Reads and decompresses the piece. Refuses a file whose size or checksum is not the
    /// manifest's.
    pub async fn read(&self, location: &Location) -> Result<Records> {
        let file = &self.file;
        // The name comes from the manifest, and must not be a path that leads elsewhere.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        if !file.chars().all(is_allowed) {
            return Err(location.damaged(format_args!("{file:?} is not the name of a piece")));
        }
        let Some(stored) = location.read(file, LIMIT_BYTES).await? else {
            return Err(location.damaged(format_args!("{file} is missing")));
        };
        let piece = self.clone();
        let unpacked = spawn_blocking(move || piece.unpack(&stored))
            .await
            .map_err(task_failed)?;
        unpacked.map_err(|error| location.damaged(format_args!("{file} {error}")))
    }

    /// An error is the rest of a sentence that starts with the file's name.
    fn unpack(&self, stored: &[u8]) -> Result<Records> {
        if stored.len() != self.bytes as usize {
            return Err(Error::invalid(format!(
                "does not have its size of {} bytes",
                self.bytes
            )));
        }
        if checksum(stored) != self.checksum {
            return Err(Error::invalid("does not match its checksum"));
        }
        let mut bytes = Vec::new();
        GzDecoder::new(stored)
            .take(LIMIT_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|cause| Error::invalid(format!("cannot be decompressed: {cause}")))?;
        Ok(Records {
            bytes,
            rows: self.rows,
        })
    }
}

impl Records {
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    /// Appends a row. One that the defaults of added columns took over the size limit is refused,
    /// since no restore could write it.
    pub fn push(&mut self, table: &Table, row: &[Value]) -> Result<()> {
        if row.len() != table.columns().len() {
            return Err(Error::internal(
                "a node sent a row with other columns than were asked for",
            ));
        }
        let key = table.row_key(row)?;
        let blame = |error: Error| {
            error.context(format_args!(
                "shorten the row {}",
                describe_key(table, &key)
            ))
        };
        let body = table.encode_body(row).map_err(blame)?;
        for part in [key, body] {
            self.bytes.extend((part.len() as u32).to_be_bytes());
            self.bytes.extend(part);
        }
        self.rows += 1;
        Ok(())
    }

    /// Compresses the records into `file`, and returns its entry for the manifest.
    pub async fn write(self, location: &Location, file: String) -> Result<Piece> {
        let Self { bytes, rows } = self;
        let packing = spawn_blocking(move || -> std::io::Result<Vec<u8>> {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&bytes)?;
            gzip.finish()
        });
        let stored = packing
            .await
            .map_err(task_failed)?
            .map_err(|cause| Error::internal(cause.to_string()))?;
        let piece = Piece {
            file,
            rows,
            bytes: stored.len() as u32,
            checksum: checksum(&stored),
        };
        location.write(&piece.file, stored).await?;
        Ok(piece)
    }

    /// Decodes as many rows as the manifest counts. Too few records, or bytes after the last, are
    /// an error. The caller must stop at the first error.
    pub fn rows<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = Result<Vec<Value>>> + 'a {
        let mut rest = self.bytes.as_slice();
        (1..=self.rows).map(move |number| {
            let key = take_part(&mut rest);
            let body = take_part(&mut rest);
            let has_trailing_bytes = number == self.rows && !rest.is_empty();
            match (key, body) {
                (Some(key), Some(body)) if !has_trailing_bytes => table.decode_row(key, body),
                _ => Err(Error::invalid(format!(
                    "a piece of table {} does not hold the rows it should",
                    table.name()
                ))),
            }
        })
    }
}

/// Takes one length-prefixed key or body off the front of `input`.
fn take_part<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let whole: &'a [u8] = input;
    let (length, rest) = whole.split_first_chunk::<4>()?;
    let (part, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *input = rest;
    Some(part)
}

#[cfg(test)]
mod tests {
    use withy_model::{TableId, TableSpec, parse_columns};

    use super::*;

    fn towns() -> Table {
        let spec = TableSpec::new(
            "towns",
            parse_columns("id int, name text, size int").unwrap(),
            &["id"],
        );
        Table::new(TableId::default(), 1, spec).unwrap()
    }

    /// Golden bytes. If the encoding changes, add a new backup format and leave this expectation
    /// alone.
    #[test]
    fn records_are_those_of_format_1() {
        let table = towns();
        let mut records = Records::default();
        let row = vec![Value::Int(1), Value::from("Ely"), Value::Null];
        records.push(&table, &row).unwrap();
        assert_eq!(
            records.bytes,
            b"\0\0\0\x08\x80\0\0\0\0\0\0\x01\0\0\0\x06\x01\x02\x03Ely"
        );
        assert_eq!(
            records.rows(&table).collect::<Result<Vec<_>>>(),
            Ok(vec![row])
        );
    }

    #[test]
    fn records_must_be_as_many_as_were_counted() {
        let table = towns();
        let mut records = Records::default();
        for id in 0..2 {
            records
                .push(&table, &[Value::Int(id), Value::Null, Value::Null])
                .unwrap();
        }
        for counted in 1..=3 {
            records.rows = counted;
            assert_eq!(
                records.rows(&table).all(|row| row.is_ok()),
                counted == 2,
                "{counted}"
            );
        }
    }
}
