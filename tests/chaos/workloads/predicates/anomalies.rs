//! Tests of the checker: each anomaly is found, and the sound history nearest to it passes.

use super::checker::{Kind, Step, Transaction, check};
use super::statement::{Answer, Column, OnConflict, Parcel, Predicate, Statement};
use crate::chaos::history::{Event, Outcome, event};

const RED: i64 = 0;
const BLUE: i64 = 1;

fn parcel(id: i64, color: i64) -> Parcel {
    Parcel {
        id,
        color,
        shape: 0,
        weight: 0,
        stamp: 0,
    }
}

fn step(statement: Statement, answer: Answer) -> Step {
    Step {
        statement,
        answer: Some(answer),
    }
}

/// A read of one color that finds the rows `ids`.
fn select(color: i64, ids: &[i64]) -> Step {
    let rows = ids.iter().map(|&id| parcel(id, color)).collect();
    let predicate = Predicate::equal(Column::Color, color);
    step(Statement::Select(predicate), Answer::Rows(rows))
}

fn insert(id: i64, color: i64) -> Step {
    let statement = Statement::Insert(parcel(id, color), OnConflict::Fail);
    step(statement, Answer::Written(1))
}

fn repaint(from: i64, to: i64, written: u64) -> Step {
    let statement = Statement::Update {
        rows: Predicate::equal(Column::Color, from),
        column: Column::Color,
        value: to,
        added: 0,
    };
    step(statement, Answer::Written(written))
}

fn delete(id: i64) -> Step {
    let statement = Statement::Delete(Predicate::equal(Column::Id, id));
    step(statement, Answer::Written(1))
}

/// Transactions overlap only if they have the same `time`.
fn ended(time: i64, outcome: Outcome, steps: &[Step]) -> Event<Transaction> {
    let transaction = Transaction {
        kind: Kind::Interactive,
        slice: 0,
        steps: steps.to_vec(),
    };
    event(10 * time, 10 * time + 5, outcome, transaction)
}

fn committed(time: i64, steps: &[Step]) -> Event<Transaction> {
    ended(time, Outcome::Ok, steps)
}

fn passes(events: &[Event<Transaction>]) -> bool {
    check(events, |what| panic!("{what}")).is_empty()
}

#[test]
fn two_inserts_into_each_others_empty_predicate_are_found() {
    let history = |seen: &[i64]| {
        [
            committed(0, &[select(RED, &[]), insert(1, BLUE)]),
            committed(0, &[select(BLUE, seen), insert(2, RED)]),
        ]
    };
    assert!(passes(&history(&[1])));
    assert!(!passes(&history(&[])));
}

#[test]
fn a_phantom_in_a_range_of_keys_is_found() {
    let history = |second_id| {
        let range = Predicate {
            column: Column::Id,
            low: 1,
            high: 3,
        };
        let empty = step(Statement::Select(range), Answer::Rows(Vec::new()));
        [1, second_id].map(|id| committed(0, &[empty.clone(), insert(id, RED)]))
    };
    assert!(passes(&history(4)));
    assert!(!passes(&history(3)));
}

#[test]
fn write_skew_by_deletes_is_found() {
    let history = |seen: &[i64]| {
        [
            committed(0, &[insert(1, RED), insert(2, RED)]),
            committed(1, &[select(RED, &[1, 2]), delete(1)]),
            committed(1, &[select(RED, seen), delete(2)]),
        ]
    };
    assert!(passes(&history(&[2])));
    assert!(!passes(&history(&[1, 2])));
}

#[test]
fn two_updates_that_swap_their_rows_are_found() {
    let history = |written| {
        [
            committed(0, &[insert(1, RED), insert(2, BLUE)]),
            committed(1, &[repaint(RED, BLUE, 1)]),
            committed(1, &[repaint(BLUE, RED, written)]),
        ]
    };
    assert!(passes(&history(2)));
    assert!(!passes(&history(1)));
}

#[test]
fn a_read_must_see_what_ended_before_it_and_its_own_writes() {
    let unseen_at = |time| {
        [
            committed(0, &[insert(1, RED)]),
            committed(time, &[select(RED, &[])]),
        ]
    };
    assert!(passes(&unseen_at(0)));
    assert!(!passes(&unseen_at(1)));

    let own = |seen: &[i64]| [committed(0, &[insert(1, RED), select(RED, seen)])];
    assert!(passes(&own(&[1])));
    assert!(!passes(&own(&[])));
}

#[test]
fn a_key_is_inserted_once() {
    let both = [RED, BLUE].map(|color| committed(0, &[insert(1, color)]));
    assert!(!passes(&both));
}

#[test]
fn what_failed_or_was_aborted_never_shows() {
    let failed = ended(0, Outcome::Fail, &[insert(1, RED)]);
    let mut aborted = committed(0, &[insert(1, RED)]);
    aborted.op.kind = Kind::Aborted;
    for first in [failed, aborted] {
        assert!(passes(&[first.clone(), committed(1, &[select(RED, &[])])]));
        assert!(!passes(&[first, committed(1, &[select(RED, &[1])])]));
    }
}

#[test]
fn an_unknown_outcome_shows_whole_at_any_later_time_or_never() {
    let seen = |first: &[i64], second: &[i64]| {
        passes(&[
            ended(0, Outcome::Unknown, &[insert(1, RED), insert(2, RED)]),
            committed(1, &[select(RED, first)]),
            committed(2, &[select(RED, second)]),
        ])
    };
    assert!(seen(&[], &[]));
    assert!(seen(&[], &[1, 2]));
    assert!(seen(&[1, 2], &[1, 2]));
    assert!(!seen(&[1], &[1, 2]));
    assert!(!seen(&[1, 2], &[]));
}

#[test]
fn an_unknown_outcome_shows_only_if_its_reads_held() {
    let history = |seen: &[i64]| {
        [
            ended(0, Outcome::Unknown, &[select(RED, &[]), insert(1, BLUE)]),
            committed(0, &[select(BLUE, &[]), insert(2, RED)]),
            committed(1, &[select(BLUE, seen)]),
        ]
    };
    assert!(passes(&history(&[])));
    assert!(!passes(&history(&[1])));
}

#[test]
fn an_addition_counts_once_or_if_unknown_at_most_once() {
    let possible = |outcome| {
        let row = Predicate::equal(Column::Id, 1);
        let statement = Statement::Update {
            rows: row,
            column: Column::Color,
            value: RED,
            added: 1,
        };
        let is_possible = |&stamp: &i64| {
            let add = Step {
                statement,
                answer: None,
            };
            let found = Parcel {
                stamp,
                ..parcel(1, RED)
            };
            let read = step(Statement::Select(row), Answer::Rows(vec![found]));
            passes(&[
                committed(0, &[insert(1, RED)]),
                ended(1, outcome, &[add]),
                committed(2, &[read]),
            ])
        };
        (0..3).filter(is_possible).collect::<Vec<_>>()
    };
    assert_eq!(possible(Outcome::Ok), [1]);
    assert_eq!(possible(Outcome::Unknown), [0, 1]);
}
