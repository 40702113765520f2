//! The syntax of numbers: which text is a number, how many digits it has, and what its separators
//! mean.
//!
//! A separator is a decimal mark or a mark between thousands. Which is which depends on the locale
//! that wrote the file.

use withy_model::excerpt;

use crate::formats::is_spreadsheet_error;

/// The digit counts of a number, from which a column's type and scale are inferred.
#[derive(Clone, Copy)]
pub(crate) struct Digits {
    /// The digits before the point.
    pub whole: usize,
    /// The digits after the point.
    pub places: usize,
    pub has_exponent: bool,
    /// Whether a `float` keeps all its significant digits.
    pub fits_float: bool,
    /// Whether an `int` or a `decimal` prints it as it was written. `+1.5`, `.5`, `-0` and `1e3`
    /// are not.
    pub is_plain: bool,
}

/// What the separators may mean, in a number that does not parse as it is written.
#[derive(Clone, Copy)]
pub(crate) enum Separators {
    /// As in `6,718`.
    Ambiguous,
    /// As in `1,5` or `1.234,5`.
    DecimalComma,
    /// As in `1,234.5`.
    Thousands,
}

impl Separators {
    /// `None` if `text` parses as it is, or is no number under either decimal mark.
    pub fn of(text: &str, scratch: &mut String) -> Option<Self> {
        if text.parse::<f64>().is_ok() {
            return None;
        }
        let suits_comma = normalize(text, ',', scratch).is_some();
        let suits_point = normalize(text, '.', scratch).is_some();
        match (suits_comma, suits_point) {
            (true, true) if text.contains(',') => Some(Self::Ambiguous),
            (_, true) => Some(Self::Thousands),
            (true, false) => Some(Self::DecimalComma),
            (false, false) => None,
        }
    }

    /// The rest of a sentence that starts with the number.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Ambiguous => {
                "is ambiguous: pass --thousands if its comma stands between thousands, or \
                 --decimal-comma if it is the decimal mark"
            }
            Self::DecimalComma => "is written in the manner of 1.234,5: pass --decimal-comma",
            Self::Thousands => "has marks between its thousands: pass --thousands",
        }
    }
}

/// The most significant digits that are needed to write any float.
const FLOAT_DIGITS: usize = 17;

/// Splits `text` after its leading ASCII digits.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Counts the digits of a number. Gives `None` for other text, and for codes that would lose their
/// meaning as numbers: `007`, `+4420`, and whole numbers past 64 bits.
pub(crate) fn count_digits(text: &str) -> Option<Digits> {
    let (whole, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
    if whole.len() > 1 && whole.starts_with('0') {
        return None;
    }
    if rest.is_empty() {
        if text.starts_with('+') {
            return None;
        }
        let int: i64 = text.parse().ok()?;
        let fits_float = (int as f64) as i128 == i128::from(int);
        return Some(Digits {
            whole: whole.len(),
            places: 0,
            has_exponent: false,
            fits_float,
            is_plain: text != "-0",
        });
    }
    let (fraction, exponent) = match rest.strip_prefix('.') {
        Some(after) => split_digits(after),
        None => ("", rest),
    };
    if rest.starts_with('.') && fraction.is_empty() {
        return None;
    }
    let digits = whole.bytes().chain(fraction.trim_end_matches('0').bytes());
    let significant = digits.skip_while(|&digit| digit == b'0').count();
    let has_exponent = !exponent.is_empty();
    if has_exponent {
        let float: f64 = text.parse().ok()?;
        let has_underflowed = float == 0.0 && significant > 0;
        if !float.is_finite() || has_underflowed {
            return None;
        }
    }
    let is_negative_zero = significant == 0 && text.starts_with('-');
    let is_plain = !(has_exponent || is_negative_zero || whole.is_empty() || text.starts_with('+'));
    let fits_float = significant <= FLOAT_DIGITS;
    Some(Digits {
        whole: whole.len(),
        places: fraction.len(),
        has_exponent,
        fits_float,
        is_plain,
    })
}

/// Rewrites a number whose decimal mark is `mark` into `out`, with a point and no separators
/// between its thousands. Gives `None` if `text` is no such number.
pub(crate) fn normalize<'a>(text: &str, mark: char, out: &'a mut String) -> Option<&'a str> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (first, mut rest) = split_digits(unsigned);
    out.clear();
    out.push_str(&text[..text.len() - rest.len()]);
    let is_thousands_separator = |c: char| c != mark && ".,' \u{a0}\u{202f}".contains(c);
    while let Some(after) = rest.strip_prefix(is_thousands_separator) {
        let (group, after) = split_digits(after);
        if group.len() != 3 || !(1..=3).contains(&first.len()) || first.starts_with('0') {
            return None;
        }
        out.push_str(group);
        rest = after;
    }
    if let Some(after) = rest.strip_prefix(mark) {
        out.push('.');
        rest = after;
    }
    out.push_str(rest);
    let is_number = out.contains(|c: char| c.is_ascii_digit()) && out.parse::<f64>().is_ok();
    is_number.then_some(out.as_str())
}

/// The sign or unit that keeps `text` from being a number, such as the `$` of `$12.50` or the `kg`
/// of `3 kg`.
fn affix(text: &str) -> Option<&str> {
    let first = text.find(|c: char| c.is_ascii_digit())?;
    let last = text.rfind(|c: char| c.is_ascii_digit())?;
    let is_numeric = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c);
    if !text[first..last].chars().all(is_numeric) {
        return None;
    }
    let before = text[..first].trim_matches(['+', '-', '.', ',']).trim();
    let after = text[last + 1..].trim_start_matches(['.', ',']).trim();
    [before, after].into_iter().find(|affix| !affix.is_empty())
}

/// Advice for a cell that should be a number and is not. There is none if only its digits or
/// separators are at fault.
pub(crate) fn advise_on_non_number(text: &str) -> Option<String> {
    if is_spreadsheet_error(text) {
        Some(format!(
            "that is a spreadsheet's error: mend the formula, or pass --null '{text}' to load NULL"
        ))
    } else if let Some(affix) = affix(text) {
        Some(format!(
            "that has the sign or unit {}, which must be removed for it to be a number",
            excerpt(affix)
        ))
    } else if text.contains(|c: char| c.is_ascii_digit()) {
        None
    } else {
        Some("if that stands for a missing value, name it with --null".to_owned())
    }
}

pub(crate) fn is_non_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(word))
}
