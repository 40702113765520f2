//! What the cells of one column look like, and the type that follows.
//!
//! A column gets a type other than `text` only if every cell keeps its meaning in it, and a column of the key only if
//! every cell keeps its spelling too. Numbers and dates that could be read in two ways are refused.

use withy_model::{Error, Result, Type, Value, excerpt, limits, quote_name};

use crate::dates::{self, FormatHints};
use crate::dialect::{Content, Dialect, advise_on_stray, is_missing_word};
use crate::number::{Digits, Marks, is_non_finite, measure, respell};
use crate::record::{Cell, Syntax};

/// A spreadsheet drops the zeros at the end of a price, so numbers whose places differ are taken for exact amounts if
/// none has more places than this, the most that a currency has. With more they are measurements.
const AMOUNT_PLACES: usize = 4;
/// Enough of a cell to explain it in a message.
const EXAMPLE_CHARS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Number,
    /// A JSON string of digits. It is a number only among others that are surely numbers.
    QuotedNumber,
    NonFinite,
    /// A number with a comma, where no flag says what that means. So are the next two.
    AmbiguousComma,
    DecimalComma,
    ThousandsComma,
    /// A number whose marks are not as the flag says.
    ContraryMarks,
    Date,
    Timestamp,
    /// A date that is not written year first with hyphens.
    ForeignDate,
    Uuid,
    Nested,
    Text,
}

const KINDS: usize = Kind::Text as usize + 1;
const NUMBERS: [Kind; 7] = [
    Kind::Number,
    Kind::QuotedNumber,
    Kind::NonFinite,
    Kind::AmbiguousComma,
    Kind::DecimalComma,
    Kind::ThousandsComma,
    Kind::ContraryMarks,
];
const DATES: [Kind; 3] = [Kind::Date, Kind::Timestamp, Kind::ForeignDate];

#[derive(Clone)]
struct Example {
    line: u64,
    text: String,
}

#[derive(Clone, Default)]
pub(crate) struct Profile {
    counts: [u64; KINDS],
    firsts: [Option<Example>; KINDS],
    most_whole: usize,
    most_places: usize,
    places_differ: bool,
    has_exponent: bool,
    /// The first number that a float would round.
    too_long: Option<Example>,
    /// The first number that may as well be a code, such as `12E3`.
    code_like: Option<Example>,
    /// The first cell that would be printed differently as a number, a `bool` or a `uuid`.
    respelled: Option<Example>,
    /// The type of the cells that suit a `--date-format`.
    formatted: Option<Type>,
    /// The first cell that is no date, even under `--date-format`.
    unformatted: Option<Example>,
    format_hints: FormatHints,
}

impl Example {
    fn new(line: u64, text: &str) -> Self {
        Self { line, text: text.chars().take(EXAMPLE_CHARS).collect() }
    }

    /// As in `"12E3" on line 2`.
    fn cite(&self) -> String {
        format!("{} on line {}", excerpt(&self.text), self.line)
    }

    fn refuse(&self, name: &str, problem: &str) -> Error {
        let place = format!("line {}, column {name}", self.line);
        let keep = columns_flag(name, Type::Text);
        Error::invalid(format!("{place}: {} {problem}; to keep it as text, pass {keep}", excerpt(&self.text)))
    }
}

fn columns_flag(name: &str, ty: Type) -> String {
    format!("--columns '{} {ty}'", quote_name(name))
}

