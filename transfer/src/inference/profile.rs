//! A summary of one column's cells: how many there are of each kind, their digits, and the first
//! example of whatever a message may have to cite.

use withy_model::{Result, Type, Value, excerpt};

use super::kind::{KINDS, Kind, kind_of_string};
use crate::formats::{Cell, Syntax, is_missing_marker};
use crate::values::date_hints::FormatHints;
use crate::values::dates;
use crate::values::dialect::{Content, Dialect};
use crate::values::number::{Digits, Separators, count_digits, normalize};

/// Enough of a cell to explain it in a message.
const EXAMPLE_CHARS: usize = 100;

/// A cell that a message may cite.
#[derive(Clone)]
pub(super) struct Example {
    pub line: u64,
    pub text: String,
}

/// NULL, blank cells and markers such as `NA` fit any type, so they leave no trace here.
#[derive(Clone, Default)]
pub(crate) struct Profile {
    /// By kind, the number of cells.
    counts: [u64; KINDS],
    /// By kind, the first cell.
    firsts: [Option<Example>; KINDS],
    /// The most digits that a number has before the point.
    pub(super) most_whole: usize,
    /// The most digits that a number has after the point.
    pub(super) most_places: usize,
    pub(super) places_differ: bool,
    pub(super) has_exponent: bool,
    /// The first number that a float would round.
    pub(super) too_long: Option<Example>,
    /// The first number that could just as well be a code, such as `12E3`.
    pub(super) code_like: Option<Example>,
    /// The first cell that would be printed differently as a number, a `bool` or a `uuid`.
    pub(super) respelled: Option<Example>,
    /// The type of the cells that match a `--date-format`.
    pub(super) formatted: Option<Type>,
    /// The first cell that is no date, even under `--date-format`. It stays `None` if that flag is
    /// not given.
    pub(super) unformatted: Option<Example>,
    pub(super) format_hints: FormatHints,
}

impl Example {
    /// Fills `slot` with this cell, unless an earlier one is there.
    fn keep_first(slot: &mut Option<Self>, line: u64, text: &str) {
        if slot.is_none() {
            let text = text.chars().take(EXAMPLE_CHARS).collect();
            *slot = Some(Self { line, text });
        }
    }

    /// As in `"12E3" on line 2`.
    pub fn cite(&self) -> String {
        format!("{} on line {}", excerpt(&self.text), self.line)
    }
}

impl Profile {
    /// Adds the column's cell on `line`.
    pub fn observe(&mut self, cell: Cell<'_>, line: u64, dialect: &mut Dialect<'_>) -> Result<()> {
        let content = dialect.content(cell)?;
        let text: &str = match &content {
            Content::Null => return Ok(()),
            Content::Literal(json) => json,
            Content::Text(text) => text.trim(),
        };
        let is_literal = matches!(content, Content::Literal(_));
        let kind = if is_literal {
            self.observe_json_literal(text, line)
        } else if text.is_empty() || is_missing_marker(text) {
            return Ok(());
        } else if cell.syntax == Syntax::Json {
            self.observe_json_string(text, line, dialect)
        } else {
            self.observe_csv_cell(text, line, dialect)
        };
        self.counts[kind as usize] += 1;
        Example::keep_first(&mut self.firsts[kind as usize], line, text);
        let is_respelled = match kind {
            Kind::Bool | Kind::Uuid => text.contains(|c: char| c.is_ascii_uppercase()),
            Kind::NonFinite => true,
            _ => false,
        };
        if is_respelled {
            Example::keep_first(&mut self.respelled, line, text);
        }
        if kind == Kind::NonIsoDate {
            self.format_hints.observe(text);
        }
        let formats = dialect.date_formats;
        if !formats.is_empty() && self.unformatted.is_none() {
            let reading = if is_literal {
                Ok(None)
            } else {
                dates::read_any(formats, text)
            };
            match reading {
                Ok(Some(Value::Timestamp(_))) => self.formatted = Some(Type::Timestamp),
                // Formats that disagree are left for the import's check to refuse, since the column
                // may yet turn out to be text.
                Ok(Some(_)) | Err(_) => self.formatted = self.formatted.or(Some(Type::Date)),
                Ok(None) if matches!(kind, Kind::Date | Kind::Timestamp) => {}
                Ok(None) => Example::keep_first(&mut self.unformatted, line, text),
            }
        }
        Ok(())
    }

