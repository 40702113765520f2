//! Copying a table's rows into its shadow, with no snapshot.
//!
//! A row that is newer than the job's tick is left to the replay. So all that is copied was in the table
//! at that one tick, and two rows that meet on a key did have it at the same time.
//!
//! A new key scatters the rows, and an engine takes scattered rows ever more slowly as it fills. So the copy
//! goes in *stretches*: it reads for some seconds, sorts what it has read, and loads that in order. Each
//! stretch ends with a checkpoint, and one that is cut off is taken again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, TryStreamExt};
use tokio::time::{Instant, sleep_until};
use withy_client::sort::{Sorted, Sorter};
use withy_model::{Conversion, Error, Reason, Table, block, stored};
use withy_proto::peer::Position;
use withy_proto::store::Pair;
use withy_router::bucket_of;

use super::work::{Halt, Work, key_taken, unfit};
use crate::cluster::reshapes;
use crate::context::blocking;
use crate::gateway::load;

/// Applying a block holds its group's other writes up.
const PAGE_ROWS: usize = 4_096;
const BLOCK_BYTES: usize = 1 << 20;
/// So many blocks are on their way at once.
const BLOCKS_AHEAD: usize = 3;
/// How long a driver works before it shows its progress, and looks at its job again.
const STEP_TIME: Duration = Duration::from_millis(500);
/// A stretch reads for at most so many steps, and at most so many bytes, which lie on the driver's disk.
const STRETCH_STEPS: u32 = 20;
const STRETCH_BYTES: usize = 1 << 30;
const SORT_MEMORY_BYTES: usize = 8 << 20;
/// A record's key is the row's bucket and its key in the shadow.
const BUCKET_BYTES: usize = 4;

/// What a driver has of the stretch that it is in.
#[derive(Default)]
pub(super) struct Stretch {
    phase: Option<Phase>,
    /// Where the reading goes on. `None` at the table's end.
    rest: Option<Position>,
    steps: u32,
    bytes: usize,
    rows_read: u64,
    rows_loaded: u64,
}

enum Phase {
    Reading(Sorter),
    /// With the key of the last record that was taken.
    Loading(Sorted, Vec<u8>),
}

/// Paces one step. A row is read and then loaded, so with a shadow each of the two goes at twice the rate.
struct Pace {
    began: Instant,
    rate_rows: Option<f64>,
    rows: usize,
}

impl Pace {
    fn new(work: &Work<'_>) -> Self {
        let rate_rows = f64::from(work.job.rate_rows) * if work.copies() { 2.0 } else { 1.0 };
        Self {
            began: Instant::now(),
            rate_rows: (rate_rows > 0.0).then_some(rate_rows),
            rows: 0,
        }
    }

    fn page_rows(&self) -> usize {
        self.rate_rows
            .map_or(PAGE_ROWS, |rate| (rate as usize / 50).clamp(1, PAGE_ROWS))
    }

    /// Waits until more rows are due. Returns whether the step goes on.
    async fn goes_on(&self) -> bool {
        if let Some(rate) = self.rate_rows {
            sleep_until(self.began + Duration::from_secs_f64(self.rows as f64 / rate)).await;
        }
        self.rows == 0 || self.began.elapsed() < STEP_TIME
    }
}

fn sort_failed(cause: io::Error) -> Halt {
    let reason = if cause.kind() == io::ErrorKind::StorageFull {
        Reason::DiskFull
    } else {
        Reason::Internal
    };
    Error::new(
        reason,
        format!("cannot sort the rows on the disk of the job's node: {cause}"),
    )
    .into()
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Halt> + Send + 'static,
) -> Result<T, Halt> {
    blocking(move || Ok(work())).await.map_err(sort_failed)?
}

