//! Removing rows that no group on this node owns any more, and giving back their space and that of deleted rows.
//!
//! A span is noted in the same batch that gives it up, and the note goes only when the span is empty, so a crash
//! leaves nothing behind. Whoever wants to own a span again first waits until all are cleared.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use withy_model::KeyRange;
use withy_proto::store::Pair;

use crate::engine::{Batch, Engine, put};
use crate::{decode, keys};

const KEYS_AT_ONCE: usize = 256;
/// In the background, clearing rests this many times as long as it works; far longer while a snapshot is being sent.
const REST: u32 = 2;
const REST_UNDER_EXPORT: u32 = 30;
/// Space is given back after so long with no new span, since a dropped table or a rebalance brings many.
const LULL: Duration = Duration::from_secs(2);

pub(crate) type Spans = BTreeMap<u64, KeyRange>;

pub(crate) struct Clearing {
    engine: Arc<dyn Engine>,
    next_number: AtomicU64,
    spans: Mutex<Spans>,
    changed: Condvar,
    /// The bytes removed since space was last given back. Whoever removes rows holds the lock.
    freed_bytes: Mutex<u64>,
    stopping: AtomicBool,
    /// Whoever waits for the clearing holds a clone of the first, and each snapshot that is being sent of the second.
    awaited: Arc<()>,
    pub exporting: Arc<()>,
}

/// Removes every key of a span in small batches, calling `between` before each. Returns how many bytes went.
fn remove_span(engine: &dyn Engine, span: &KeyRange, mut between: impl FnMut() -> io::Result<()>) -> io::Result<u64> {
    let (mut rest, mut bytes) = (span.clone(), 0);
    loop {
        between()?;
        let mut batch = Batch::new();
        for pair in engine.view().range(&rest, false).take(KEYS_AT_ONCE) {
            let (key, value) = pair?;
            bytes += (key.len() + value.len()) as u64;
            batch.insert(key, None);
        }
        let Some((last, _)) = batch.last_key_value() else { return Ok(bytes) };
        rest.start = last.to_vec();
        engine.commit(batch)?;
    }
}

impl Clearing {
    pub fn open(engine: Arc<dyn Engine>) -> io::Result<Self> {
        let mut spans = Spans::new();
        for pair in engine.view().range(&KeyRange::prefix(keys::CLEARING), false) {
            let (key, value) = pair?;
            let Pair { key: start, value: end } = decode(&*value)?;
            spans.insert(keys::last_number(&key), KeyRange { start: start.into(), end: Some(end.into()) });
        }
        Ok(Self {
            next_number: spans.last_key_value().map_or(0, |(number, _)| number + 1).into(),
            spans: Mutex::new(spans),
            changed: Condvar::new(),
            freed_bytes: Mutex::new(engine.get(keys::FREED)?.map_or(0, |bytes| keys::last_number(&bytes))),
            stopping: AtomicBool::new(false),
            awaited: Arc::default(),
            exporting: Arc::default(),
            engine,
        })
    }

    /// Notes spans in a batch. Pass the result to [`begin`](Self::begin) once no reader takes them for owned.
    pub fn note(&self, spans: Vec<KeyRange>, batch: &mut Batch) -> Spans {
        let noted: Spans =
            spans.into_iter().map(|span| (self.next_number.fetch_add(1, Ordering::Relaxed), span)).collect();
        for (&number, span) in &noted {
            let bounds = Pair { key: span.start.clone().into(), value: span.end.clone().unwrap_or_default().into() };
            put(batch, keys::clearing(number), &bounds);
        }
        noted
    }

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

    fn is_exporting(&self) -> bool {
        Arc::strong_count(&self.exporting) > 1
    }

    fn clear(&self) -> io::Result<()> {
        let (mut freed_bytes, mut began) = (self.freed_bytes.lock(), Instant::now());
        let mut go_on = || {
            if Arc::strong_count(&self.awaited) == 1 {
                let rest = began.elapsed() * if self.is_exporting() { REST_UNDER_EXPORT } else { REST };
                std::thread::sleep(rest.min(Duration::from_millis(100)));
            }
            began = Instant::now();
            if self.is_stopping() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
        };
        while let Some((number, span)) = self.first_span() {
            self.engine.discard(&span)?;
            *freed_bytes += remove_span(&*self.engine, &span, &mut go_on)?;
            let freed = (keys::FREED.into(), Some(freed_bytes.to_be_bytes().into()));
            self.engine.commit(Batch::from([(keys::clearing(number).into(), None), freed]))?;
            self.spans.lock().remove(&number);
        }
        Ok(())
    }

    fn first_span(&self) -> Option<(u64, KeyRange)> {
        self.spans.lock().first_key_value().map(|(number, span)| (*number, span.clone()))
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Works until [`stop`](Self::stop).
    pub fn run(&self) -> io::Result<()> {
        let is_idle = |spans: &mut Spans| spans.is_empty() && !self.is_stopping();
        while !self.is_stopping() {
            self.clear()?;
            // A snapshot that is being sent keeps the old files in use, so compacting now would free nothing.
            if self.changed.wait_while_for(&mut self.spans.lock(), is_idle, LULL).timed_out() && !self.is_exporting() {
                let freed_bytes = *self.freed_bytes.lock();
                let go_on = || is_idle(&mut self.spans.lock());
                if self.engine.reclaim(freed_bytes, &go_on)? && freed_bytes > 0 {
                    let mut left = self.freed_bytes.lock();
                    *left -= freed_bytes;
                    self.engine.commit(Batch::from([(keys::FREED.into(), Some(left.to_be_bytes().into()))]))?;
                }
            }
        }
        Ok(())
    }

    pub fn stop(&self) {
        let _spans = self.spans.lock();
        self.stopping.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }
}
