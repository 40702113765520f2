//! What a single cell looks like, regardless of the others in its column.

use withy_model::{Type, Value};

use crate::values::dates;
use crate::values::number::is_non_finite;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Number,
    /// A JSON string of digits. It is a number only among others that are surely numbers.
    QuotedNumber,
    /// NaN or an infinity.
    NonFinite,
    /// A number such as `6,718`, where no flag says what a comma means.
    AmbiguousComma,
    /// A number such as `1,5`, with no such flag either.
    DecimalComma,
    /// A number such as `1,234.5`, with no such flag either.
    ThousandsComma,
    /// A number whose separators contradict `--decimal-comma` or `--thousands`.
    ConflictingSeparators,
    Date,
    Timestamp,
    /// A date that is not written year first with hyphens.
    NonIsoDate,
    Uuid,
    /// A JSON array or object, or a `null` that is a value of type `json`.
    Nested,
    /// Anything else. It must stay the last variant, for [`KINDS`].
    Text,
}

/// The number of kinds.
pub(super) const KINDS: usize = Kind::Text as usize + 1;
pub(super) const NUMBERS: [Kind; 7] = [
    Kind::Number,
    Kind::QuotedNumber,
    Kind::NonFinite,
    Kind::AmbiguousComma,
    Kind::DecimalComma,
    Kind::ThousandsComma,
    Kind::ConflictingSeparators,
];
pub(super) const DATES: [Kind; 3] = [Kind::Date, Kind::Timestamp, Kind::NonIsoDate];

/// The kind of text that was not taken for a finite number or a boolean.
pub(super) fn kind_of_string(text: &str) -> Kind {
    let has_hyphens = |places: &[usize]| {
        places
            .iter()
            .all(|&place| text.as_bytes().get(place) == Some(&b'-'))
    };
    let is = |ty: Type| Value::parse(text, ty).is_ok();
    if text.len() == 36 && has_hyphens(&[8, 13, 18, 23]) && is(Type::Uuid) {
        Kind::Uuid
    } else if dates::starts_as_iso(text) {
        match text.len() {
            10 if is(Type::Date) => Kind::Date,
            16.. if is(Type::Timestamp) => Kind::Timestamp,
            _ => Kind::Text,
        }
    } else if text.starts_with(|c: char| c.is_ascii_digit()) && is_non_iso_date(text) {
        Kind::NonIsoDate
    } else if is_non_finite(text) {
        Kind::NonFinite
    } else {
        Kind::Text
    }
}

/// Whether `text` is like `03/04/2021`, `3.4.2021 09:30`, `2021/04/03` or `3 Apr 2021`.
fn is_non_iso_date(text: &str) -> bool {
    const MONTHS: [&str; 12] = [
        "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
    ];
    let first_non_digit = text.chars().find(|c| !c.is_ascii_digit());
    let Some(mark @ ('/' | '.' | '-' | ' ')) = first_non_digit else {
        return false;
    };
    let mut parts = text.splitn(3, mark);
    let (Some(first), Some(middle), Some(rest)) = (parts.next(), parts.next(), parts.next()) else {
        return false;
    };
    let last = match rest.split_once([' ', 'T']) {
        Some((last, time)) if time.contains(':') => last,
        Some(_) => return false,
        None => rest,
    };
    let is_day = |part: &str| part.len() <= 2 && matches!(part.parse::<u8>(), Ok(1..=31));
    let is_year = |part: &str| part.len() == 4 && matches!(part.parse::<u16>(), Ok(1000..=2999));
    let is_named = middle
        .get(..3)
        .is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)));
    // With points or hyphens, a year of two digits is as likely part of a version or a bank code.
    let is_short_year = (mark == '/' || is_named) && last.len() == 2 && last.parse::<u8>().is_ok();
    let has_middle = is_named || (mark != ' ' && is_day(middle));
    let is_year_last = is_day(first) && (is_year(last) || is_short_year);
    let is_year_first = is_year(first) && is_day(last);
    has_middle && (is_year_last || is_year_first)
}
