//! Parses a timestamp by one of PostgreSQL's template patterns, for `to_date` and `to_timestamp`.
//!
//! It is as lenient as PostgreSQL: spaces around a field are skipped, any separator matches any
//! other, and the text may end before the pattern does, or go on after it.

use chrono::{Datelike, NaiveDate};
use datafusion::common::exec_err;
use datafusion::error::Result;
use withy_model::excerpt;

use super::calendar::{HOUR, MINUTE, SECOND, date_from, midnight};
use super::parse::{after_word, number, split_digits};
use super::patterns::{Field, MONTHS, Token, WEEKDAYS, tokens, unsupported};

const NUMBERS: [&str; 16] = [
    "YYYY", "YYY", "YY", "Y", "MM", "DDD", "DD", "HH24", "HH12", "HH", "MI", "SS", "MS", "US",
    "TZH", "TZM",
];
const WORDS: [&str; 6] = ["MONTH", "MON", "DAY", "DY", "AM", "PM"];

/// A local time and its zone's offset, both in microseconds.
#[derive(Clone, Copy)]
pub(super) struct ParsedTimestamp {
    pub local: i64,
    /// Positive east of Greenwich.
    pub offset: i64,
}

/// Tokenizes `pattern`. Fails if it has a field that is supported only for output.
pub(super) fn parsable_tokens<'a>(pattern: &'a str, function: &str) -> Result<Vec<Token<'a>>> {
    let tokens = tokens(pattern, function)?;
    for token in &tokens {
        if let Token::Field(field) = token
            && !(NUMBERS.contains(&field.name) || WORDS.contains(&field.name))
        {
            return unsupported(function, field.written);
        }
    }
    Ok(tokens)
}

pub(super) fn parse_by_pattern(text: &str, pattern: &[Token<'_>]) -> Result<ParsedTimestamp> {
    match read_fields(text, pattern).and_then(Fields::into_timestamp) {
        Some(parsed) => Ok(parsed),
        None => exec_err!(
            "{} does not fit its pattern, or names a day or a time that does not exist",
            excerpt(text)
        ),
    }
}

/// The fields that were parsed. One that the text lacks is 0.
#[derive(Default)]
struct Fields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    hour: i64,
    minute: i64,
    second: i64,
    millis: i64,
    micros: i64,
    offset_hours: i64,
    offset_minutes: i64,
    is_west: bool,
    has_twelve_hours: bool,
    is_afternoon: bool,
}

fn read_fields(text: &str, pattern: &[Token<'_>]) -> Option<Fields> {
    let mut fields = Fields::default();
    let mut rest = text.trim_ascii_start();
    // How many more characters were skipped since the last field than the pattern has there.
    let mut surplus = (text.len() - rest.len()) as i64;
    for (index, token) in pattern.iter().enumerate() {
        let mut after = rest.chars();
        let Some(next) = after.next() else { break };
        match *token {
            Token::Field(field) => {
                let start = rest.trim_ascii_start();
                let has_surplus = surplus > 0 || start.len() < rest.len();
                // The sign of the offset may have been consumed as a separator.
                fields.is_west |= field.name == "TZH"
                    && has_surplus
                    && text[..text.len() - start.len()].ends_with('-');
                let end = fields.read(field, start, pattern.get(index + 1))?;
                rest = end.trim_ascii_start();
                surplus = (end.len() - rest.len()) as i64;
            }
            Token::Plain(expected) if is_separator(expected) && is_separator(next) => {
                rest = after.as_str()
            }
            Token::Plain(expected) if is_separator(expected) => surplus -= 1,
            _ if surplus > 0 => surplus -= 1,
            _ => rest = after.as_str(),
        }
    }
    Some(fields)
}

fn is_separator(character: char) -> bool {
    character.is_ascii_whitespace() || character.is_ascii_punctuation()
}

/// Sets a field. Returns `None` if it came before with another value.
fn set(field: &mut i64, value: i64) -> Option<()> {
    let fits = *field == 0 || *field == value;
    *field = value;
    fits.then_some(())
}

/// Finds the name that `text` starts with, and returns its index and the rest of the text. Only the
/// first `letters` of each name count.
fn split_name<'a>(text: &'a str, names: &[&str], letters: usize) -> Option<(i64, &'a str)> {
    (0..).zip(names).find_map(|(index, name)| {
        Some((index, after_word(text, &name[..letters.min(name.len())])?))
    })
}

