//! Copying a table's rows into its shadow, a page at a time and with no snapshot.
//!
//! A row that is newer than the job's tick is left to the replay. So all that is copied was in the table
//! at that one tick, and two rows that meet on a key did have it at the same time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};
use withy_model::{Conversion, Error, Result, Table, block, stored};
use withy_proto::peer::Position;
use withy_proto::store::Pair;
use withy_router::bucket_of;

use super::work::{Halt, Work, key_taken, unfit};
use crate::cluster::reshapes;
use crate::context::blocking;
use crate::gateway::load;

/// Applying a block holds its group's other writes up.
const PAGE_ROWS: usize = 4_096;
/// So many pages are on their way at once.
const PAGES_AHEAD: usize = 3;
const CHECKPOINT_TIME: Duration = Duration::from_millis(500);

/// A row of the shadow.
struct Copied {
    key: Vec<u8>,
    /// With its version.
    stored: Vec<u8>,
    source_key: Bytes,
}

/// Copies until the next checkpoint is due. With `may_repeat`, an earlier driver may have copied rows
/// past the last one.
pub(super) async fn advance(work: &mut Work<'_>, may_repeat: bool) -> Result<(), Halt> {
    let Some(tick) = work.job.tick else {
        work.pause_for_test("reshape-start").await;
        let tick = work.parts.histories.present(work.source_id()).await?.tick - 1;
        let begun = work.edit(|_, job| {
            job.tick = Some(tick);
            Ok(())
        });
        return Ok(begun.await?);
    };
    let (rows, rest) = copy_pages(work, tick, may_repeat).await?;
    work.pause_for_test("reshape-copied").await;
    let rows_done = work.job.rows_done + rows;
    let checkpoint = work.edit(|state, job| {
        job.rows_done = rows_done;
        let Some(rest) = &rest else {
            return reshapes::add_indexes(state, job);
        };
        job.bucket = rest.bucket;
        job.cut.clone_from(&rest.cut);
        Ok(())
    });
    Ok(checkpoint.await?)
}

/// Returns how many rows it read, and where to go on.
async fn copy_pages(
    work: &Work<'_>,
    tick: u64,
    may_repeat: bool,
) -> Result<(u64, Option<Position>), Halt> {
    let began = Instant::now();
    let rate_rows = (work.job.rate_rows != 0).then_some(work.job.rate_rows);
    let page_rows = rate_rows.map_or(PAGE_ROWS, |rate| (rate as usize / 25).clamp(1, PAGE_ROWS));
    let start = Position {
        bucket: work.job.bucket,
        cut: work.job.cut.clone(),
    };
    let read = |(start, rows): (Option<Position>, u64)| async move {
        if let Some(rate) = rate_rows.filter(|_| start.is_some()) {
            sleep_until(began + Duration::from_secs_f64(rows as f64 / f64::from(rate))).await;
        }
        let Some(start) = start.filter(|_| rows == 0 || began.elapsed() < CHECKPOINT_TIME) else {
            return Ok::<_, Halt>(None);
        };
        let (source, found) = work
            .parts
            .read_page(work.source_id(), start, page_rows, true)
            .await?;
        let count = found.rows.len() as u64;
        let next = (found.rest.clone(), rows + count);
        let written = async move {
            copy_page(work, source, found.rows, tick, may_repeat).await?;
            Ok((count, found.rest))
        };
        Ok(Some((written, next)))
    };
    let mut pages = stream::try_unfold((Some(start), 0), read)
        .try_buffered(PAGES_AHEAD)
        .boxed();
    let mut done = (0, None);
    while let Some((count, rest)) = pages.try_next().await? {
        done = (done.0 + count, rest);
    }
    Ok(done)
}

async fn copy_page(
    work: &Work<'_>,
    source: Arc<Table>,
    rows: Vec<Pair>,
    tick: u64,
    may_repeat: bool,
) -> Result<(), Halt> {
    let buckets = work.parts.meta.view().lookup.hash_partitions();
    let tables = (source.clone(), work.target.clone());
    let converted = blocking(move || Ok(convert(&tables.0, &tables.1, rows, tick, buckets))).await;
    let copied = converted.map_err(|cause| Error::internal(cause.to_string()))??;
    if !work.copies() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for row in &copied {
        block::push(&mut rows, &row.key, &row.stored);
    }
    let met = load::copy_block(&work.parts.gateway, work.target.clone(), rows.into()).await?;
    let taken = met.taken.or(met.repeated.filter(|_| !may_repeat));
    match taken.and_then(|key| copied.iter().rfind(|row| row.key == key)) {
        Some(row) => Err(unfit(
            &source,
            &row.source_key,
            key_taken(&work.target, &row.key),
        )),
        None => Ok(()),
    }
}

/// The rows that are no newer than `tick`, in the order in which the target stores them.
fn convert(
    source: &Table,
    target: &Table,
    rows: Vec<Pair>,
    tick: u64,
    buckets: u32,
) -> Result<Vec<Copied>, Halt> {
    let conversion = Conversion::new(source, target)?;
    let mut copied = Vec::with_capacity(rows.len());
    for Pair { key, value } in rows {
        let (version, body) = stored::split(&value)?;
        if version <= tick {
            let row = conversion
                .convert(&key, body)
                .map_err(|cause| unfit(source, &key, cause))?;
            copied.push(Copied {
                key: row.key,
                stored: stored::join(version, &row.body),
                source_key: key,
            });
        }
    }
    copied.sort_by_cached_key(|row| (bucket_of(target, &row.key, buckets), row.key.clone()));
    Ok(copied)
}
