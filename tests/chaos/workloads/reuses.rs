//! Reused request ids, with the same put and with a different one. Of all the puts that share an
//! id, one takes effect.
//!
//! withy's clients never reuse an id, so these requests go by plain gRPC, each to a random node and
//! without retries.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use rand::seq::IndexedRandom;
use serde::Serialize;
use tokio::time::sleep;
use uuid::Uuid;
use withy_client::{Client, Partitioning, Reason, Result};
use withy_proto::v1;

use super::{Worker, Workload, plain};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, item, key};

const TABLE: &str = "reuses";
/// The sizes that are put under one request id, in this order.
const SIZES: [i64; 3] = [1, 2, 1];
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    /// With the row's version.
    Stored(u64),
    Refused,
}

/// `id` is the row's key, and gives the request id.
#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Put {
        id: i64,
        size: i64,
        answer: Option<Answer>,
    },
    /// With the row's size and version.
    Read { id: i64, found: Option<(i64, u64)> },
}

pub struct Reuses {
    log: Log<Op>,
    last_id: Cell<i64>,
}

async fn put(address: &str, patience: Duration, id: i64, size: i64) -> Result<Answer> {
    let request = v1::PutRequest {
        table: TABLE.to_owned(),
        row: Some(v1::Row::from(item(id, size))),
        request_id: Uuid::from_u128(0xabcd_0000_0000_4000_8000_0000_0000_0000 + id as u128)
            .to_string(),
        ..Default::default()
    };
    let mut kv = plain::connect(address)?;
    match plain::answer(patience, kv.put(request)).await {
        Ok(reply) => Ok(Answer::Stored(reply.version)),
        Err(error) if error.reason == Reason::InvalidArgument => Ok(Answer::Refused),
        Err(error) => Err(error),
    }
}

impl Reuses {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), 0).await;
        Self {
            log: Log::new("reuses", history),
            last_id: Cell::new(0),
        }
    }
}

#[async_trait(?Send)]
impl Workload for Reuses {
    fn workers(&self) -> usize {
        1
    }

    /// At level 1 the second request gets the answer of the first.
    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        for size in SIZES {
            let address = worker.endpoints.choose(&mut worker.rng).unwrap();
            let describe = |answer: Option<&Answer>| Op::Put {
                id,
                size,
                answer: answer.copied(),
            };
            self.log
                .record(
                    worker.process,
                    put(address, worker.timeout, id, size),
                    describe,
                )
                .await;
        }
        sleep(PAUSE).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        let table = worker.table(TABLE);
        for id in 1..=self.last_id.get() {
            let reading = table
                .get(key(id))
                .map_ok(|row| row.map(|row| (int_in(&row, "size"), row.version())));
            let describe = |found: Option<&Option<(i64, u64)>>| Op::Read {
                id,
                found: found.copied().flatten(),
            };
            self.log.record(worker.process, reading, describe).await;
        }
    }

    fn check(&self) {
        self.log.check(check);
    }
}

/// The final row shows which put won. That put alone may be answered as stored, and it is never
/// refused.
fn check(events: &[Event<Op>]) -> Vec<String> {
    let mut rows = HashMap::new();
    for event in events {
        if let (Op::Read { id, found }, Outcome::Ok) = (&event.op, event.outcome) {
            rows.insert(*id, *found);
        }
    }
    let mut problems = Vec::new();
    for event in events {
        let Op::Put {
            id,
            size,
            answer: Some(answer),
        } = event.op
        else {
            continue;
        };
        // If the final read is missing, the round has failed already.
        let Some(&row) = rows.get(&id) else { continue };
        let is_right = match answer {
            Answer::Stored(version) => row == Some((size, version)),
            Answer::Refused => row.is_some_and(|(stored, _)| stored != size),
        };
        problems.extend(
            (!is_right).then(|| format!("{event:?}, but the row's size and version are {row:?}")),
        );
    }
    problems
}

#[test]
fn only_the_put_that_took_effect_is_answered_as_stored() {
    let passes = |size, answer, found| {
        let put = event(
            0,
            1,
            Outcome::Ok,
            Op::Put {
                id: 1,
                size,
                answer: Some(answer),
            },
        );
        check(&[put, event(2, 3, Outcome::Ok, Op::Read { id: 1, found })]).is_empty()
    };
    let row = Some((1, 7));
    assert!(passes(1, Answer::Stored(7), row) && passes(2, Answer::Refused, row));
    assert!(
        !passes(2, Answer::Stored(7), row),
        "it got the answer of another request"
    );
    assert!(!passes(1, Answer::Stored(6), row), "it was applied twice");
    assert!(!passes(1, Answer::Refused, row), "a true retry was refused");
    assert!(!passes(1, Answer::Stored(7), None) && !passes(2, Answer::Refused, None));
}
