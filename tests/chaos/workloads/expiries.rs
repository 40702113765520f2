//! Rows with a time to live, each put once and perhaps renewed at the last moment, and readers that
//! see them go.
//!
//! A row that was seen as gone never comes back, whatever the clocks do. That none goes early, and
//! that all go in the end, is promised only while the clocks of a majority are right.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use futures::TryStreamExt;
use rand::Rng;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use withy_client::{
    Client, Condition, Partitioning, Reason, Result, Row, Scan, TableClient, Update,
};

use super::{Worker, Workload, applied_unless};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, item, key};

const TABLE: &str = "expiries";
/// How many rows one read covers.
const READ_ROWS: i64 = 32;
const PAUSE: Duration = Duration::from_millis(50);
/// Longer than any row has left when it is renewed, so a renewal never shortens a life.
const RENEWED_TTL: Duration = Duration::from_secs(1);
/// How long the last rows have to go, once the faults have stopped.
const GOING_TIME: Duration = Duration::from_secs(20);
/// A leader that has no reading of some voter's clock may count a time to live from a clock that is
/// ahead, which delays the expiry. No row that expires later than this is waited for.
const HORIZON: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Way {
    Get,
    Scan,
    Snapshot,
}

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Put {
        id: i64,
        ttl_micros: i64,
    },
    Renew {
        id: i64,
        ttl_micros: i64,
        found: Option<bool>,
    },
    Read {
        way: Way,
        ids: Range<i64>,
        present: Option<Vec<i64>>,
    },
    /// The rows that were still there at the end, long after their time.
    Outwait {
        overdue: Option<Vec<i64>>,
    },
}

pub struct Expiries {
    log: Log<Op>,
    history: Rc<History>,
    next_id: Cell<i64>,
}

fn ids_of(rows: &[Row]) -> Vec<i64> {
    rows.iter().map(|row| int_in(row, "id")).collect()
}

async fn get_all(table: &TableClient, ids: impl IntoIterator<Item = i64>) -> Result<Vec<Row>> {
    let keys: Vec<_> = ids.into_iter().map(key).collect();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    Ok(table.batch_get(keys).await?.into_iter().flatten().collect())
}

async fn present(table: &TableClient, way: Way, ids: Range<i64>) -> Result<Vec<i64>> {
    let scan = Scan::default().from(ids.start).to(ids.end);
    let rows: Vec<Row> = match way {
        Way::Get => get_all(table, ids).await?,
        Way::Scan => table.scan(scan).try_collect().await?,
        Way::Snapshot => {
            let snapshot = table.snapshot().await?;
            table.scan(scan.at(&snapshot)).try_collect().await?
        }
    };
    Ok(ids_of(&rows))
}

/// Waits for the rows to go whose time is near or past. Returns those that have not.
async fn outwait(table: &TableClient, mut ids: Vec<i64>) -> Result<Vec<i64>> {
    let horizon = (UNIX_EPOCH.elapsed().unwrap() + HORIZON).as_micros() as i64;
    let deadline = Instant::now() + GOING_TIME;
    while !ids.is_empty() && Instant::now() < deadline {
        sleep(PAUSE).await;
        let mut rows = get_all(table, ids).await?;
        rows.retain(|row| row.expiry().is_none_or(|expiry| expiry < horizon));
        ids = ids_of(&rows);
    }
    Ok(ids)
}

