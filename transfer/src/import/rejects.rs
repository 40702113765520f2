//! The lines that cannot be loaded: finding those that the file alone shows to be bad, and writing all of them out.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use withy_client::sort::Sorter;
use withy_model::{Error, Result, Table};

use super::duplicates::DuplicateFinder;
use super::line_set::LineSet;
use super::rows::RowReader;
use super::source::Source;
use super::terms;
use crate::atomic_file::write_file;
use crate::bulk::sort_failed;
use crate::formats::Record;

#[derive(Default)]
pub(super) struct Rejects {
    pub lines: LineSet,
    pub count: u64,
    /// The lines that are to change a stored row, and how many of them were rejected.
    pub changes: LineSet,
    pub of_changes: u64,
    /// By line.
    causes: Sorter,
}

impl Rejects {
    /// Of two causes for one line, the first is kept.
    pub fn add(&mut self, line: u64, cause: &str) -> Result<()> {
        if !self.lines.insert(line) {
            return Ok(());
        }
        self.count += 1;
        self.of_changes += u64::from(self.changes.contains(line));
        self.causes
            .push([&line.to_be_bytes(), &[]], cause.as_bytes())
            .map_err(sort_failed)
    }

    /// Reads the file, and rejects each line that is malformed, does not suit `table`, or repeats an earlier one's key or
    /// unique values.
    pub fn screen(source: &Source, table: &Table) -> Result<Self> {
        let mut rejects = Self::default();
        let mut reader = RowReader::open(source, table)?;
        let mut keys = DuplicateFinder::default();
        let mut by_index = Vec::from_iter(
            table
                .unique_indexes()
                .map(|it| (it, DuplicateFinder::default())),
        );
        while let Some(row) = reader.try_advance()? {
            let line = reader.line();
            let claims = match row.and_then(|()| terms::unique_terms(&reader, table)) {
                Ok(claims) => claims,
                Err(error) => {
                    rejects.add(line, &error.message)?;
                    continue;
                }
            };
            reader
                .key()
                .map_or(Ok(()), |key| keys.add(key, line))
                .map_err(sort_failed)?;
            for (index, finder) in &mut by_index {
                let claim = claims.iter().find(|it| it.0.id() == index.id());
                claim
                    .map_or(Ok(()), |it| finder.add(&it.1, line))
                    .map_err(sort_failed)?;
            }
        }
        rejects.add_repeats(keys, "the key")?;
        for (index, finder) in by_index {
            rejects.add_repeats(
                finder,
                &format!("the values for the unique index {}", index.spec().name),
            )?;
        }
        Ok(rejects)
    }

    fn add_repeats(&mut self, finder: DuplicateFinder, what: &str) -> Result<()> {
        let mut outcome = Ok(());
        let found = finder.each(|line, earlier| {
            if outcome.is_ok() {
                outcome = self.add(
                    line,
                    &format!("line {line} repeats {what} of line {earlier}"),
                );
            }
        });
        found.map_err(sort_failed).and(outcome)
    }

    /// Replaces the file at `path`, also if no line was rejected.
    pub fn write(self, source: &Source, path: &Path) -> Result<()> {
        let written = write_file(path, |out| {
            let mut out = BufWriter::new(out);
            self.copy(source, &mut out)?;
            out.flush()
        });
        written.map_err(|cause| Error::invalid(format!("cannot write {}: {cause}", path.display())))
    }

    fn copy(self, source: &Source, out: &mut dyn Write) -> io::Result<()> {
        let mut records = source.whole_records().map_err(io::Error::other)?;
        records.keep_text();
        out.write_all(records.rejects_header().as_bytes())?;
        let mut record = Record::default();
        let mut outcome = Ok(());
        let mut copy = |line: &[u8], cause: &[u8]| {
            while record.line.to_be_bytes() != line {
                match records.read(&mut record) {
                    Ok(true) => {}
                    Err(_) if std::mem::take(&mut record.is_malformed) => {}
                    _ => {
                        return Err(io::Error::other(
                            "the file changed while it was being imported",
                        ));
                    }
                }
            }
            records.write_rejected(&record, &String::from_utf8_lossy(cause), out)
        };
        self.causes.finish()?.merge(|line, cause| {
            outcome = copy(line, cause);
            outcome.is_ok()
        })?;
        outcome
    }
}
