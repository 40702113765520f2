//! JSON's numbers, which are compared and printed exactly, however many digits they have.

/// A number with a greater exponent is printed as it was written. Every float has a smaller one.
const MOST_EXPONENT: i64 = 400;

/// `0.digits` × 10^`point`.
pub(super) struct Number<'a> {
    written: &'a str,
    is_negative: bool,
    /// With no zero at the start, so there are none for 0.
    digits: String,
    point: i64,
    /// The places after the decimal point that it was written with.
    scale: i64,
    exponent: i64,
}

impl<'a> Number<'a> {
    pub fn new(written: &'a str) -> Self {
        let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
        let extreme = if exponent.starts_with('-') {
            i32::MIN
        } else {
            i32::MAX
        };
        let exponent = i64::from(exponent.parse().unwrap_or(extreme));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = whole
            .chars()
            .chain(fraction.chars())
            .filter(char::is_ascii_digit);
        let digits: String = all.skip_while(|&it| it == '0').collect();
        let scale = fraction.len() as i64 - exponent;
        Self {
            written,
            is_negative: mantissa.starts_with('-') && !digits.is_empty(),
            point: digits.len() as i64 - scale,
            digits,
            scale,
            exponent,
        }
    }

    /// Appends bytes that sort as the numbers do, and of which none starts another's.
    pub fn push_key(&self, out: &mut Vec<u8>) {
        if self.digits.is_empty() {
            return out.push(1);
        }
        out.push(if self.is_negative { 0 } else { 2 });
        let point = (self.point ^ i64::MIN).to_be_bytes();
        let magnitude = point
            .into_iter()
            .chain(self.digits.trim_end_matches('0').bytes())
            .chain([0]);
        out.extend(magnitude.map(|byte| if self.is_negative { !byte } else { byte }));
    }

    /// Appends it as PostgreSQL prints a `numeric`: with no exponent.
    pub fn push_plain(&self, out: &mut String) {
        if self.exponent.abs() > MOST_EXPONENT {
            return out.push_str(self.written);
        }
        let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
        let (whole, fraction) = self
            .digits
            .split_at(self.point.clamp(0, self.digits.len() as i64) as usize);
        out.extend(self.is_negative.then_some('-'));
        if whole.is_empty() {
            out.push('0');
        } else {
            out.extend(whole.chars().chain(zeros(-self.scale)));
        }
        if self.scale > 0 {
            out.push('.');
            out.extend(zeros(-self.point).chain(fraction.chars()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_its_places_and_loses_its_exponent() {
        let pairs = [
            ("1.50", "1.50"),
            ("1e2", "100"),
            ("1.5E+1", "15"),
            ("-25e-4", "-0.0025"),
            ("-0.0", "0.0"),
            ("0e3", "0"),
            ("1e999", "1e999"),
        ];
        for (written, plain) in pairs {
            let mut text = String::new();
            Number::new(written).push_plain(&mut text);
            assert_eq!(text, plain);
        }
    }

    #[test]
    fn keys_sort_by_value() {
        let key = |written: &str| {
            let mut key = Vec::new();
            Number::new(written).push_key(&mut key);
            key
        };
        assert!(
            [
                "-1e9", "-1.21", "-1.2", "-0.5", "0", "1e-9", "1.2", "1.21", "9", "10"
            ]
            .map(key)
            .is_sorted_by(|a, b| a < b)
        );
        assert_eq!([key("1.0"), key("-0.0")], [key("10e-1"), key("0")]);
    }
}