impl Expiries {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), 0).await;
        Self {
            log: Log::new("expiries", history),
            history: history.clone(),
            next_id: Cell::new(0),
        }
    }

    async fn write(&self, worker: &mut Worker) {
        let table = worker.table(TABLE);
        let id = self.next_id.replace(self.next_id.get() + 1);
        let is_renewed = worker.rng.random_ratio(1, 4);
        let longest_ms = if is_renewed { 300 } else { 2_000 };
        let ttl = Duration::from_millis(worker.rng.random_range(100..longest_ms));
        let began = Instant::now();
        let putting = table.put_expiring(item(id, 0), ttl, Condition::default());
        let describe = |_: Option<&Row>| Op::Put {
            id,
            ttl_micros: ttl.as_micros() as i64,
        };
        let stored = self.log.record(worker.process, putting, describe).await;
        if stored.is_none() || !is_renewed {
            return;
        }
        // The renewal races the row's expiry.
        let lead = Duration::from_millis(worker.rng.random_range(0..30));
        sleep((ttl - lead).saturating_sub(began.elapsed())).await;
        let renewing = async {
            let update = Update::default().ttl(RENEWED_TTL);
            let renewed = table.update(key(id), update, Condition::default()).await;
            applied_unless(Reason::RowNotFound, renewed)
        };
        let describe = |found: Option<&bool>| Op::Renew {
            id,
            ttl_micros: RENEWED_TTL.as_micros() as i64,
            found: found.copied(),
        };
        self.log.record(worker.process, renewing, describe).await;
    }

    async fn read(&self, worker: &Worker, way: Way, ids: Range<i64>) -> Option<Vec<i64>> {
        let table = worker.table(TABLE);
        let reading = present(&table, way, ids.clone());
        let describe = |present: Option<&Vec<i64>>| Op::Read {
            way,
            ids,
            present: present.cloned(),
        };
        self.log.record(worker.process, reading, describe).await
    }
}

#[async_trait(?Send)]
impl Workload for Expiries {
    fn workers(&self) -> usize {
        2
    }

    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        if worker.process.is_multiple_of(2) {
            self.write(worker).await;
        } else {
            // Most reads are of the newest rows, and some of those that went long ago.
            let mut end = self.next_id.get();
            if worker.rng.random_ratio(1, 5) {
                end = worker.rng.random_range(0..=end);
            }
            let ways = [Way::Get, Way::Get, Way::Scan, Way::Snapshot];
            let way = ways[worker.rng.random_range(0..ways.len())];
            self.read(worker, way, end - READ_ROWS..end).await;
        }
        sleep(PAUSE).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        let all = 0..self.next_id.get() + 1;
        let Some(left) = self.read(worker, Way::Scan, all).await else {
            return;
        };
        if self.history.now() < self.history.clocks_agree_until() {
            let table = worker.table(TABLE);
            let describe = |overdue: Option<&Vec<i64>>| Op::Outwait {
                overdue: overdue.cloned(),
            };
            let waiting = outwait(&table, left);
            self.log.record(worker.process, waiting, describe).await;
        }
    }

    fn check(&self) {
        let clocks_agree_until = self.history.clocks_agree_until();
        self.log.check(|events| check(events, clocks_agree_until));
    }
}

/// All that was seen of one row.
#[derive(Default)]
struct Life<'a> {
    /// Until when it must last. `None` unless a put of it may have taken effect.
    lasts_until: Option<i64>,
    /// The requests that found it, or stored it.
    there: Vec<&'a Event<Op>>,
    absent: Vec<&'a Event<Op>>,
}

impl<'a> Life<'a> {
    fn note(&mut self, event: &'a Event<Op>, is_there: bool) {
        if is_there {
            self.there.push(event);
        } else {
            self.absent.push(event);
        }
    }

    fn extend_to(&mut self, moment: i64) {
        self.lasts_until = self.lasts_until.max(Some(moment));
    }

    fn problem(&self, clocks_agree_until: i64) -> Option<String> {
        let first = self.there.iter().min_by_key(|it| it.end)?;
        let Some(lasts_until) = self.lasts_until else {
            return Some(format!("was never put, and {first:?} found it"));
        };
        // A request that began any earlier may have come before the put.
        let gone = self.absent.iter().filter(|it| it.start > first.end);
        let gone = gone.min_by_key(|it| it.end)?;
        if gone.end < lasts_until.min(clocks_agree_until) {
            return Some(format!("must last until {lasts_until}: {gone:?}"));
        }
        let back = self.there.iter().find(|it| it.start > gone.end)?;
        Some(format!("was gone for {gone:?}, and came back for {back:?}"))
    }
}

