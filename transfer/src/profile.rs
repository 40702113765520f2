//! What the cells of one column look like, and the type that follows.
//!
//! A column gets a type other than `text` only if every cell keeps its meaning in it. Numbers and dates that could be
//! read in two ways are refused. Observing a cell allocates only when it is the first of its kind.

use withy_model::{Error, Result, Type, Value, excerpt, limits, quote_name};

use crate::ImportOptions;
use crate::dialect::{Content, Dialect, is_missing_word};
use crate::number::{Digits, is_non_finite, measure, respell};
use crate::record::{Cell, Syntax};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Number,
    NonFinite,
    /// A number with marks that the options do not account for.
    ForeignNumber,
    Date,
    Timestamp,
    /// A date that is not written year first with hyphens.
    ForeignDate,
    Uuid,
    Nested,
    Text,
}

const KINDS: usize = Kind::Text as usize + 1;

#[derive(Clone)]
struct Example {
    line: u64,
    value: String,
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
    /// The type of the cells that suit `--date-format`.
    formatted: Option<Type>,
    /// The first cell that is no date, even under `--date-format`.
    unformatted: Option<Example>,
}

impl Example {
    fn new(line: u64, text: &str) -> Self {
        Self { line, value: excerpt(text) }
    }
}

impl Profile {
    pub fn observe(&mut self, cell: Cell<'_>, line: u64, dialect: &mut Dialect<'_>) -> Result<()> {
        let content = dialect.content(cell)?;
        let (text, kind) = match &content {
            Content::Null => return Ok(()),
            Content::Literal(json) => match json.as_bytes().first() {
                Some(b'[' | b'{') => (*json, Kind::Nested),
                Some(b't' | b'f') => (*json, Kind::Bool),
                _ => (*json, measure(json).map_or(Kind::Text, |digits| self.number(digits, line, json))),
            },
            Content::Text(text) => match text.trim() {
                text if text.is_empty() || is_missing_word(text) => return Ok(()),
                // JSON has its own numbers and booleans, so one in quotes is meant as text.
                text if cell.syntax == Syntax::Json => (text, kind_of_string(text)),
                text => (text, self.kind_of_cell(text, line, dialect)),
            },
        };
        self.counts[kind as usize] += 1;
        self.firsts[kind as usize].get_or_insert_with(|| Example::new(line, text));
        if dialect.options.date_format.is_some() && self.unformatted.is_none() {
            match dialect.formatted(text).filter(|_| matches!(content, Content::Text(_))) {
                Some(Value::Date(_)) => self.formatted = Some(Type::Date),
                Some(_) => self.formatted = Some(Type::Timestamp),
                None if matches!(kind, Kind::Date | Kind::Timestamp) => {}
                None => self.unformatted = Some(Example::new(line, text)),
            }
        }
        Ok(())
    }

    fn kind_of_cell(&mut self, text: &str, line: u64, dialect: &mut Dialect<'_>) -> Kind {
        let scratch = &mut dialect.scratch;
        let is_foreign = if dialect.options.decimal_comma {
            if let Some(digits) = respell(text, ',', scratch).and_then(measure) {
                return self.number(digits, line, text);
            }
            measure(text).is_some()
        } else {
            if let Some(digits) = measure(text) {
                return self.number(digits, line, text);
            }
            text.contains(',') && (respell(text, ',', scratch).is_some() || respell(text, '.', scratch).is_some())
        };
        if is_foreign {
            Kind::ForeignNumber
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Kind::Bool
        } else {
            kind_of_string(text)
        }
    }

