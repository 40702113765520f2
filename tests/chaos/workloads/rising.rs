//! Checks that reads never go back in time, in a history of wide transactions and plain reads.
//!
//! Transaction `n` gives every row the number `n`, and commits only on top of transaction `n - 1`.
//! A plain read of many rows may see several numbers. But once any request has seen a number in any
//! row, a request that begins later must find that number or a higher one in every row.

use serde::Serialize;

use crate::chaos::history::{Event, Outcome, event};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Get,
    BatchGet,
    Scan,
    /// Counts the rows that are below a number.
    Count,
    /// Counts a whole table, which a node answers from memory.
    Total,
    /// A find that reads only the index.
    CoveredFind,
    Find,
    /// A transaction that only reads.
    Txn,
}

/// What an answer tells of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Seen {
    /// Some row had this number or a lower one. `None` if the answer tells of no such bound.
    pub oldest: Option<i64>,
    /// Some row had this number or a higher one.
    pub newest: i64,
}

impl Seen {
    /// What a read saw that returned `numbers` and should have returned `rows` rows. A missing or
    /// repeated row counts as older than any.
    pub fn in_rows(numbers: &[i64], rows: usize) -> Self {
        let oldest = if numbers.len() == rows {
            numbers.iter().min().copied()
        } else {
            Some(-1)
        };
        Self {
            oldest,
            newest: numbers.iter().max().copied().unwrap_or(0),
        }
    }

    /// What a count saw that found `below` of `rows` rows to be below `number`.
    pub fn in_count(below: u64, rows: u64, number: i64) -> Self {
        Self {
            oldest: (below > 0).then_some(number - 1),
            newest: if below < rows { number } else { 0 },
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
pub enum Op {
    /// Transaction `number`. It does not commit if an earlier attempt with the same number has.
    Write {
        number: i64,
        committed: Option<bool>,
    },
    Read {
        kind: Kind,
        table: &'static str,
        seen: Option<Seen>,
    },
}

impl Op {
    fn seen(&self) -> Option<Seen> {
        match *self {
            Self::Write { number, committed } => committed.map(|committed| Seen {
                oldest: committed.then_some(number - 1),
                newest: number,
            }),
            Self::Read { seen, .. } => seen,
        }
    }
}

/// The number that an event wrote, or may have.
fn written_by(event: &Event<Op>) -> Option<i64> {
    match event.op {
        Op::Write { number, committed }
            if event.outcome != Outcome::Fail && committed != Some(false) =>
        {
            Some(number)
        }
        _ => None,
    }
}

/// A running maximum: times in order, each with the highest number up to then.
struct Highest(Vec<(i64, i64)>);

impl Highest {
    fn new(numbers_by_time: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut steps: Vec<_> = numbers_by_time.collect();
        steps.sort_unstable();
        let mut highest = 0;
        for (_, number) in &mut steps {
            highest = i64::max(highest, *number);
            *number = highest;
        }
        Self(steps)
    }

    /// The highest number before `time`, or 0, at which the rows start.
    fn before(&self, time: i64) -> i64 {
        let earlier = self.0.partition_point(|step| step.0 < time);
        self.0[..earlier].last().map_or(0, |step| step.1)
    }
}

pub fn check(events: &[Event<Op>]) -> Vec<String> {
    let known = Highest::new(
        events
            .iter()
            .filter_map(|it| Some((it.end, it.op.seen()?.newest))),
    );
    let sent = Highest::new(
        events
            .iter()
            .filter_map(|it| Some((it.start, written_by(it)?))),
    );
    let mut problems = Vec::new();
    for event in events {
        let Some(seen) = event.op.seen() else {
            continue;
        };
        let floor = known.before(event.start);
        if seen.oldest.is_some_and(|oldest| oldest < floor) {
            problems.push(format!("{floor} was seen before this began: {event:?}"));
        }
        if seen.newest > sent.before(event.end + 1) {
            problems.push(format!(
                "no transaction that may have committed wrote that number: {event:?}"
            ));
        }
        if matches!(
            event.op,
            Op::Read {
                kind: Kind::Txn,
                ..
            }
        ) && seen.oldest != Some(seen.newest)
        {
            problems.push(format!("a transaction saw half of another: {event:?}"));
        }
    }
    problems
}

#[test]
fn a_read_may_lag_only_behind_what_had_not_been_seen_when_it_began() {
    let write = |end, outcome, committed| {
        event(
            0,
            end,
            outcome,
            Op::Write {
                number: 1,
                committed,
            },
        )
    };
    let slow = || write(100, Outcome::Ok, Some(true));
    let acknowledged = || write(1, Outcome::Ok, Some(true));
    let unknown = || write(1, Outcome::Unknown, None);
    let again = |committed| {
        event(
            5,
            6,
            Outcome::Ok,
            Op::Write {
                number: 1,
                committed: Some(committed),
            },
        )
    };
    let saw = |start, kind, seen| {
        event(
            start,
            start + 1,
            Outcome::Ok,
            Op::Read {
                kind,
                table: "t",
                seen: Some(seen),
            },
        )
    };
    let get = |start, number| saw(start, Kind::Get, Seen::in_rows(&[number], 1));
    let pair = |start, kind, numbers: &[i64]| saw(start, kind, Seen::in_rows(numbers, 2));
    let count = |start, below| saw(start, Kind::Count, Seen::in_count(below, 2, 1));
    for (name, events, is_sound) in [
        ("old, then new", vec![slow(), get(2, 0), get(4, 1)], true),
        ("new, then old", vec![slow(), get(2, 1), get(4, 0)], false),
        (
            "new and old at once",
            vec![slow(), get(2, 1), get(3, 0)],
            true,
        ),
        (
            "old after the answer",
            vec![acknowledged(), get(2, 0)],
            false,
        ),
        (
            "half in a scan",
            vec![slow(), pair(2, Kind::Scan, &[1, 0])],
            true,
        ),
        (
            "half in a scan, twice",
            vec![
                slow(),
                pair(2, Kind::Scan, &[1, 0]),
                pair(4, Kind::Scan, &[1, 0]),
            ],
            false,
        ),
        (
            "half in a transaction",
            vec![slow(), pair(2, Kind::Txn, &[1, 0])],
            false,
        ),
        (
            "all in a transaction",
            vec![slow(), pair(2, Kind::Txn, &[1, 1])],
            true,
        ),
        ("a missing row", vec![pair(2, Kind::Scan, &[0])], false),
        (
            "counts that fall",
            vec![slow(), count(2, 2), count(4, 1), count(6, 0)],
            true,
        ),
        (
            "a count that lags",
            vec![slow(), get(2, 1), count(4, 1)],
            false,
        ),
        (
            "a get that lags a count",
            vec![slow(), count(2, 1), get(4, 0)],
            false,
        ),
        (
            "unknown, and seen late",
            vec![unknown(), get(2, 0), get(4, 1)],
            true,
        ),
        (
            "not applied, yet seen",
            vec![write(1, Outcome::Fail, None), get(2, 1)],
            false,
        ),
        (
            "unknown, and found to be there",
            vec![unknown(), again(false)],
            true,
        ),
        (
            "found to be there, and never sent",
            vec![again(false)],
            false,
        ),
        (
            "seen, and committed again",
            vec![unknown(), get(2, 1), again(true)],
            false,
        ),
    ] {
        assert_eq!(check(&events).is_empty(), is_sound, "{name}");
    }
}
