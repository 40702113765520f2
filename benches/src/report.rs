//! Counting operations and their latencies in HDR histograms, and the report of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;
use withy_model::{Error, Reason};

use crate::Operation;

/// The throughput and latency of the operations that succeeded after the warm-up. Times have three
/// significant digits.
#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    /// An operation's name, or `all`.
    pub operation: &'static str,
    pub count: u64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

/// What a run measured.
#[derive(Clone, Debug)]
pub struct Report {
    /// From the end of the warm-up to the last answer.
    pub elapsed: Duration,
    pub all: Measure,
    pub operations: Vec<Measure>,
    /// Conditional writes that lost a race and were tried again.
    pub conflicts: u64,
    /// Operations that failed or gave a wrong answer, in the warm-up too.
    pub errors: u64,
    /// One of those errors: a wrong answer, if there was any.
    pub error: Option<Error>,
}

/// The latencies and errors of one client, or of several merged.
#[derive(Default)]
pub(crate) struct Tally {
    micros: BTreeMap<Operation, Histogram<u64>>,
    pub conflicts: u64,
    errors: u64,
    error: Option<Error>,
}

/// An empty histogram, which grows to hold any value.
fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are within the range of a histogram")
}

impl Tally {
    pub fn succeed(&mut self, operation: Operation, took: Duration) {
        *self.micros.entry(operation).or_insert_with(histogram) += took.as_micros() as u64;
    }

    pub fn fail(&mut self, error: Error) {
        self.errors += 1;
        self.keep(error);
    }

    /// Keeps the first error, unless a wrong answer comes, which has the reason `Internal`.
    fn keep(&mut self, error: Error) {
        if self.error.is_none() || error.reason == Reason::Internal {
            self.error = Some(error);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (operation, micros) in other.micros {
            *self.micros.entry(operation).or_insert_with(histogram) += micros;
        }
        self.conflicts += other.conflicts;
        self.errors += other.errors;
        if let Some(error) = other.error {
            self.keep(error);
        }
    }

    pub fn into_report(self, elapsed: Duration) -> Report {
        let mut all = histogram();
        for micros in self.micros.values() {
            all += micros;
        }
        let operations = self
            .micros
            .iter()
            .map(|(it, micros)| Measure::new(it.name(), micros, elapsed))
            .collect();
        let all = Measure::new("all", &all, elapsed);
        Report {
            elapsed,
            all,
            operations,
            conflicts: self.conflicts,
            errors: self.errors,
            error: self.error,
        }
    }
}

impl Measure {
    fn new(operation: &'static str, micros: &Histogram<u64>, elapsed: Duration) -> Self {
        let ms = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        Self {
            operation,
            count: micros.len(),
            per_second: (micros.len() as f64 / elapsed.as_secs_f64() * 10.0).round() / 10.0,
            p50_ms: ms(0.5),
            p95_ms: ms(0.95),
            p99_ms: ms(0.99),
            p999_ms: ms(0.999),
            max_ms: ms(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_cover_every_client_and_operation() {
        let mut tallies = [Tally::default(), Tally::default()];
        for micros in 1..=1_000 {
            let operation = if micros <= 400 {
                Operation::Get
            } else {
                Operation::Put
            };
            tallies[micros % 2].succeed(operation, Duration::from_micros(micros as u64));
        }
        let [mut total, other] = tallies;
        total.merge(other);
        let Report {
            all, operations, ..
        } = total.into_report(Duration::from_secs(2));
        assert_eq!(all.count, 1_000);
        assert_eq!(all.per_second, 500.0);
        assert_eq!(
            [all.p50_ms, all.p95_ms, all.p99_ms, all.p999_ms, all.max_ms],
            [0.5, 0.95, 0.99, 0.999, 1.0]
        );
        let parts: Vec<_> = operations
            .iter()
            .map(|it| (it.operation, it.count, it.max_ms))
            .collect();
        assert_eq!(parts, [("get", 400, 0.4), ("put", 600, 1.0)]);
    }
}
