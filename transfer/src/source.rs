//! The file of an import, which can be read from its start any number of times, by one reader at a time.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use withy_model::{Error, Result};

use crate::csv_reader::CsvReader;
use crate::json_reader::JsonReader;
use crate::lines::Lines;
use crate::record::Records;
use crate::{Event, Format, ImportOptions, Stage};

pub(crate) struct Source {
    file: File,
    size_bytes: u64,
    /// What the file's name says.
    named_format: Option<Format>,
    pub options: ImportOptions,
}

impl Source {
    /// Opens `path`, or else standard input.
    pub fn open(path: Option<&Path>, options: ImportOptions) -> Result<Self> {
        let Some(path) = path else { return Self::spool(io::stdin().lock(), options) };
        let unreadable = |cause: io::Error| Error::invalid(format!("cannot read {}: {cause}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let named_format = Format::of_path(path);
        if metadata.is_dir() {
            Err(unreadable(io::ErrorKind::IsADirectory.into()))
        } else if metadata.is_file() {
            Ok(Self { file, size_bytes: metadata.len(), named_format, options })
        } else {
            Ok(Self { named_format, ..Self::spool(file, options)? })
        }
    }

    /// Copies what can be read only once to a temporary file.
    pub fn spool(mut input: impl Read, options: ImportOptions) -> Result<Self> {
        let failed = |cause: io::Error| Error::invalid(format!("cannot copy the input to a file in TMPDIR: {cause}"));
        let mut file = tempfile::tempfile().map_err(failed)?;
        let size_bytes = io::copy(&mut input, &mut file).map_err(failed)?;
        Ok(Self { file, size_bytes, named_format: None, options })
    }

    /// The lines after `--skip-rows`.
    pub fn lines(&self) -> Result<Lines> {
        let rewound = self.file.try_clone().and_then(|mut file| file.rewind().map(|()| file));
        let file = rewound.map_err(|cause| Error::invalid(format!("cannot read the file: {cause}")))?;
        let mut lines = Lines::new(file, self.options.encoding.as_deref())?;
        for _ in 0..self.options.skip_rows {
            if !lines.advance()? {
                return Err(Error::invalid(format!("--skip-rows is more than the file's {} lines", lines.number())));
            }
        }
        Ok(lines)
    }

    pub fn records(&self) -> Result<Box<dyn Records>> {
        let delimiter = self.options.delimiter;
        let format = match (self.options.format, self.named_format) {
            (Some(format), _) => format,
            (None, Some(Format::Jsonl)) => Format::Jsonl,
            (None, None) if self.starts_as_json()? => Format::Jsonl,
            // Files named .csv hold tabs, and files named .tsv commas, so the delimiter is left to the lines.
            (None, _) => Format::Csv,
        };
        let delimiter_differs = delimiter.is_some_and(|delimiter| delimiter != b'\t');
        if format == Format::Tsv && delimiter_differs {
            return Err(Error::invalid("--format tsv means tabs between cells; leave out it or --delimiter"));
        }
        let csv_flag = delimiter.map(|_| "--delimiter").or(self.options.guard.flag());
        if let Some(flag) = csv_flag.filter(|_| format == Format::Jsonl) {
            return Err(Error::invalid(format!("{flag} is for CSV and TSV, not JSON Lines")));
        }
        Ok(match format {
            Format::Csv => Box::new(CsvReader::open(self, delimiter)?),
            Format::Tsv => Box::new(CsvReader::open(self, delimiter.or(Some(b'\t')))?),
            Format::Jsonl => Box::new(JsonReader::new(self.lines()?)),
        })
    }

    fn starts_as_json(&self) -> Result<bool> {
        let mut lines = self.lines()?;
        let first = if lines.advance_to_text()? { lines.content().trim() } else { "" };
        Ok(first.starts_with('{') || first.starts_with("[{") || first == "[")
    }

    /// How far the current reader has come. It shares its offset with `file`.
    pub fn progress(&self, stage: Stage) -> Event {
        let done_bytes = (&self.file).stream_position().unwrap_or(0);
        Event::Progress { stage, done_bytes, total_bytes: self.size_bytes }
    }
}
