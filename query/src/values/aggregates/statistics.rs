//! The statistical aggregates: variance, covariance, correlation and linear regression. Each is
//! NULL where the rows do not determine it.

use datafusion::arrow::datatypes::DataType::{self, Float64, Int64};
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::fold::fold;
use super::moments::{CoMoments, Moments};
use super::sliding::{NewAccumulator, of_floats};
use super::udaf::{Aggregate, Method, is_number};

pub(super) fn aggregates() -> Vec<Aggregate> {
    let mut aggregates = vec![
        of_floats("stddev_pop", |slides| {
            fold::<Moments>(slides, |it| {
                univariate(it, |it| variance(it, 0.0).map(f64::sqrt))
            })
        }),
        of_pairs("covar_pop", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| covariance(it, 0.0)))
        }),
        of_pairs("corr", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, correlation))
        }),
        of_pairs("regr_avgx", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| Some(it.x.sum / it.x.count)))
        }),
        of_pairs("regr_avgy", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| Some(it.y.sum / it.y.count)))
        }),
        of_pairs("regr_sxx", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| Some(it.x.squares)))
        }),
        of_pairs("regr_syy", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| Some(it.y.squares)))
        }),
        of_pairs("regr_sxy", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| Some(it.products)))
        }),
        of_pairs("regr_slope", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, slope))
        }),
        of_pairs("regr_intercept", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, intercept))
        }),
        of_pairs("regr_r2", |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, r_squared))
        }),
        Aggregate {
            returns: |types| are_two_numbers(types).then_some(Int64),
            ..of_pairs("regr_count", |slides| {
                fold::<CoMoments>(slides, |it| Ok(it.map_or(0, |it| it.x.count as i64).into()))
            })
        },
    ];
    for name in ["var", "var_samp", "var_sample", "variance"] {
        aggregates.push(of_floats(name, |slides| {
            fold::<Moments>(slides, |it| univariate(it, |it| variance(it, 1.0)))
        }));
    }
    for name in ["var_pop", "var_population"] {
        aggregates.push(of_floats(name, |slides| {
            fold::<Moments>(slides, |it| univariate(it, |it| variance(it, 0.0)))
        }));
    }
    for name in ["stddev", "stddev_samp"] {
        let start: NewAccumulator = |slides| {
            fold::<Moments>(slides, |it| {
                univariate(it, |it| variance(it, 1.0).map(f64::sqrt))
            })
        };
        aggregates.push(of_floats(name, start));
    }
    for name in ["covar", "covar_samp"] {
        aggregates.push(of_pairs(name, |slides| {
            fold::<CoMoments>(slides, |it| bivariate(it, |it| covariance(it, 1.0)))
        }));
    }
    aggregates
}

fn are_two_numbers(types: &[DataType]) -> bool {
    types.len() == 2 && types.iter().all(is_number)
}

fn of_pairs(name: &'static str, start: NewAccumulator) -> Aggregate {
    let returns = |types: &[DataType]| are_two_numbers(types).then_some(Float64);
    Aggregate {
        name,
        takes: "two numbers",
        returns,
        method: Method::Fold(start),
    }
}

fn univariate(rows: Option<Moments>, statistic: fn(Moments) -> Option<f64>) -> Result<ScalarValue> {
    Ok(ScalarValue::Float64(
        rows.map(Moments::checked).transpose()?.and_then(statistic),
    ))
}

fn bivariate(
    rows: Option<CoMoments>,
    statistic: fn(CoMoments) -> Option<f64>,
) -> Result<ScalarValue> {
    Ok(ScalarValue::Float64(
        rows.map(CoMoments::checked)
            .transpose()?
            .and_then(statistic),
    ))
}

/// `correction` is Bessel's correction: 1 for a sample, and 0 for a population.
fn variance(rows: Moments, correction: f64) -> Option<f64> {
    (rows.count > correction).then(|| rows.squares / (rows.count - correction))
}

fn covariance(rows: CoMoments, correction: f64) -> Option<f64> {
    (rows.x.count > correction).then(|| rows.products / (rows.x.count - correction))
}

fn correlation(rows: CoMoments) -> Option<f64> {
    let product = rows.x.squares * rows.y.squares;
    // One square root rounds less than two, but the product may overflow or underflow.
    let root = if product.is_normal() {
        product.sqrt()
    } else {
        rows.x.squares.sqrt() * rows.y.squares.sqrt()
    };
    (rows.x.squares != 0.0 && rows.y.squares != 0.0).then(|| rows.products / root)
}

fn slope(rows: CoMoments) -> Option<f64> {
    (rows.x.squares != 0.0).then(|| rows.products / rows.x.squares)
}

fn intercept(rows: CoMoments) -> Option<f64> {
    Some((rows.y.sum - rows.x.sum * slope(rows)?) / rows.x.count)
}

/// The coefficient of determination. It is 1 for a constant `y`, which a horizontal line fits
/// perfectly.
fn r_squared(rows: CoMoments) -> Option<f64> {
    let slope = slope(rows)?;
    Some(if rows.y.squares == 0.0 {
        1.0
    } else {
        slope * (rows.products / rows.y.squares)
    })
}
