//! Finds the `--date-format` flags to suggest for dates that are not in ISO 8601, by trying the
//! usual formats.
//!
//! A format is suggested only after it has read the cells in question, so a hint works when it is
//! followed.

use withy_model::{Error, Type, Value, excerpt};

use super::dates::{read, starts_as_iso};

/// Day first and month first, which a file alone may not tell apart. In these patterns `/` stands
/// for any of [`SEPARATORS`].
const ORDERS: [&str; 2] = ["%d/%m", "%m/%d"];
const UNAMBIGUOUS_DATES: [&str; 7] = [
    "%Y/%m/%d",
    "%d/%b/%Y",
    "%d/%B/%Y",
    "%d/%b/%y",
    "%d/%B/%y",
    "%b/%d,/%Y",
    "%B/%d,/%Y",
];
const SEPARATORS: [&str; 4] = ["/", ".", "-", " "];
const TIMES: [&str; 5] = [
    "%H:%M",
    "%H:%M:%S",
    "%H:%M:%S%.f",
    "%I:%M %p",
    "%I:%M:%S %p",
];
const ZONES: [&str; 5] = ["", " %:z", " %z", "Z", " UTC"];

/// The error for `text`, which matches none of `formats` and was refused as ISO 8601 with `error`.
/// It suggests a format where one would help.
pub(crate) fn explain(text: &str, formats: &[String], error: Error) -> Error {
    // A valid timestamp was refused because its column is a `date`, which no format would change.
    if Value::parse(text, Type::Timestamp).is_ok() {
        return error;
    }
    let mut hints = FormatHints::default();
    hints.observe(text);
    let unsuited = if formats.is_empty() {
        ""
    } else {
        ", and suits no --date-format (which may be repeated)"
    };
    match hints.advice() {
        Some(advice) => Error::invalid(format!(
            "{} is not in ISO 8601{unsuited}: {advice}",
            excerpt(text)
        )),
        None if starts_as_iso(text) => error,
        None => Error::invalid(format!(
            "{} is not in ISO 8601{unsuited}: if it is a day and time that exist, describe its \
             form with --date-format; if it stands for a missing value, name it with --null",
            excerpt(text)
        )),
    }
}

/// For each of [`ORDERS`], the formats that together read every cell observed.
#[derive(Clone, Default)]
pub(crate) struct FormatHints([Candidates; 2]);

/// The formats found so far under one order of day and month.
#[derive(Clone, Default)]
struct Candidates {
    formats: Vec<String>,
    /// Whether some cell matches no usual format in this order.
    has_failed: bool,
}

impl FormatHints {
    pub fn observe(&mut self, text: &str) {
        for (candidates, order) in self.0.iter_mut().zip(ORDERS) {
            candidates.observe(text, order);
        }
    }

    /// The flags to pass, if any are known to work.
    pub fn advice(&self) -> Option<String> {
        let [day_first, month_first] = &self.0;
        match (day_first.flags(), month_first.flags()) {
            (Some(day), Some(month)) if day != month => Some(format!(
                "pass {day} if the day comes first, or {month} if the month does"
            )),
            (day, month) => day.or(month).map(|flags| format!("pass {flags}")),
        }
    }
}

impl Candidates {
    fn observe(&mut self, text: &str, order: &str) {
        if self.has_failed || self.formats.iter().any(|it| read(it, text).is_some()) {
            return;
        }
        match find_format(text, order) {
            Some(format) => self.formats.push(format),
            None => self.has_failed = true,
        }
    }

    /// The flags that pass these formats, if they read every cell.
    fn flags(&self) -> Option<String> {
        let flags: Vec<_> = self
            .formats
            .iter()
            .map(|format| format!("--date-format '{format}'"))
            .collect();
        (!self.has_failed && !flags.is_empty()).then(|| flags.join(" "))
    }
}

/// The first usual format that reads `text`, with the day and the month in `order`.
fn find_format(text: &str, order: &str) -> Option<String> {
    let mut patterns = vec![format!("{order}/%Y"), format!("{order}/%y")];
    patterns.extend(UNAMBIGUOUS_DATES.map(String::from));
    let mut dates = Vec::new();
    for mark in SEPARATORS.into_iter().filter(|&mark| text.contains(mark)) {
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
    let mut formats = dates
        .iter()
        .flat_map(|date| endings.iter().map(move |ending| format!("{date}{ending}")));
    formats.find(|format| read(format, text).is_some())
}
