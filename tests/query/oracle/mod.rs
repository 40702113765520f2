//! Random queries over random tables give what a real PostgreSQL gives.
//!
//! `WITHY_QUERIES` is how many each test asks. `WITHY_ROUND`, with `WITHY_SEED`, repeats one round
//! of a run. `WITHY_SHRINK=queries` shrinks no tables, which is quicker, and shows a case of each
//! kind of refusal too. `WITHY_PROBES=1` asks only for single operators and functions, which finds
//! their faults sooner.
//!
//! `writes` does the same for statements that write, and for transactions, and `shapes` for ALTER TABLE
//! and views.

mod compare;
mod coverage;
mod dice;
mod expressions;
mod forms;
mod kinds;
mod postgres;
mod queries;
mod shapes;
mod sources;
mod spelling;
mod tables;
mod trial;
mod windows;
mod writes;

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use withy_client::Strategy;

use self::compare::Verdict;
use self::dice::Dice;
use self::postgres::Postgres;
use self::trial::{Outcome, Trial};
use super::case::STRATEGIES;
use super::layouts::{one_copy, spread};
use crate::harness::{Cluster, Setup, seeded_rng};

/// How many a test asks by default. They are the same each time.
const SHORT_QUERIES: usize = 500;
/// A round has tables of its own.
const ROUND_QUERIES: usize = 250;
const ROUNDS_AT_ONCE: usize = 4;
/// How many wrong answers are shrunk and shown. The others are only counted.
const MOST_SHOWN: usize = 25;

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is a whole number"))
    })
}

#[derive(Default)]
struct Tally {
    /// By verdict, and then by the gist of the error.
    outcomes: BTreeMap<(Verdict, String), usize>,
    /// How many of the answers that were the same came about in each way.
    ways: BTreeMap<String, usize>,
}

impl Tally {
    /// Returns how many were like it before.
    fn add(&mut self, outcome: &Outcome) -> usize {
        let stats = &outcome.stats;
        let ways = [
            ("with rows", outcome.has_rows),
            ("from the cache", stats.rows_cached > 0),
            ("not from the cache", stats.rows_read > stats.rows_cached),
            ("on several nodes", stats.nodes_contacted > 1),
        ];
        let ways = ways
            .into_iter()
            .filter(|(_, holds)| *holds)
            .map(|(way, _)| way.to_owned());
        for way in ways.chain(
            stats
                .strategies
                .iter()
                .map(|name| format!("joins by {name}")),
        ) {
            *self.ways.entry(way).or_default() += usize::from(outcome.verdict == Verdict::Same);
        }
        let count = self.outcomes.entry(outcome.gist()).or_default();
        *count += 1;
        *count - 1
    }

    fn count(&self, chosen: impl Fn(Verdict) -> bool) -> usize {
        self.outcomes
            .iter()
            .filter(|((verdict, _), _)| chosen(*verdict))
            .map(|(_, count)| count)
            .sum()
    }
}

async fn round(
    cluster: &Cluster,
    postgres: &Postgres,
    tally: &RefCell<Tally>,
    number: usize,
    seed: u64,
) {
    let only_queries = std::env::var("WITHY_SHRINK").is_ok_and(|what| what == "queries");
    let mut dice = Dice::seeded(seed);
    let mut trial = Trial::new(
        cluster.client().await,
        postgres.session(),
        &format!("t{number}"),
        &mut dice,
    )
    .await;
    for step in 1..=ROUND_QUERIES as u64 {
        if dice.chance(10) {
            trial.rewrite(dice.below(trial.tables.len())).await;
        }
        let strategy = if dice.chance(40) {
            dice.one_of(&STRATEGIES)
        } else {
            Strategy::Auto
        };
        let outcome = trial
            .ask(Dice::seeded(seed.wrapping_add(step)), strategy)
            .await;
        let earlier = tally.borrow_mut().add(&outcome);
        let is_shown = match outcome.verdict {
            Verdict::Same => false,
            Verdict::Unanswered => {
                only_queries && earlier == 0 && outcome.details.starts_with("42")
            }
            Verdict::Refused => only_queries && earlier == 0,
            Verdict::BadError => earlier == 0,
            _ => earlier < MOST_SHOWN,
        };
        if is_shown {
            let verdict = outcome.verdict;
            println!(
                "-- {verdict:?} in round {number}\n{}\n",
                trial.shrink(outcome, !only_queries).await
            );
        }
    }
    trial.end().await;
}

/// The number and the seed of each round that a test plays.
fn rounds(cluster: &Cluster, round_queries: usize) -> Vec<(usize, u64)> {
    let queries = setting("WITHY_QUERIES");
    let only = setting("WITHY_ROUND");
    let is_short = queries.is_none() && setting("WITHY_SEED").is_none();
    let mut rng = if is_short {
        StdRng::seed_from_u64(cluster.nodes.len() as u64)
    } else {
        seeded_rng()
    };
    let rounds = queries.unwrap_or(SHORT_QUERIES).div_ceil(round_queries);
    let seeds = (0..only.map_or(rounds, |number| number + 1)).map(|number| (number, rng.random()));
    seeds
        .filter(|(number, _)| only.is_none_or(|only| only == *number))
        .collect()
}

async fn compare_with_postgres(cluster: Cluster) {
    let postgres = Postgres::start().await;
    let tally = RefCell::new(Tally::default());
    let play = |(number, seed)| round(&cluster, &postgres, &tally, number, seed);
    stream::iter(rounds(&cluster, ROUND_QUERIES))
        .for_each_concurrent(ROUNDS_AT_ONCE, play)
        .await;

    let tally = tally.into_inner();
    for ((verdict, gist), count) in &tally.outcomes {
        println!("{count:>7} {verdict:?} {gist}");
    }
    println!("{:?}", tally.ways);
    let answered = tally.count(|verdict| verdict != Verdict::Unanswered);
    assert_eq!(
        tally.count(|verdict| verdict > Verdict::Refused),
        0,
        "of {answered} that PostgreSQL answered"
    );
    assert!(
        answered * 4 > tally.count(|_| true) * 3,
        "PostgreSQL answers too few of the queries"
    );
    let refused = tally.count(|verdict| verdict == Verdict::Refused);
    // A small sample may well have twice the true share.
    let most_percent = if answered < 20_000 { 3 } else { 1 };
    assert!(
        refused * 100 < answered * most_percent,
        "{refused} of {answered} were refused"
    );
}

#[tokio::test]
#[cfg_attr(
    not(has_postgres),
    ignore = "needs WITHY_POSTGRES, to compare SQL with PostgreSQL"
)]
async fn one_node_answers_as_postgres_does() {
    compare_with_postgres(Setup::nodes(1).one_group().start().await).await;
}

#[tokio::test]
#[cfg_attr(
    not(has_postgres),
    ignore = "needs WITHY_POSTGRES, to compare SQL with PostgreSQL"
)]
async fn three_nodes_answer_as_postgres_does() {
    compare_with_postgres(spread(one_copy(3)).await).await;
}
