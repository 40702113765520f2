//! Copies of a table that are built only from watches, while puts, deletes, transactions and expiries
//! change it. [`copies`] checks them.
//!
//! The first copy is fed by the client's watcher, which begins before any write and reconnects by
//! itself. The others begin with initial rows amid the writes, and go by plain gRPC: each call is to
//! a random node, from the cursor at which the one before broke off.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::join;
use prost::Message;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, index};
use tokio::time::{Instant, sleep, timeout_at};
use withy_client::{
    Client, Condition, Partitioning, Reason, Result, Row, Scan, TableClient, Txn, Value, Watch,
    WatchEvent, Watcher, Write,
};
use withy_proto::v1::{self, watch_event};

use super::copies::{self, Change, Edit, FIRST_COPY, Item, Kind, Op, Rows, Stored};
use super::{Worker, Workload, plain};
use crate::chaos::history::{History, Log};
use crate::harness::{create_items, int_in, item, key};

pub const RANGE_TABLE: &str = "watched_ranges";
pub const ROWS: i64 = 48;
const TTL: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(50);
/// How long a watch is read in one step.
const STAY: Duration = Duration::from_secs(1);
/// How long a watch has to reach the last write, once the faults have stopped.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);
/// A version that no watch reaches.
const NO_GOAL: u64 = u64::MAX;

pub struct Watches {
    table: &'static str,
    log: Log<Op>,
    last_size: Cell<i64>,
    /// The watch of the first copy, while it is not being read.
    watcher: RefCell<Option<Watcher>>,
    has_begun: Cell<bool>,
    /// The newest of the other copies, and its cursor, which is empty at first.
    copy: Cell<usize>,
    cursor: RefCell<String>,
    finished: RefCell<Vec<usize>>,
}

/// One call of a watch by plain gRPC.
struct Hop {
    address: String,
    /// It breaks off after so many events, even within a message.
    most_events: usize,
}

fn stored(row: &Row) -> Stored {
    Stored {
        size: int_in(row, "size"),
        version: row.version(),
    }
}

fn change_of(change: &withy_client::Change) -> Change {
    let &[Value::Int(id)] = change.key.as_slice() else {
        panic!("{change:?} has another key")
    };
    Change {
        kind: match change.op {
            withy_client::Op::Put => Kind::Put,
            withy_client::Op::Delete => Kind::Delete,
            withy_client::Op::Expire => Kind::Expire,
            _ => Kind::Row,
        },
        id,
        version: change.version,
        new: change.row.as_ref().map(stored),
        old: change.old.as_ref().map(stored),
        last: change.last,
    }
}

fn plain_change_of(event: &v1::WatchEvent) -> Change {
    let int = |value: &v1::Value| match value.kind {
        Some(v1::value::Kind::IntValue(int)) => int,
        _ => panic!("{event:?} has another type"),
    };
    let stored = |row: &v1::Row| Stored {
        size: int(&row.columns["size"]),
        version: row.version,
    };
    Change {
        kind: match event.op() {
            watch_event::Op::Put => Kind::Put,
            watch_event::Op::Delete => Kind::Delete,
            watch_event::Op::Expire => Kind::Expire,
            watch_event::Op::Row => Kind::Row,
            watch_event::Op::Unspecified => panic!("{event:?} has no op"),
        },
        id: int(&event.key_values[0]),
        version: event.version,
        new: event.row.as_ref().map(stored),
        old: event.old.as_ref().map(stored),
        last: event.last,
    }
}

/// A new snapshot's version, which is the second part of its id, and its rows.
async fn read_snapshot(table: &TableClient) -> Result<(u64, Rows)> {
    let snapshot = table.snapshot().await?;
    let tick = snapshot.id().split('-').nth(1).expect("the id has a tick");
    let version = u64::from_str_radix(tick, 16).unwrap();
    let rows: Rows = table
        .scan(Scan::default().at(&snapshot))
        .map_ok(|row| (int_in(&row, "id"), stored(&row)))
        .try_collect()
        .await?;
    Ok((version, rows))
}

