//! Parses dates and times that are not in ISO 8601, by the `strptime` formats of `--date-format`.
//!
//! Text that a parser would change silently is not accepted: a two-digit year under `%Y`, a leap
//! second, or a zone name with no offset.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;
use withy_model::{Error, Result, Value, excerpt};

/// Reads a timestamp if `format` has a time of day, or else a date.
pub(super) fn read(format: &str, text: &str) -> Option<Value> {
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
    let offset_seconds = parsed.offset().map_or(0, |offset| offset.seconds());
    Value::from_datetime(date.to_datetime(time), offset_seconds)
}

/// Whether the seconds of `text` are 60, which jiff silently reads as 59. To tell which `60` is the
/// seconds, each is replaced by 58 in turn and the text parsed again.
fn has_leap_second(format: &str, text: &str) -> bool {
    text.match_indices("60").any(|(at, _)| {
        let changed = format!("{}58{}", &text[..at], &text[at + 2..]);
        strtime::parse(format, changed).is_ok_and(|parsed| parsed.second() == Some(58))
    })
}

/// Reads `text` by whichever of `formats` suits it. It is refused if two of them disagree.
pub(crate) fn read_any(formats: &[String], text: &str) -> Result<Option<Value>> {
    let mut readings = formats
        .iter()
        .filter_map(|format| Some((format, read(format, text)?)));
    let Some((format, value)) = readings.next() else {
        return Ok(None);
    };
    match readings.find(|(_, other_value)| *other_value != value) {
        None => Ok(Some(value)),
        Some((other_format, other_value)) => Err(Error::invalid(format!(
            "{} is {value} by --date-format '{format}', but {other_value} by '{other_format}'; \
             leave one of them out",
            excerpt(text)
        ))),
    }
}

/// Refuses a format that no cell could match. The test is a round trip: a sample time is written in
/// the format, and must be readable by it.
pub(crate) fn check_format(format: &str) -> Result<()> {
    let mut sample =
        BrokenDownTime::from(DateTime::constant(2024, 11, 23, 10, 30, 45, 123_456_000));
    sample.set_offset(Some(Offset::UTC));
    let written = sample.to_string(format);
    if written.is_ok_and(|text| read(format, &text).is_some()) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "--date-format '{format}' can read no date: it needs a year, a month and a day, as in \
         '%d/%m/%Y %H:%M', and takes a zone only as an offset (%z)"
    )))
}

/// Whether `text` starts like `2024-01-31`.
pub(crate) fn starts_as_iso(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..]
    )
}
