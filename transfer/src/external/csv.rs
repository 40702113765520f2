//! An external table's CSV files, which go through the reader, the inference and the checks of an import.

use withy_model::{
    Column, Error, FileFormat, FilePart, FileSet, FileVersion, Result, Table, TableId, TableSpec,
    Type, Value, excerpt,
};

use super::Sink;
use super::places::Place;
use crate::formats::parquet::array_of;
use crate::formats::{Format, FormulaGuard};
use crate::import::ImportOptions;
use crate::import::definition::profile_fields;
use crate::import::rows::RowReader;
use crate::import::source::Source;
use crate::inference::{Profile, choose_type};
use crate::values::dates;

/// A guess, for the planner.
const CELL_BYTES: u64 = 8;
const BATCH_BYTES: usize = 4 << 20;

fn options_of(set: &FileSet) -> Result<ImportOptions> {
    let mut options = ImportOptions {
        format: Some(Format::Csv),
        ..ImportOptions::default()
    };
    for (name, value) in &set.options {
        let wrong = |expected| {
            Error::invalid(format!(
                "the option {name} takes {expected}, not {}",
                excerpt(value)
            ))
        };
        let is_on = || Value::parse(value, Type::Bool).map(|it| it == Value::Bool(true));
        match (name.as_str(), value.as_bytes()) {
            _ if set.format == FileFormat::Parquet => {
                return Err(Error::invalid("PARQUET takes no options"));
            }
            ("null", _) => options.nulls.push(value.clone()),
            ("delimiter", b"tab" | b"\\t") => options.delimiter = Some(b'\t'),
            ("delimiter", &[byte]) => options.delimiter = Some(byte),
            ("delimiter", _) => return Err(wrong("one ASCII character, or tab")),
            ("skip_rows", _) => options.skip_rows = value.parse().map_err(|_| wrong("a number"))?,
            ("decimal_comma", _) => options.decimal_comma = is_on()?,
            ("thousands", _) => options.thousands = is_on()?,
            ("date_format", _) => {
                dates::check_format(value)?;
                options.date_formats.push(value.clone());
            }
            ("encoding", _) => options.encoding = Some(value.clone()),
            ("verbatim", _) if is_on()? => options.guard = FormulaGuard::Off,
            ("spreadsheet_safe", _) if is_on()? => options.guard = FormulaGuard::Strict,
            ("verbatim" | "spreadsheet_safe", _) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "{} is no option; there are null, delimiter, skip_rows, decimal_comma, thousands, date_format, \
                     encoding, verbatim and spreadsheet_safe",
                    excerpt(name)
                )));
            }
        }
    }
    Ok(options)
}

/// The errors of an import may name its flags.
fn for_sql(error: Error) -> Error {
    if !error.message.contains("--") {
        return error;
    }
    let advice = "An external table takes such a flag as in OPTIONS (skip_rows 1, null 'NA'), and types in its list \
                  of columns";
    Error::new(error.reason, format!("{error}. {advice}"))
}

/// Fails unless the header names just these columns, in any order.
fn check_header(header: &[String], columns: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut own: Vec<_> = header.iter().map(|it| it.to_lowercase()).collect();
    for column in columns {
        let name = column.as_ref();
        let place = own.iter().position(|it| *it == name.to_lowercase());
        own.remove(place.ok_or_else(|| Error::invalid(format!("it has no column {name}")))?);
    }
    match own.first() {
        Some(other) => Err(Error::invalid(format!(
            "it has a column {other}, which the table lacks"
        ))),
        None => Ok(()),
    }
}

/// What the files so far say about a new table's columns.
pub(super) struct Survey {
    options: ImportOptions,
    columns: Vec<(String, Profile)>,
}

impl Survey {
    pub fn new(set: &FileSet) -> Result<Self> {
        Ok(Self {
            options: options_of(set)?,
            columns: Vec::new(),
        })
    }

    /// With `declared` columns, it reads only the header.
    pub fn add(&mut self, place: &Place, file: &FileVersion, declared: &[Column]) -> Result<()> {
        let source = Source::of(place.open_whole(file)?, file.bytes, self.options.clone());
        self.add_source(&source, declared).map_err(for_sql)
    }

    fn add_source(&mut self, source: &Source, declared: &[Column]) -> Result<()> {
        let mut records = source.records()?;
        let header = records.names().to_vec();
        if !declared.is_empty() {
            return check_header(&header, declared.iter().map(|it| &it.name));
        }
        if self.columns.is_empty() {
            self.columns = header
                .iter()
                .map(|it| (it.clone(), Profile::default()))
                .collect();
        }
        check_header(&header, self.columns.iter().map(|it| &it.0))?;
        let place_of = |name: &String| {
            self.columns
                .iter()
                .position(|it| it.0.to_lowercase() == name.to_lowercase())
        };
        let places: Vec<_> = header.iter().filter_map(place_of).collect();
        let mut profiles = places
            .iter()
            .map(|&it| self.columns[it].1.clone())
            .collect();
        profile_fields(source, &mut *records, &mut profiles, &drop)?;
        for (place, profile) in places.into_iter().zip(profiles) {
            self.columns[place].1 = profile;
        }
        Ok(())
    }

    pub fn columns(self) -> Result<Vec<Column>> {
        let column = |(name, profile): (String, Profile)| {
            let ty = choose_type(&profile, &name, false, &mut Vec::new()).map_err(for_sql)?;
            Ok(Column::new(name, ty))
        };
        self.columns.into_iter().map(column).collect()
    }
}

pub(super) fn part(file: FileVersion, columns: &[Column]) -> FilePart {
    FilePart {
        row_group: 0,
        rows: file.bytes / CELL_BYTES / columns.len().max(1) as u64,
        bytes: file.bytes,
        file,
    }
}

pub(super) fn read(
    place: &Place,
    set: &FileSet,
    part: &FilePart,
    columns: &[Column],
    wanted: &[&Column],
    batch_rows: usize,
    sink: Sink<'_>,
) -> Result<()> {
    let source = Source::of(
        place.open_whole(&part.file)?,
        part.file.bytes,
        options_of(set)?,
    );
    check_header(source.records()?.names(), columns.iter().map(|it| &it.name))?;
    let spec = TableSpec::new("the external table", columns.to_vec(), &[] as &[&str]);
    let table = Table::new(TableId::default(), 1, spec)?;
    let positions = table.positions(wanted.iter().map(|it| it.name.as_str()))?;
    let mut reader = RowReader::open(&source, &table).map_err(for_sql)?;
    loop {
        let mut cells = vec![Vec::new(); positions.len()];
        let mut rows = 0;
        let mut bytes = 0;
        while rows < batch_rows && bytes < BATCH_BYTES && reader.advance().map_err(for_sql)? {
            rows += 1;
            bytes += reader.size_bytes();
            for (column, &position) in cells.iter_mut().zip(&positions) {
                column.push(reader.take_cell(position));
            }
        }
        let arrays = cells
            .iter()
            .zip(wanted)
            .map(|(values, it)| array_of(values, it.ty));
        if rows == 0 || !sink(rows, arrays.collect()) {
            return Ok(());
        }
    }
}
