//! Delimiter sniffing: choosing a file's delimiter when no flag names it.
//!
//! A `sep=` line above the header decides. Otherwise each candidate splits the first rows, and the
//! one that gives the most regular table wins.

use withy_model::Result;

use super::splitter::Splitter;
use crate::formats::lines::Lines;
use crate::formats::record::Record;

/// The delimiters that need no flag. Of two that fit a file equally, the later wins, since it is
/// less likely to be part of a cell.
pub(super) const DELIMITERS: [u8; 4] = *b"|,;\t";
/// How many rows under the header are sampled.
pub(super) const SAMPLE_ROWS: usize = 20;

/// Opens the file at its start. Sniffing reads it once for each candidate.
pub(super) type OpenLines<'a> = &'a dyn Fn() -> Result<Lines>;

/// How well a delimiter splits the sampled rows, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// It splits at least half of the rows, but not the first line, which is likely a title.
    /// Choosing this delimiter gets the file refused with a hint, rather than loaded as one column.
    RowsOnly { split_rows: usize },
    /// It splits the header, but there are no rows, or some have another width.
    Header { cells: usize },
    /// It splits the header and every row into the same number of cells.
    HeaderAndRows { cells: usize },
}

/// Moves to the header's line, past the `sep=;` that Excel may put above it. Returns the delimiter
/// that such a line declares.
pub(super) fn seek_header(lines: &mut Lines) -> Result<Option<u8>> {
    lines.advance_to_text()?;
    let declared = match lines.content().strip_prefix("sep=").map(str::as_bytes) {
        Some(&[delimiter]) if DELIMITERS.contains(&delimiter) => Some(delimiter),
        _ => None,
    };
    if declared.is_some() {
        lines.advance_to_text()?;
    }
    Ok(declared)
}

/// If no candidate fits, the file has one column, and the usual delimiter for its decimal mark is
/// chosen.
pub(super) fn choose_delimiter(open: OpenLines<'_>, decimal_comma: bool) -> Result<u8> {
    if let Some(declared) = seek_header(&mut open()?)? {
        return Ok(declared);
    }
    let mut chosen = if decimal_comma { b';' } else { b',' };
    let mut best = None;
    for delimiter in DELIMITERS {
        let fit = try_delimiter(open, delimiter, decimal_comma);
        if fit.is_some() && fit >= best {
            best = fit;
            chosen = delimiter;
        }
    }
    Ok(chosen)
}

/// Splits the first rows at `delimiter`, and rates the result. The sample ends at a row that cannot
/// be split.
fn try_delimiter(open: OpenLines<'_>, delimiter: u8, decimal_comma: bool) -> Option<Fit> {
    let mut lines = open().ok()?;
    seek_header(&mut lines).ok()?;
    let mut record = Record::default();
    let mut splitter = Splitter::read_header(lines, delimiter, &mut record).ok()?;
    let header_width = record.width();
    let mut widths = Vec::new();
    while widths.len() < SAMPLE_ROWS && splitter.read(&mut record) == Ok(true) {
        widths.push(record.width());
    }
    let is_decimal_mark = decimal_comma && delimiter == b',';
    rate(header_width, &widths, is_decimal_mark)
}

/// Rates a delimiter by the numbers of cells that it gives the header and each sampled row.
fn rate(header_width: usize, widths: &[usize], is_decimal_mark: bool) -> Option<Fit> {
    if header_width > 1 {
        let cells = header_width;
        if !widths.is_empty() && widths.iter().all(|&width| width == cells) {
            return Some(Fit::HeaderAndRows { cells });
        }
        return Some(Fit::Header { cells });
    }
    let split_rows = widths.iter().filter(|&&width| width > 1).count();
    let splits_half = split_rows > 0 && split_rows * 2 >= widths.len();
    // A decimal comma splits the rows of a single column of numbers too.
    (splits_half && !is_decimal_mark).then_some(Fit::RowsOnly { split_rows })
}

#[cfg(test)]
mod tests {
    use super::{Fit, rate};

    #[test]
    fn a_regular_table_beats_a_wider_header_which_beats_rows_under_a_title() {
        let regular = rate(2, &[2, 2], false);
        let ragged = rate(5, &[5, 1], false);
        let titled = rate(1, &[3, 3, 3], false);
        assert_eq!(regular, Some(Fit::HeaderAndRows { cells: 2 }));
        assert_eq!(titled, Some(Fit::RowsOnly { split_rows: 3 }));
        assert!(regular > ragged);
        assert!(ragged > titled);
    }

    #[test]
    fn a_single_column_has_no_delimiter() {
        assert_eq!(rate(1, &[1, 1, 2], false), None);
        assert_eq!(rate(1, &[2, 2], true), None);
    }
}
