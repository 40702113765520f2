//! The one thread that writes and syncs the logs of all groups, and removes their old segments.
//!
//! Writes take effect in the message that they were handed in, and all that waited share one sync
//! (group commit). After a failure nothing more is reported as synced.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use withy_model::{GroupId, ReplicaId};

use super::index::Index;
use super::record::Record;
use super::segments::{self, Segments};
use crate::faults;

/// Called once a write is synced, or has failed.
pub(crate) type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) enum Message {
    Write(Vec<Record>, OnSynced),
    /// The logs of a group's replicas up to this one are never used again.
    Forget(GroupId, ReplicaId),
    /// Called once every segment that there is now is gone, and its live records are written again.
    Rewrite(OnSynced),
    Stop,
}

pub(super) struct Writer {
    segments: Segments,
    /// A record enters the index only once it is synced.
    index: Arc<RwLock<Index>>,
    /// Each waits for the segments below a number to go.
    rewrites: Vec<(u64, OnSynced)>,
}

impl Writer {
    pub fn spawn(
        segments: Segments,
        index: Arc<RwLock<Index>>,
    ) -> io::Result<(Sender<Message>, JoinHandle<()>)> {
        let writer = Self {
            segments,
            index,
            rewrites: Vec::new(),
        };
        let (messages, queue) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("withy-log".into())
            .spawn(move || writer.run(&queue))?;
        Ok((messages, thread))
    }

    fn run(mut self, queue: &Receiver<Message>) {
        let mut failure: Option<io::Error> = None;
        let mut records = Vec::new();
        let mut synced_at = Instant::now();
        let mut is_trimming = false;
        let mut is_stopping = false;
        while !is_stopping {
            // While there may be more segments to remove, it does not block for a message.
            let first = (!is_trimming).then(|| queue.recv().unwrap_or(Message::Stop));
            let mut waiting = Vec::new();
            for message in first.into_iter().chain(queue.try_iter()) {
                match message {
                    Message::Write(more, done) => {
                        records.extend(more);
                        waiting.push(done);
                    }
                    Message::Forget(group, last) => self.index.write().forget(group, last),
                    Message::Rewrite(done) => {
                        failure = failure.or_else(|| self.segments.begin_segment().err());
                        self.rewrites.push((self.segments.newest_number(), done));
                    }
                    Message::Stop => is_stopping = true,
                }
            }
            let skips_sync = faults::is_planted("reply-before-sync")
                && synced_at.elapsed() < Duration::from_millis(500);
            if !skips_sync {
                failure = failure.or_else(|| self.write(&records).err());
                records.clear();
                synced_at = Instant::now();
            }
            for done in waiting {
                done(outcome_after(failure.as_ref()));
            }
            is_trimming = false;
            if failure.is_none() {
                match self.trim() {
                    Ok(has_removed) => is_trimming = has_removed,
                    Err(cause) => failure = Some(cause),
                }
            }
            let oldest = self.segments.oldest();
            let is_over = |it: &mut (u64, OnSynced)| {
                failure.is_some() || oldest.is_none_or(|oldest| oldest >= it.0)
            };
            for (_, done) in self.rewrites.extract_if(.., is_over) {
                done(outcome_after(failure.as_ref()));
            }
        }
    }

    fn write(&mut self, records: &[Record]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let locations = self.segments.append(records)?;
        let mut index = self.index.write();
        for (record, location) in records.iter().zip(locations) {
            index.add(record, location);
        }
        Ok(())
    }

    /// Removes the oldest segment, and returns whether it did.
    ///
    /// The vote or the entries of a quiet group would keep it for ever. So once the files are half
    /// waste, its live records are written again at the end. That needs no reservation: it writes
    /// part of a segment, and frees the whole.
    fn trim(&mut self) -> io::Result<bool> {
        let Some(oldest) = self.segments.oldest() else {
            return Ok(false);
        };
        let index = self.index.read();
        if index.live_bytes_in(oldest) > 0 {
            if self.rewrites.is_empty()
                && self.segments.total_bytes()
                    <= 2 * (index.live_bytes() + self.segments.segment_bytes())
            {
                return Ok(false);
            }
            let locations = index.live_locations_in(oldest);
            drop(index);
            let read = |location| segments::read(self.segments.folder(), location);
            let records = locations
                .into_iter()
                .map(read)
                .collect::<io::Result<Vec<_>>>()?;
            self.write(&records)?;
        }
        self.segments.remove_oldest()?;
        Ok(true)
    }
}

/// What a write is told, given the writer's first failure.
fn outcome_after(failure: Option<&io::Error>) -> io::Result<()> {
    match failure {
        Some(cause) => Err(io::Error::new(
            cause.kind(),
            format!("cannot write the log: {cause}"),
        )),
        None => Ok(()),
    }
}
