//! Checks that a history of transactions with predicate reads is strictly serializable.
//!
//! Strict serializability is linearizability of the whole table, with a transaction as one
//! operation. So Porcupine looks for an order that agrees with real time, and in which every
//! statement gives the answer that its client got. Unlike a graph of dependencies, that needs no
//! order of versions, which blind writes and the rows that a predicate left out do not reveal.
//!
//! The search is exponential in the number of transactions that overlap. Slices share no row, so
//! each is checked alone.

use std::collections::BTreeMap;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use serde::Serialize;

use super::statement::{Answer, Parcels, Statement};
use crate::chaos::history::{Event, Outcome};

const SEARCH_TIME: Duration = Duration::from_secs(120);

/// How a transaction was sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// SQL from BEGIN to COMMIT.
    Interactive,
    /// The same over PostgreSQL's protocol.
    OverPostgres,
    /// The statements before one Sync of that protocol.
    Pipeline,
    /// One SQL statement.
    Statement,
    Put,
    OneRequest,
    /// It was rolled back, was refused, or never came to its COMMIT.
    Aborted,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub statement: Statement,
    /// `None` if the client did not learn it.
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Transaction {
    #[serde(rename = "f")]
    pub kind: Kind,
    pub slice: i64,
    pub steps: Vec<Step>,
}

impl Transaction {
    pub fn writes(&self) -> bool {
        self.steps.iter().any(|it| !it.statement.returns_rows())
    }

    /// The rows that it leaves, if it can run on `before` with the answers that its client got.
    fn replay(&self, before: &Parcels) -> Option<Parcels> {
        let mut parcels = before.clone();
        for step in &self.steps {
            let answer = step.statement.apply(&mut parcels)?;
            if step.answer.as_ref().is_some_and(|seen| *seen != answer) {
                return None;
            }
        }
        Some(parcels)
    }
}

/// A slice of the table, which starts empty.
#[derive(Clone)]
struct Slice;

impl Model for Slice {
    type State = Parcels;
    type Op = Event<Transaction>;
    type Metadata = ();

    fn init() -> Parcels {
        Parcels::new()
    }

    /// A transaction whose outcome is unknown has no effect where its answers do not hold.
    fn step(before: &Parcels, event: &Event<Transaction>) -> (bool, Parcels) {
        match event.op.replay(before) {
            Some(after) => (true, after),
            None => (event.outcome == Outcome::Unknown, before.clone()),
        }
    }
}

/// A transaction whose outcome is unknown is modelled as never returning, so it may take effect
/// after everything else.
pub fn check(events: &[Event<Transaction>], undecided: impl Fn(String)) -> Vec<String> {
    let mut slices = BTreeMap::<i64, Vec<Operation<Slice>>>::new();
    for event in events.iter().filter(|it| it.op.kind != Kind::Aborted) {
        let return_time = match event.outcome {
            Outcome::Ok => event.end,
            Outcome::Unknown if event.op.writes() => i64::MAX,
            Outcome::Unknown | Outcome::Fail => continue,
        };
        slices.entry(event.op.slice).or_default().push(Operation {
            client_id: None,
            call_time: event.start,
            return_time,
            op: event.clone(),
            metadata: None,
        });
    }
    let mut problems = Vec::new();
    for (slice, operations) in slices {
        match check_operations_timeout(&operations, SEARCH_TIME) {
            CheckResult::Ok => {}
            CheckResult::Illegal => problems.push(format!(
                "the transactions of slice {slice} are not strictly serializable"
            )),
            CheckResult::Unknown => undecided(format!("the checker gave up on slice {slice}")),
        }
    }
    problems
}
