//! The baseline for a move: fjall alone takes sorted rows in bulk, with the settings that a node
//! gives it by default.

use std::time::{Duration, Instant};

use fjall::{CompressionType, Database, KeyspaceCreateOptions, PersistMode};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::cluster::Result;
use crate::rows::{KEY_BYTES, VALUE_BYTES, noise};

/// Values are made before the clock starts, and repeat too far apart for compression to notice.
const DISTINCT_VALUES: usize = 16_384;

/// The median of three runs, each until its rows are synced.
pub async fn measure(count: u64) -> Result<Duration> {
    eprintln!("ingesting {count} rows");
    let mut times = Vec::new();
    for _ in 0..3 {
        let (time, stored) = spawn_blocking(move || ingest(count)).await??;
        if stored != count {
            return Err(format!("{count} rows were ingested, but fjall holds {stored}").into());
        }
        times.push(time);
    }
    times.sort_unstable();
    Ok(times[1])
}

/// Returns the time, and the rows that were then there.
fn ingest(count: u64) -> fjall::Result<(Duration, u64)> {
    let folder = TempDir::with_prefix("withy-bench-")?;
    let database = Database::builder(folder.path().join("rows"))
        .cache_size(448 << 20)
        .manual_journal_persist(true)
        .journal_compression(CompressionType::None)
        .max_cached_files(Some(256))
        .worker_threads(4)
        .open()?;
    let keyspace = database.keyspace("all", || {
        KeyspaceCreateOptions::default().max_memtable_size(32 << 20)
    })?;
    let values = noise(0, DISTINCT_VALUES * VALUE_BYTES);
    let mut key = [0_u8; KEY_BYTES];

    let began = Instant::now();
    let mut ingestion = keyspace.start_ingestion()?;
    for (number, value) in (0..count).zip(values.chunks(VALUE_BYTES).cycle()) {
        key[KEY_BYTES - 8..].copy_from_slice(&number.to_be_bytes());
        ingestion.write(key, value)?;
    }
    ingestion.finish()?;
    database.persist(PersistMode::SyncData)?;
    let time = began.elapsed();
    // With nothing overwritten or deleted, the estimate is exact.
    Ok((time, keyspace.approximate_len() as u64))
}
