//! The supported formats, and recognizing a format by a file's extension or magic number.

use std::path::Path;
use std::str::FromStr;

use withy_model::{Error, Result};

/// The format of a file that is imported or exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    /// One JSON object a line.
    Jsonl,
    /// It needs the feature `arrow`.
    Parquet,
}

/// How a Parquet file starts and ends.
pub(crate) const PARQUET_MAGIC: &[u8; 4] = b"PAR1";

const SAVE_AS_CSV: &str = "save the sheet as CSV";
const DECOMPRESS: &str = "decompress it, since only gzip is read";

/// A binary format that people mistake for a file of text rows.
struct Signature {
    /// The bytes that such a file starts with.
    magic: &'static [u8],
    /// Follows "the file is" in the error.
    kind: &'static str,
    advice: &'static str,
}

const SIGNATURES: [Signature; 8] = [
    Signature {
        magic: b"PK\x03\x04",
        kind: "a workbook (.xlsx, .ods) or another zip archive",
        advice: "save the sheet as CSV, or unpack the archive",
    },
    Signature {
        magic: b"\xd0\xcf\x11\xe0",
        kind: "an Excel workbook (.xls)",
        advice: SAVE_AS_CSV,
    },
    Signature {
        magic: b"PAR1\x15",
        kind: "Parquet",
        advice: "read it as Parquet, and not gzipped",
    },
    Signature {
        magic: b"SQLite format 3\0",
        kind: "an SQLite database",
        advice: "write a table out with `sqlite3 -csv -header`",
    },
    Signature {
        magic: b"%PDF-",
        kind: "a PDF document",
        advice: "get the table from its source as CSV",
    },
    Signature {
        magic: b"\x28\xb5\x2f\xfd",
        kind: "compressed with zstd",
        advice: DECOMPRESS,
    },
    Signature {
        magic: b"\xfd7zXZ\0",
        kind: "compressed with xz",
        advice: DECOMPRESS,
    },
    Signature {
        magic: b"BZh91AY",
        kind: "compressed with bzip2",
        advice: DECOMPRESS,
    },
];

/// Extensions of formats that an export cannot write. Other programs would fail to open a CSV file
/// with such a name.
const FOREIGN_EXTENSIONS: [&str; 7] = ["xlsx", "xls", "ods", "zip", "zst", "xz", "bz2"];

/// Refuses a file whose first bytes show a binary format. Otherwise it would fail later, with a
/// misleading error about its encoding.
pub(super) fn check_signature(start: &[u8]) -> Result<()> {
    for Signature {
        magic,
        kind,
        advice,
    } in SIGNATURES
    {
        if start.starts_with(magic) {
            return Err(Error::invalid(format!(
                "the file is {kind}, not CSV, TSV or JSON Lines; {advice}"
            )));
        }
    }
    Ok(())
}

/// Refuses to export to a file whose extension names a format that an export does not write.
pub(crate) fn check_extension(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default();
    for foreign in FOREIGN_EXTENSIONS {
        if extension.eq_ignore_ascii_case(foreign) {
            return Err(Error::invalid(format!(
                "an export writes no .{foreign} file; name it .parquet, or .csv, .tsv or .jsonl, with .gz to \
                 compress those"
            )));
        }
    }
    Ok(())
}

pub(crate) fn has_gzip_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

impl Format {
    #[cfg(not(feature = "arrow"))]
    pub(crate) fn no_parquet() -> Error {
        Error::invalid("this build has no Parquet, which comes with the feature `sql`")
    }

    /// The format that the file's extension names, ignoring a final `.gz`.
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        let path = if has_gzip_extension(path) {
            Path::new(path.file_stem()?)
        } else {
            path
        };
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
            "parquet" => Ok(Self::Parquet),
            _ => Err(Error::invalid("expected csv, tsv, jsonl or parquet")),
        }
    }
}