impl Profile {
    pub fn observe(&mut self, cell: Cell<'_>, line: u64, dialect: &mut Dialect<'_>) -> Result<()> {
        let content = dialect.content(cell)?;
        let (text, kind) = match &content {
            Content::Null => return Ok(()),
            Content::Literal(json) => match json.as_bytes().first() {
                Some(b'[' | b'{' | b'n') => (*json, Kind::Nested),
                Some(b't' | b'f') => (*json, Kind::Bool),
                _ => (*json, measure(json).map_or(Kind::Text, |digits| self.number(digits, line, json))),
            },
            Content::Text(text) => match text.trim() {
                text if text.is_empty() || is_missing_word(text) => return Ok(()),
                text if cell.syntax == Syntax::Json => (text, self.kind_of_json_string(text, line, dialect)),
                text => (text, self.kind_of_cell(text, line, dialect)),
            },
        };
        self.counts[kind as usize] += 1;
        self.firsts[kind as usize].get_or_insert_with(|| Example::new(line, text));
        let is_text = matches!(content, Content::Text(_));
        let is_respelled = match kind {
            Kind::Bool | Kind::Uuid => text.contains(|c: char| c.is_ascii_uppercase()),
            Kind::NonFinite => true,
            _ => false,
        };
        if is_respelled {
            self.respelled.get_or_insert_with(|| Example::new(line, text));
        }
        if kind == Kind::ForeignDate {
            self.format_hints.observe(text);
        }
        let formats = &dialect.options.date_formats;
        if !formats.is_empty() && self.unformatted.is_none() {
            let reading = if is_text { dates::read_any(formats, text) } else { Ok(None) };
            match reading {
                Ok(Some(Value::Timestamp(_))) => self.formatted = Some(Type::Timestamp),
                // Formats that disagree are refused by the check, which knows whether the column is text after all.
                Ok(Some(_)) | Err(_) => self.formatted = self.formatted.or(Some(Type::Date)),
                Ok(None) if matches!(kind, Kind::Date | Kind::Timestamp) => {}
                Ok(None) => self.unformatted = Some(Example::new(line, text)),
            }
        }
        Ok(())
    }

    /// JSON has its own numbers and booleans, so one in quotes is meant as text. But its own numbers have no commas, so
    /// a flag about commas can only be meant for strings.
    fn kind_of_json_string(&mut self, text: &str, line: u64, dialect: &mut Dialect<'_>) -> Kind {
        let Some((mark, _)) = dialect.decimal_mark() else { return kind_of_string(text) };
        let Some(digits) = respell(text, mark, &mut dialect.scratch).and_then(measure) else {
            return kind_of_string(text);
        };
        self.spelled_number(digits, line, text);
        if text.contains(',') { Kind::Number } else { Kind::QuotedNumber }
    }

    fn kind_of_cell(&mut self, text: &str, line: u64, dialect: &mut Dialect<'_>) -> Kind {
        let mark = dialect.decimal_mark().map(|(mark, _)| mark);
        let scratch = &mut dialect.scratch;
        let digits = match mark {
            Some(mark) => respell(text, mark, scratch).and_then(measure),
            None => measure(text),
        };
        if let Some(digits) = digits {
            return self.spelled_number(digits, line, text);
        }
        let marks = if text.contains(',') { Marks::of(text, scratch) } else { None };
        match (mark, marks) {
            (None, Some(Marks::Ambiguous)) => Kind::AmbiguousComma,
            (None, Some(Marks::DecimalComma)) => Kind::DecimalComma,
            (None, Some(Marks::Thousands)) => Kind::ThousandsComma,
            (Some('.'), Some(Marks::DecimalComma)) | (Some(','), Some(Marks::Thousands)) => Kind::ContraryMarks,
            (Some(','), _) if measure(text).is_some() => Kind::ContraryMarks,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Kind::Bool,
            _ => kind_of_string(text),
        }
    }

    /// Observes text that is taken for a number, which unlike a JSON number may have been meant as a code.
    fn spelled_number(&mut self, digits: Digits, line: u64, text: &str) -> Kind {
        let kind = self.number(digits, line, text);
        if !digits.is_plain || self.places_differ {
            self.respelled.get_or_insert_with(|| Example::new(line, text));
        }
        if digits.has_exponent && !text.contains(['.', ',', '+', '-']) {
            self.code_like.get_or_insert_with(|| Example::new(line, text));
        }
        kind
    }

    fn number(&mut self, digits: Digits, line: u64, text: &str) -> Kind {
        let is_first = self.count(&[Kind::Number, Kind::QuotedNumber]) == 0;
        self.places_differ |= !is_first && digits.places != self.most_places;
        self.most_whole = self.most_whole.max(digits.whole);
        self.most_places = self.most_places.max(digits.places);
        self.has_exponent |= digits.has_exponent;
        if !digits.fits_float {
            self.too_long.get_or_insert_with(|| Example::new(line, text));
        }
        Kind::Number
    }

    fn count(&self, kinds: &[Kind]) -> u64 {
        kinds.iter().map(|&kind| self.counts[kind as usize]).sum()
    }

    fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    fn has_only(&self, kinds: &[Kind]) -> bool {
        self.count(kinds) == self.total()
    }

    fn first(&self, kind: Kind) -> Option<&Example> {
        self.firsts[kind as usize].as_ref()
    }

    /// The type of the column called `name`. Says in `notices` why one that looks like something else is text.
    pub fn decide(&self, name: &str, is_key: bool, notices: &mut Vec<String>) -> Result<Type> {
        let ty = self.type_by_meaning(name, notices)?;
        if let Some(example) = self.respelled.as_ref().filter(|_| is_key)
            && (ty.is_number() || matches!(ty, Type::Bool | Type::Uuid))
        {
            notices.push(format!(
                "column {name} is text, because it is part of the key and as {ty} its cells would not all keep their \
                 spelling (see {}); to change them, pass {}",
                example.cite(),
                columns_flag(name, ty)
            ));
            return Ok(Type::Text);
        }
        if let Some(example) = self.code_like.as_ref().filter(|_| ty == Type::Float) {
            notices.push(format!(
                "column {name} is float, so {} is a number with an exponent; if it is a code, import with {}",
                example.cite(),
                columns_flag(name, Type::Text)
            ));
        }
        Ok(ty)
    }

    fn type_by_meaning(&self, name: &str, notices: &mut Vec<String>) -> Result<Type> {
        if self.first(Kind::Nested).is_some() {
            return Ok(Type::Json);
        }
        if let (Some(ty), None) = (self.formatted, &self.unformatted) {
            return Ok(if self.first(Kind::Timestamp).is_some() { Type::Timestamp } else { ty });
        }
        let plain: [(&[Kind], Type); 5] = [
            (&[Kind::NonFinite, Kind::QuotedNumber], Type::Text),
            (&[Kind::Bool], Type::Bool),
            (&[Kind::Uuid], Type::Uuid),
            (&[Kind::Date], Type::Date),
            (&[Kind::Date, Kind::Timestamp], Type::Timestamp),
        ];
        if let Some((_, ty)) = plain.into_iter().find(|(kinds, _)| self.has_only(kinds)) {
            return Ok(ty);
        }
        if self.has_only(&NUMBERS) {
            self.check_marks(name)?;
            return Ok(self.number_type(name, notices));
        }
        if let Some(example) = self.first(Kind::ForeignDate).filter(|_| self.has_only(&DATES)) {
            return Err(self.refuse_dates(name, example));
        }
        notices.extend(self.explain_text(name));
        Ok(Type::Text)
    }

    /// Refuses numbers with marks that no flag accounts for. A cell with one reading settles those that have two.
    fn check_marks(&self, name: &str) -> Result<()> {
        if let Some(example) = self.first(Kind::ContraryMarks) {
            let problem = "has another decimal mark than the flag says: --decimal-comma reads 1.234,5, and --thousands \
                           alone reads 1,234.5";
            return Err(example.refuse(name, problem));
        }
        match (self.first(Kind::DecimalComma), self.first(Kind::ThousandsComma), self.first(Kind::AmbiguousComma)) {
            (Some(decimal), Some(thousands), _) => {
                let problem = format!("has a decimal comma, but {} has commas between thousands", thousands.cite());
                Err(decimal.refuse(name, &problem))
            }
            (Some(example), None, _) => Err(example.refuse(name, Marks::DecimalComma.advice())),
            (None, Some(example), _) => Err(example.refuse(name, Marks::Thousands.advice())),
            (None, None, Some(example)) => Err(example.refuse(name, Marks::Ambiguous.advice())),
            (None, None, None) => Ok(()),
        }
    }

    fn refuse_dates(&self, name: &str, first: &Example) -> Error {
        let advice = self.format_hints.advice().unwrap_or_else(|| {
            "no usual --date-format reads the whole column, which may hold a day or time that does not exist, or both \
             orders of day and month"
                .to_owned()
        });
        match &self.unformatted {
            Some(misfit) => misfit.refuse(name, &format!("suits no --date-format (which may be repeated): {advice}")),
            None => first.refuse(name, &format!("looks like a date: {advice}")),
        }
    }

