//! The input of an import, which each pass reads again from its start.
//!
//! Input that cannot be rewound, such as a pipe, is first spooled to a temporary file. All readers
//! share one file offset, so only one may be in use at a time.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use withy_model::{Error, Result};

use super::line_set::LineSet;
use super::{Event, ImportOptions, Stage};
#[cfg(feature = "arrow")]
use crate::formats::parquet::ParquetRecords;
use crate::formats::{
    CAUSE_FIELD, CsvOptions, CsvReader, Format, Ignoring, JsonReader, Lines, PARQUET_MAGIC,
    RecordReader,
};

pub(crate) struct Source {
    file: File,
    size_bytes: u64,
    /// The format that the file's extension names.
    named_format: Option<Format>,
    pub options: ImportOptions,
    /// Whether a field [`CAUSE_FIELD`] is left out, as it is for a table that has no such column.
    pub ignores_causes: bool,
    /// The lines whose records later passes leave out: those that were rejected, or would change nothing.
    pub skipped: LineSet,
}

impl Source {
    /// Opens `path`, or else standard input.
    pub fn open(path: Option<&Path>, options: ImportOptions) -> Result<Self> {
        let Some(path) = path else {
            return Self::spool(io::stdin().lock(), options);
        };
        let unreadable =
            |cause: io::Error| Error::invalid(format!("cannot read {}: {cause}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let named_format = Format::of_path(path);
        if metadata.is_dir() {
            Err(unreadable(io::ErrorKind::IsADirectory.into()))
        } else if metadata.is_file() {
            Ok(Self {
                named_format,
                ..Self::of(file, metadata.len(), options)
            })
        } else {
            let mut source = Self::spool(file, options)?;
            source.named_format = named_format;
            Ok(source)
        }
    }

    /// Copies input that can be read only once to a temporary file.
    pub fn spool(mut input: impl Read, options: ImportOptions) -> Result<Self> {
        let failed = |cause: io::Error| {
            Error::invalid(format!(
                "cannot copy the input to a file in TMPDIR: {cause}"
            ))
        };
        let mut file = tempfile::tempfile().map_err(failed)?;
        let size_bytes = io::copy(&mut input, &mut file).map_err(failed)?;
        Ok(Self::of(file, size_bytes, options))
    }

    pub fn of(file: File, size_bytes: u64, options: ImportOptions) -> Self {
        Self {
            file,
            size_bytes,
            named_format: None,
            options,
            ignores_causes: false,
            skipped: LineSet::default(),
        }
    }

    fn rewound(&self) -> Result<File> {
        let unreadable =
            |cause: io::Error| Error::invalid(format!("cannot read the file: {cause}"));
        let mut file = self.file.try_clone().map_err(unreadable)?;
        file.rewind().map_err(unreadable)?;
        Ok(file)
    }

    /// Rewinds the file, and skips the lines of `--skip-rows`.
    fn lines(&self) -> Result<Lines> {
        let mut lines = Lines::new(self.rewound()?, self.options.encoding.as_deref())?;
        for _ in 0..self.options.skip_rows {
            if !lines.advance()? {
                return Err(Error::invalid(format!(
                    "--skip-rows is more than the file's {} lines",
                    lines.number()
                )));
            }
        }
        Ok(lines)
    }

    /// Starts a pass over the file's records, without the fields that are ignored.
    pub fn records(&self) -> Result<Box<dyn RecordReader>> {
        let records = self.whole_records()?;
        let asked = &self.options.ignored_columns;
        if asked.is_empty() && !self.ignores_causes {
            return Ok(records);
        }
        Ok(Box::new(Ignoring::new(
            records,
            asked,
            self.ignores_causes.then_some(CAUSE_FIELD),
        )?))
    }

    pub fn whole_records(&self) -> Result<Box<dyn RecordReader>> {
        let format = self.format()?;
        check_format_flags(format, &self.options)?;
        let delimiter = match format {
            Format::Csv => self.options.delimiter,
            Format::Tsv => Some(b'\t'),
            Format::Jsonl => return Ok(Box::new(JsonReader::new(self.lines()?))),
            #[cfg(feature = "arrow")]
            Format::Parquet => {
                return Ok(Box::new(ParquetRecords::open(
                    self.rewound()?,
                    self.size_bytes,
                )?));
            }
            #[cfg(not(feature = "arrow"))]
            Format::Parquet => return Err(Format::no_parquet()),
        };
        let options = CsvOptions {
            delimiter,
            decimal_comma: self.options.decimal_comma,
            guard: self.options.guard,
        };
        Ok(Box::new(CsvReader::open(&|| self.lines(), options)?))
    }

    /// Refuses a name for the file of rejects under which that could not be imported.
    pub fn check_rejects_name(&self, path: &Path) -> Result<()> {
        let is_delimited = |format| matches!(format, Format::Csv | Format::Tsv);
        let named = Format::of_path(path);
        let (fits, ending) = if is_delimited(self.format()?) {
            (named.is_none_or(is_delimited), "csv")
        } else {
            (named.is_none_or(|it| it == Format::Jsonl), "jsonl")
        };
        let misnamed = || {
            Error::invalid(format!(
                "the rejects of this file need a name such as rejects.{ending}, not {}",
                path.display()
            ))
        };
        (fits && !crate::formats::has_gzip_extension(path))
            .then_some(())
            .ok_or_else(misnamed)
    }

    /// The format from `--format`, or else from the file's first and last bytes, its name, or its first line.
    fn format(&self) -> Result<Format> {
        Ok(match (self.options.format, self.named_format) {
            (Some(format), _) => format,
            (None, _) if self.has_parquet_magic() => Format::Parquet,
            (None, Some(named @ (Format::Jsonl | Format::Parquet))) => named,
            (None, None) if self.starts_as_json()? => Format::Jsonl,
            // A file named .csv may hold tabs, and one named .tsv commas, so both are read as CSV
            // with a detected delimiter.
            (None, _) => Format::Csv,
        })
    }

    fn has_parquet_magic(&self) -> bool {
        let is_at = |offset| {
            let mut bytes = [0; PARQUET_MAGIC.len()];
            self.file.read_exact_at(&mut bytes, offset).is_ok() && bytes == *PARQUET_MAGIC
        };
        is_at(0) && is_at(self.size_bytes - PARQUET_MAGIC.len() as u64)
    }

    fn starts_as_json(&self) -> Result<bool> {
        let mut lines = self.lines()?;
        let first = if lines.advance_to_text()? {
            lines.content().trim()
        } else {
            ""
        };
        Ok(first.starts_with('{') || first.starts_with("[{") || first == "[")
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// How far the current reader has come. Its clone of `file` shares the offset that is read
    /// here.
    pub fn progress(&self, stage: Stage) -> Event {
        let done_bytes = (&self.file).stream_position().unwrap_or(0);
        Event::Progress {
            stage,
            done_bytes,
            total_bytes: self.size_bytes,
        }
    }
}

/// Refuses flags that contradict `format`, or would have no effect on it.
fn check_format_flags(format: Format, options: &ImportOptions) -> Result<()> {
    let text_flags = [
        (options.delimiter.is_some(), "--delimiter"),
        (!options.nulls.is_empty(), "--null"),
        (options.skip_rows > 0, "--skip-rows"),
        (options.decimal_comma, "--decimal-comma"),
        (options.thousands, "--thousands"),
        (!options.date_formats.is_empty(), "--date-format"),
        (options.encoding.is_some(), "--encoding"),
    ];
    let text_flag = text_flags.iter().find(|it| it.0).map(|it| it.1);
    if format == Format::Parquet
        && let Some(flag) = text_flag.or(options.guard.flag())
    {
        return Err(Error::invalid(format!(
            "{flag} is for files of text, and Parquet has types of its own"
        )));
    }
    if format == Format::Tsv && options.delimiter.is_some_and(|it| it != b'\t') {
        return Err(Error::invalid(
            "--format tsv means tabs between cells; drop either it or --delimiter",
        ));
    }
    let csv_flag = match options.delimiter {
        Some(_) => Some("--delimiter"),
        None => options.guard.flag(),
    };
    if format == Format::Jsonl
        && let Some(flag) = csv_flag
    {
        return Err(Error::invalid(format!(
            "{flag} is for CSV and TSV, not JSON Lines"
        )));
    }
    Ok(())
}
