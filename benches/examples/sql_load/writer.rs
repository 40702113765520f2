//! Writes at a steady rate, in periods that stdin starts and ends.
//!
//! The program prints a line once it is ready. A line with a [`Period`] then starts writes, and the
//! next line ends them. Once all are acknowledged, it prints a [`Report`].
//!
//! The load is an open loop, to avoid coordinated omission: writes start at a fixed pace whether or
//! not earlier ones were answered, and the latency of each counts from when it was due.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::interval;
use withy_client::Client;

use crate::Result;
use crate::changes::{Changes, Outcome, Spec};

const VALUE_BYTES: usize = 200;
const MOST_IN_FLIGHT: usize = 20_000;

#[derive(Deserialize)]
struct Period {
    /// They take turns. With none, the writes are puts of new keys in the key-value table.
    tables: Vec<String>,
    per_second: u32,
}

#[derive(Serialize)]
struct Report {
    seconds: f64,
    /// The writes that were acknowledged before the period ended.
    acknowledged: usize,
    /// Of all writes that were sent.
    p99_ms: f64,
}

struct Reply {
    latency: Duration,
    /// The table, and what the write left in it. A put of a key has none.
    change: Option<(String, Outcome)>,
}

struct Writer {
    client: Client,
    tables: HashMap<String, Changes>,
    in_flight: JoinSet<withy_client::Result<Reply>>,
    sent: usize,
}

/// Runs periods until stdin ends, and then saves the changed rows in `folder`.
pub async fn serve(client: Client, specs: Vec<Spec>, folder: &Path) -> Result<()> {
    let mut tables = HashMap::new();
    for spec in specs {
        tables.insert(spec.table.clone(), Changes::open(&client, spec).await?);
    }
    let mut writer = Writer {
        client,
        tables,
        in_flight: JoinSet::new(),
        sent: 0,
    };
    let mut lines = stdin_lines();
    println!("{{}}");
    while let Some(line) = lines.recv().await {
        let report = writer.run(serde_json::from_str(&line)?, &mut lines).await?;
        println!("{}", serde_json::to_string(&report)?);
    }
    writer.tables.values().try_for_each(|it| it.save(folder))
}

fn stdin_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(io::Result::ok);
        lines.try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}

impl Writer {
    async fn run(&mut self, period: Period, lines: &mut mpsc::Receiver<String>) -> Result<Report> {
        let gap = Duration::from_secs(1).checked_div(period.per_second);
        let mut ticks = interval(gap.ok_or("the rate must be above 0")?);
        let mut tables = period.tables.iter().cycle();
        let mut latencies = Vec::new();
        let began = Instant::now();
        loop {
            tokio::select! {
                _ = lines.recv() => break,
                due = ticks.tick() => self.send(tables.next(), due.into_std())?,
                Some(reply) = self.in_flight.join_next() => latencies.push(self.record(reply??)?),
            }
        }
        let seconds = began.elapsed().as_secs_f64();
        let acknowledged = latencies.len();
        while let Some(reply) = self.in_flight.join_next().await {
            latencies.push(self.record(reply??)?);
        }
        latencies.sort_unstable();
        let p99 = latencies.get(latencies.len() * 99 / 100);
        Ok(Report {
            seconds,
            acknowledged,
            p99_ms: p99.ok_or("no write was made")?.as_secs_f64() * 1e3,
        })
    }

    fn send(&mut self, table: Option<&String>, due: Instant) -> Result<()> {
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            return Err(format!("{MOST_IN_FLIGHT} writes are unanswered").into());
        }
        self.sent += 1;
        if let Some(table) = table.cloned() {
            let request = self.changes(&table)?.next_request()?;
            self.in_flight.spawn(async move {
                let outcome = request.await?;
                Ok(Reply {
                    latency: due.elapsed(),
                    change: Some((table, outcome)),
                })
            });
        } else {
            let client = self.client.clone();
            let key = format!("put-{}", self.sent);
            self.in_flight.spawn(async move {
                client.put(&key, [b'x'; VALUE_BYTES]).await?;
                Ok(Reply {
                    latency: due.elapsed(),
                    change: None,
                })
            });
        }
        Ok(())
    }

    /// Returns the write's latency.
    fn record(&mut self, reply: Reply) -> Result<Duration> {
        if let Some((table, outcome)) = reply.change {
            self.changes(&table)?.record(outcome);
        }
        Ok(reply.latency)
    }

    fn changes(&mut self, table: &str) -> Result<&mut Changes> {
        let changes = self.tables.get_mut(table);
        changes.ok_or_else(|| format!("{table} is not among the tables to write").into())
    }
}
