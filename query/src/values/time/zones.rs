//! Time zones, and AT TIME ZONE.
//!
//! As in PostgreSQL, a `timestamptz` is an instant, and a `timestamp` is a local time with no zone.
//! AT TIME ZONE converts either into the other. DataFusion's only puts the zone into the Arrow
//! type, which few functions heed.

use chrono::Datelike;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ScalarUDF, TypeSignature};
use withy_model::excerpt;

use super::super::udf::function;
use super::calendar::{DAY, HOUR, MINUTE, SECOND, advance, date_of, first_of, out_of_range};
use super::columns::{Column, evaluate, intervals, micros, texts};
use super::parse::number;
use super::sql_type::{SqlType, zone_label};

/// The function that AT TIME ZONE becomes. Its first argument is the zone.
pub(crate) const TIMEZONE: &str = "timezone";

/// The last year for which the zone tables list daylight saving time.
const LAST_LISTED_YEAR: i32 = 2099;

/// Abbreviations, with their hours east of Greenwich. Each has that offset all year, even if a zone
/// with daylight saving time has the same name.
const ABBREVIATIONS: [(&str, i64); 19] = [
    ("Z", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("WET", 0),
    ("BST", 1),
    ("CET", 1),
    ("MET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("EDT", -4),
    ("EST", -5),
    ("CDT", -5),
    ("CST", -6),
    ("MDT", -6),
    ("MST", -7),
    ("PDT", -7),
    ("PST", -8),
];

#[derive(Clone, Copy)]
pub(super) enum Zone {
    /// A fixed offset, in microseconds east of Greenwich.
    Fixed(i64),
    Named(Tz),
}

impl Zone {
    pub fn find(name: &str) -> Option<Self> {
        if let Some(digits) = name.strip_prefix(['+', '-']) {
            let offset = parse_offset(digits.trim_start())?;
            let sign = if name.starts_with('-') { -1 } else { 1 };
            return Some(Self::Fixed(sign * offset));
        }
        if let Some((_, hours)) = ABBREVIATIONS
            .into_iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
        {
            return Some(Self::Fixed(hours * HOUR));
        }
        let named = |name: &str| name.parse::<Tz>().ok().map(Self::Named);
        named(name)
            .or_else(|| named(&capitalized(name)))
            .or_else(|| named(&name.to_ascii_uppercase()))
    }

    pub fn parse(name: &str) -> Result<Self> {
        let unknown = || {
            exec_datafusion_err!(
                "{} is no time zone; write one such as Europe/Paris",
                excerpt(name)
            )
        };
        Self::find(name).ok_or_else(unknown)
    }

    /// The zone in a timestamp's Arrow type, or else UTC.
    pub fn of_type(ty: &DataType) -> Result<Self> {
        zone_label(ty).map_or(Ok(Self::Fixed(0)), Self::parse)
    }

    /// How far the zone's clocks are ahead of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> Result<i64> {
        let zone = match self {
            Self::Fixed(offset) => return Ok(offset),
            Self::Named(zone) => zone,
        };
        let instant = in_listed_year(instant)?;
        let time = as_datetime_with_timezone::<TimestampMicrosecondType>(instant, zone)
            .ok_or_else(out_of_range)?;
        Ok(time.naive_local().and_utc().timestamp_micros() - instant)
    }

    pub fn to_local(self, instant: i64) -> Result<i64> {
        advance(instant, self.offset_at(instant)?, 1)
    }

    /// Converts a local time to an instant. As in PostgreSQL, a time that the clocks repeat has the
    /// later offset, and one that they skip has the earlier.
    pub fn to_utc(self, local: i64) -> Result<i64> {
        let later = self.offset_at(local + DAY)?;
        let offset = if self.offset_at(local - later)? == later {
            later
        } else {
            self.offset_at(local - DAY)?
        };
        advance(local, offset, -1)
    }
}

/// Parses `2`, `0530`, `05:30` or `05:30:15`.
fn parse_offset(text: &str) -> Option<i64> {
    let parts: Vec<i64> = text.split(':').map(number).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match parts[..] {
        [both] if text.len() > 2 => [both / 100, both % 100, 0],
        [hours] => [hours, 0, 0],
        [hours, minutes] => [hours, minutes, 0],
        [hours, minutes, seconds] => [hours, minutes, seconds],
        _ => return None,
    };
    (hours < 16 && minutes < 60 && seconds < 60)
        .then(|| hours * HOUR + minutes * MINUTE + seconds * SECOND)
}

/// Capitalizes each word, as in most names of zones: `America/New_York`.
fn capitalized(name: &str) -> String {
    let mut written = String::with_capacity(name.len());
    for letter in name.chars() {
        let is_in_word = written.ends_with(|it: char| it.is_ascii_alphabetic());
        written.push(if is_in_word {
            letter.to_ascii_lowercase()
        } else {
            letter.to_ascii_uppercase()
        });
    }
    written
}

/// Moves an instant past the zone tables into a listed year with the same transitions. Clocks
/// change on given weekdays from March on, so that is a year whose March starts on the same
/// weekday.
fn in_listed_year(instant: i64) -> Result<i64> {
    let year = date_of(instant)?.year();
    if year > LAST_LISTED_YEAR {
        let march = first_of(year, 3)?;
        for listed in (LAST_LISTED_YEAR - 11..=LAST_LISTED_YEAR).rev() {
            let distance = march - first_of(listed, 3)?;
            if distance % (7 * DAY) == 0 {
                return Ok(instant - distance);
            }
        }
    }
    Ok(instant)
}

/// Reads zones from their names, or from intervals east of Greenwich.
pub(super) fn zones(array: &dyn Array) -> Result<Column<Zone>> {
    if array.data_type().is_string() {
        return texts(array).map(Zone::parse);
    }
    intervals(array)?.map(|interval| match (interval.months, interval.days) {
        (0, 0) => Ok(Zone::Fixed(interval.micros)),
        _ => exec_err!("an interval that is a time zone has no months or days"),
    })
}

pub(super) fn timezone() -> ScalarUDF {
    function(TIMEZONE, TypeSignature::Any(2), shifted_type, |call| {
        evaluate(call, shift_all)
    })
}

fn shifted_type(types: &[DataType]) -> Result<DataType> {
    use SqlType::{Date, Interval, Null, Text, Timestamp, TimestampTz};
    match SqlType::of_each(types)[..] {
        [Text | Interval | Null, Timestamp] => Ok(TimestampTz.data_type()),
        [Text | Interval | Null, TimestampTz | Date | Text | Null] => Ok(Timestamp.data_type()),
        _ => plan_err!("AT TIME ZONE takes a timestamp and the name of a zone"),
    }
}

fn shift_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let shift = if returns == SqlType::TimestampTz {
        Zone::to_utc
    } else {
        Zone::to_local
    };
    zones(&arguments[0])?
        .zip_with(micros(&arguments[1], SqlType::TimestampTz)?, shift)?
        .into_times(returns)
}