impl Fields {
    /// Parses one field, and returns the rest of `text`. `next` follows the field in the pattern.
    fn read<'a>(
        &mut self,
        field: Field<'_>,
        text: &'a str,
        next: Option<&Token<'_>>,
    ) -> Option<&'a str> {
        let letters = if matches!(field.name, "MON" | "DY") {
            3
        } else {
            usize::MAX
        };
        match field.name {
            "MONTH" | "MON" => {
                let (index, rest) = split_name(text, &MONTHS, letters)?;
                set(&mut self.month, index + 1).map(|()| rest)
            }
            "DAY" | "DY" => Some(split_name(text, &WEEKDAYS, letters)?.1),
            "AM" | "PM" => {
                let (index, rest) = split_name(text, &["am", "pm"], letters)?;
                self.has_twelve_hours = true;
                self.is_afternoon = index == 1;
                Some(rest)
            }
            "TZH" => {
                self.is_west |= text.starts_with('-');
                self.read_number(field, text.strip_prefix(['+', '-']).unwrap_or(text), next)
            }
            _ => self.read_number(field, text, next),
        }
    }

    /// Parses a numeric field. It takes all the digits that there are, unless another number
    /// follows it directly in the pattern.
    fn read_number<'a>(
        &mut self,
        field: Field<'_>,
        text: &'a str,
        next: Option<&Token<'_>>,
    ) -> Option<&'a str> {
        let width = match field.name {
            "YYYY" | "YYY" | "Y" | "DDD" => field.name.len(),
            "MS" => 3,
            "US" => 6,
            _ => 2,
        };
        let touches_number = match next {
            Some(Token::Field(next)) => NUMBERS.contains(&next.name) && next.name != "TZH",
            Some(Token::Plain(next) | Token::Quoted(next)) => next.is_ascii_digit(),
            None => false,
        };
        let has_width = touches_number && field.is_padded;
        let (digits, rest) = if has_width {
            text.split_at_checked(width)?
        } else {
            split_digits(text)
        };
        let value = number(digits).filter(|it| *it <= i64::from(i32::MAX))?;
        let as_fraction = value * 10_i64.pow(width.saturating_sub(digits.len()) as u32);
        self.has_twelve_hours |= matches!(field.name, "HH12" | "HH");
        let stored = match field.name {
            "YYY" | "YY" | "Y" if digits.len() < 4 => set(&mut self.year, year_near_2020(value)),
            "YYYY" | "YYY" | "YY" | "Y" => set(&mut self.year, value),
            "MM" => set(&mut self.month, value),
            "DDD" => set(&mut self.day_of_year, value),
            "DD" => set(&mut self.day, value),
            "MI" => set(&mut self.minute, value),
            "SS" => set(&mut self.second, value),
            "MS" => set(&mut self.millis, as_fraction),
            "US" => set(&mut self.micros, as_fraction),
            "TZH" => set(&mut self.offset_hours, value),
            "TZM" => set(&mut self.offset_minutes, value),
            _ => set(&mut self.hour, value),
        };
        stored.map(|()| rest)
    }

    fn date(&self) -> Option<NaiveDate> {
        if self.day_of_year == 0 {
            return date_from(self.year, self.month.max(1), self.day.max(1));
        }
        let year = i32::try_from(self.year).ok().filter(|it| *it != 0)?;
        let counted = NaiveDate::from_yo_opt(year, self.day_of_year.try_into().ok()?)?;
        let month = if self.month > 1 {
            self.month
        } else {
            counted.month().into()
        };
        let day = if self.day > 1 {
            self.day
        } else {
            counted.day().into()
        };
        date_from(self.year, month, day)
    }

    fn into_timestamp(self) -> Option<ParsedTimestamp> {
        let hour = match self.hour {
            hour if !self.has_twelve_hours => hour,
            hour @ 1..=12 => hour % 12 + if self.is_afternoon { 12 } else { 0 },
            _ => return None,
        };
        let micros = self.millis * 1_000 + self.micros;
        let is_time = hour < 24 && self.minute < 60 && self.second < 60 && micros < SECOND;
        if !is_time || self.offset_hours > 15 || self.offset_minutes > 59 {
            return None;
        }
        let time = hour * HOUR + self.minute * MINUTE + self.second * SECOND + micros;
        let offset = self.offset_hours * HOUR + self.offset_minutes * MINUTE;
        Some(ParsedTimestamp {
            local: midnight(self.date()?).ok()? + time,
            offset: if self.is_west { -offset } else { offset },
        })
    }
}

/// Completes a year of up to three digits, as PostgreSQL does.
fn year_near_2020(year: i64) -> i64 {
    match year {
        70..100 => year + 1_900,
        520.. => year + 1_000,
        _ => year + 2_000,
    }
}
