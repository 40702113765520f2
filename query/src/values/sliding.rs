//! Sums of floats over a window that slides.
//!
//! DataFusion subtracts each row that leaves, which cannot undo a NaN, an infinity, or the digits that a large number
//! swallowed. Here the window is a queue made of two stacks, so a result is made only of the rows that are in it.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Measure {
    Sum,
    Mean,
    SampleVariance,
    Variance,
    SampleDeviation,
    Deviation,
}

const PREFIX: &str = "sliding_";

/// After the prefix, each has the name of the function that it replaces.
const MEASURES: [(&str, Measure); 6] = [
    ("sliding_sum", Measure::Sum),
    ("sliding_avg", Measure::Mean),
    ("sliding_var", Measure::SampleVariance),
    ("sliding_var_pop", Measure::Variance),
    ("sliding_stddev", Measure::SampleDeviation),
    ("sliding_stddev_pop", Measure::Deviation),
];

/// Every node registers these.
pub(crate) fn aggregates() -> [AggregateUDF; 6] {
    MEASURES.map(aggregate)
}

pub(super) fn instead_of(name: &str) -> Option<AggregateUDF> {
    MEASURES.into_iter().find(|(own, _)| own.strip_prefix(PREFIX) == Some(name)).map(aggregate)
}

fn aggregate((name, measure): (&'static str, Measure)) -> AggregateUDF {
    let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
    AggregateUDF::new_from_impl(Sliding { name, measure, signature })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding {
    name: &'static str,
    measure: Measure,
    signature: Signature,
}

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let measure = self.measure;
        Ok(Box::new(Frame { measure, older: Vec::new(), newer: Vec::new(), newer_summary: Summary::default() }))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Summary {
    count: usize,
    sum: f64,
    /// The sum of each value's squared distance from the mean.
    squares: f64,
}

impl Summary {
    fn of(value: f64) -> Self {
        Self { count: 1, sum: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    fn mean(self) -> f64 {
        self.sum / self.count as f64
    }

    fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let count = self.count + other.count;
        let weight = self.count as f64 * other.count as f64 / count as f64;
        let squares = self.squares + other.squares + (self.mean() - other.mean()).powi(2) * weight;
        Self { count, sum: self.sum + other.sum, squares }
    }

    fn measure(self, measure: Measure) -> Option<f64> {
        let variance = self.squares / self.count as f64;
        let sample_variance = (self.count > 1).then(|| self.squares / (self.count - 1) as f64);
        match measure {
            _ if self.count == 0 => None,
            Measure::Sum => Some(self.sum),
            Measure::Mean => Some(self.mean()),
            Measure::SampleVariance => sample_variance,
            Measure::Variance => Some(variance),
            Measure::SampleDeviation => sample_variance.map(f64::sqrt),
            Measure::Deviation => Some(variance.sqrt()),
        }
    }
}

/// The values in a window that are not NULL.
#[derive(Debug)]
struct Frame {
    measure: Measure,
    /// The oldest value comes last. Each entry sums up its own value and those of all entries before it.
    older: Vec<Summary>,
    newer: Vec<f64>,
    newer_summary: Summary,
}

impl Frame {
    fn drop_oldest(&mut self) {
        if self.older.is_empty() {
            let mut summary = Summary::default();
            for value in self.newer.drain(..).rev() {
                summary = Summary::of(value).merge(summary);
                self.older.push(summary);
            }
            self.newer_summary = Summary::default();
        }
        self.older.pop();
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_summary = self.newer_summary.merge(Summary::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.drop_oldest();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let summary = self.older.last().copied().unwrap_or_default().merge(self.newer_summary);
        Ok(ScalarValue::Float64(summary.measure(self.measure)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.older.capacity() * size_of::<Summary>() + self.newer.capacity() * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        exec_err!("a sliding aggregate needs OVER")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        exec_err!("a sliding aggregate needs OVER")
    }
}
