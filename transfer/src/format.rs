//! File formats, and how a file's name tells them.

use std::path::Path;
use std::str::FromStr;

use withy_model::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    /// One JSON object a line.
    Jsonl,
}

const SAVE_AS_CSV: &str = "save the sheet as CSV";
const DECOMPRESS: &str = "decompress it, since only gzip is read";

/// Files that are taken for tables but hold no lines of text: their first bytes, what they are, and what to do.
const SIGNATURES: [(&[u8], &str, &str); 8] = [
    (b"PK\x03\x04", "a workbook (.xlsx, .ods) or another zip archive", "save the sheet as CSV, or unpack the archive"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls)", SAVE_AS_CSV),
    (b"PAR1\x15", "Parquet", "convert it to CSV or JSON Lines"),
    (b"SQLite format 3\0", "an SQLite database", "write a table out with `sqlite3 -csv -header`"),
    (b"%PDF-", "a PDF document", "get the table from its source as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", DECOMPRESS),
    (b"\xfd7zXZ\0", "compressed with xz", DECOMPRESS),
    (b"BZh91AY", "compressed with bzip2", DECOMPRESS),
];

/// The names of files that another program would not open if they held CSV.
const FOREIGN_EXTENSIONS: [&str; 8] = ["xlsx", "xls", "ods", "parquet", "zip", "zst", "xz", "bz2"];

/// Refuses a file whose first bytes show that it is not text, before it is blamed for its encoding.
pub(crate) fn check_signature(start: &[u8]) -> Result<()> {
    match SIGNATURES.iter().find(|(signature, ..)| start.starts_with(signature)) {
        Some((_, kind, advice)) => {
            Err(Error::invalid(format!("the file is {kind}, not CSV, TSV or JSON Lines; {advice}")))
        }
        None => Ok(()),
    }
}

/// Refuses a name that promises a format which an export does not write.
pub(crate) fn check_extension(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default();
    match FOREIGN_EXTENSIONS.iter().find(|&&foreign| extension.eq_ignore_ascii_case(foreign)) {
        Some(foreign) => Err(Error::invalid(format!(
            "an export writes no .{foreign} file; name it .csv, .tsv or .jsonl, with .gz to compress it"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn names_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

impl Format {
    /// Looks past a final `.gz`.
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        let path = if names_gzip(path) { Path::new(path.file_stem()?) } else { path };
        path.extension()?.to_str()?.parse().ok()
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Ok(Self::Jsonl),
            _ => Err(Error::invalid("expected csv, tsv or jsonl")),
        }
    }
}
