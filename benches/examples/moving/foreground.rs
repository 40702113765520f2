//! What a rebalance from three nodes to four, at the default rate, does to the latency of other
//! requests.
//!
//! The load is an open loop, to avoid coordinated omission: requests start at a fixed pace whether
//! or not earlier ones were answered, so a stall counts for all that it holds up. Gets are of any
//! loaded row. Puts are of new rows, so the count at the end shows that none was lost.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};
use withy_client::Client;

use crate::cluster::rest;
use crate::cluster::{Result, Withy, wait_for};
use crate::rows;

/// The rate of puts, and also that of gets.
pub const PER_SECOND: u32 = 500;
const WARM_UP: Duration = Duration::from_secs(1);
const QUIET: Duration = Duration::from_secs(8);

pub struct Foreground {
    pub quiet: Period,
    pub moving: Period,
    pub moved_bytes: u64,
}

pub struct Period {
    pub time: Duration,
    pub put_p99: Duration,
    pub get_p99: Duration,
}

struct Load {
    client: Client,
    random: SmallRng,
    loaded: u64,
    /// The loaded rows, and those put since.
    written: u64,
}

/// Requests in flight. Each gives its latency, counted from when it was due.
type Requests = JoinSet<withy_client::Result<Duration>>;

pub async fn measure(binary: &Path, count: u64) -> Result<Foreground> {
    let mut withy = Withy::start(binary, 3).await?;
    rows::load(&withy.client().await?, count).await?;
    withy.add_node().await?;
    let client = withy.client().await?;
    rest::wait(&mut withy).await?;

    eprintln!("putting and getting");
    let mut load = Load {
        client: client.clone(),
        random: SmallRng::seed_from_u64(1),
        loaded: count,
        written: count,
    };
    load.during(pause(WARM_UP)).await?;
    let quiet = load.during(pause(QUIET)).await?;
    let moving = load.during(rebalance(&client)).await?;

    let nodes = client.status().await?.nodes;
    let moved_bytes = nodes.last().map_or(0, |node| node.bytes_received);
    // The fourth node's share is three quarters of one copy.
    if moved_bytes < count * rows::ROW_BYTES / 2 {
        return Err(format!("the fourth node received only {moved_bytes} bytes").into());
    }
    rows::check(&client, load.written).await?;
    Ok(Foreground {
        quiet,
        moving,
        moved_bytes,
    })
}

async fn pause(time: Duration) -> Result<()> {
    sleep(time).await;
    Ok(())
}

async fn rebalance(client: &Client) -> Result<()> {
    client.apply_rebalance(None, None).await?;
    wait_for("the rebalance to end", async || {
        let job = client.rebalance_status().await?;
        if job.state == "failed" {
            return Err(
                format!("the rebalance failed: {}", job.problem.unwrap_or_default()).into(),
            );
        }
        Ok((job.state == "idle" && job.moves_total > 0).then_some(()))
    })
    .await
}

impl Load {
    /// Measures every request that starts before `work` ends.
    async fn during(&mut self, work: impl Future<Output = Result<()>>) -> Result<Period> {
        let mut puts = Requests::new();
        let mut gets = Requests::new();
        let mut ticks = interval(Duration::from_secs(1) / PER_SECOND);
        let mut work = pin!(work);
        let began = Instant::now();
        loop {
            tokio::select! {
                outcome = &mut work => break outcome?,
                due = ticks.tick() => self.send(due.into_std(), &mut puts, &mut gets),
            }
        }
        let time = began.elapsed();
        Ok(Period {
            time,
            put_p99: p99(puts).await?,
            get_p99: p99(gets).await?,
        })
    }

    fn send(&mut self, due: Instant, puts: &mut Requests, gets: &mut Requests) {
        let writer = self.client.clone();
        let reader = self.client.clone();
        let new = self.written;
        let old = self.random.random_range(0..self.loaded);
        self.written += 1;
        puts.spawn(async move { rows::put(&writer, new).await.map(|()| due.elapsed()) });
        gets.spawn(async move { rows::get(&reader, old).await.map(|()| due.elapsed()) });
    }
}

async fn p99(mut requests: Requests) -> Result<Duration> {
    let mut latencies: Vec<Duration> = Vec::with_capacity(requests.len());
    while let Some(joined) = requests.join_next().await {
        latencies.push(joined??);
    }
    latencies.sort_unstable();
    Ok(*latencies
        .get(latencies.len() * 99 / 100)
        .ok_or("no request was made")?)
}
