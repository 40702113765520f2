//! The history of a round: each operation with its start, its end and its outcome as the client saw
//! it. Every operation is also a line of `history.jsonl`, written as it ends.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use withy_client::{Error, Reason};

use super::round::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// It surely had no effect, and saw nothing.
    Fail,
    /// It may take effect at any time after its start, or never.
    Unknown,
}

/// One operation of one client. Times are microseconds since the round began, on one clock.
#[derive(Clone, Debug, Serialize)]
pub struct Event<T> {
    pub process: usize,
    pub start: i64,
    pub end: i64,
    pub outcome: Outcome,
    #[serde(flatten)]
    pub op: T,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub check: &'static str,
    pub what: String,
}

pub struct History {
    began: Instant,
    file: File,
    /// The end of the full-speed phase, in which there is no fault and the workers do not pause.
    full_speed_until: Cell<i64>,
    /// When the final reads began. From then on every error is a violation.
    final_reads_since: Cell<i64>,
    /// Whether every error before the final reads is a violation too.
    pub forbids_errors: Cell<bool>,
    has_wrong_clock: Cell<bool>,
    clocks_agree_until: Cell<i64>,
    pub tally: RefCell<Tally>,
    pub violations: RefCell<Vec<Violation>>,
}

/// The events of one workload.
pub struct Log<T> {
    name: &'static str,
    history: Rc<History>,
    pub events: RefCell<Vec<Event<T>>>,
}

/// Whether faults, or a change of a table's shape, can explain the error.
pub fn is_explained_by_faults(error: &Error) -> bool {
    use Reason::*;
    matches!(
        error.reason,
        NoMajority
            | Unreachable
            | OutcomeUnknown
            | Contended
            | SnapshotExpired
            | QueryInterrupted
            | StaleRoute
            | Overloaded
            | DiskFull
            | TableChanged
    )
}

impl History {
    pub fn new(folder: &Path) -> Rc<Self> {
        let file = File::create(folder.join("history.jsonl")).unwrap();
        Rc::new(Self {
            began: Instant::now(),
            file,
            full_speed_until: Cell::new(0),
            final_reads_since: Cell::new(i64::MAX),
            forbids_errors: Cell::new(false),
            has_wrong_clock: Cell::new(false),
            clocks_agree_until: Cell::new(i64::MAX),
            tally: RefCell::default(),
            violations: RefCell::default(),
        })
    }

    pub fn run_at_full_speed_for(&self, time: Duration) {
        self.full_speed_until
            .set(self.now() + time.as_micros() as i64);
    }

    pub fn is_at_full_speed(&self) -> bool {
        self.now() < self.full_speed_until.get()
    }

    /// Whether a request may end in `error` before the final reads.
    pub fn tolerates(&self, error: &Error) -> bool {
        is_explained_by_faults(error) && !self.forbids_errors.get()
    }

    /// Whether `moment` lies between the full-speed phase and the final reads.
    fn is_amid_faults(&self, moment: i64) -> bool {
        (self.full_speed_until.get()..self.final_reads_since.get()).contains(&moment)
    }

    pub fn begin_final_reads(&self) {
        self.final_reads_since.set(self.now());
    }

    /// Notes that a clock of a cluster of so many `nodes` is about to be set wrong. `was_wrong` says
    /// whether that clock is wrong already.
    pub fn note_wrong_clock(&self, was_wrong: bool, nodes: usize) {
        let is_second = self.has_wrong_clock.replace(true) && !was_wrong;
        if is_second || nodes == 1 {
            let until = self.clocks_agree_until.get().min(self.now());
            self.clocks_agree_until.set(until);
        }
    }

    /// Whether any clock has been set wrong, even if its node is gone by now.
    pub fn has_wrong_clock(&self) -> bool {
        self.has_wrong_clock.get()
    }

    /// Until this moment at most one clock was ever wrong, and other nodes could outvote it. One
    /// whose node was wiped or removed still counts, since its peers keep their last reading.
    pub fn clocks_agree_until(&self) -> i64 {
        self.clocks_agree_until.get()
    }

