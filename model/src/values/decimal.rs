//! Exact decimal numbers of up to 38 digits. Nothing here rounds: what does not fit is `None`.

use std::fmt;

use crate::limits::DECIMAL_DIGITS;

/// `units` × 10^-`scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    pub units: i128,
    pub scale: u8,
}

impl Decimal {
    /// Reads `-12.50` or `1e3`, keeping the places that were written.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_plain(text).or_else(|| Self::parse_any(text))
    }

    /// The fast path, for a number with no exponent that is short enough for 64-bit arithmetic.
    fn parse_plain(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if digits.len() > 18 {
            return None;
        }
        let mut units = 0i64;
        let mut point = None;
        for (place, byte) in digits.bytes().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(place),
                _ => return None,
            }
        }
        let scale = point.map_or(0, |place| digits.len() - place - 1) as u8;
        let units = if digits.len() < text.len() {
            -units
        } else {
            units
        };
        (digits.len() > usize::from(point.is_some())).then_some(Self {
            units: units.into(),
            scale,
        })
    }

    /// The general path, which also takes a plus sign, an exponent and up to 38 digits.
    fn parse_any(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (text, 0),
        };
        let digits = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, mut fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        // Zeros past the last digit that any decimal has must not make the number overflow.
        let room = usize::from(DECIMAL_DIGITS).saturating_sub(whole.trim_start_matches('0').len());
        fraction = fraction
            .get(..room.max(fraction.trim_end_matches('0').len()))
            .unwrap_or(fraction);
        let magnitude = whole
            .bytes()
            .chain(fraction.bytes())
            .try_fold(0i128, |sum, digit| {
                sum.checked_mul(10)?
                    .checked_add(i128::from(char::from(digit).to_digit(10)?))
            })?;
        let units = if mantissa.starts_with('-') {
            -magnitude
        } else {
            magnitude
        };
        let scale = i64::try_from(fraction.len()).ok()? - exponent;
        if scale < 0 {
            return Some(Self {
                units: units.checked_mul(10i128.checked_pow(u32::try_from(-scale).ok()?)?)?,
                scale: 0,
            });
        }
        Some(Self {
            units,
            scale: u8::try_from(scale).ok()?,
        })
    }

    /// The same number with `scale` places, if it needs no more than `precision` digits.
    pub fn fit(self, precision: u8, scale: u8) -> Option<Self> {
        let factor = 10i128.checked_pow(u32::from(self.scale.abs_diff(scale)))?;
        let units = if scale >= self.scale {
            self.units.checked_mul(factor)?
        } else {
            (self.units % factor == 0).then(|| self.units / factor)?
        };
        let fitted = Self { units, scale };
        fitted.has_at_most(precision).then_some(fitted)
    }

    pub(crate) fn has_at_most(self, digits: u8) -> bool {
        self.units
            .unsigned_abs()
            .checked_ilog10()
            .is_none_or(|log| log < digits.into())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = usize::from(self.scale);
        let digits = format!("{:0width$}", self.units.unsigned_abs(), width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let sign = if self.units < 0 { "-" } else { "" };
        let point = if places > 0 { "." } else { "" };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_reading_agrees_with_the_general_one() {
        let spell = |number: usize| {
            (0..6)
                .filter_map(|place| "-.079e+".chars().nth(number >> (3 * place) & 7))
                .collect()
        };
        let longest = [
            "999999999999999999",
            "-9999999.9999999999",
            ".00000000000000010",
        ]
        .map(String::from);
        let mut quick = 0;
        for text in (0..1 << 18).map(spell).chain(longest) {
            quick += usize::from(Decimal::parse_plain(&text).is_some());
            assert_eq!(Decimal::parse(&text), Decimal::parse_any(&text), "{text}");
        }
        assert!(quick > 1_000);
    }
}
