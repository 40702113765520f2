//! Events delivered a second to many watchers of one prefix, each of which decodes and checks all.
//!
//! Puts are far cheaper than their deliveries, so the writers are held to a window ahead of the
//! watchers. The time runs from the first put until the last watcher has the last event.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::cluster::{Figures, Result};
use crate::sequence::{Reader, Writer, join};
use crate::system::System;

pub const RATE: &str = "events delivered a second";

const PREFIX: &str = "fan/";
const WATCHERS: usize = 1_000;
/// The watchers' connections, which are spread evenly over the nodes.
const CONNECTIONS: usize = 12;
const WRITERS: usize = 16;
/// How many puts the writers may be ahead of the average watcher.
const WINDOW_PUTS: u64 = 500;
/// A watcher reports after so many events, so that the shared counter costs next to nothing.
const REPORT_EVENTS: u64 = 16;

pub async fn measure(system: &System, duration: Duration, figures: &mut Figures) -> Result<()> {
    let mut sessions = Vec::with_capacity(CONNECTIONS);
    for node in 0..CONNECTIONS {
        sessions.push(system.connect(node).await?);
    }
    let delivered = Arc::new(AtomicU64::new(0));
    let mut watchers = JoinSet::new();
    for session in sessions.iter().cycle().take(WATCHERS) {
        let reader = Reader::new(session.watch(PREFIX).await?);
        watchers.spawn(follow(reader, delivered.clone()));
    }

    let writer = Writer::new(system.connect(System::LEADER).await?, PREFIX, None);
    let is_in_window = move |number: u64| {
        let average = delivered.load(Ordering::Relaxed) / WATCHERS as u64;
        number < average + WINDOW_PUTS
    };
    let began = Instant::now();
    writer.flood(WRITERS, duration, is_in_window).await?;
    writer.finish().await?;
    let counts = join(watchers, "every watcher to have every event").await?;
    let events: u64 = counts.into_iter().sum();
    let rate = events as f64 / began.elapsed().as_secs_f64();
    figures.add(RATE, system.subject.name(), rate);
    Ok(())
}

/// Returns how many events it read.
async fn follow(mut reader: Reader, delivered: Arc<AtomicU64>) -> withy_client::Result<u64> {
    let mut count: u64 = 0;
    while reader.next().await?.is_some() {
        count += 1;
        if count.is_multiple_of(REPORT_EVENTS) {
            delivered.fetch_add(REPORT_EVENTS, Ordering::Relaxed);
        }
    }
    Ok(count)
}