    /// Classifies a JSON value other than a string, and records its digits if it is a number.
    fn observe_json_literal(&mut self, json: &str, line: u64) -> Kind {
        match json.as_bytes().first() {
            Some(b'[' | b'{' | b'n') => return Kind::Nested,
            Some(b't' | b'f') => return Kind::Bool,
            _ => {}
        }
        let Some(digits) = count_digits(json) else {
            return Kind::Text;
        };
        self.record_digits(digits, line, json);
        Kind::Number
    }

    /// Classifies a JSON string. JSON has its own numbers and booleans, so one in quotes is meant
    /// as text. But its own numbers have no commas, so `--decimal-comma` or `--thousands` can only
    /// be meant for strings.
    fn observe_json_string(&mut self, text: &str, line: u64, dialect: &mut Dialect<'_>) -> Kind {
        let Some(mark) = dialect.decimal_mark else {
            return kind_of_string(text);
        };
        let Some(digits) = normalize(text, mark, &mut dialect.scratch).and_then(count_digits)
        else {
            return kind_of_string(text);
        };
        self.record_text_number(digits, line, text);
        if text.contains(',') {
            Kind::Number
        } else {
            Kind::QuotedNumber
        }
    }

    /// Classifies a cell of CSV or TSV, and records its digits if it is a number.
    fn observe_csv_cell(&mut self, text: &str, line: u64, dialect: &mut Dialect<'_>) -> Kind {
        let mark = dialect.decimal_mark;
        let scratch = &mut dialect.scratch;
        let digits = match mark {
            Some(mark) => normalize(text, mark, scratch).and_then(count_digits),
            None => count_digits(text),
        };
        if let Some(digits) = digits {
            self.record_text_number(digits, line, text);
            return Kind::Number;
        }
        let separators = if text.contains(',') {
            Separators::of(text, scratch)
        } else {
            None
        };
        match (mark, separators) {
            (None, Some(Separators::Ambiguous)) => Kind::AmbiguousComma,
            (None, Some(Separators::DecimalComma)) => Kind::DecimalComma,
            (None, Some(Separators::Thousands)) => Kind::ThousandsComma,
            (Some('.'), Some(Separators::DecimalComma))
            | (Some(','), Some(Separators::Thousands)) => Kind::ConflictingSeparators,
            (Some(','), _) if count_digits(text).is_some() => Kind::ConflictingSeparators,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                Kind::Bool
            }
            _ => kind_of_string(text),
        }
    }

    /// Records text that is taken for a number. Unlike a JSON number, it may have been meant as a
    /// code, so its spelling matters too.
    fn record_text_number(&mut self, digits: Digits, line: u64, text: &str) {
        self.record_digits(digits, line, text);
        if !digits.is_plain || self.places_differ {
            Example::keep_first(&mut self.respelled, line, text);
        }
        if digits.has_exponent && !text.contains(['.', ',', '+', '-']) {
            Example::keep_first(&mut self.code_like, line, text);
        }
    }

    /// Must be called before the cell is counted.
    fn record_digits(&mut self, digits: Digits, line: u64, text: &str) {
        let is_first = self.count(&[Kind::Number, Kind::QuotedNumber]) == 0;
        self.places_differ |= !is_first && digits.places != self.most_places;
        self.most_whole = self.most_whole.max(digits.whole);
        self.most_places = self.most_places.max(digits.places);
        self.has_exponent |= digits.has_exponent;
        if !digits.fits_float {
            Example::keep_first(&mut self.too_long, line, text);
        }
    }

    pub(super) fn count(&self, kinds: &[Kind]) -> u64 {
        kinds.iter().map(|&kind| self.counts[kind as usize]).sum()
    }

    pub(super) fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Whether every cell is of one of `kinds`. That is also true of a column with no values.
    pub(super) fn has_only(&self, kinds: &[Kind]) -> bool {
        self.count(kinds) == self.total()
    }

    pub(super) fn first(&self, kind: Kind) -> Option<&Example> {
        self.firsts[kind as usize].as_ref()
    }
}
