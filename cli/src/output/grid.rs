//! Rows as aligned columns, in bounded memory.
//!
//! The first chunk of rows is buffered and sets the widths, and later rows are written as they
//! come. A longer cell is never cut: it pushes the rest of its line to the right.

use std::io::{self, Write};

use withy_model::Value;

use super::text::printable;

const CHUNK_ROWS: usize = 1_000;
const CHUNK_BYTES: usize = 1 << 20;
/// One long cell does not pad its whole column past this.
const MAX_WIDTH: usize = 60;
/// The spaces between two columns.
const GAP: usize = 2;

pub struct Grid<W> {
    out: W,
    columns: Vec<Layout>,
    /// The header and the first chunk, until the widths are set.
    buffered: Option<Vec<Vec<String>>>,
    buffered_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    width: usize,
    /// A column with a number in its first chunk is aligned to the right.
    is_number: bool,
}

impl<W: Write> Grid<W> {
    pub fn new(out: W, names: &[String]) -> Self {
        let header = names
            .iter()
            .map(|name| printable(name).into_owned())
            .collect();
        Self {
            out,
            columns: vec![Layout::default(); names.len()],
            buffered: Some(vec![header]),
            buffered_bytes: 0,
        }
    }

    pub fn push(&mut self, values: &[Value]) -> io::Result<()> {
        let cells: Vec<String> = values
            .iter()
            .map(|value| printable(&value.to_string()).into_owned())
            .collect();
        let Some(buffered) = &mut self.buffered else {
            return self.write(&cells);
        };
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.is_number |=
                matches!(value, Value::Int(_) | Value::Float(_) | Value::Decimal(_));
        }
        self.buffered_bytes += cells.iter().map(String::len).sum::<usize>();
        buffered.push(cells);
        if buffered.len() > CHUNK_ROWS || self.buffered_bytes > CHUNK_BYTES {
            self.write_buffered()
        } else {
            Ok(())
        }
    }

    /// The first flush fixes the widths.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_buffered()?;
        self.out.flush()
    }

    /// Fixes the widths, and writes the header, a rule under it, and the buffered rows.
    fn write_buffered(&mut self) -> io::Result<()> {
        let Some(mut lines) = self.buffered.take() else {
            return Ok(());
        };
        for cells in &lines {
            for (column, cell) in self.columns.iter_mut().zip(cells) {
                column.width = column.width.max(width(cell).min(MAX_WIDTH));
            }
        }
        let rule = self.columns.iter().map(|column| "-".repeat(column.width));
        lines.insert(1, rule.collect());
        for cells in &lines {
            self.write(cells)?;
        }
        Ok(())
    }

    fn write(&mut self, cells: &[String]) -> io::Result<()> {
        // Padding is written only once a cell follows it, so that no line ends in spaces.
        let mut pending: usize = 0;
        for (column, cell) in self.columns.iter().zip(cells) {
            let spare = column.width.saturating_sub(width(cell));
            let before = if column.is_number { spare } else { 0 };
            pending += before;
            if !cell.is_empty() {
                // `write!` panics on a width that does not fit a u16.
                let pad = pending.min(usize::from(u16::MAX));
                write!(self.out, "{:pad$}{cell}", "")?;
                pending = 0;
            }
            pending += spare - before + GAP;
        }
        writeln!(self.out)
    }
}

/// The terminal columns that `text` takes.
fn width(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    let widths = comfy_table::Table::new()
        .add_row([text])
        .column_max_content_widths();
    widths.first().copied().map_or(0, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_are_escaped() {
        let mut out = Vec::new();
        let mut grid = Grid::new(&mut out, &["name".to_owned(), "size".to_owned()]);
        grid.push(&["東京".into(), 7.into()]).unwrap();
        grid.push(&["a\u{1b}\n".into(), Value::Null]).unwrap();
        grid.flush().unwrap();
        let expected = "name       size\n---------  ----\n東京          7\na\\u{1b}\\n  NULL\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn rows_past_the_first_chunk_are_not_held() {
        let mut grid = Grid::new(Vec::new(), &["n".to_owned()]);
        for number in 0..2 * CHUNK_ROWS as i64 {
            grid.push(&[number.into()]).unwrap();
        }
        assert_eq!(
            grid.out.iter().filter(|&&byte| byte == b'\n').count(),
            2 + 2 * CHUNK_ROWS
        );
    }
}