/// Reads for a while. Returns whether a mark has reached `goal`.
async fn read_watcher(
    watcher: &mut Watcher,
    items: &RefCell<Vec<Item>>,
    goal: u64,
) -> Result<bool> {
    let until = Instant::now() + STAY;
    while let Ok(event) = timeout_at(until, watcher.next()).await {
        let given = match event? {
            WatchEvent::Change(change) => Item::Change(change_of(&change)),
            WatchEvent::Progress(mark) => Item::Mark(mark.complete_version),
        };
        items.borrow_mut().push(given);
        if matches!(given, Item::Mark(version) if version >= goal) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Watches {
    pub async fn of_hash_table(client: &Client, history: &Rc<History>) -> Self {
        let table = "watched_hashes";
        create_items(client, table, Partitioning::Hash(Vec::new()), 0).await;
        Self::new(table, Log::new("watches-hash", history))
    }

    pub async fn of_range_table(client: &Client, history: &Rc<History>) -> Self {
        let ranges = Partitioning::Range([12, 24, 36].map(Value::Int).into());
        create_items(client, RANGE_TABLE, ranges, 0).await;
        Self::new(RANGE_TABLE, Log::new("watches-range", history))
    }

    fn new(table: &'static str, log: Log<Op>) -> Self {
        Self {
            table,
            log,
            last_size: Cell::new(0),
            watcher: RefCell::new(None),
            has_begun: Cell::new(false),
            copy: Cell::new(FIRST_COPY + 1),
            cursor: RefCell::default(),
            finished: RefCell::default(),
        }
    }

    fn new_size(&self) -> i64 {
        self.last_size.set(self.last_size.get() + 1);
        self.last_size.get()
    }

    /// One edit, or several of different rows.
    fn draw(&self, rng: &mut StdRng) -> Vec<Edit> {
        let count = if rng.random_ratio(1, 3) { 3 } else { 1 };
        let ids = index::sample(rng, ROWS as usize, count).into_vec();
        let edit = |id: usize| Edit {
            id: id as i64,
            size: rng.random_ratio(3, 4).then(|| self.new_size()),
            expires: rng.random_ratio(1, 4),
        };
        ids.into_iter().map(edit).collect()
    }

    async fn send(&self, worker: &Worker, edits: &[Edit]) -> Result<Vec<u64>> {
        if let &[Edit { id, size, expires }] = edits {
            let always = Condition::default();
            let write = match size {
                None => Write::Delete(key(id), always),
                Some(size) if expires => Write::PutExpiring(item(id, size), TTL, always),
                Some(size) => Write::Put(item(id, size), always),
            };
            let table = worker.table(self.table);
            return table.batch_write(vec![write]).await.into_iter().collect();
        }
        let mut txn = Txn::default();
        for &Edit { id, size, expires } in edits {
            txn = match size {
                None => txn.delete(self.table, key(id)),
                Some(size) if expires => txn.put_expiring(self.table, item(id, size), TTL),
                Some(size) => txn.put(self.table, item(id, size)),
            };
        }
        let results = worker.client.txn(txn).await?.results;
        let version = |row: &Option<Row>| row.as_ref().map_or(0, Row::version);
        Ok(results.iter().map(version).collect())
    }

    async fn write(&self, worker: &Worker, edits: &[Edit]) -> Option<Vec<u64>> {
        let describe = |versions: Option<&Vec<u64>>| Op::Write {
            edits: edits.to_vec(),
            versions: versions.cloned(),
        };
        let sending = self.send(worker, edits);
        self.log.record(worker.process, sending, describe).await
    }

    async fn take_snapshot(&self, worker: &Worker) {
        let table = worker.table(self.table);
        let describe = |seen: Option<&(u64, Rows)>| Op::Snapshot {
            seen: seen.cloned(),
        };
        let reading = read_snapshot(&table);
        self.log.record(worker.process, reading, describe).await;
    }

    /// Feeds the first copy for a while. Returns whether it has reached `goal`.
    async fn follow_first(&self, worker: &Worker, goal: u64) -> bool {
        let table = worker.table(self.table);
        let items = RefCell::new(Vec::new());
        let reading = async {
            let mut watcher = match self.watcher.take() {
                Some(watcher) => watcher,
                None => table.watch(Watch::default()).await?,
            };
            self.has_begun.set(true);
            let outcome = read_watcher(&mut watcher, &items, goal).await;
            self.watcher.replace(Some(watcher));
            outcome
        };
        let describe = |_: Option<&bool>| Op::Follow {
            copy: FIRST_COPY,
            items: items.take(),
        };
        let reached = self.log.record(worker.process, reading, describe).await;
        reached == Some(true)
    }

    /// Feeds the newest copy for a while. Returns whether it has reached `goal`.
    async fn follow_newest(&self, worker: &Worker, hop: &Hop, goal: u64) -> bool {
        let items = RefCell::new(Vec::new());
        let reading = async {
            match self.read_plain(hop, worker.timeout, &items, goal).await {
                // A watch writes nothing, so a broken connection only ends this hop.
                Err(error) if error.reason == Reason::OutcomeUnknown => Ok(false),
                other => other,
            }
        };
        let describe = |_: Option<&bool>| Op::Follow {
            copy: self.copy.get(),
            items: items.take(),
        };
        let reached = self.log.record(worker.process, reading, describe).await;
        reached == Some(true)
    }

    async fn read_plain(
        &self,
        hop: &Hop,
        patience: Duration,
        items: &RefCell<Vec<Item>>,
        goal: u64,
    ) -> Result<bool> {
        let after = self.cursor.borrow().clone();
        let request = v1::WatchRequest {
            table: self.table.to_owned(),
            initial: after.is_empty(),
            after,
            ..Default::default()
        };
        let mut kv = plain::connect(&hop.address)?;
        let mut messages = plain::answer(patience, kv.watch(request)).await?;
        let until = Instant::now() + STAY;
        let mut events_left = hop.most_events;
        while let Ok(received) = timeout_at(until, messages.message()).await {
            let Some(message) = received.map_err(plain::error_in)? else {
                break;
            };
            for encoded in message.events {
                let event = v1::WatchEvent::decode(encoded).unwrap();
                items
                    .borrow_mut()
                    .push(Item::Change(plain_change_of(&event)));
                self.cursor.replace(event.cursor);
                events_left -= 1;
                if events_left == 0 {
                    return Ok(false);
                }
            }
            items
                .borrow_mut()
                .push(Item::Mark(message.complete_version));
            self.cursor.replace(message.cursor);
            if message.complete_version >= goal {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn follow(&self, worker: &mut Worker) {
        if worker.rng.random_ratio(1, 6) {
            self.copy.set(self.copy.get() + 1);
            self.cursor.take();
        }
        let mut hop = whole_hop(worker);
        if worker.rng.random_ratio(1, 3) {
            hop.most_events = worker.rng.random_range(1..ROWS as usize);
        }
        let worker = &*worker;
        let first = self.follow_first(worker, NO_GOAL);
        join(first, self.follow_newest(worker, &hop, NO_GOAL)).await;
    }

    async fn change_rows(&self, worker: &mut Worker) {
        if worker.rng.random_ratio(1, 6) {
            return self.take_snapshot(worker).await;
        }
        let one = self.draw(&mut worker.rng);
        let other = self.draw(&mut worker.rng);
        let worker = &*worker;
        join(self.write(worker, &one), self.write(worker, &other)).await;
    }
}

fn whole_hop(worker: &mut Worker) -> Hop {
    Hop {
        address: worker.endpoints.choose(&mut worker.rng).unwrap().clone(),
        most_events: usize::MAX,
    }
}

#[async_trait(?Send)]
impl Workload for Watches {
    fn workers(&self) -> usize {
        2
    }

    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        if worker.process.is_multiple_of(2) {
            self.follow(worker).await;
        } else if self.has_begun.get() {
            self.change_rows(worker).await;
        }
        sleep(PAUSE).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        if !self.has_begun.get() {
            self.follow_first(worker, 0).await;
        }
        self.take_snapshot(worker).await;
        // The marks of an idle table need not reach the snapshot's version, but do reach a later write.
        let last = [Edit {
            id: 0,
            size: Some(self.new_size()),
            expires: false,
        }];
        let Some(versions) = self.write(worker, &last).await else {
            return;
        };
        let goal = versions[0];
        let deadline = Instant::now() + CATCH_UP_TIME;
        while !self.follow_first(worker, goal).await && Instant::now() < deadline {
            sleep(PAUSE).await;
        }
        let deadline = Instant::now() + CATCH_UP_TIME;
        loop {
            let hop = whole_hop(worker);
            if self.follow_newest(worker, &hop, goal).await || Instant::now() >= deadline {
                break;
            }
            sleep(PAUSE).await;
        }
        self.finished.replace(vec![FIRST_COPY, self.copy.get()]);
    }

    fn check(&self) {
        let finished = self.finished.borrow();
        self.log.check(|events| copies::check(events, &finished));
    }
}
