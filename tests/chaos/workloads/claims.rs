//! New rows compete for the terms (indexed values) of a unique global index. Exactly one row must
//! get each term.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use async_trait::async_trait;
use futures::{FutureExt, TryStreamExt};
use rand::Rng;
use serde::Serialize;
use withy_client::{Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Scan};

use super::{Worker, Workload, applied_unless};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{build_index, create_items, int_in, item};

const TABLE: &str = "claims";
const CLAIMS_A_TERM: i64 = 3;

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Claim {
        id: i64,
        term: i64,
        won: Option<bool>,
    },
    /// The id and the term of every row, at the end.
    List { rows: Option<Vec<(i64, i64)>> },
}

pub struct Claims {
    log: Log<Op>,
    last_id: Cell<i64>,
}

impl Claims {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), 0).await;
        build_index(
            client,
            IndexSpec::new("claimed", TABLE, &["size"], IndexKind::GlobalHash).unique(),
        )
        .await
        .unwrap();
        Self {
            log: Log::new("claims", history),
            last_id: Cell::new(0),
        }
    }
}

#[async_trait(?Send)]
impl Workload for Claims {
    fn workers(&self) -> usize {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let table = worker.table(TABLE);
        let id = self.last_id.replace(self.last_id.get() + 1);
        let term = id / CLAIMS_A_TERM + worker.rng.random_range(0..2);
        let claiming = table
            .put(item(id, term), Condition::absent())
            .map(|it| applied_unless(Reason::UniqueViolation, it));
        self.log
            .record(worker.process, claiming, |won| Op::Claim {
                id,
                term,
                won: won.copied(),
            })
            .await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        let rows = worker
            .table(TABLE)
            .scan(Scan::default())
            .map_ok(|row| (int_in(&row, "id"), int_in(&row, "size")));
        self.log
            .record(worker.process, rows.try_collect::<Vec<_>>(), |rows| {
                Op::List {
                    rows: rows.cloned(),
                }
            })
            .await;
    }

    fn check(&self) {
        self.log.check(check);
    }
}

fn check(events: &[Event<Op>]) -> Vec<String> {
    // If the final read is missing, the round has failed already.
    let Some(Op::List { rows: Some(rows) }) = events.last().map(|last| &last.op) else {
        return Vec::new();
    };
    let holders: HashMap<i64, i64> = rows.iter().map(|&(id, term)| (term, id)).collect();
    let mut problems =
        Vec::from_iter((holders.len() < rows.len()).then(|| "two rows hold one term".to_owned()));
    for event in events {
        let Op::Claim { id, term, won } = event.op else {
            continue;
        };
        let is_right = match (event.outcome, won) {
            (Outcome::Unknown, _) => true,
            (_, Some(true)) => holders.get(&term) == Some(&id),
            (_, Some(false)) => holders.get(&term).is_some_and(|holder| *holder != id),
            (_, None) => holders.get(&term) != Some(&id),
        };
        problems.extend((!is_right).then(|| {
            format!(
                "{event:?}, but the term is held by {:?}",
                holders.get(&term)
            )
        }));
    }
    problems
}

#[test]
fn a_winner_holds_its_term_and_a_loser_lost_to_someone() {
    let passes = |outcome, won, rows: &[(i64, i64)]| {
        let list = event(
            2,
            3,
            Outcome::Ok,
            Op::List {
                rows: Some(rows.to_vec()),
            },
        );
        check(&[
            event(
                0,
                1,
                outcome,
                Op::Claim {
                    id: 1,
                    term: 5,
                    won,
                },
            ),
            list,
        ])
        .is_empty()
    };
    assert!(
        passes(Outcome::Ok, Some(true), &[(1, 5)]) && passes(Outcome::Ok, Some(false), &[(2, 5)])
    );
    assert!(!passes(Outcome::Ok, Some(true), &[]) && !passes(Outcome::Ok, Some(false), &[]));
    assert!(
        !passes(Outcome::Fail, None, &[(1, 5)])
            && !passes(Outcome::Unknown, None, &[(1, 5), (2, 5)])
    );
}
