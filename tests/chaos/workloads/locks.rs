//! Contenders for a lock, which write on the condition that their place in its queue exists. Some
//! abandon the lock, and some stall until they have lost it and then go on writing.
//!
//! The client's guard would renew the lock and give it up, so the lock's calls go by plain gRPC, each
//! to a random node. Nothing here depends on the clocks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{Client, Condition, Partitioning, Reason, Result, Txn, Update, Value};
use withy_model::LOCK_TABLE;
use withy_proto::{encode_duration, v1};

use super::{Worker, Workload, plain};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, key};

/// Each fenced write raises a counter of this table, whose value gives the order of the writes.
const TABLE: &str = "fenced";
const COUNTERS: i64 = 4;
/// The shortest that a lock allows.
const TTL: Duration = Duration::from_secs(1);
/// A wrong clock can delay the expiry of an abandoned place by an hour, so the contenders turn to a
/// new lock this often.
const LOCK_USE_MICROS: i64 = 5_000_000;
/// A contender abandons its place after so many calls.
const CALLS: usize = 8;
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    /// With the place's fence.
    Held(u64),
    Waiting(u64),
    Lost,
}

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Lock {
        lock: i64,
        answer: Option<Answer>,
    },
    /// With the counter's new value, if it committed.
    Write {
        lock: i64,
        fence: u64,
        count: Option<i64>,
    },
    Unlock {
        lock: i64,
        fence: u64,
    },
}

pub struct Locks {
    log: Log<Op>,
    history: Rc<History>,
}

fn name_of(lock: i64) -> String {
    format!("lock {lock}")
}

fn any_node(worker: &mut Worker) -> String {
    worker.endpoints.choose(&mut worker.rng).unwrap().clone()
}

async fn call_lock(address: &str, patience: Duration, request: v1::LockRequest) -> Result<Answer> {
    let mut kv = plain::connect(address)?;
    match plain::answer(patience, kv.lock(request)).await {
        Ok(place) if place.held => Ok(Answer::Held(place.fence)),
        Ok(place) => Ok(Answer::Waiting(place.fence)),
        Err(error) if error.reason == Reason::LockLost => Ok(Answer::Lost),
        Err(error) => Err(error),
    }
}

async fn call_unlock(address: &str, patience: Duration, request: v1::UnlockRequest) -> Result<()> {
    let mut kv = plain::connect(address)?;
    plain::answer(patience, kv.unlock(request)).await?;
    Ok(())
}

/// The counter's new value, or `None` if the place is gone.
async fn raise(client: &Client, lock: i64, fence: u64) -> Result<Option<i64>> {
    let place = vec![Value::Text(name_of(lock)), Value::Int(fence as i64)];
    let one_more = Update::default().plus("size", 1);
    let txn = Txn::default()
        .when(LOCK_TABLE, place, Condition::exists())
        .update(TABLE, key(lock % COUNTERS), one_more);
    let outcome = client.txn(txn).await?;
    let counter = outcome.results.into_iter().flatten().next();
    let counter = counter.filter(|_| outcome.committed);
    Ok(counter.map(|row| int_in(&row, "size")))
}

impl Locks {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), COUNTERS).await;
        Self {
            log: Log::new("locks", history),
            history: history.clone(),
        }
    }

    /// Returns the fence, if it got the lock.
    async fn acquire(&self, worker: &mut Worker, lock: i64) -> Option<u64> {
        let request_id = uuid::Builder::from_random_bytes(worker.rng.random()).into_uuid();
        let mut request = v1::LockRequest {
            name: name_of(lock),
            ttl: Some(encode_duration(TTL)),
            fence: 0,
            wait: true,
            request_id: request_id.to_string(),
        };
        for _ in 0..CALLS {
            let address = any_node(worker);
            let calling = call_lock(&address, worker.timeout, request.clone());
            let describe = |answer: Option<&Answer>| Op::Lock {
                lock,
                answer: answer.copied(),
            };
            match self.log.record(worker.process, calling, describe).await {
                Some(Answer::Held(fence)) => return Some(fence),
                Some(Answer::Waiting(fence)) => {
                    request.fence = fence;
                    request.request_id.clear();
                }
                Some(Answer::Lost) => return None,
                None => sleep(PAUSE).await,
            }
        }
        None
    }

    /// The pause leaves room for the write of a second holder, if there is one.
    async fn write_twice(&self, worker: &Worker, lock: i64, fence: u64) {
        for _ in 0..2 {
            let describe = |count: Option<&Option<i64>>| Op::Write {
                lock,
                fence,
                count: count.copied().flatten(),
            };
            let raising = raise(&worker.client, lock, fence);
            self.log.record(worker.process, raising, describe).await;
            sleep(PAUSE).await;
        }
    }

    async fn unlock(&self, worker: &mut Worker, lock: i64, fence: u64) {
        let address = any_node(worker);
        let request = v1::UnlockRequest {
            name: name_of(lock),
            fence,
        };
        let calling = call_unlock(&address, worker.timeout, request);
        let describe = |_: Option<&()>| Op::Unlock { lock, fence };
        self.log.record(worker.process, calling, describe).await;
    }
}

