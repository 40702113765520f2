//! Garbage collection: removing the rows that no group on this node owns any more, and giving back
//! their space and that of deleted rows.
//!
//! A span is noted in the same batch that gives it up, and the note goes only when the span is
//! empty, so a crash leaves nothing behind. Whoever wants to own a span again first waits until all
//! spans are cleared.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use withy_model::KeyRange;
use withy_proto::store::Pair;

use crate::engine::{Batch, Engine, delete, put};
use crate::error::decode;
use crate::keys;

const KEYS_AT_ONCE: usize = 256;
/// In the background, clearing pauses this many times as long as it works.
const PAUSE_FACTOR: u32 = 2;
/// The same, while a Raft snapshot is being sent.
const PAUSE_FACTOR_UNDER_EXPORT: u32 = 30;
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// Space is given back only after so long with no new span, since a dropped table or a rebalance
/// brings many in a row.
const IDLE_TIME: Duration = Duration::from_secs(2);

/// Spans to clear, by the number of their note in the engine.
pub(crate) type Spans = BTreeMap<u64, KeyRange>;

/// The queue of spans to clear. A background thread works it off, and so does whoever waits for it.
pub(crate) struct Clearing {
    engine: Arc<dyn Engine>,
    next_number: AtomicU64,
    spans: Mutex<Spans>,
    changed: Condvar,
    /// The bytes removed since space was last given back. Whoever removes rows holds the lock.
    freed_bytes: Mutex<u64>,
    stopping: AtomicBool,
    /// Whoever waits for the clearing holds a clone, and while there is one it does not pause.
    awaited: Arc<()>,
    /// Each Raft snapshot that is being sent holds a clone.
    exporting: Arc<()>,
}

/// Removes every key of a span in small batches, and calls `before_batch` before each. Returns how
/// many bytes were removed.
fn remove_span(
    engine: &dyn Engine,
    span: &KeyRange,
    mut before_batch: impl FnMut() -> io::Result<()>,
) -> io::Result<u64> {
    let mut rest = span.clone();
    let mut bytes = 0;
    loop {
        before_batch()?;
        let mut batch = Batch::new();
        for pair in engine.view().range(&rest, false).take(KEYS_AT_ONCE) {
            let (key, value) = pair?;
            bytes += (key.len() + value.len()) as u64;
            batch.insert(key, None);
        }
        let Some((last, _)) = batch.last_key_value() else {
            return Ok(bytes);
        };
        rest.start = last.to_vec();
        engine.commit(batch)?;
    }
}

/// Stores the count of bytes that were removed since space was last given back.
fn put_freed_bytes(batch: &mut Batch, bytes: u64) {
    batch.insert(keys::FREED.into(), Some(bytes.to_be_bytes().into()));
}

impl Clearing {
    /// Takes up the spans that were noted and not cleared before the last stop.
    pub fn open(engine: Arc<dyn Engine>) -> io::Result<Self> {
        let mut spans = Spans::new();
        let notes = KeyRange::prefix(keys::CLEARING);
        for pair in engine.view().range(&notes, false) {
            let (key, value) = pair?;
            let bounds: Pair = decode(&*value)?;
            let span = KeyRange {
                start: bounds.key.into(),
                end: Some(bounds.value.into()),
            };
            spans.insert(keys::last_number(&key), span);
        }
        let next_number = spans.last_key_value().map_or(0, |(number, _)| number + 1);
        let freed = engine.get(keys::FREED)?;
        let freed_bytes = freed.map_or(0, |bytes| keys::last_number(&bytes));
        Ok(Self {
            engine,
            next_number: AtomicU64::new(next_number),
            spans: Mutex::new(spans),
            changed: Condvar::new(),
            freed_bytes: Mutex::new(freed_bytes),
            stopping: AtomicBool::new(false),
            awaited: Arc::default(),
            exporting: Arc::default(),
        })
    }

