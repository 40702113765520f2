//! The settings of an import. Error messages name them by their command-line flags.

use std::str::FromStr;

use withy_model::{Column, Error, Partitioning, Result};

use crate::formats::{Format, FormulaGuard};
use crate::values::dialect::Dialect;

/// What becomes of a stored row whose key is in the file too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDuplicate {
    /// It stays, and the import stops.
    #[default]
    Fail,
    /// It takes the values that the file gives. See [`ImportOptions::overwrite_missing`] for the
    /// rest.
    Replace,
}

/// How to read a file, and what to do with its rows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The key of a new table. If the table exists, this, `partitioning` and `columns` must agree
    /// with it.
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
    /// The number of lines above the header.
    pub skip_rows: u64,
    /// Numbers are written as `1.234,5`.
    pub decimal_comma: bool,
    /// Numbers are written as `1,234.5`, unless `decimal_comma` is set too.
    pub thousands: bool,
    /// `strptime` formats such as `%d/%m/%Y`. Those that suit one cell must agree on its value.
    pub date_formats: Vec<String>,
    /// The guard that the file was written with. Its apostrophes are stripped.
    pub guard: FormulaGuard,
    /// A WHATWG label such as `windows-1252`. By default UTF-8, or what a byte order mark says.
    pub encoding: Option<String>,
    pub on_duplicate: OnDuplicate,
    /// A replaced row also loses its values where the file lacks the column or has a spreadsheet's
    /// error.
    pub overwrite_missing: bool,
    /// Rows may be added to a table with no key that already holds some.
    pub append: bool,
}

impl ImportOptions {
    /// The conventions that these options state for the file's values.
    pub(super) fn dialect(&self) -> Dialect<'_> {
        let decimal_mark = if self.decimal_comma {
            Some(',')
        } else {
            self.thousands.then_some('.')
        };
        Dialect {
            nulls: &self.nulls,
            date_formats: &self.date_formats,
            decimal_mark,
            scratch: String::new(),
        }
    }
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