#[async_trait(?Send)]
impl Workload for Locks {
    fn workers(&self) -> usize {
        3
    }

    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let lock = self.history.now() / LOCK_USE_MICROS;
        let Some(fence) = self.acquire(worker, lock).await else {
            return;
        };
        self.write_twice(worker, lock, fence).await;
        let abandons = worker.rng.random_ratio(1, 12);
        let stalls = worker.rng.random_ratio(1, 10);
        if stalls {
            sleep(TTL.mul_f64(worker.rng.random_range(0.7..1.4))).await;
            self.write_twice(worker, lock, fence).await;
        }
        if !abandons {
            self.unlock(worker, lock, fence).await;
        }
    }

    /// The answers to the writes are all that the check needs.
    async fn final_reads(&self, _: &mut Worker) {}

    fn check(&self) {
        self.log.check(check);
        let has_written = |it: &Event<Op>| matches!(it.op, Op::Write { count: Some(_), .. });
        if !self.log.events.borrow().iter().any(has_written) {
            self.log.undecided("no holder ever wrote".to_owned());
        }
    }
}

/// A request that showed the lock to be held under a fence.
struct Holding<'a> {
    fence: u64,
    /// The counter's value, for a write.
    count: Option<i64>,
    event: &'a Event<Op>,
}

impl Holding<'_> {
    /// By the order of the writes, or by real time.
    fn precedes(&self, other: &Self) -> bool {
        let counts = self.count.zip(other.count);
        self.event.end < other.event.start || counts.is_some_and(|(own, other)| own < other)
    }
}

/// Once a lock was held under a fence, it is never held under a lower one. So the writes of two holders
/// do not interleave.
fn check(events: &[Event<Op>]) -> Vec<String> {
    let mut locks: BTreeMap<i64, Vec<Holding>> = BTreeMap::new();
    for event in events {
        let (lock, fence, count) = match event.op {
            Op::Lock {
                lock,
                answer: Some(Answer::Held(fence)),
            } => (lock, fence, None),
            Op::Write { lock, fence, count } if count.is_some() => (lock, fence, count),
            _ => continue,
        };
        locks.entry(lock).or_default().push(Holding {
            fence,
            count,
            event,
        });
    }
    let mut problems = Vec::new();
    for holdings in locks.values() {
        for late in holdings {
            let mut higher = holdings.iter().filter(|it| it.fence > late.fence);
            if let Some(early) = higher.find(|it| it.precedes(late)) {
                problems.push(format!("{:?} came after {:?}", late.event, early.event));
            }
        }
    }
    problems
}

mod tests {
    use super::*;

    fn write(start: i64, fence: u64, count: Option<i64>) -> Event<Op> {
        let op = Op::Write {
            lock: 0,
            fence,
            count,
        };
        event(start, start + 5, Outcome::Ok, op)
    }

    fn told(start: i64, lock: i64, answer: Answer) -> Event<Op> {
        let answer = Some(answer);
        event(start, start + 5, Outcome::Ok, Op::Lock { lock, answer })
    }

    #[test]
    fn the_writes_of_two_holders_do_not_interleave() {
        // All overlap in time, so only the counter orders them.
        let passes = |last| check(&[write(0, 7, Some(1)), write(0, 9, Some(3)), last]).is_empty();
        assert!(passes(write(0, 7, Some(2))) && passes(write(0, 9, Some(4))));
        assert!(passes(write(50, 7, None)), "the late write was refused");
        assert!(!passes(write(0, 7, Some(4))));
    }

    #[test]
    fn fences_rise() {
        let passes = |one, other| check(&[write(0, 1, Some(1)), one, other]).is_empty();
        let held = || told(10, 0, Answer::Held(9));
        assert!(passes(held(), told(20, 0, Answer::Held(11))));
        assert!(passes(held(), told(12, 0, Answer::Held(7))), "they overlap");
        assert!(passes(held(), told(20, 1, Answer::Held(7))), "another lock");
        assert!(passes(
            told(10, 0, Answer::Waiting(9)),
            write(20, 7, Some(2))
        ));
        assert!(!passes(held(), told(20, 0, Answer::Held(7))));
        assert!(!passes(held(), write(20, 7, Some(2))));
    }
}
