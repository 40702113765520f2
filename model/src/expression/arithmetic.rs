//! Arithmetic on two numbers of one type, with PostgreSQL's errors.

use super::datum::{Datum, mistyped};
use super::kind::Kind;
use crate::{Error, Reason, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(super) fn overflow(kind: Kind) -> Error {
    Error::new(
        Reason::Overflow,
        format!("a result is out of the range of {kind}"),
    )
}

fn division_by_zero() -> Error {
    Error::invalid("division by zero")
}

impl Operator {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        let all = [
            Self::Add,
            Self::Subtract,
            Self::Multiply,
            Self::Divide,
            Self::Remainder,
        ];
        all.into_iter().find(|it| it.symbol() == symbol)
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    /// Decimals cannot be divided, since the places of PostgreSQL's quotient depend on how it stores
    /// digits.
    pub fn takes(self, kind: Kind) -> bool {
        match self {
            Self::Add | Self::Subtract | Self::Multiply => kind.is_number(),
            Self::Divide => matches!(kind, Kind::Int | Kind::Float),
            Self::Remainder => kind == Kind::Int,
        }
    }

    pub fn apply(self, left: Datum<'_>, right: Datum<'_>) -> Result<Datum<'static>> {
        match (left, right) {
            (Datum::Null, _) | (_, Datum::Null) => Ok(Datum::Null),
            (Datum::Int(a), Datum::Int(b)) => self.on_ints(a, b).map(Datum::Int),
            (Datum::Float(a), Datum::Float(b)) => self.on_floats(a, b).map(Datum::Float),
            (Datum::Decimal(a), Datum::Decimal(b)) => Ok(Datum::Decimal(match self {
                Self::Add => a.plus(&b),
                Self::Subtract => a.plus(&b.negated()),
                Self::Multiply => a.times(&b),
                Self::Divide | Self::Remainder => return Err(mistyped()),
            })),
            _ => Err(mistyped()),
        }
    }

    fn on_ints(self, a: i64, b: i64) -> Result<i64> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide | Self::Remainder if b == 0 => return Err(division_by_zero()),
            Self::Divide => a.checked_div(b),
            Self::Remainder => Some(a.wrapping_rem(b)),
        };
        result.ok_or_else(|| overflow(Kind::Int))
    }

    /// A result may be infinite, or a product or quotient zero, only if an operand makes it so.
    fn on_floats(self, a: f64, b: f64) -> Result<f64> {
        let (result, may_be_zero) = match self {
            Self::Add => (a + b, true),
            Self::Subtract => (a - b, true),
            Self::Multiply => (a * b, a == 0.0 || b == 0.0),
            Self::Divide if b == 0.0 && !a.is_nan() => return Err(division_by_zero()),
            Self::Divide => (a / b, a == 0.0 || b.is_infinite()),
            Self::Remainder => return Err(mistyped()),
        };
        let overflows = result.is_infinite() && a.is_finite() && b.is_finite();
        if overflows || (result == 0.0 && !may_be_zero) {
            return Err(overflow(Kind::Float));
        }
        Ok(result)
    }
}