    /// Notes spans in a batch. Pass the result to [`begin`](Self::begin) once no reader takes them
    /// for owned.
    pub fn note(&self, spans: Vec<KeyRange>, batch: &mut Batch) -> Spans {
        let mut noted = Spans::new();
        for span in spans {
            let number = self.next_number.fetch_add(1, Ordering::Relaxed);
            let bounds = Pair {
                key: span.start.clone().into(),
                value: span.end.clone().unwrap_or_default().into(),
            };
            put(batch, keys::clearing(number), &bounds);
            noted.insert(number, span);
        }
        noted
    }

    /// Queues spans whose notes are committed.
    pub fn begin(&self, mut noted: Spans) {
        if !noted.is_empty() {
            self.spans.lock().append(&mut noted);
            self.changed.notify_all();
        }
    }

    /// Returns once every span that was begun is empty.
    pub fn finish(&self) -> io::Result<()> {
        let _awaited = self.awaited.clone();
        self.clear()
    }

    /// Slows background clearing down, and puts off giving space back, until the token is dropped.
    pub fn export_token(&self) -> Arc<()> {
        self.exporting.clone()
    }

    fn is_exporting(&self) -> bool {
        Arc::strong_count(&self.exporting) > 1
    }

    /// Clears the queued spans. It fails with `Interrupted` after a [`stop`](Self::stop).
    fn clear(&self) -> io::Result<()> {
        let mut freed_bytes = self.freed_bytes.lock();
        let mut began = Instant::now();
        let mut before_batch = || {
            self.throttle(began.elapsed());
            began = Instant::now();
            if self.is_stopping() {
                Err(io::ErrorKind::Interrupted.into())
            } else {
                Ok(())
            }
        };
        while let Some((number, span)) = self.first_span() {
            self.engine.discard(&span)?;
            *freed_bytes += remove_span(&*self.engine, &span, &mut before_batch)?;
            let mut batch = Batch::new();
            delete(&mut batch, keys::clearing(number));
            put_freed_bytes(&mut batch, *freed_bytes);
            self.engine.commit(batch)?;
            self.spans.lock().remove(&number);
        }
        Ok(())
    }

    /// Pauses in proportion to the time that was `worked`, unless someone waits for the clearing.
    fn throttle(&self, worked: Duration) {
        if Arc::strong_count(&self.awaited) > 1 {
            return;
        }
        let factor = if self.is_exporting() {
            PAUSE_FACTOR_UNDER_EXPORT
        } else {
            PAUSE_FACTOR
        };
        std::thread::sleep((worked * factor).min(MAX_PAUSE));
    }

    fn first_span(&self) -> Option<(u64, KeyRange)> {
        self.spans
            .lock()
            .first_key_value()
            .map(|(number, span)| (*number, span.clone()))
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn is_idle(&self, spans: &Spans) -> bool {
        spans.is_empty() && !self.is_stopping()
    }

    /// The work of the background thread, until [`stop`](Self::stop).
    pub fn run(&self) -> io::Result<()> {
        while !self.is_stopping() {
            self.clear()?;
            let wait = self.changed.wait_while_for(
                &mut self.spans.lock(),
                |spans| self.is_idle(spans),
                IDLE_TIME,
            );
            // A Raft snapshot that is being sent keeps the old files in use, so compacting would
            // free nothing.
            if wait.timed_out() && !self.is_exporting() {
                self.reclaim()?;
            }
        }
        Ok(())
    }

    /// Has the engine give space back to the file system, until there are new spans to clear.
    fn reclaim(&self) -> io::Result<()> {
        let freed_bytes = *self.freed_bytes.lock();
        let should_continue = || self.is_idle(&self.spans.lock());
        if self.engine.reclaim(freed_bytes, &should_continue)? && freed_bytes > 0 {
            let mut remaining_bytes = self.freed_bytes.lock();
            *remaining_bytes -= freed_bytes;
            let mut batch = Batch::new();
            put_freed_bytes(&mut batch, *remaining_bytes);
            self.engine.commit(batch)?;
        }
        Ok(())
    }

    pub fn stop(&self) {
        let _spans = self.spans.lock();
        self.stopping.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }
}
