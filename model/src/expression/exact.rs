//! Decimals of any length. A product of two columns may have more digits than a column can.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};

use super::arithmetic::overflow;
use super::kind::Kind;
use crate::{Decimal, Error, Result, excerpt, limits};

/// `units` × 10^-`scale`.
#[derive(Clone, Debug)]
pub(super) struct Exact {
    units: BigInt,
    scale: u32,
}

impl From<Decimal> for Exact {
    fn from(decimal: Decimal) -> Self {
        Self {
            units: decimal.units.into(),
            scale: decimal.scale.into(),
        }
    }
}

impl From<i64> for Exact {
    fn from(int: i64) -> Self {
        Self {
            units: int.into(),
            scale: 0,
        }
    }
}

impl Exact {
    /// Reads a literal, which must fit some column of the type `decimal`.
    pub fn parse(text: &str) -> Result<Self> {
        let digits = limits::DECIMAL_DIGITS;
        let decimal =
            Decimal::parse(text).filter(|it| it.scale <= digits && it.has_at_most(digits));
        decimal.map(Self::from).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a number of at most {digits} digits",
                excerpt(text)
            ))
        })
    }

    /// The units at a `scale` that is no lower than its own.
    fn units_at(&self, scale: u32) -> BigInt {
        &self.units * BigInt::from(10).pow(scale - self.scale)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match self.scale.cmp(&other.scale) {
            Ordering::Equal => self.units.cmp(&other.units),
            Ordering::Less => self.units_at(other.scale).cmp(&other.units),
            Ordering::Greater => self.units.cmp(&other.units_at(self.scale)),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let scale = self.scale.max(other.scale);
        let units = self.units_at(scale) + other.units_at(scale);
        Self { units, scale }
    }

    pub fn times(&self, other: &Self) -> Self {
        Self {
            units: &self.units * &other.units,
            scale: self.scale + other.scale,
        }
    }

    pub fn negated(self) -> Self {
        Self {
            units: -self.units,
            scale: self.scale,
        }
    }

    pub fn abs(self) -> Self {
        match self.units.sign() {
            Sign::Minus => self.negated(),
            _ => self,
        }
    }

    /// The nearest float. Going through text rounds once, as PostgreSQL does.
    pub fn to_float(&self) -> Result<f64> {
        let is_zero = self.units.sign() == Sign::NoSign;
        let float = format!("{}e-{}", self.units, self.scale).parse::<f64>();
        let in_range = float
            .ok()
            .filter(|it| it.is_finite() && (*it == 0.0) == is_zero);
        in_range.ok_or_else(|| overflow(Kind::Float))
    }
}
