//! [`Files`], which lists a table's files and hands each to the reader of its format.

use withy_model::{
    Column, Error, FileFormat, FilePart, FileSet, FileVersion, Filter, Result, limits,
};

use super::parquet::Footers;
use super::places::{Place, Roots, changed};
use super::{Sink, csv};

/// The files that a node may read.
pub struct Files {
    roots: Roots,
    footers: Footers,
}

fn in_file(set: &FileSet, file: &FileVersion) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("file {}", set.path_of(&file.name)))
}

/// The files at a place now, in order of name.
fn list(place: &Place, set: &FileSet) -> Result<Vec<FileVersion>> {
    let mut files = place.list().map_err(|error| error.context(&set.location))?;
    if files.len() > limits::FILES {
        let message = format!(
            "{} is over the limit of {} files",
            set.location,
            limits::FILES
        );
        return Err(Error::limit(message));
    }
    files.sort_by(|one, other| one.name.cmp(&other.name));
    for pinned in &set.pinned {
        match files.binary_search_by(|it| it.name.cmp(&pinned.name)) {
            Ok(found) if super::local::as_pinned(&files[found]) == *pinned => {}
            found => return Err(in_file(set, pinned)(changed(found.is_err()))),
        }
    }
    Ok(files)
}

impl Files {
    /// Each of `roots` is a folder or `s3://BUCKET/PREFIX`. Nothing outside them is ever opened.
    pub fn new(roots: &[String]) -> Result<Self> {
        Ok(Self {
            roots: Roots::new(roots)?,
            footers: Footers::default(),
        })
    }

    /// Makes the location absolute, and pins its files. Returns the table's columns, which are the
    /// `declared` ones if there are any.
    pub fn define(&self, set: &mut FileSet, declared: Vec<Column>) -> Result<Vec<Column>> {
        set.location = self.roots.absolute(&set.location);
        let place = self.roots.find(&set.location)?;
        set.pinned = list(&place, set)?;
        if set.pinned.is_empty() {
            return Err(Error::invalid(format!(
                "there is no file at {}",
                set.location
            )));
        }
        let mut survey = csv::Survey::new(set)?;
        let mut columns = declared;
        for file in &set.pinned {
            let checked = match set.format {
                FileFormat::Parquet => self.footers.check_columns(&place, file, &mut columns),
                FileFormat::Csv => survey.add(&place, file, &columns),
            };
            checked.map_err(in_file(set, file))?;
        }
        set.pinned = set.pinned.iter().map(super::local::as_pinned).collect();
        if columns.is_empty() {
            survey.columns()
        } else {
            Ok(columns)
        }
    }

    /// The parts that may have rows which pass some filter of each of `conditions`. Their sizes are those of
    /// the columns at `positions`.
    pub fn parts(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        conditions: &[Vec<Filter>],
    ) -> Result<Vec<FilePart>> {
        let place = self.roots.find(&set.location)?;
        let mut parts = Vec::new();
        for file in list(&place, set)? {
            match set.format {
                FileFormat::Parquet => {
                    let found = self
                        .footers
                        .parts(&place, &file, columns, positions, conditions);
                    parts.extend(found.map_err(in_file(set, &file))?);
                }
                FileFormat::Csv => parts.push(csv::part(file, columns)),
            }
        }
        Ok(parts)
    }

    /// Reads the columns at `positions` of one part, in batches of at most `batch_rows`.
    pub fn read(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        part: &FilePart,
        batch_rows: usize,
        sink: Sink<'_>,
    ) -> Result<()> {
        let place = self.roots.find(&set.location)?;
        let wanted: Vec<_> = positions.iter().map(|&it| &columns[it]).collect();
        let read = match set.format {
            FileFormat::Parquet => self.footers.read(&place, part, &wanted, batch_rows, sink),
            FileFormat::Csv => csv::read(&place, set, part, columns, &wanted, batch_rows, sink),
        };
        // A change in the middle explains any other error.
        let outcome = place.check_unchanged(&part.file).and(read);
        outcome.map_err(in_file(set, &part.file))
    }
}
