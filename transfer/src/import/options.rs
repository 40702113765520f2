//! The settings of an import. Error messages name them by their command-line flags.

use std::path::PathBuf;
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
    /// As `Replace`, but it also keeps its expiry, and the file may lack columns that cannot be NULL.
    Update,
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
    /// The stored rows whose keys the file lacks are deleted.
    pub delete_missing: bool,
    /// The file's rows take the place of all stored ones, at one instant.
    pub replace_table: bool,
    /// Nothing is written to the cluster.
    pub dry_run: bool,
    /// Where the lines go that cannot be loaded. Without it, one of those stops the import.
    pub rejects: Option<PathBuf>,
    /// Fields of the file that are not loaded.
    pub ignored_columns: Vec<String>,
}

impl ImportOptions {
    /// Refuses flags that do not go together.
    pub(super) fn check(&self) -> Result<()> {
        let fails = self.on_duplicate == OnDuplicate::Fail;
        let conflicts = [
            (
                self.overwrite_missing && self.on_duplicate != OnDuplicate::Replace,
                "--overwrite-missing needs --on-duplicate replace",
            ),
            (
                self.delete_missing && self.replace_table,
                "--replace-table removes all stored rows; leave out --delete-missing",
            ),
            (
                self.delete_missing && fails,
                "--delete-missing needs --on-duplicate update or replace",
            ),
            (
                self.replace_table && (!fails || self.append),
                "--replace-table keeps no stored row, so it takes no --on-duplicate and no --append",
            ),
        ];
        conflicts
            .iter()
            .find(|it| it.0)
            .map_or(Ok(()), |it| Err(Error::invalid(it.1)))
    }

    /// The flag for which the stored rows go that the file lacks, if there is one.
    pub(super) fn removing_flag(&self) -> Option<&'static str> {
        let flags = [
            (self.delete_missing, "--delete-missing"),
            (self.replace_table, "--replace-table"),
        ];
        flags.iter().find(|it| it.0).map(|it| it.1)
    }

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
            "update" => Ok(Self::Update),
            _ => Err(Error::invalid("expected fail, replace or update")),
        }
    }
}
