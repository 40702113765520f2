//! The Raft log of one replica, as openraft uses it.
//!
//! Its records lie in the [files](Logs) that all replicas share, and its last entries in [`Memory`]
//! too.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;

use super::index::{Location, Locations};
use super::memory::Memory;
use super::record::{Kind, LogKey, Record};
use super::shared::Logs;
use crate::error::{damaged, decode};
use crate::raft_types::{self, Entry, LogId, Types, Vote};

/// About how much is sent to a follower at once. The entry that reaches this is still included.
const READ_BYTES: u64 = 1 << 20;

/// The log of one replica. Clones share it.
#[derive(Clone)]
pub struct Log {
    logs: Arc<Logs>,
    key: LogKey,
    memory: Arc<Mutex<Memory>>,
}

/// Reads and decodes the one synced record that `pick` finds, if there is one.
fn read_message<M: Message + Default>(
    logs: &Logs,
    key: LogKey,
    pick: impl FnOnce(&Locations) -> Option<Location>,
) -> io::Result<Option<M>> {
    logs.read(key, pick)?.map(decode).transpose()
}

impl Log {
    /// Reads a replica's log, which is empty if it is new. No other handle to it may be in use.
    pub(crate) fn open(logs: Arc<Logs>, key: LogKey) -> io::Result<Self> {
        let vote = read_message(&logs, key, |it| it.vote)?.map(raft_types::decode_vote);
        let cut = read_message(&logs, key, |it| it.cut)?.map(raft_types::decode_id);
        let applied = read_message(&logs, key, |it| it.applied)?.map(raft_types::decode_id);
        let log = Self {
            logs,
            key,
            memory: Arc::default(),
        };
        let mut memory = Memory::new(vote, cut, applied);
        for index in log.logs.indexes(key) {
            // Only a log that was never cut may start anywhere. A gap after that is damage.
            let is_first_ever = memory.is_empty() && cut.is_none();
            let expected = if is_first_ever { index } else { memory.end() };
            memory.push(log.read_synced(expected)?);
            memory.mark_synced(index + 1);
        }
        *log.memory.lock() = memory;
        Ok(log)
    }

    /// About how many bytes the entries take.
    pub fn bytes(&self) -> u64 {
        self.memory.lock().bytes
    }

    /// The last entry to cut so that about `keep_bytes` stay.
    pub fn cut_point(&self, keep_bytes: u64) -> u64 {
        self.memory.lock().cut_point(keep_bytes)
    }

    /// The last vote that was synced. No other has been granted or acted on.
    pub fn vote(&self) -> Option<Vote> {
        self.memory.lock().vote
    }

    /// At a leader, the index of the last entry that holds no writes, and so may change the group's
    /// metadata or members. It is set before any follower can have the entry.
    pub fn last_non_write(&self) -> u64 {
        self.memory.lock().last_non_write
    }

    /// The last entry that was cut.
    pub fn cut(&self) -> Option<LogId> {
        self.memory.lock().cut
    }

    /// The last entry, or the last that was cut if none is left.
    pub fn last(&self) -> io::Result<Option<LogId>> {
        let end = self.memory.lock().end();
        let last = self.read(end.saturating_sub(1)..end)?.pop();
        Ok(last.map(|entry| entry.log_id).or(self.cut()))
    }

    /// Notes that the entries up to `applied` are committed, so that a restart applies them again
    /// without a majority to say so.
    ///
    /// A crash undoes all changes to the rows since their last sync, which can be long ago. This
    /// call does not wait for the note to be synced.
    pub fn note_applied(&self, applied: LogId) -> io::Result<()> {
        if self.memory.lock().applied.replace(applied) == Some(applied) {
            return Ok(());
        }
        let record = self.record(
            Kind::Applied,
            applied.index,
            &raft_types::encode_id(applied),
        );
        self.logs.write(vec![record], Box::new(drop))
    }

    fn record(&self, kind: Kind, index: u64, data: &impl Message) -> Record {
        Record {
            log: self.key,
            kind,
            index,
            data: data.encode_to_vec().into(),
        }
    }

    /// Returns once `records`, and all that were handed in before, are synced.
    async fn write(&self, records: Vec<Record>) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        let report = move |result: io::Result<()>| {
            done.send(result).ok();
        };
        self.logs.write(records, Box::new(report))?;
        synced
            .await
            .map_err(|_| io::Error::other("the log's writer has stopped"))?
    }

    /// Returns once every earlier write is synced.
    pub async fn wait_synced(&self) -> io::Result<()> {
        self.write(Vec::new()).await
    }

    fn read_synced(&self, index: u64) -> io::Result<Entry> {
        let stored = self
            .logs
            .read(self.key, |it| it.entries.get(&index).copied())?;
        let missing = || {
            damaged(format_args!(
                "the log of group {} is damaged: it lacks entry {index}",
                self.key.0
            ))
        };
        raft_types::decode_entry(decode(stored.ok_or_else(missing)?)?)
    }

    /// The entries of `wanted` that the log holds.
    fn read(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        // The lock stays held, so that no entry is cut or replaced on the way.
        let memory = self.memory.lock();
        let read = |index: u64| match memory.cached(index) {
            Some(entry) => Ok(entry.clone()),
            None => self.read_synced(index),
        };
        memory.held(wanted).map(read).collect()
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(indexes(range))
    }

    /// Reads one entry at a time, since a replica that starts may have a whole log to apply.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let wanted = indexes(range);
        let log = self.clone();
        let held = self.memory.lock().held(wanted);
        futures::stream::iter(held.map_while(move |index| {
            log.read(index..index + 1)
                .map(|mut it| it.pop())
                .transpose()
        }))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let wanted = self.memory.lock().limited(start..end, READ_BYTES);
        self.read(wanted)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.cut(),
            last_log_id: self.last()?,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let record = self.record(Kind::Vote, 0, &raft_types::encode_vote(*vote));
        self.write(vec![record]).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    /// The entry of the last [note](Log::note_applied). `None` if the log lacks that entry, as
    /// after a Raft snapshot or a cut.
    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let Some(applied) = self.memory.lock().applied else {
            return Ok(None);
        };
        let entry = self.read(applied.index..applied.index + 1)?.pop();
        Ok(entry.map(|it| it.log_id).filter(|&id| id == applied))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut memory = self.memory.lock();
        let mut records = Vec::new();
        for entry in entries {
            records.push(self.record(
                Kind::Entry,
                entry.log_id.index,
                &raft_types::encode_entry(&entry),
            ));
            memory.push(entry);
        }
        let end = memory.end();
        let memory = self.memory.clone();
        let done = move |result: io::Result<()>| {
            if result.is_ok() {
                memory.lock().mark_synced(end);
            }
            flushed.io_completed(result);
        };
        self.logs.write(records, Box::new(done))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = {
            let mut memory = self.memory.lock();
            let end = last.next_index().max(memory.first);
            memory.retain(0..end);
            end
        };
        // This waits for the sync. Rows may be synced ahead of the log, and a restart must never
        // find them beside entries that they contradict.
        self.write(vec![self.record(Kind::Truncate, end, &())])
            .await?;
        self.memory.lock().synced = end;
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        {
            let mut memory = self.memory.lock();
            memory.retain(last.index + 1..u64::MAX);
            memory.cut = Some(last);
        }
        let record = self.record(Kind::Cut, last.index, &raft_types::encode_id(last));
        self.write(vec![record]).await
    }
}
