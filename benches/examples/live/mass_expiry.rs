//! Many rows that expire at one instant: how long they take to go, and what that does to puts and
//! gets on another table.
//!
//! The instant must be chosen before the rows are written. So some rows that outlive the run are
//! written first, and their pace predicts that of the rest. In the end exactly those must be left.
//! The other table's load is an open loop, and a request's time counts from when it was due.

use std::ops::Range;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, sleep_until};
use withy_benches::{Store, Workload, table_for};
use withy_client::{Client, Condition, Error, Options, Row, TableClient, Value, Write};

use crate::NODES;
use crate::cluster::{Figures, Result, Withy};
use crate::puts::{check_count, stored_rows};
use crate::sequence::{join, percentile_ms, random_bytes};

pub const PUTS_BEFORE: &str = "puts before, p99 ms";
pub const GETS_BEFORE: &str = "gets before, p99 ms";
pub const PUTS_DURING: &str = "puts during, p99 ms";
pub const GETS_DURING: &str = "gets during, p99 ms";
pub const DELETED: &str = "until all are deleted, s";
pub const COUNTED: &str = "the count, s";
pub const DISK_BEFORE: &str = "disk before, MB";
pub const DISK_AFTER: &str = "disk after, MB";

const SURVIVORS: u64 = 50_000;
const SURVIVOR_LIFE: Duration = Duration::from_secs(86_400);
const OTHER_ROWS: u64 = 1_000;
const VALUE_BYTES: usize = 200;
const BATCH_ROWS: u64 = 2_000;
const BATCHES_AT_ONCE: usize = 4;
/// The time allowed for the load, over the predicted one. If it is too short, the next is tried.
const ALLOWANCES: [f64; 3] = [1.6, 3.0, 6.0];
/// The least time from the load's end to the first measurement, for the compactions that follow it.
const REST: Duration = Duration::from_secs(3);
/// Of puts, and also of gets: 500 a second.
const PERIOD: Duration = Duration::from_millis(2);
const POLL: Duration = Duration::from_millis(200);
const LONGEST_EXPIRY: Duration = Duration::from_secs(600);

/// What deletes the rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Nobody reads their table.
    Sweeper,
    /// A count begins at the instant, and deletes the expired rows that it meets.
    Count,
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sweeper => "sweeper",
            Self::Count => "with a count",
        }
    }
}

pub async fn measure(
    binary: &Path,
    rows: u32,
    trigger: Trigger,
    duration: Duration,
    figures: &mut Figures,
) -> Result<()> {
    for allowance in ALLOWANCES {
        eprintln!("loading {rows} rows that expire at one instant");
        let withy = Withy::start(binary, NODES).await?;
        // A stall should show as a figure, and not as a request that timed out.
        let options = Options::default().timeout(LONGEST_EXPIRY);
        let addresses = withy.nodes.iter().map(|node| node.address.as_str());
        let client = Client::connect_with(addresses, options).await?;
        let other = Foreground::create(&client).await?;
        let spec = table_for("expiring", Workload::Put).expiring();
        let table = client.create_table(spec).await?;

        let began = Instant::now();
        load(&table, 0..SURVIVORS, SystemTime::now() + SURVIVOR_LIFE).await?;
        let scale = allowance * f64::from(rows) / SURVIVORS as f64;
        let lead = began.elapsed().mul_f64(scale) + REST + duration;
        let expiry = SystemTime::now() + lead;
        let instant = Instant::now() + lead;
        load(&table, SURVIVORS..SURVIVORS + u64::from(rows), expiry).await?;
        if Instant::now() + REST + duration > instant {
            eprintln!("  the load took longer than predicted");
            continue;
        }
        let stored = stored_rows(&table).await?;
        if stored != SURVIVORS + u64::from(rows) {
            return Err(format!("{stored} rows are stored before any has expired").into());
        }
        let scene = Scene {
            withy,
            table,
            other,
            instant,
        };
        return scene.observe(trigger, duration, figures).await;
    }
    Err("the rows could not be loaded before their expiry".into())
}

/// A cluster whose rows are about to expire.
struct Scene {
    withy: Withy,
    table: TableClient,
    other: Foreground,
    instant: Instant,
}

impl Scene {
    async fn observe(
        self,
        trigger: Trigger,
        duration: Duration,
        figures: &mut Figures,
    ) -> Result<()> {
        let subject = trigger.name();
        sleep_until((self.instant - duration).into()).await;
        figures.add(DISK_BEFORE, subject, self.withy.disk_bytes() as f64 / 1e6);
        let quiet = async {
            sleep_until(self.instant.into()).await;
            Ok(())
        };
        let ((), before) = self.other.during(quiet).await?;

        let expiry = async { tokio::try_join!(self.time_count(trigger), self.time_deletion()) };
        let ((counted, deleted), during) = self.other.during(expiry).await?;
        figures.add(PUTS_BEFORE, subject, p99_ms(before.puts).await?);
        figures.add(GETS_BEFORE, subject, p99_ms(before.gets).await?);
        figures.add(PUTS_DURING, subject, p99_ms(during.puts).await?);
        figures.add(GETS_DURING, subject, p99_ms(during.gets).await?);
        figures.add(DELETED, subject, deleted.as_secs_f64());
        if let Some(counted) = counted {
            figures.add(COUNTED, subject, counted.as_secs_f64());
        }
        check_count(&self.table, SURVIVORS).await?;
        sleep(REST).await;
        figures.add(DISK_AFTER, subject, self.withy.disk_bytes() as f64 / 1e6);
        Ok(())
    }