fn check(events: &[Event<Op>], clocks_agree_until: i64) -> Vec<String> {
    let mut lives: HashMap<i64, Life> = HashMap::new();
    let mut problems = Vec::new();
    for event in events.iter().filter(|it| it.outcome != Outcome::Fail) {
        match &event.op {
            Op::Put { id, ttl_micros } => {
                let life = lives.entry(*id).or_default();
                life.extend_to(event.start + ttl_micros);
                if event.outcome == Outcome::Ok {
                    life.note(event, true);
                }
            }
            Op::Renew {
                id,
                ttl_micros,
                found: Some(found),
            } => {
                let life = lives.entry(*id).or_default();
                life.note(event, *found);
                if *found {
                    life.extend_to(event.start + ttl_micros);
                }
            }
            Op::Read {
                ids,
                present: Some(present),
                ..
            } => {
                for id in ids.clone() {
                    let life = lives.entry(id).or_default();
                    life.note(event, present.contains(&id));
                }
            }
            Op::Outwait {
                overdue: Some(overdue),
            } if !overdue.is_empty() => problems.push(format!("rows {overdue:?} never went")),
            _ => {}
        }
    }
    for (id, life) in lives {
        let problem = life.problem(clocks_agree_until);
        problems.extend(problem.map(|problem| format!("row {id} {problem}")));
    }
    problems
}

mod tests {
    use super::*;

    const ALWAYS: i64 = i64::MAX;

    /// Row 1, from 10 until 110 at least.
    fn put(outcome: Outcome) -> Event<Op> {
        let op = Op::Put {
            id: 1,
            ttl_micros: 100,
        };
        event(10, 20, outcome, op)
    }

    fn read(start: i64, is_there: bool) -> Event<Op> {
        let op = Op::Read {
            way: Way::Get,
            ids: 0..2,
            present: Some(if is_there { vec![1] } else { Vec::new() }),
        };
        event(start, start + 5, Outcome::Ok, op)
    }

    fn renew(start: i64, found: bool) -> Event<Op> {
        let op = Op::Renew {
            id: 1,
            ttl_micros: 100,
            found: Some(found),
        };
        event(start, start + 5, Outcome::Ok, op)
    }

    fn passes(events: &[Event<Op>], clocks_agree_until: i64) -> bool {
        check(events, clocks_agree_until).is_empty()
    }

    #[test]
    fn no_row_goes_early_while_the_clocks_agree() {
        let stored = || put(Outcome::Ok);
        assert!(passes(&[stored(), read(15, false)], ALWAYS));
        assert!(passes(&[stored(), read(105, false)], ALWAYS));
        assert!(!passes(&[stored(), read(104, false)], ALWAYS));
        assert!(!passes(&[stored(), read(50, false)], 56));
        assert!(passes(&[stored(), read(50, false)], 55));
        assert!(!passes(&[stored(), renew(50, false)], ALWAYS));
        let renewed = [stored(), renew(100, true), read(150, false)];
        assert!(!passes(&renewed, ALWAYS));
        let unsure = || put(Outcome::Unknown);
        assert!(passes(&[unsure(), read(50, false), read(60, true)], ALWAYS));
        assert!(!passes(
            &[unsure(), read(50, true), read(60, false)],
            ALWAYS
        ));
    }

    #[test]
    fn no_row_comes_back_whatever_the_clocks_do() {
        let after_it_went = |last| passes(&[put(Outcome::Ok), read(200, false), last], 0);
        assert!(after_it_went(read(203, true)), "the reads overlap");
        assert!(!after_it_went(read(210, true)));
        assert!(!after_it_went(renew(210, true)));
        assert!(!passes(&[put(Outcome::Fail), read(50, true)], 0));
    }

    #[test]
    fn every_row_goes_in_the_end() {
        let end = |overdue| {
            let overdue = Some(overdue);
            [event(0, 1, Outcome::Ok, Op::Outwait { overdue })]
        };
        assert!(passes(&end(Vec::new()), ALWAYS) && !passes(&end(vec![1]), ALWAYS));
    }
}
