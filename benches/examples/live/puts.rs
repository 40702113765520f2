//! What a watcher, a history and a time to live cost puts. Each variant has a new cluster, since a
//! table that once had one of these would go on paying for it.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use withy_client::{Scan, TableClient};

use crate::cluster::{Figures, Result, Withy};
use crate::sequence::{KEYS, Reader, Writer, join};
use crate::system::{Session, Subject, System};

pub const RATE: &str = "puts a second";
/// These two show whether a rate was bought by leaving work for later.
pub const WATCHER_LAG: &str = "the watcher's lag at the end, ms";
pub const UNSWEPT: &str = "rows stored at the end, in seconds of puts";

pub const CLIENTS: usize = 64;
const PREFIX: &str = "puts/";
const SHORT_TTL: Duration = Duration::from_millis(250);
const LONG_TTL: Duration = Duration::from_secs(3_600);
/// Longer than [`SHORT_TTL`], so that rows are being swept throughout the measurement.
const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    /// Plain puts to the earlier binary.
    Before,
    Plain,
    /// One watcher reads every change meanwhile.
    Watched,
    /// The table keeps a history, and nobody reads it.
    History,
    LongTtl,
    ShortTtl,
}

impl Variant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Before => "before",
            Self::Plain => "plain",
            Self::Watched => "watched",
            Self::History => "history alone",
            Self::LongTtl => "long ttl",
            Self::ShortTtl => "short ttl",
        }
    }

    fn ttl(self) -> Option<Duration> {
        match self {
            Self::LongTtl => Some(LONG_TTL),
            Self::ShortTtl => Some(SHORT_TTL),
            _ => None,
        }
    }
}

pub async fn measure(
    withy: &Withy,
    variant: Variant,
    duration: Duration,
    figures: &mut Figures,
) -> Result<()> {
    let system = System::of_withy(withy, Subject::Withy).await?;
    let watching = system.connect(System::LEADER).await?;
    let mut watchers = JoinSet::new();
    // A table's first watch turns its history on, and that stays on when the watch is dropped.
    if matches!(variant, Variant::Watched | Variant::History) {
        let events = watching.watch(PREFIX).await?;
        if variant == Variant::Watched {
            watchers.spawn(Reader::new(events).drain());
        }
    }

    let client = withy.client().await?;
    let table = client.table("kv").await?;
    let writer = Writer::new(Session::Withy(client.clone()), PREFIX, variant.ttl());
    writer.flood(CLIENTS, WARM_UP, |_| true).await?;
    let rate = writer.flood(CLIENTS, duration, |_| true).await?;
    let ended = Instant::now();
    let total = writer.finish().await?;
    figures.add(RATE, variant.name(), rate);

    let mut expected = total.min(KEYS);
    match variant {
        Variant::Watched => {
            join(watchers, "an event of every put").await?;
            let lag_ms = ended.elapsed().as_secs_f64() * 1e3;
            figures.add(WATCHER_LAG, variant.name(), lag_ms);
        }
        Variant::History => {
            let histories = client.histories().await?;
            if !histories.iter().any(|it| it.table == "kv" && it.bytes > 0) {
                return Err("the table kept no history".into());
            }
        }
        Variant::ShortTtl => {
            let stored = stored_rows(&table).await?;
            figures.add(UNSWEPT, variant.name(), stored as f64 / rate);
            sleep(2 * SHORT_TTL).await;
            expected = 0;
        }
        Variant::Before | Variant::Plain | Variant::LongTtl => {}
    }
    check_count(&table, expected).await
}

/// By the partitions' totals, which have a row until it is deleted, expired or not.
pub async fn stored_rows(table: &TableClient) -> Result<u64> {
    let partitions = table.partitions().await?;
    Ok(partitions.iter().map(|it| it.rows).sum())
}

pub async fn check_count(table: &TableClient, expected: u64) -> Result<()> {
    let count = table.count(Scan::default()).await?;
    if count != expected {
        let name = table.definition().name();
        return Err(format!("{name} has {count} rows, and should have {expected}").into());
    }
    Ok(())
}
