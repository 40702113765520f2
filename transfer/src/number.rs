//! The spelling of numbers: which text is one, and how many digits it has.

/// The digits of a number that loses nothing of its meaning when it is stored as one.
#[derive(Clone, Copy)]
pub(crate) struct Digits {
    pub whole: usize,
    pub places: usize,
    pub has_exponent: bool,
    pub fits_float: bool,
    /// Whether an `int` or a `decimal` prints it as it was written. `+1.5`, `.5`, `-0` and `1e3` are not.
    pub is_plain: bool,
}

/// What the marks in a number that does not read as it stands may mean.
#[derive(Clone, Copy)]
pub(crate) enum Marks {
    /// As in `6,718`.
    Ambiguous,
    /// As in `1,5` or `1.234,5`.
    DecimalComma,
    /// As in `1,234.5`.
    Thousands,
}

impl Marks {
    pub fn of(text: &str, scratch: &mut String) -> Option<Self> {
        if text.parse::<f64>().is_ok() {
            return None;
        }
        let suits_comma = respell(text, ',', scratch).is_some();
        let suits_point = respell(text, '.', scratch).is_some();
        match (suits_comma, suits_point) {
            (true, true) if text.contains(',') => Some(Self::Ambiguous),
            (_, true) => Some(Self::Thousands),
            (true, false) => Some(Self::DecimalComma),
            (false, false) => None,
        }
    }

    /// Follows the number in a message.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Ambiguous => {
                "is ambiguous: pass --thousands if its comma stands between thousands, or --decimal-comma if it is \
                 the decimal mark"
            }
            Self::DecimalComma => "is written in the manner of 1.234,5: pass --decimal-comma",
            Self::Thousands => "has marks between its thousands: pass --thousands",
        }
    }
}

/// The significant digits that a float is written with, at most.
const FLOAT_DIGITS: usize = 17;

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Gives `None` for codes such as `007`, `+4420` and whole numbers past 64 bits, as for all other text.
pub(crate) fn measure(text: &str) -> Option<Digits> {
    let (whole, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
    if whole.len() > 1 && whole.starts_with('0') {
        return None;
    }
    if rest.is_empty() {
        let int: i64 = text.parse().ok().filter(|_| !text.starts_with('+'))?;
        let fits_float = (int as f64) as i128 == i128::from(int);
        return Some(Digits { whole: whole.len(), places: 0, has_exponent: false, fits_float, is_plain: text != "-0" });
    }
    let (fraction, exponent) = match rest.strip_prefix('.') {
        Some(after) => Some(split_digits(after)).filter(|(fraction, _)| !fraction.is_empty())?,
        None => ("", rest),
    };
    let digits = whole.bytes().chain(fraction.trim_end_matches('0').bytes());
    let significant = digits.skip_while(|&digit| digit == b'0').count();
    let has_exponent = !exponent.is_empty();
    if has_exponent {
        text.parse().ok().filter(|float: &f64| float.is_finite() && (*float != 0.0 || significant == 0))?;
    }
    let is_negative_zero = significant == 0 && text.starts_with('-');
    let is_plain = !(has_exponent || is_negative_zero || whole.is_empty() || text.starts_with('+'));
    let fits_float = significant <= FLOAT_DIGITS;
    Some(Digits { whole: whole.len(), places: fraction.len(), has_exponent, fits_float, is_plain })
}

/// Writes a number whose decimal mark is `mark` to `out`, with a point and no marks between its thousands.
pub(crate) fn respell<'a>(text: &str, mark: char, out: &'a mut String) -> Option<&'a str> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (first, mut rest) = split_digits(unsigned);
    out.clear();
    out.push_str(&text[..text.len() - rest.len()]);
    while let Some(after) = rest.strip_prefix(|c: char| c != mark && ".,' \u{a0}\u{202f}".contains(c)) {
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

/// The sign or unit that keeps `text` from being a number, such as the `$` of `$12.50` or the `kg` of `3 kg`.
pub(crate) fn affix(text: &str) -> Option<&str> {
    let first = text.find(|c: char| c.is_ascii_digit())?;
    let last = text.rfind(|c: char| c.is_ascii_digit())?;
    if !text[first..last].chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c)) {
        return None;
    }
    let before = text[..first].trim_matches(['+', '-', '.', ',']).trim();
    let after = text[last + 1..].trim_start_matches(['.', ',']).trim();
    [before, after].into_iter().find(|affix| !affix.is_empty())
}

pub(crate) fn is_non_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|known| known.eq_ignore_ascii_case(word))
}
