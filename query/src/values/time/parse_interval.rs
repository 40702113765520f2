//! Parses an interval: `1 year 2.5 days ago`, `1-2 3 04:05:06` or `P1Y2M3DT4H`.
//!
//! A fraction of a month spills into days, and a fraction of a day into time. A fraction of a year
//! is rounded to months.

use datafusion::common::exec_err;
use datafusion::error::Result;
use withy_model::excerpt;

use super::calendar::DAY;
use super::interval::Interval;
use super::parse::{clock, fraction, number, split_while};
use super::units::Unit;

pub(super) fn parse_interval(text: &str) -> Result<Interval> {
    parse_interval_in(text, Unit::Second)
}

/// Parses an interval whose last number, if it has no unit, is in `unit`.
pub(super) fn parse_interval_in(text: &str, unit: Unit) -> Result<Interval> {
    let sum = match text.strip_prefix('P') {
        Some(rest) => parse_iso(rest),
        None => parse_words(text, unit),
    };
    match sum {
        Some(sum) => Interval::new(sum.months, sum.days, sum.micros),
        None => exec_err!(
            "{} is not a valid interval; write one such as '1 day 02:30:00'",
            excerpt(text)
        ),
    }
}

/// The sum of the parts that were parsed so far. No unit comes twice, so it cannot overflow.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    units: Vec<Unit>,
}

impl Sum {
    /// Records that `units` are used. Returns `None` if one of them was used before.
    fn use_units(&mut self, units: &[Unit]) -> Option<()> {
        let is_new = !units.iter().any(|it| self.units.contains(it));
        self.units.extend_from_slice(units);
        is_new.then_some(())
    }

    /// Adds `amount`, a number that may have a point. Returns `None` if the input is not valid.
    fn add(&mut self, sign: i8, amount: &str, unit: Unit) -> Option<()> {
        let (whole, digits) = amount.split_once('.').unwrap_or((amount, ""));
        let whole = if whole.is_empty() && !digits.is_empty() {
            0
        } else {
            number(whole)?
        };
        let whole = i128::from(whole) * i128::from(sign);
        let part = fraction(digits)? * f64::from(sign);
        match unit {
            Unit::Nanosecond => self.micros += whole / 1_000,
            Unit::Day => self.add_days(whole, part),
            Unit::Week => self.add_days(whole * 7, part * 7.0),
            Unit::Month => {
                self.months += whole;
                self.add_days(0, part * 30.0);
            }
            Unit::Year | Unit::Decade | Unit::Century | Unit::Millennium => {
                let months = unit.months()?;
                self.months += whole * i128::from(months)
                    + (part * f64::from(months)).round_ties_even() as i128;
            }
            _ => {
                let micros = unit.micros()?;
                self.micros += whole * i128::from(micros) + round_micros(part * micros as f64);
            }
        }
        if unit == Unit::Second && part != 0.0 {
            self.use_units(&[Unit::Millisecond, Unit::Microsecond])?;
        }
        self.use_units(&[unit])
    }

    fn add_days(&mut self, whole: i128, more: f64) {
        self.days += whole + more as i128;
        self.micros += round_micros(more.fract() * DAY as f64);
    }
}

/// Rounds to whole microseconds. A half goes toward zero.
fn round_micros(micros: f64) -> i128 {
    if micros.fract().abs() > 0.5 {
        micros.round() as i128
    } else {
        micros as i128
    }
}

enum Token<'a> {
    Word(&'a str),
    /// A sign, and digits that may have `.`, `:` or `-` among them.
    Amount(i8, &'a str),
}

fn split_sign(text: &str) -> (i8, &str) {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (sign, text.strip_prefix(['+', '-']).unwrap_or(text))
}

fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        text =
            text.trim_start_matches(|it: char| it.is_ascii_whitespace() || it == ',' || it == '@');
        if text.is_empty() {
            return Some(tokens);
        }
        let (word, rest) = split_while(text, |it| it.is_ascii_alphabetic());
        if !word.is_empty() {
            tokens.push(Token::Word(word));
            text = rest;
            continue;
        }
        let (sign, rest) = split_sign(text);
        let (amount, rest) = split_while(rest.trim_ascii_start(), |it| {
            matches!(it, '0'..='9' | '.' | ':' | '-')
        });
        if amount.is_empty() {
            return None;
        }
        tokens.push(Token::Amount(sign, amount));
        text = rest;
    }
}

/// Parses PostgreSQL's own format and the SQL standard's. It works from the end, since a unit
/// follows its number, and a bare number before hours counts days.
fn parse_words(text: &str, last_unit: Unit) -> Option<Sum> {
    let mut sum = Sum::default();
    let mut named: Option<Unit> = None;
    let mut implied = last_unit;
    let mut direction = 1;
    for token in tokens(text)?.into_iter().rev() {
        match token {
            Token::Word(word) if word.eq_ignore_ascii_case("ago") => direction = -1,
            Token::Word(word) if named.is_none() => named = Some(Unit::find(word)?),
            Token::Amount(sign, amount) if !amount.contains([':', '-']) => {
                let unit = named.take().unwrap_or(implied);
                sum.add(sign, amount, unit)?;
                implied = if unit == Unit::Hour { Unit::Day } else { unit };
            }
            Token::Amount(sign, amount) if named.is_none() => {
                if let Some((years, months)) = amount.split_once('-') {
                    let months = i128::from(number(years)?) * 12
                        + i128::from(number(months).filter(|it| *it < 12)?);
                    sum.use_units(&[Unit::Month])?;
                    sum.months += months * i128::from(sign);
                    implied = Unit::Month;
                } else {
                    sum.use_units(&[
                        Unit::Hour,
                        Unit::Minute,
                        Unit::Second,
                        Unit::Millisecond,
                        Unit::Microsecond,
                    ])?;
                    sum.micros += clock(amount)? * i128::from(sign);
                    implied = Unit::Day;
                }
            }
            _ => return None,
        }
    }
    if named.is_some() || sum.units.is_empty() {
        return None;
    }
    Some(Sum {
        months: sum.months * direction,
        days: sum.days * direction,
        micros: sum.micros * direction,
        ..sum
    })
}

/// Parses an ISO 8601 duration, from after its `P`.
fn parse_iso(text: &str) -> Option<Sum> {
    let mut sum = Sum::default();
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    for (mut rest, is_time) in [(date, false), (time, true)] {
        while !rest.is_empty() {
            let (amount, after) = split_while(rest, |it| !it.is_ascii_alphabetic());
            let (letter, after) = after.split_at_checked(1)?;
            let unit = match (letter, is_time) {
                ("Y", false) => Unit::Year,
                ("M", false) => Unit::Month,
                ("W", false) => Unit::Week,
                ("D", false) => Unit::Day,
                ("H", true) => Unit::Hour,
                ("M", true) => Unit::Minute,
                ("S", true) => Unit::Second,
                _ => return None,
            };
            let (sign, amount) = split_sign(amount);
            sum.add(sign, amount, unit)?;
            rest = after;
        }
    }
    (!text.is_empty()).then_some(sum)
}
