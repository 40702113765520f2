//! The settings of an import and of an export. Messages name them by their command-line flags.

use std::str::FromStr;

use withy_model::{Column, Error, Partitioning, Result};

use crate::Format;

/// What becomes of a stored row whose key is in the file too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDuplicate {
    /// It stays, and the import stops.
    #[default]
    Fail,
    Replace,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The key of a new table. Like the next two, it must agree with a table that exists.
    pub key: Vec<String>,
    pub partitioning: Option<Partitioning>,
    /// Columns whose types are not to be inferred.
    pub columns: Vec<Column>,
    /// Spellings of NULL, in columns of every type.
    pub nulls: Vec<String>,
    /// By default, what the file's name or first line shows.
    pub format: Option<Format>,
    /// An ASCII character. By default a comma, semicolon, tab or bar, as the first lines show.
    pub delimiter: Option<u8>,
    /// The lines above the header.
    pub skip_rows: u64,
    /// Numbers are written as `1.234,5`.
    pub decimal_comma: bool,
    /// A `strptime` format such as `%d/%m/%Y`.
    pub date_format: Option<String>,
    /// A WHATWG label such as `windows-1252`. By default UTF-8. A byte order mark overrides it.
    pub encoding: Option<String>,
    pub on_duplicate: OnDuplicate,
    /// Rows may be added to a table with no key that already holds some.
    pub append: bool,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// By default, what the file's name shows, or else CSV.
    pub format: Option<Format>,
    /// Puts `'` before text that a spreadsheet would run as a formula.
    pub spreadsheet_safe: bool,
}

impl FromStr for OnDuplicate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "fail" => Ok(Self::Fail),
            "replace" => Ok(Self::Replace),
            _ => Err(Error::invalid("expected fail or replace")),
        }
    }
}