    pub fn now(&self) -> i64 {
        self.began.elapsed().as_micros() as i64
    }

    fn write(&self, line: serde_json::Value, counted_as: String) {
        (&self.file)
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
        *self.tally.borrow_mut().entry(counted_as).or_default() += 1;
    }

    /// Records a fault or an action of the operator.
    pub fn note(&self, actor: &str, kind: &str, detail: &str) {
        self.write(
            json!({actor: kind, "start": self.now(), "detail": detail}),
            format!("{actor} {kind}"),
        );
    }

    /// Records a violation. All go to the file, and the first three of each check are returned from
    /// the round.
    pub fn violated(&self, check: &'static str, what: String) {
        self.write(
            json!({"violation": check, "start": self.now(), "detail": what}),
            "violations".to_owned(),
        );
        let mut violations = self.violations.borrow_mut();
        if violations.iter().filter(|it| it.check == check).count() < 3 {
            println!("{check}: {what:.1500}");
            violations.push(Violation {
                check,
                what: format!("{what:.1500}"),
            });
        }
    }
}

impl<T: Serialize> Log<T> {
    pub fn new(name: &'static str, history: &Rc<History>) -> Self {
        Self {
            name,
            history: history.clone(),
            events: RefCell::default(),
        }
    }

    /// Runs `request`, and records the operation that `describe` makes of its answer, which is
    /// `None` after an error.
    pub async fn record<A>(
        &self,
        process: usize,
        request: impl Future<Output = Result<A, Error>>,
        describe: impl FnOnce(Option<&A>) -> T,
    ) -> Option<A> {
        let start = self.history.now();
        let result = request.await;
        let outcome = match &result {
            Ok(_) => Outcome::Ok,
            Err(error)
                if !self.history.tolerates(error)
                    || start >= self.history.final_reads_since.get() =>
            {
                self.history.violated(
                    "errors",
                    format!("{}: no fault explains {error:?}", self.name),
                );
                Outcome::Unknown
            }
            Err(error) if error.reason == Reason::OutcomeUnknown => Outcome::Unknown,
            Err(_) => Outcome::Fail,
        };
        let event = Event {
            process,
            start,
            end: self.history.now(),
            outcome,
            op: describe(result.as_ref().ok()),
        };
        let mut line = json!(event);
        line["workload"] = self.name.into();
        line["error"] = result
            .as_ref()
            .err()
            .map(|error| format!("{}: {error}", error.reason.name()))
            .into();
        let kind = line["f"]
            .as_str()
            .map_or(self.name.to_owned(), |kind| format!("{} {kind}", self.name));
        let moment = if self.history.is_amid_faults(start) {
            ""
        } else {
            ", with no fault"
        };
        self.history
            .write(line, format!("{kind} {outcome:?}{moment}").to_lowercase());
        self.events.borrow_mut().push(event);
        result.ok()
    }

    /// Reports that a checker gave up. That fails the round too, but does not count as finding a
    /// planted bug.
    pub fn undecided(&self, what: String) {
        self.history
            .violated("undecided", format!("{}: {what}", self.name));
    }

    /// Reports what `check` finds in the events. It is also a violation if no request succeeded
    /// during the faults, since the workload has then tested nothing.
    pub fn check(&self, check: impl FnOnce(&[Event<T>]) -> Vec<String>) {
        let events = self.events.borrow();
        if !events
            .iter()
            .any(|event| event.outcome == Outcome::Ok && self.history.is_amid_faults(event.start))
        {
            self.history
                .violated("progress", format!("{} got no answer", self.name));
        }
        check(&events)
            .into_iter()
            .for_each(|what| self.history.violated(self.name, what));
    }
}

/// Makes an event, for the unit tests of the checkers.
pub fn event<T>(start: i64, end: i64, outcome: Outcome, op: T) -> Event<T> {
    Event {
        process: 0,
        start,
        end,
        outcome,
        op,
    }
}