impl Stretch {
    /// Takes one step. With `may_repeat`, an earlier driver may have copied rows past the last checkpoint.
    pub async fn advance(&mut self, work: &mut Work<'_>, may_repeat: bool) -> Result<(), Halt> {
        let Some(tick) = work.job.tick else {
            work.pause_for_test("reshape-start").await;
            let tick = work.present_tick().await?;
            let begun = work.edit(|_, job| {
                job.tick = Some(tick);
                Ok(())
            });
            return Ok(begun.await?);
        };
        self.phase = match self.phase.take() {
            None => {
                let rest = Some(Position {
                    bucket: work.job.bucket,
                    cut: work.job.cut.clone(),
                });
                *self = Self {
                    rest,
                    ..Self::default()
                };
                let sorter = Sorter::new(work.parts.context.folder.clone(), SORT_MEMORY_BYTES);
                self.read(work, tick, sorter).await?
            }
            Some(Phase::Reading(sorter)) => self.read(work, tick, sorter).await?,
            Some(Phase::Loading(sorted, last)) => self.load(work, sorted, last, may_repeat).await?,
        };
        if self.phase.is_some() {
            let rows_done = work.job.rows_copied + (self.rows_read + self.rows_loaded) / 2;
            let shown = work.edit(|_, job| {
                job.rows_done = rows_done;
                Ok(())
            });
            return Ok(shown.await?);
        }
        work.pause_for_test("reshape-copied").await;
        let rows_copied = work.job.rows_copied + self.rows_read;
        let checkpoint = work.edit(|state, job| {
            (job.rows_done, job.rows_copied) = (rows_copied, rows_copied);
            let Some(rest) = &self.rest else {
                return reshapes::add_indexes(state, job);
            };
            job.bucket = rest.bucket;
            job.cut.clone_from(&rest.cut);
            Ok(())
        });
        Ok(checkpoint.await?)
    }

    /// Sorts each page while it reads the next. With no shadow, it only converts them.
    async fn read(
        &mut self,
        work: &Work<'_>,
        tick: u64,
        sorter: Sorter,
    ) -> Result<Option<Phase>, Halt> {
        let mut pace = Pace::new(work);
        let buckets = work.parts.meta.view().lookup.hash_partitions();
        let copies = work.copies();
        let mut sorting = async { Ok(sorter) }.boxed();
        while self.rest.is_some() && pace.goes_on().await {
            let start = self.rest.take().unwrap_or_default();
            let reading = work
                .parts
                .read_page(work.source_id(), start, pace.page_rows(), true);
            let (sorter, page) = tokio::join!(sorting, reading);
            let (mut sorter, (source, found)) = (sorter?, page?);
            pace.rows += found.rows.len().max(1);
            self.rows_read += found.rows.len() as u64;
            self.bytes += found
                .rows
                .iter()
                .map(|it| 2 * it.key.len() + it.value.len())
                .sum::<usize>();
            self.rest = found.rest;
            let target = work.target.clone();
            let sort = move || {
                convert(
                    &source,
                    &target,
                    &found.rows,
                    tick,
                    buckets,
                    copies.then_some(&mut sorter),
                )?;
                Ok(sorter)
            };
            sorting = off_thread(sort).boxed();
        }
        let sorter = sorting.await?;
        self.steps += 1;
        if !copies {
            return Ok(None);
        }
        if self.rest.is_some() && self.steps < STRETCH_STEPS && self.bytes < STRETCH_BYTES {
            return Ok(Some(Phase::Reading(sorter)));
        }
        let sorted = off_thread(move || sorter.finish().map_err(sort_failed)).await?;
        Ok(Some(Phase::Loading(sorted, Vec::new())))
    }

