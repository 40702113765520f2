//! The spelling of numbers: which text is one, and how many digits it has.

/// The digits of a number that loses nothing of its meaning when it is stored as one.
#[derive(Clone, Copy)]
pub(crate) struct Digits {
    pub whole: usize,
    pub places: usize,
    pub has_exponent: bool,
    pub fits_float: bool,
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
        return Some(Digits { whole: whole.len(), places: 0, has_exponent: false, fits_float });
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
    Some(Digits { whole: whole.len(), places: fraction.len(), has_exponent, fits_float: significant <= FLOAT_DIGITS })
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

pub(crate) fn is_non_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|known| known.eq_ignore_ascii_case(word))
}
