//! The time from a put's start to its event at one watcher, which has a connection of its own.
//!
//! The load is an open loop: puts start at a fixed pace whether or not earlier ones were answered.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::interval;

use crate::cluster::{Figures, Result};
use crate::sequence::{Reader, Writer, join, percentile_ms};
use crate::system::{Subject, System};

pub const MEDIAN: &str = "put to event, p50 ms";
pub const P99: &str = "put to event, p99 ms";
pub const FOLLOWER_MEDIAN: &str = "put to event at a follower, p50 ms";
pub const FOLLOWER_P99: &str = "put to event at a follower, p99 ms";

const PERIOD: Duration = Duration::from_millis(1);
const WARM_UP_PUTS: usize = 300;

pub async fn measure(system: &System, duration: Duration, figures: &mut Figures) -> Result<()> {
    let subject = system.subject.name();
    let mut times = delays(system, System::LEADER, "leader/", duration).await?;
    figures.add(MEDIAN, subject, percentile_ms(&mut times, 50)?);
    figures.add(P99, subject, percentile_ms(&mut times, 99)?);
    // With six groups, every node leads some and follows others.
    if system.subject != Subject::SixGroups {
        let mut times = delays(system, System::FOLLOWER, "follower/", duration).await?;
        figures.add(FOLLOWER_MEDIAN, subject, percentile_ms(&mut times, 50)?);
        figures.add(FOLLOWER_P99, subject, percentile_ms(&mut times, 99)?);
    }
    Ok(())
}

async fn delays(
    system: &System,
    watched_node: usize,
    prefix: &'static str,
    duration: Duration,
) -> Result<Vec<Duration>> {
    let writer = Writer::new(system.connect(System::LEADER).await?, prefix, None);
    let session = system.connect(watched_node).await?;
    let mut watchers = JoinSet::new();
    watchers.spawn(arrivals(Reader::new(session.watch(prefix).await?)));

    let count = WARM_UP_PUTS + duration.div_duration_f64(PERIOD) as usize;
    let mut starts = Vec::with_capacity(count);
    let mut puts = JoinSet::new();
    let mut ticks = interval(PERIOD);
    for _ in 0..count {
        ticks.tick().await;
        let writer = writer.clone();
        let number = writer.take_number();
        // Not the time that it was due, to which the timer's rounding would add up to 1 ms.
        starts.push(Instant::now());
        puts.spawn(async move { writer.put(number).await });
    }
    join(puts, "the puts").await?;
    writer.finish().await?;

    let arrived = join(watchers, "an event of every put").await?;
    let mut times = Vec::with_capacity(count);
    for (number, arrival) in arrived.into_iter().flatten() {
        if (WARM_UP_PUTS..count).contains(&number) {
            times.push(arrival.duration_since(starts[number]));
        }
    }
    Ok(times)
}

/// Each put's number, and when its event came.
async fn arrivals(mut reader: Reader) -> withy_client::Result<Vec<(usize, Instant)>> {
    let mut arrived = Vec::new();
    while let Some(number) = reader.next().await? {
        arrived.push((number as usize, Instant::now()));
    }
    Ok(arrived)
}
