//! Jepsen-style tests: real nodes run seeded workloads under random faults, and the history of what
//! each client saw is checked against docs/guarantees.md.
//!
//! docs/testing.md says how to run it for longer, and what it leaves out.

mod history;
mod imports;
mod load;
mod nemesis;
mod network;
mod operator;
mod proxied_cluster;
mod round;
mod upgrade;
mod workloads;

use std::time::{Duration, Instant};

use rand::Rng;

use self::nemesis::Kind::{self, *};
use self::round::{Plan, Tally};
use crate::harness::seeded_rng;

const SHORT_ROUND: Duration = Duration::from_secs(20);
/// Each round has a new cluster, which bounds the history that must be checked at once.
const LONG_ROUND: Duration = Duration::from_secs(150);
/// The engine, the nodes and groups at the start, and the faults of each round, in turn. One round
/// has a single node: a leader with no followers reads without waiting for the entry that it is
/// applying, so races show there that larger clusters hide. One starts as a default cluster does,
/// and commits in one phase until its group is split.
const ROUNDS: [(&str, usize, u32, &[Kind]); 4] = [
    ("fjall", 3, 1, Kind::ALL),
    ("fjall", 4, 6, Kind::ALL),
    ("sled", 4, 6, Kind::ALL),
    ("fjall", 1, 6, Kind::ALONE),
];
/// A planted bug that is not found in so many short rounds counts as missed.
const PLANTED_BUG_ROUNDS: usize = 12;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_under_mixed_faults() {
    let asked = std::env::var("WITHY_CHAOS")
        .ok()
        .map(|text| humantime::parse_duration(&text).expect("WITHY_CHAOS is a time"));
    let mut rng = seeded_rng();
    let mut tally = Tally::new();
    let mut left = asked.unwrap_or(ROUNDS.len() as u32 * SHORT_ROUND);
    let only_groups = std::env::var("WITHY_CHAOS_GROUPS")
        .ok()
        .map(|text| text.parse().expect("WITHY_CHAOS_GROUPS is a number"));
    for (engine, nodes, groups, faults) in ROUNDS.into_iter().cycle() {
        let time = left.min(if asked.is_some() {
            LONG_ROUND
        } else {
            SHORT_ROUND
        });
        let plan = Plan {
            seed: rng.random(),
            engine,
            nodes,
            groups: only_groups.unwrap_or(groups),
            time,
            faults,
            bug: None,
        };
        let violations = round::run(plan, &mut tally).await;
        assert!(violations.is_empty(), "{violations:#?}");
        left -= time;
        if left.is_zero() {
            break;
        }
    }
    tally
        .iter()
        .for_each(|(what, count)| println!("{count:>9} {what}"));
    if asked.is_some_and(|time| time >= LONG_ROUND) {
        for kind in tally
            .keys()
            .filter_map(|it| it.strip_suffix(" fail").or(it.strip_suffix(" unknown")))
        {
            assert!(
                tally.contains_key(&format!("{kind} ok")),
                "no {kind} succeeded amid the faults"
            );
        }
    }
}

/// Plants `bug`, and runs rounds until one of `checks` reports it. Other violations do not count,
/// since a node that merely crashes does not show that the checker works.
async fn find_planted_bug(
    bug: &'static str,
    nodes: usize,
    faults: &'static [Kind],
    checks: &[&str],
) {
    let mut rng = seeded_rng();
    let began = Instant::now();
    for round in 1..=PLANTED_BUG_ROUNDS {
        let plan = Plan {
            seed: rng.random(),
            engine: "fjall",
            nodes,
            groups: 6,
            time: SHORT_ROUND,
            faults,
            bug: Some(bug),
        };
        let violations = round::run(plan, &mut Tally::new()).await;
        if let Some(found) = violations.iter().find(|it| checks.contains(&it.check)) {
            return println!(
                "{bug} was found in round {round}, after {:.0?}: {}: {}",
                began.elapsed(),
                found.check,
                found.what
            );
        }
    }
    panic!("{bug} was not found");
}

macro_rules! planted {
    ($($(#[$attribute:meta])* $test:ident: $bug:literal on $nodes:literal under $faults:expr, by $checks:expr;)*) => {
        mod planted {
            use super::*;

            $($(#[$attribute])*
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "each takes from one round to several"]
            async fn $test() {
                find_planted_bug($bug, $nodes, &$faults, &$checks).await;
            })*
        }
    };
}

planted! {
    a_reply_before_the_sync: "reply-before-sync" on 4 under [PowerCut], by ["registers", "lists", "counters", "claims"];
    a_read_with_no_barrier: "no-read-barrier" on 4 under [Isolate, PowerCut], by ["registers", "lists"];
    a_follower_that_does_not_catch_up: "hasty-follower" on 3 under [Delay, SlowApply], by ["replicas"];
    a_replica_that_does_not_know_its_age: "ageless-replica" on 3 under [Isolate], by ["replicas"];
    no_check_of_request_ids: "no-request-ids" on 4 under [Drop, Kill], by ["registers", "counters"];
    a_skipped_index_write: "skipped-index-write" on 4 under [Delay], by ["lookups"];
    no_ownership_check_after_a_split: "no-ownership-check" on 4 under [StaleView, Join], by ["registers", "lists", "counters", "claims", "bank", "pages", "lookups"];
    a_read_of_half_a_batch: "torn-read" on 1 under [SlowApply], by ["wide-single", "wide-spread"];
    a_verdict_before_the_rows_of_its_home: "early-verdict" on 4 under [SlowApply, Delay], by ["wide-spread"];
    a_write_below_a_snapshot: "no-floor" on 4 under [ClockJump, Delay], by ["bank", "orders"];
    a_cached_sum_that_misses_a_write: "missed-change" on 4 under [Delay], by ["bank"];
    a_cached_row_that_misses_a_write: "missed-change" on 4 under [Delay], by ["marks"];
    a_change_that_the_history_lacks: "lost-change" on 4 under [Delay], by ["watches-hash", "watches-range"];
    a_watch_that_passes_an_intent: "watch-past-intents" on 4 under [SlowApply, Delay], by ["watches-hash", "watches-range"];
    a_watch_that_misses_a_new_group: "watch-no-children" on 4 under [Join, Delay], by ["watches-hash", "watches-range"];
    an_expiry_by_one_clock: "own-clock" on 3 under [HourOff], by ["expiries"];
    a_waiter_that_jumps_the_queue: "lock-jumps-queue" on 4 under [Delay], by ["locks"];
    a_copy_that_misses_an_update: "stale-copy" on 4 under [Delay], by ["jobs", "shapes", "counters", "bank", "lists"];
    #[cfg(feature = "sql")]
    a_commit_that_skips_its_spans: "unchecked-span" on 4 under [Delay], by ["predicates"];
}
