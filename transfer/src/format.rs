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
