//! One row of a file, split into cells that have no type yet. Its buffers are used again for the next row.

use withy_model::{Error, Result};

use crate::FormulaGuard;

/// The rows of a file in one format.
pub(crate) trait Records {
    /// The names of the fields met so far. Reading may add to their end.
    fn names(&self) -> &[String];

    /// Fills `record` with the next row that is not blank, if there is one.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// Says what else may be wrong when a name is not a column's.
    fn explain_name(&self, error: Error) -> Error {
        error
    }

    /// What there is to say of the rows read so far.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Bare,
    /// It stood in quotes, which are gone.
    Quoted,
    /// One JSON value, as written.
    Json,
    /// JSON's `null`, which its line marks as a value and not NULL.
    JsonNull,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    /// A position in [`Records::names`].
    pub field: usize,
    pub syntax: Syntax,
    pub text: &'a str,
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.syntax == Syntax::Bare && self.text.trim().is_empty()
    }
}

struct Span {
    field: usize,
    syntax: Syntax,
    start: usize,
    end: usize,
}

#[derive(Default)]
pub(crate) struct Record {
    /// The line that it starts on.
    pub line: u64,
    text: String,
    spans: Vec<Span>,
}

impl Record {
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.text.clear();
        self.spans.clear();
    }

    /// Adds to the text of the cell that is being read.
    pub fn append(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub fn end_cell(&mut self, field: usize, syntax: Syntax) {
        let start = self.spans.last().map_or(0, |span| span.end);
        self.spans.push(Span { field, syntax, start, end: self.text.len() });
    }

    /// Gives each cell the field at its place in `fields`, and drops those with none.
    pub fn assign(&mut self, fields: &[Option<usize>]) {
        self.spans.retain_mut(|span| {
            let Some(&Some(field)) = fields.get(span.field) else { return false };
            span.field = field;
            true
        });
    }

    /// Takes off the `'` that `guard` put before cells, once all are read. Returns how many had one.
    pub fn unguard(&mut self, guard: FormulaGuard) -> u64 {
        let mut count = 0;
        for span in &mut self.spans {
            if guard.has_guarded(&self.text[span.start..span.end]) {
                span.start += 1;
                count += 1;
            }
        }
        count
    }

    pub fn empty_cells(&mut self) {
        self.spans.iter_mut().for_each(|span| span.end = span.start);
    }

    pub fn width(&self) -> usize {
        self.spans.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans.iter().map(|it| Cell { field: it.field, syntax: it.syntax, text: &self.text[it.start..it.end] })
    }
}
