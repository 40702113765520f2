//! The files behind an external table, and the parts in which nodes read them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Parquet,
    Csv,
}

/// Where an external table's rows lie, and how they are written.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSet {
    /// A file or a folder: an absolute path, or `s3://BUCKET/PREFIX`.
    pub location: String,
    pub format: FileFormat,
    /// Flags of `withy import` with their values, for CSV.
    pub options: Vec<(String, String)>,
    /// The files that were there when the table was defined, in order of name. A query fails unless each still is.
    pub pinned: Vec<FileVersion>,
}

/// A file as it was at some moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    /// Its path under the location. Empty if the location is the file.
    pub name: String,
    pub bytes: u64,
    /// Its time of modification, or its ETag.
    pub stamp: String,
}

/// What one reader takes at a time: a row group of Parquet, or a whole CSV file.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePart {
    pub file: FileVersion,
    pub row_group: u32,
    /// An estimate, for CSV.
    pub rows: u64,
    /// Its size before any compression, as far as that is known.
    pub bytes: u64,
}

impl FileSet {
    /// The whole path of the file with this name.
    pub fn path_of(&self, name: &str) -> String {
        match name {
            "" => self.location.clone(),
            _ => format!("{}/{name}", self.location.trim_end_matches('/')),
        }
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
        })
    }
}

impl FromStr for FileFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "parquet" => Ok(Self::Parquet),
            "csv" => Ok(Self::Csv),
            _ => Err(Error::invalid(format!(
                "an external table is stored as PARQUET or CSV, not {}",
                excerpt(text)
            ))),
        }
    }
}