    fn number(&mut self, digits: Digits, line: u64, text: &str) -> Kind {
        self.places_differ |= self.count(&[Kind::Number]) > 0 && digits.places != self.most_places;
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

    /// The type of the column called `name`. Says in `notices` why one that looks like something else is text.
    pub fn decide(&self, name: &str, options: &ImportOptions, notices: &mut Vec<String>) -> Result<Type> {
        let total: u64 = self.counts.iter().sum();
        let only = |kinds: &[Kind]| self.count(kinds) == total;
        let first = |kind: Kind| self.firsts[kind as usize].as_ref();
        let refuse = |Example { line, value }: &Example, problem: &str| {
            let keep = format!("--columns '{} text'", quote_name(name));
            Error::invalid(format!("line {line}, column {name}: {value} {problem}; to keep it as text, pass {keep}"))
        };
        if first(Kind::Nested).is_some() {
            return Ok(Type::Json);
        }
        if let (Some(ty), None) = (self.formatted, &self.unformatted) {
            return Ok(if first(Kind::Timestamp).is_some() { Type::Timestamp } else { ty });
        }
        let plain: [(&[Kind], Type); 5] = [
            (&[Kind::NonFinite], Type::Text),
            (&[Kind::Bool], Type::Bool),
            (&[Kind::Uuid], Type::Uuid),
            (&[Kind::Date], Type::Date),
            (&[Kind::Date, Kind::Timestamp], Type::Timestamp),
        ];
        if let Some((_, ty)) = plain.into_iter().find(|(kinds, _)| only(kinds)) {
            return Ok(ty);
        }
        if only(&[Kind::Number, Kind::NonFinite]) {
            return Ok(self.number_type(name, notices));
        }
        if let Some(example) = first(Kind::ForeignNumber)
            && only(&[Kind::Number, Kind::NonFinite, Kind::ForeignNumber])
        {
            let problem = if options.decimal_comma {
                "has a decimal point, but --decimal-comma was given"
            } else {
                "is a number with a comma: pass --decimal-comma if that is the decimal mark, or remove commas between \
                 thousands"
            };
            return Err(refuse(example, problem));
        }
        if let Some(example) = first(Kind::ForeignDate)
            && only(&[Kind::Date, Kind::Timestamp, Kind::ForeignDate])
        {
            return Err(match &self.unformatted {
                Some(misfit) => refuse(misfit, "looks like a date, but does not suit --date-format"),
                None => {
                    refuse(example, "looks like a date: give its form, as in --date-format '%d/%m/%Y' or '%m/%d/%Y'")
                }
            });
        }
        let typed = self.count(&[Kind::Number, Kind::ForeignNumber, Kind::Date, Kind::Timestamp, Kind::ForeignDate]);
        if let Some(Example { line, value }) = first(Kind::Text).filter(|_| typed * 2 >= total) {
            notices.push(format!(
                "column {name} is text, though many of its cells are numbers or dates, because line {line} holds \
                 {value}; if that stands for a missing value, name it with --null"
            ));
        }
        Ok(Type::Text)
    }

    fn number_type(&self, name: &str, notices: &mut Vec<String>) -> Type {
        let is_exact = !self.has_exponent && self.count(&[Kind::NonFinite]) == 0;
        if is_exact && self.most_places == 0 {
            return Type::Int;
        }
        // Later rows may be larger than these, so the precision is one of two roomy ones.
        let digits = self.most_whole + self.most_places;
        if is_exact && digits <= usize::from(limits::DECIMAL_DIGITS) && (!self.places_differ || self.too_long.is_some())
        {
            let precision = if digits <= 15 { 18 } else { limits::DECIMAL_DIGITS };
            return Type::Decimal { precision, scale: self.most_places as u8 };
        }
        let Some(Example { line, value }) = &self.too_long else { return Type::Float };
        notices.push(format!(
            "column {name} is text, because {value} on line {line} has more digits than a float keeps; to round it, \
             pass --columns '{} float'",
            quote_name(name)
        ));
        Type::Text
    }
}

fn kind_of_string(text: &str) -> Kind {
    let has_hyphens = |places: &[usize]| places.iter().all(|&place| text.as_bytes().get(place) == Some(&b'-'));
    let starts_with_digit = text.starts_with(|c: char| c.is_ascii_digit());
    let is = |ty: Type| Value::parse(text, ty).is_ok();
    if text.len() == 36 && has_hyphens(&[8, 13, 18, 23]) && is(Type::Uuid) {
        Kind::Uuid
    } else if starts_with_digit && has_hyphens(&[4, 7]) {
        match text.len() {
            10 if is(Type::Date) => Kind::Date,
            16.. if is(Type::Timestamp) => Kind::Timestamp,
            _ => Kind::Text,
        }
    } else if starts_with_digit && is_foreign_date(text) {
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
