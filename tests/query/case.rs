//! Queries with known answers, checked so that one run of a test shows every mismatch.

use std::fmt::Display;

use withy_client::{Client, QueryStats, Reason, Result, Strategy};

use super::answer::{Answer, Query, ask};

pub const STRATEGIES: [Strategy; 5] = [
    Strategy::Auto,
    Strategy::Colocated,
    Strategy::Repartition,
    Strategy::Broadcast,
    Strategy::Lookup,
];

/// How many lines a mismatch shows of each side.
const SHOWN_LINES: usize = 3;

type Measure = fn(&QueryStats) -> u64;

/// A query, its answer, and what each strategy may make of it.
pub struct Case {
    query: Query,
    expected: Vec<String>,
    is_ordered: bool,
    refused: Vec<Strategy>,
    /// These may be refused, and must otherwise be right.
    optional: Vec<Strategy>,
    bounds: Vec<Bound>,
}

struct Bound {
    /// `None` stands for every strategy.
    strategy: Option<Strategy>,
    name: &'static str,
    measure: Measure,
    most: u64,
}

/// What went wrong so far. It fails the test when it is dropped with any.
#[derive(Default)]
pub struct Mismatches {
    /// It heads each mismatch from now on.
    pub setting: String,
    found: Vec<String>,
}

impl Case {
    /// The `expected` lines may come in any order.
    pub fn new(
        query: impl Into<Query>,
        expected: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            query: query.into(),
            expected: expected.into_iter().map(Into::into).collect(),
            is_ordered: false,
            refused: Vec::new(),
            optional: Vec::new(),
            bounds: Vec::new(),
        }
    }

    pub fn ordered(self) -> Self {
        Self {
            is_ordered: true,
            ..self
        }
    }

    pub fn refusing(mut self, strategies: &[Strategy]) -> Self {
        self.refused.extend(strategies);
        self
    }

    pub fn perhaps_refusing(mut self, strategies: &[Strategy]) -> Self {
        self.optional.extend(strategies);
        self
    }

    /// The most `rows_shuffled` under these strategies. A colocated join is always held to 0.
    pub fn shuffling(mut self, most: u64, strategies: &[Strategy]) -> Self {
        for &strategy in strategies {
            self = self.bounded(
                Some(strategy),
                "rows_shuffled",
                |stats| stats.rows_shuffled,
                most,
            );
        }
        self
    }

    pub fn reading(self, most: u64) -> Self {
        self.bounded(None, "rows_read", |stats| stats.rows_read, most)
    }

    pub fn transferring(self, most: u64) -> Self {
        self.bounded(
            None,
            "rows_transferred",
            |stats| stats.rows_transferred,
            most,
        )
    }

    pub fn contacting(self, most: u64) -> Self {
        self.bounded(
            None,
            "nodes_contacted",
            |stats| u64::from(stats.nodes_contacted),
            most,
        )
    }

    fn bounded(
        mut self,
        strategy: Option<Strategy>,
        name: &'static str,
        measure: Measure,
        most: u64,
    ) -> Self {
        self.bounds.push(Bound {
            strategy,
            name,
            measure,
            most,
        });
        self
    }

    fn judge(&self, strategy: Strategy, outcome: Result<Answer>) -> Vec<String> {
        let must_refuse = self.refused.contains(&strategy);
        let may_refuse = must_refuse || self.optional.contains(&strategy);
        let Answer { lines, stats, .. } = match outcome {
            Err(error) if may_refuse && error.reason == Reason::InvalidArgument => {
                return Vec::new();
            }
            Err(error) => return vec![format!("{}: {error}", error.reason.name())],
            Ok(answer) => answer,
        };
        let mut faults: Vec<String> = self.difference(lines).into_iter().collect();
        if must_refuse {
            faults.push(format!("it was not refused: {stats:?}"));
        }
        if strategy == Strategy::Colocated && stats.rows_shuffled > 0 {
            faults.push(format!("a colocated join moved rows: {stats:?}"));
        }
        for Bound {
            strategy: under,
            name,
            measure,
            most,
        } in &self.bounds
        {
            if under.is_none_or(|under| under == strategy) && measure(&stats) > *most {
                faults.push(format!("{name} is over {most}: {stats:?}"));
            }
        }
        faults
    }

    fn difference(&self, mut found: Vec<String>) -> Option<String> {
        let mut expected = self.expected.clone();
        if !self.is_ordered {
            found.sort_unstable();
            expected.sort_unstable();
        }
        if found == expected {
            return None;
        }
        let same = found
            .iter()
            .zip(&expected)
            .take_while(|(found, expected)| found == expected)
            .count();
        let show = |lines: &[String]| {
            format!(
                "{} rows, from row {same}: {:?}",
                lines.len(),
                &lines[same..lines.len().min(same + SHOWN_LINES)]
            )
        };
        Some(format!(
            "expected {}\n   found {}",
            show(&expected),
            show(&found)
        ))
    }
}

impl Mismatches {
    pub async fn check(&mut self, client: &Client, case: &Case, strategies: &[Strategy]) {
        for &strategy in strategies {
            let outcome = ask(client, case.query.under(strategy)).await;
            for fault in case.judge(strategy, outcome) {
                self.add(format!(
                    "{strategy:?}: {:.1500}\n   {fault}",
                    format!("{:?}", case.query)
                ));
            }
        }
    }

    pub fn expect(&mut self, holds: bool, fault: impl Display) {
        if !holds {
            self.add(fault);
        }
    }

    pub fn add(&mut self, fault: impl Display) {
        self.found.push(format!("-- {} {fault}", self.setting));
    }
}

impl Drop for Mismatches {
    fn drop(&mut self) {
        let report = format!(
            "{} mismatches:\n{}",
            self.found.len(),
            self.found.join("\n")
        );
        if std::thread::panicking() {
            eprintln!("{report}");
        } else {
            assert!(self.found.is_empty(), "{report}");
        }
    }
}