    /// A notice for a column of text that was close to having another type.
    fn explain_text(&self, name: &str) -> Option<String> {
        let example = self.first(Kind::Text)?;
        if let Some(error) = near_miss(&example.text) {
            return Some(format!("column {name} is text, because of line {}: {error}", example.line));
        }
        let typed = self.count(&NUMBERS) + self.count(&DATES) - self.count(&[Kind::QuotedNumber, Kind::NonFinite]);
        let advice = advise_on_stray(&example.text).map_or_else(String::new, |advice| format!("; {advice}"));
        (typed * 2 >= self.total()).then(|| {
            let cited = example.cite();
            format!("column {name} is text, though many of its cells are numbers or dates, because of {cited}{advice}")
        })
    }

    fn number_type(&self, name: &str, notices: &mut Vec<String>) -> Type {
        let is_exact = !self.has_exponent && self.count(&[Kind::NonFinite]) == 0;
        if is_exact && self.most_places == 0 {
            return Type::Int;
        }
        let is_amount = !self.places_differ || self.most_places <= AMOUNT_PLACES;
        let digits = self.most_whole + self.most_places;
        if is_exact && digits <= usize::from(limits::DECIMAL_DIGITS) && (is_amount || self.too_long.is_some()) {
            // Later rows may be larger than these, so the precision is one of two roomy ones.
            let precision = if digits <= 15 { 18 } else { limits::DECIMAL_DIGITS };
            return Type::Decimal { precision, scale: self.most_places as u8 };
        }
        let Some(example) = &self.too_long else { return Type::Float };
        notices.push(format!(
            "column {name} is text, because {} has more digits than a float keeps; to round it, pass {}",
            example.cite(),
            columns_flag(name, Type::Float)
        ));
        Type::Text
    }
}

/// Why `text` is no timestamp or float, if it is written as one.
fn near_miss(text: &str) -> Option<Error> {
    if dates::starts_as_iso(text) && text.contains(':') {
        let error = Value::parse(text, Type::Timestamp).err()?;
        return Some(dates::explain(text, &[], error));
    }
    text.parse::<f64>().ok()?;
    Value::parse(text, Type::Float).err()
}

fn kind_of_string(text: &str) -> Kind {
    let has_hyphens = |places: &[usize]| places.iter().all(|&place| text.as_bytes().get(place) == Some(&b'-'));
    let is = |ty: Type| Value::parse(text, ty).is_ok();
    if text.len() == 36 && has_hyphens(&[8, 13, 18, 23]) && is(Type::Uuid) {
        Kind::Uuid
    } else if dates::starts_as_iso(text) {
        match text.len() {
            10 if is(Type::Date) => Kind::Date,
            16.. if is(Type::Timestamp) => Kind::Timestamp,
            _ => Kind::Text,
        }
    } else if text.starts_with(|c: char| c.is_ascii_digit()) && is_foreign_date(text) {
        Kind::ForeignDate
    } else if is_non_finite(text) {
        Kind::NonFinite
    } else {
        Kind::Text
    }
}

/// Whether `text` is like `03/04/2021`, `3.4.2021 09:30`, `2021/04/03` or `3 Apr 2021`.
fn is_foreign_date(text: &str) -> bool {
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let Some(mark) = text.chars().find(|c| !c.is_ascii_digit()).filter(|&c| "/.- ".contains(c)) else { return false };
    let mut parts = text.splitn(3, mark);
    let (Some(first), Some(middle), Some(rest)) = (parts.next(), parts.next(), parts.next()) else { return false };
    let (last, time) = rest.split_once([' ', 'T']).unwrap_or((rest, ":"));
    let is_day = |part: &str| part.len() <= 2 && matches!(part.parse::<u8>(), Ok(1..=31));
    let is_year = |part: &str| part.len() == 4 && matches!(part.parse::<u16>(), Ok(1000..=2999));
    let is_named = middle.get(..3).is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)));
    // With points or hyphens, a year of two digits is as likely part of a version or a bank code.
    let is_short_year = (mark == '/' || is_named) && last.len() == 2 && last.parse::<u8>().is_ok();
    time.contains(':')
        && (is_named || (mark != ' ' && is_day(middle)))
        && ((is_day(first) && (is_year(last) || is_short_year)) || (is_year(first) && is_day(last)))
}