    async fn time_count(&self, trigger: Trigger) -> Result<Option<Duration>> {
        if trigger == Trigger::Sweeper {
            return Ok(None);
        }
        // A node knows the others' clocks only within a round trip, and expires nothing early.
        sleep(Duration::from_millis(50)).await;
        let began = Instant::now();
        check_count(&self.table, SURVIVORS).await?;
        Ok(Some(began.elapsed()))
    }

    async fn time_deletion(&self) -> Result<Duration> {
        while stored_rows(&self.table).await? > SURVIVORS {
            if self.instant.elapsed() > LONGEST_EXPIRY {
                return Err(format!("expired rows are left after {LONGEST_EXPIRY:?}").into());
            }
            sleep(POLL).await;
        }
        Ok(self.instant.elapsed())
    }
}

fn key(number: u64) -> String {
    format!("row{number:010}")
}

async fn load(table: &TableClient, numbers: Range<u64>, expiry: SystemTime) -> Result<()> {
    let micros = i64::try_from(expiry.duration_since(UNIX_EPOCH)?.as_micros())?;
    let end = numbers.end;
    let batches = numbers
        .step_by(BATCH_ROWS as usize)
        .map(|first| load_batch(table, first..end.min(first + BATCH_ROWS), micros));
    stream::iter(batches)
        .buffer_unordered(BATCHES_AT_ONCE)
        .try_collect::<Vec<()>>()
        .await?;
    Ok(())
}

async fn load_batch(table: &TableClient, numbers: Range<u64>, expiry_micros: i64) -> Result<()> {
    let names: Arc<[String]> = Arc::new(["key", "value", "_expires"].map(str::to_owned));
    let mut writes = Vec::new();
    for number in numbers {
        let values = vec![
            Value::Text(key(number)),
            Value::Bytes(random_bytes(number, VALUE_BYTES)),
            Value::Timestamp(expiry_micros),
        ];
        let row = Row::new(names.clone(), values)?;
        writes.push(Write::Put(row, Condition::default()));
    }
    for result in table.batch_write(writes).await {
        result?;
    }
    Ok(())
}

/// Requests in flight. Each gives its latency.
type Latencies = JoinSet<withy_client::Result<Duration>>;

#[derive(Default)]
struct Requests {
    puts: Latencies,
    gets: Latencies,
}

async fn p99_ms(requests: Latencies) -> Result<f64> {
    let mut times = join(requests, "requests to the other table").await?;
    Ok(percentile_ms(&mut times, 99)?)
}

/// The other table. A put writes the value that its key has, so every get can be checked.
struct Foreground(TableClient);

impl Foreground {
    async fn create(client: &Client) -> Result<Self> {
        let table = client
            .create_table(table_for("other", Workload::Put))
            .await?;
        let rows = (0..OTHER_ROWS).map(|number| (key(number), random_bytes(number, VALUE_BYTES)));
        table.write_all(rows.collect()).await?;
        Ok(Self(table))
    }

    /// Sends requests until `work` ends, and does not wait for their answers.
    async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Requests)> {
        let mut requests = Requests::default();
        let mut ticks = interval(PERIOD);
        let mut work = pin!(work);
        let mut number = 0;
        loop {
            let due = tokio::select! {
                outcome = &mut work => return Ok((outcome?, requests)),
                due = ticks.tick() => due.into_std(),
            };
            number = (number + 1) % OTHER_ROWS;
            let far_number = (number + OTHER_ROWS / 2) % OTHER_ROWS;
            requests.puts.spawn(put(self.0.clone(), number, due));
            requests.gets.spawn(get(self.0.clone(), far_number, due));
        }
    }
}

async fn put(table: TableClient, number: u64, due: Instant) -> withy_client::Result<Duration> {
    let value = random_bytes(number, VALUE_BYTES);
    table.write(&key(number), value).await?;
    Ok(due.elapsed())
}

async fn get(table: TableClient, number: u64, due: Instant) -> withy_client::Result<Duration> {
    let found = table.read(&key(number)).await?;
    let time = due.elapsed();
    if found.map(|it| it.value) != Some(random_bytes(number, VALUE_BYTES)) {
        return Err(Error::internal(format!("row {number} is wrong or missing")));
    }
    Ok(time)
}
