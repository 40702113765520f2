//! The central moments that variances and regressions are computed from.
//!
//! The data is shifted by its first value, and for integers and decimals that subtraction comes
//! before the conversion to a float. So large values that lie close together keep their digits, and
//! equal values have a variance of exactly 0. Two summaries merge by the pairwise formula of Chan,
//! Golub and LeVeque.

use bytes::{Buf, BufMut};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::{Decimal128, Float64};
use datafusion::arrow::datatypes::{Decimal128Type, Float64Type};
use datafusion::error::Result;
use withy_model::{Error, Reason};

use super::fold::Summary;
use crate::errors::to_datafusion;
use crate::types::cast_strictly;

/// The count, the sum and the second central moment of one argument.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moments {
    pub count: f64,
    pub sum: f64,
    /// The sum of squared deviations from the mean. It is NaN if a value is not finite.
    pub squares: f64,
    /// The sum of each value minus the first.
    distances: f64,
    /// The first value is `first_units / units_in_one + first_float`. One of the two terms is zero.
    first_units: i128,
    units_in_one: f64,
    first_float: f64,
    /// Whether every value is finite.
    is_finite: bool,
}

impl Moments {
    fn of_float(float: f64) -> Self {
        Self {
            count: 1.0,
            sum: float,
            squares: if float.is_finite() { 0.0 } else { f64::NAN },
            distances: 0.0,
            first_units: 0,
            units_in_one: 1.0,
            first_float: float,
            is_finite: float.is_finite(),
        }
    }

    fn of_decimal(units: i128, units_in_one: f64) -> Self {
        Self {
            sum: units as f64 / units_in_one,
            first_units: units,
            units_in_one,
            ..Self::of_float(0.0)
        }
    }

    /// The sum of each value of `later` minus the first value of `self`.
    fn distances_of(self, later: Self) -> f64 {
        let units = later.first_units.abs_diff(self.first_units) as f64;
        let units = if later.first_units < self.first_units {
            -units
        } else {
            units
        };
        let shift = units / self.units_in_one + (later.first_float - self.first_float);
        later.distances + shift * later.count
    }

    /// The difference of the two means, times both counts.
    fn gap(self, later: Self) -> f64 {
        self.distances_of(later) * self.count - self.distances * later.count
    }

    /// The divisor that turns a product of two gaps into the correction term of the pairwise
    /// formula.
    fn weight(self, later: Self) -> f64 {
        self.count * later.count * (self.count + later.count)
    }

    /// Fails if the sums of finite values have overflowed.
    pub fn checked(self) -> Result<Self> {
        if self.is_finite && !(self.sum.is_finite() && self.squares.is_finite()) {
            let message = "the sums behind a variance or a regression are too large for a float";
            return Err(to_datafusion(Error::new(Reason::Overflow, message)));
        }
        Ok(self)
    }
}

impl Summary for Moments {
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>> {
        let (decimals, scale) = match arguments[0].data_type() {
            Decimal128(_, scale) => (arguments[0].clone(), *scale),
            ty if ty.is_integer() => (cast_strictly(&arguments[0], &Decimal128(38, 0))?, 0),
            _ => {
                let floats = cast_strictly(&arguments[0], &Float64)?;
                return Ok(floats
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .map(Self::of_float)
                    .collect());
            }
        };
        let units_in_one = 10f64.powi(i32::from(scale));
        let units = decimals.as_primitive::<Decimal128Type>().iter().flatten();
        Ok(units
            .map(|units| Self::of_decimal(units, units_in_one))
            .collect())
    }

    fn merge(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            sum: self.sum + later.sum,
            squares: self.squares + later.squares + self.gap(later).powi(2) / self.weight(later),
            distances: self.distances + self.distances_of(later),
            is_finite: self.is_finite && later.is_finite,
            ..self
        }
    }

    fn write(self, bytes: &mut Vec<u8>) {
        for float in [
            self.count,
            self.sum,
            self.squares,
            self.distances,
            self.units_in_one,
            self.first_float,
        ] {
            bytes.put_f64(float);
        }
        bytes.put_i128(self.first_units);
        bytes.put_u8(u8::from(self.is_finite));
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            count: bytes.try_get_f64().ok()?,
            sum: bytes.try_get_f64().ok()?,
            squares: bytes.try_get_f64().ok()?,
            distances: bytes.try_get_f64().ok()?,
            units_in_one: bytes.try_get_f64().ok()?,
            first_float: bytes.try_get_f64().ok()?,
            first_units: bytes.try_get_i128().ok()?,
            is_finite: bytes.try_get_u8().ok()? != 0,
        })
    }
}

/// The moments of two arguments, both read as floats. In a call `y` comes first.
#[derive(Clone, Copy, Debug)]
pub(super) struct CoMoments {
    pub y: Moments,
    pub x: Moments,
    /// The sum of the products of each pair's deviations from the means. It is NaN if a value is
    /// not finite.
    pub products: f64,
}

impl CoMoments {
    fn of(y: f64, x: f64) -> Self {
        let products = if y.is_finite() && x.is_finite() {
            0.0
        } else {
            f64::NAN
        };
        Self {
            y: Moments::of_float(y),
            x: Moments::of_float(x),
            products,
        }
    }

    pub fn checked(self) -> Result<Self> {
        Ok(Self {
            y: self.y.checked()?,
            x: self.x.checked()?,
            products: self.products,
        })
    }
}

impl Summary for CoMoments {
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>> {
        let ys = cast_strictly(&arguments[0], &Float64)?;
        let xs = cast_strictly(&arguments[1], &Float64)?;
        let rows = ys
            .as_primitive::<Float64Type>()
            .iter()
            .zip(xs.as_primitive::<Float64Type>());
        Ok(rows.filter_map(|(y, x)| Some(Self::of(y?, x?))).collect())
    }

    fn merge(self, later: Self) -> Self {
        let between = self.y.gap(later.y) * self.x.gap(later.x) / self.x.weight(later.x);
        Self {
            y: self.y.merge(later.y),
            x: self.x.merge(later.x),
            products: self.products + later.products + between,
        }
    }

    fn write(self, bytes: &mut Vec<u8>) {
        self.y.write(bytes);
        self.x.write(bytes);
        bytes.put_f64(self.products);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            y: Moments::read(bytes)?,
            x: Moments::read(bytes)?,
            products: bytes.try_get_f64().ok()?,
        })
    }
}