    async fn load(
        &mut self,
        work: &Work<'_>,
        mut sorted: Sorted,
        mut last: Vec<u8>,
        may_repeat: bool,
    ) -> Result<Option<Phase>, Halt> {
        let mut pace = Pace::new(work);
        let source = work.source()?;
        let mut sent = FuturesOrdered::new();
        loop {
            let tables = (source.clone(), work.target.clone());
            let most_rows = pace.page_rows();
            let cut = off_thread(move || {
                Ok((
                    Block::cut(&tables, &mut sorted, &mut last, most_rows)?,
                    sorted,
                    last,
                ))
            });
            let block;
            (block, sorted, last) = cut.await?;
            let is_last = block.source_keys.is_empty();
            pace.rows += block.source_keys.len();
            self.rows_loaded += block.source_keys.len() as u64;
            if !is_last {
                sent.push_back(block.send(work, &source, may_repeat).boxed());
            }
            // The blocks go on their way only while `sent` is polled.
            let ahead = if pace.rate_rows.is_some() {
                0
            } else {
                BLOCKS_AHEAD - 1
            };
            while sent.len() > ahead {
                sent.try_next().await?;
            }
            if is_last || !pace.goes_on().await {
                sent.try_collect::<()>().await?;
                return Ok((!is_last).then_some(Phase::Loading(sorted, last)));
            }
        }
    }
}

/// Converts the rows that are no newer than `tick`. A record's value is the row's key in `source` and its
/// stored form in `target`, as one row of a block.
fn convert(
    source: &Table,
    target: &Table,
    rows: &[Pair],
    tick: u64,
    buckets: u32,
    mut sorter: Option<&mut Sorter>,
) -> Result<(), Halt> {
    let conversion = Conversion::new(source, target)?;
    let mut record = Vec::new();
    for Pair { key, value } in rows {
        let (version, body) = stored::split(value)?;
        if version > tick {
            continue;
        }
        let row = conversion
            .convert(key, body)
            .map_err(|cause| unfit(source, key, cause))?;
        if let Some(sorter) = &mut sorter {
            let bucket = bucket_of(target, &row.key, buckets).map_or(0, |it| it.0);
            record.clear();
            block::push(&mut record, key, &stored::join(version, &row.body));
            sorter
                .push([&bucket.to_be_bytes(), &row.key], &record)
                .map_err(sort_failed)?;
        }
    }
    Ok(())
}

/// Rows of the shadow, in order.
#[derive(Default)]
struct Block {
    rows: Vec<u8>,
    source_keys: Vec<Vec<u8>>,
}

impl Block {
    /// The next records, or none at their end. Two with one key are neighbours, and fail the job.
    fn cut(
        (source, target): &(Arc<Table>, Arc<Table>),
        sorted: &mut Sorted,
        last: &mut Vec<u8>,
        most_rows: usize,
    ) -> Result<Self, Halt> {
        let mut cut = Self::default();
        let mut push = |key: &[u8], record: &[u8]| {
            for row in block::rows(record) {
                let (source_key, stored) = row?;
                if key == *last {
                    return Err(unfit(
                        source,
                        source_key,
                        key_taken(target, &key[BUCKET_BYTES..]),
                    ));
                }
                block::push(&mut cut.rows, &key[BUCKET_BYTES..], stored);
                cut.source_keys.push(source_key.to_vec());
            }
            key.clone_into(last);
            Ok(cut.source_keys.len() < most_rows && cut.rows.len() < BLOCK_BYTES)
        };
        let mut outcome = Ok(true);
        let merged = sorted.merge(|key, record| {
            outcome = push(key, record);
            matches!(outcome, Ok(true))
        });
        merged.map_err(sort_failed)?;
        outcome.map(|_| cut)
    }

    async fn send(self, work: &Work<'_>, source: &Table, may_repeat: bool) -> Result<(), Halt> {
        let rows = bytes::Bytes::from(self.rows);
        let met = load::copy_block(&work.parts.gateway, work.target.clone(), rows.clone()).await?;
        let Some(taken) = met.taken.or(met.repeated.filter(|_| !may_repeat)) else {
            return Ok(());
        };
        let mut keys = block::rows(&rows).flatten().zip(&self.source_keys);
        let source_key = keys
            .find(|((key, _), _)| *key == taken)
            .map_or(&[][..], |it| it.1);
        Err(unfit(source, source_key, key_taken(&work.target, &taken)))
    }
}
