//! Random writes and transactions give the rows, the counts and the kinds of error that a real
//! PostgreSQL gives, and leave the same tables.
//!
//! `WITHY_QUERIES` is how many statements each test runs. `WITHY_ROUND`, with `WITHY_SEED`, repeats
//! one round of a run. A round ends at its first difference, which is shrunk to a short script.

mod forms;
mod outcome;
mod shrinking;
mod statements;
mod steps;
mod tables;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use self::shrinking::shrink;
use self::steps::Step;
use self::tables::Table;
use self::trial::Trial;
use super::dice::Dice;
use super::postgres::Postgres;
use super::{ROUNDS_AT_ONCE, rounds};
use crate::harness::{Cluster, Setup};
use crate::query::layouts::{one_copy, spread};

/// A round has tables of its own.
const ROUND_STATEMENTS: usize = 100;
/// How many differences are shrunk and shown. The others are only counted.
const MOST_SHOWN: usize = 5;

#[derive(Default)]
struct Tally {
    /// The statements on which both agreed, by what came of them.
    agreed: BTreeMap<&'static str, usize>,
    differences: usize,
}

async fn round(
    cluster: &Cluster,
    postgres: &Postgres,
    tally: &RefCell<Tally>,
    number: usize,
    seed: u64,
) {
    let mut dice = Dice::seeded(seed);
    // The layouts come in turn, so that a short run has them all.
    let tables = [
        Table::random(&mut dice, format!("w{number}a"), 2 * number),
        Table::random(&mut dice, format!("w{number}b"), 2 * number + 1),
    ];
    let mut trial = Trial::new(cluster.client().await, postgres.session(), tables);
    trial.reset().await;
    let mut script = Vec::new();
    for place in 1..=ROUND_STATEMENTS {
        let dice = Dice::seeded(seed.wrapping_add(place as u64));
        let step = Step::random(dice, &trial.tables, place, trial.state);
        let played = trial.play(&step.text).await;
        script.push(step);
        match played {
            Ok(label) => *tally.borrow_mut().agreed.entry(label).or_default() += 1,
            Err(difference) => {
                tally.borrow_mut().differences += 1;
                if tally.borrow().differences <= MOST_SHOWN {
                    let shrunk = shrink(&mut trial, script, difference).await;
                    println!("-- A difference in round {number}\n{shrunk}\n");
                }
                trial.remove_tables().await;
                return;
            }
        }
    }
    if let Err(difference) = trial.finish().await {
        tally.borrow_mut().differences += 1;
        let shrunk = shrink(&mut trial, script, difference).await;
        println!("-- A difference at the end of round {number}\n{shrunk}\n");
    }
    trial.remove_tables().await;
}

async fn compare_with_postgres(cluster: Cluster) {
    let postgres = Postgres::start().await;
    let tally = RefCell::new(Tally::default());
    let play = |(number, seed)| Box::pin(round(&cluster, &postgres, &tally, number, seed));
    stream::iter(rounds(&cluster, ROUND_STATEMENTS))
        .for_each_concurrent(ROUNDS_AT_ONCE, play)
        .await;

    let tally = tally.into_inner();
    println!("{:?}", tally.agreed);
    assert_eq!(tally.differences, 0, "rounds ended in a difference");
    let all: usize = tally.agreed.values().sum();
    let writes = tally.agreed.get(outcome::WROTE).copied().unwrap_or(0);
    assert!(writes * 8 > all, "only {writes} of {all} wrote a row");
}

#[tokio::test]
#[cfg_attr(
    not(has_postgres),
    ignore = "needs WITHY_POSTGRES, to compare SQL with PostgreSQL"
)]
async fn one_group_writes_as_postgres_does() {
    compare_with_postgres(Setup::nodes(1).one_group().start().await).await;
}

#[tokio::test]
#[cfg_attr(
    not(has_postgres),
    ignore = "needs WITHY_POSTGRES, to compare SQL with PostgreSQL"
)]
async fn several_groups_write_as_postgres_does() {
    compare_with_postgres(spread(one_copy(3)).await).await;
}
