//! Dates and times that are not in ISO 8601: reading them by `--date-format`, and finding the formats to suggest.
//!
//! A format is suggested only after it has read the cells in question, so a hint works when it is followed.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;
use withy_model::{Error, Result, Type, Value, excerpt};

/// The two orders that a file does not tell apart by itself. In these patterns `/` stands for any of [`MARKS`].
const ORDERS: [&str; 2] = ["%d/%m", "%m/%d"];
const UNAMBIGUOUS_DATES: [&str; 7] =
    ["%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%d/%b/%y", "%d/%B/%y", "%b/%d,/%Y", "%B/%d,/%Y"];
const MARKS: [&str; 4] = ["/", ".", "-", " "];
const TIMES: [&str; 5] = ["%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"];
const ZONES: [&str; 5] = ["", " %:z", " %z", "Z", " UTC"];

/// Reads a timestamp if `format` has a time of day, or else a date.
fn read(format: &str, text: &str) -> Option<Value> {
    let parsed = strtime::parse(format, text).ok()?;
    // %Y would take the 21 of 03/04/21 for the year 21.
    let date = parsed.to_date().ok().filter(|date| date.year() >= 100)?;
    if parsed.offset().is_none() && parsed.iana_time_zone().is_some() {
        return None;
    }
    if parsed.hour().is_none() {
        return Value::from_date(date);
    }
    if parsed.second() == Some(59) && has_leap_second(format, text) {
        return None;
    }
    let time = parsed.to_time().ok()?;
    Value::from_datetime(date.to_datetime(time), parsed.offset().map_or(0, |offset| offset.seconds()))
}

/// jiff reads the second 60 as 59. A `60` in `text` is the seconds if another number in its place changes them.
fn has_leap_second(format: &str, text: &str) -> bool {
    text.match_indices("60").any(|(at, _)| {
        let changed = format!("{}58{}", &text[..at], &text[at + 2..]);
        strtime::parse(format, changed).is_ok_and(|parsed| parsed.second() == Some(58))
    })
}

/// Reads `text` by whichever of `formats` suits it. It is refused if two of them disagree.
pub(crate) fn read_any(formats: &[String], text: &str) -> Result<Option<Value>> {
    let mut readings = formats.iter().filter_map(|format| Some((format, read(format, text)?)));
    let Some((format, value)) = readings.next() else { return Ok(None) };
    match readings.find(|(_, other_value)| *other_value != value) {
        None => Ok(Some(value)),
        Some((other_format, other_value)) => Err(Error::invalid(format!(
            "{} is {value} by --date-format '{format}', but {other_value} by '{other_format}'; leave one of them out",
            excerpt(text)
        ))),
    }
}

/// Refuses a format that no cell could suit, as shown by its not reading back what it writes.
pub(crate) fn check_format(format: &str) -> Result<()> {
    let mut sample = BrokenDownTime::from(DateTime::constant(2024, 11, 23, 10, 30, 45, 123_456_000));
    sample.set_offset(Some(Offset::UTC));
    if sample.to_string(format).is_ok_and(|text| read(format, &text).is_some()) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "--date-format '{format}' can read no date: it needs a year, a month and a day, as in '%d/%m/%Y %H:%M', and \
         takes a zone only as an offset (%z)"
    )))
}

/// Whether `text` starts like `2024-01-31`.
pub(crate) fn starts_as_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..])
}

/// Says what to do about `text`, which suits none of `formats` and was refused as ISO 8601 with `error`.
pub(crate) fn explain(text: &str, formats: &[String], error: Error) -> Error {
    // A time of day in a `date` column is no matter of format.
    if Value::parse(text, Type::Timestamp).is_ok() {
        return error;
    }
    let mut hints = FormatHints::default();
    hints.observe(text);
    let unsuited = if formats.is_empty() { "" } else { ", and suits no --date-format (which may be repeated)" };
    match hints.advice() {
        Some(advice) => Error::invalid(format!("{} is not in ISO 8601{unsuited}: {advice}", excerpt(text))),
        None if starts_as_iso(text) => error,
        None => Error::invalid(format!(
            "{} is not in ISO 8601{unsuited}: if it is a day and time that exist, describe its form with \
             --date-format; if it stands for a missing value, name it with --null",
            excerpt(text)
        )),
    }
}

/// For each of [`ORDERS`], the formats that together read every cell observed.
#[derive(Clone, Default)]
pub(crate) struct FormatHints([Cover; 2]);

#[derive(Clone, Default)]
struct Cover {
    formats: Vec<String>,
    has_failed: bool,
}

impl FormatHints {
    pub fn observe(&mut self, text: &str) {
        for (cover, order) in self.0.iter_mut().zip(ORDERS) {
            if cover.has_failed || cover.formats.iter().any(|format| read(format, text).is_some()) {
                continue;
            }
            match find_format(text, order) {
                Some(format) => cover.formats.push(format),
                None => cover.has_failed = true,
            }
        }
    }

    /// The flags to pass, if any are known to work.
    pub fn advice(&self) -> Option<String> {
        let [day_first, month_first] = &self.0;
        match (day_first.flags(), month_first.flags()) {
            (Some(day), Some(month)) if day != month => {
                Some(format!("pass {day} if the day comes first, or {month} if the month does"))
            }
            (day, month) => day.or(month).map(|flags| format!("pass {flags}")),
        }
    }
}

impl Cover {
    fn flags(&self) -> Option<String> {
        let flags: Vec<_> = self.formats.iter().map(|format| format!("--date-format '{format}'")).collect();
        (!self.has_failed && !flags.is_empty()).then(|| flags.join(" "))
    }
}

/// Tries the usual forms on `text`, with the day and the month in `order`.
fn find_format(text: &str, order: &str) -> Option<String> {
    let mut patterns = vec![format!("{order}/%Y"), format!("{order}/%y")];
    patterns.extend(UNAMBIGUOUS_DATES.map(String::from));
    let mut dates = Vec::new();
    for mark in MARKS.into_iter().filter(|&mark| text.contains(mark)) {
        dates.extend(patterns.iter().map(|pattern| pattern.replace('/', mark)));
    }
    if text.len() == 8 {
        dates.push("%Y%m%d".to_owned());
    }
    let mut endings = vec![String::new()];
    for separator in [" ", "T"] {
        for time in TIMES {
            endings.extend(ZONES.map(|zone| format!("{separator}{time}{zone}")));
        }
    }
    let mut formats = dates.iter().flat_map(|date| endings.iter().map(move |ending| format!("{date}{ending}")));
    formats.find(|format| read(format, text).is_some())
}
