//! Rows as aligned columns, in bounded memory.
//!
//! The first chunk of rows sets the widths. A longer cell is never cut: it pushes the rest of its line to the right.

use std::io::{self, Write};

use withy_model::Value;

use crate::output::printable;

const CHUNK_ROWS: usize = 1_000;
const CHUNK_BYTES: usize = 1 << 20;
/// One long cell does not pad its whole column past this.
const MOST_WIDTH: usize = 60;
const GAP: usize = 2;

pub struct Grid<W> {
    out: W,
    columns: Vec<Layout>,
    /// The header and the first chunk, until the widths are set.
    held: Option<Vec<Vec<String>>>,
    held_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    width: usize,
    is_number: bool,
}

impl<W: Write> Grid<W> {
    pub fn new(out: W, names: &[String]) -> Self {
        let header = names.iter().map(|name| printable(name).into_owned()).collect();
        Self { out, columns: vec![Layout::default(); names.len()], held: Some(vec![header]), held_bytes: 0 }
    }

    pub fn push(&mut self, values: &[Value]) -> io::Result<()> {
        let cells: Vec<String> = values.iter().map(|value| printable(&value.to_string()).into_owned()).collect();
        let Some(held) = &mut self.held else { return self.write(&cells) };
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.is_number |= matches!(value, Value::Int(_) | Value::Float(_) | Value::Decimal(_));
        }
        self.held_bytes += cells.iter().map(String::len).sum::<usize>();
        held.push(cells);
        if held.len() > CHUNK_ROWS || self.held_bytes > CHUNK_BYTES { self.release() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.release()?;
        self.out.flush()
    }

    fn release(&mut self) -> io::Result<()> {
        let Some(mut lines) = self.held.take() else { return Ok(()) };
        for cells in &lines {
            for (column, cell) in self.columns.iter_mut().zip(cells) {
                column.width = column.width.max(width(cell).min(MOST_WIDTH));
            }
        }
        lines.insert(1, self.columns.iter().map(|column| "-".repeat(column.width)).collect());
        lines.iter().try_for_each(|cells| self.write(cells))
    }

    fn write(&mut self, cells: &[String]) -> io::Result<()> {
        // Space is owed until a cell follows it, so that no line ends in padding.
        let mut owed = 0;
        for (column, cell) in self.columns.iter().zip(cells) {
            let spare = column.width.saturating_sub(width(cell));
            let before = if column.is_number { spare } else { 0 };
            owed += before;
            if !cell.is_empty() {
                write!(self.out, "{:pad$}{cell}", "", pad = std::mem::take(&mut owed).min(usize::from(u16::MAX)))?;
            }
            owed += spare - before + GAP;
        }
        writeln!(self.out)
    }
}

/// The terminal columns that `text` takes.
fn width(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    let widths = comfy_table::Table::new().add_row([text]).column_max_content_widths();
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
        grid.finish().unwrap();
        let expected = "name       size\n---------  ----\n東京          7\na\\u{1b}\\n  NULL\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn rows_past_the_first_chunk_are_not_held() {
        let mut grid = Grid::new(Vec::new(), &["n".to_owned()]);
        (0..2 * CHUNK_ROWS as i64).for_each(|number| grid.push(&[number.into()]).unwrap());
        assert_eq!(grid.out.iter().filter(|&&byte| byte == b'\n').count(), 2 + 2 * CHUNK_ROWS);
    }
}
