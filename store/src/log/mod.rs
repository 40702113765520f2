//! The Raft log of one replica, as openraft uses it. Its records lie in the [files](Logs) that all replicas share.
//!
//! An entry can be read as soon as it is appended: it stays in memory at least until it is synced.

mod index;
mod logs;
mod record;
mod segments;
mod writer;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;

pub(crate) use self::logs::Logs;
use self::record::LogKey;
pub(crate) use self::record::{Kind, Record};
use crate::raft::{self, Entry, LogId, Types, Vote};
use crate::{damaged, decode};

/// How much of a log's synced end stays in memory.
const TAIL_BYTES: usize = 256 << 10;
/// How much is sent to a follower at once, unless one entry is larger.
const READ_BYTES: usize = 1 << 20;

/// The log of one replica. Clones share it.
#[derive(Clone)]
pub struct Log {
    logs: Arc<Logs>,
    key: LogKey,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    vote: Option<Vote>,
    cut: Option<LogId>,
    /// The last entry that is noted as applied.
    applied: Option<LogId>,
    /// The index of the first entry, or of the next if there is none.
    first: u64,
    /// The size of each entry.
    sizes: VecDeque<u32>,
    bytes: u64,
    /// The last entries.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    /// Entries below this index are synced.
    synced: u64,
    /// The index of the last entry that was appended and holds no writes.
    last_reshaping: u64,
}

impl Memory {
    fn end(&self) -> u64 {
        self.first + self.sizes.len() as u64
    }

    fn held(&self, wanted: Range<u64>) -> Range<u64> {
        wanted.start.max(self.first)..wanted.end.min(self.end())
    }

    fn tail_start(&self) -> u64 {
        self.end() - self.tail.len() as u64
    }

    fn push(&mut self, entry: Entry) {
        if self.sizes.is_empty() {
            self.first = entry.log_id.index;
        }
        if !raft::holds_writes(&entry) {
            self.last_reshaping = entry.log_id.index;
        }
        let size = raft::size_of(&entry);
        self.sizes.push_back(size as u32);
        self.bytes += size as u64;
        self.tail_bytes += size;
        self.tail.push_back(entry);
    }

    fn mark_synced(&mut self, end: u64) {
        self.synced = end;
        while self.tail_bytes > TAIL_BYTES && self.tail.len() > 1 && self.tail_start() < self.synced {
            self.tail_bytes -= self.tail.pop_front().as_ref().map_or(0, raft::size_of);
        }
    }

    /// Forgets the entries outside `kept`.
    fn retain(&mut self, kept: Range<u64>) {
        self.tail.retain(|entry| kept.contains(&entry.log_id.index));
        self.sizes.truncate(kept.end.saturating_sub(self.first).try_into().unwrap_or(usize::MAX));
        self.sizes.drain(..(kept.start.saturating_sub(self.first) as usize).min(self.sizes.len()));
        self.first = self.first.max(kept.start);
        self.bytes = self.sizes.iter().copied().map(u64::from).sum();
        self.tail_bytes = self.tail.iter().map(raft::size_of).sum();
    }
}

impl Log {
    /// Reads a replica's log, which is empty if it is new. No other handle to it may be in use.
    pub(crate) fn open(logs: Arc<Logs>, key: LogKey) -> io::Result<Self> {
        let vote = logs.read(key, |it| it.vote)?.map(decode).transpose()?.map(raft::decode_vote);
        let cut = logs.read(key, |it| it.cut)?.map(decode).transpose()?.map(raft::decode_id);
        let applied = logs.read(key, |it| it.applied)?.map(decode).transpose()?.map(raft::decode_id);
        let log = Self { logs, key, memory: Arc::default() };
        let mut memory = Memory { vote, cut, applied, first: cut.next_index(), ..Memory::default() };
        for index in log.logs.indexes(key) {
            let is_first_ever = memory.sizes.is_empty() && cut.is_none();
            memory.push(log.read_synced(if is_first_ever { index } else { memory.end() })?);
            memory.mark_synced(index + 1);
        }
        *log.memory.lock() = memory;
        Ok(log)
    }

    /// About how much the entries hold.
    pub fn bytes(&self) -> u64 {
        self.memory.lock().bytes
    }

    /// The last entry to cut so that about `keep_bytes` stay.
    pub fn cut_point(&self, keep_bytes: u64) -> u64 {
        let memory = self.memory.lock();
        let totals =
            memory.sizes.iter().rev().scan(0, |sum, &size| Some(std::mem::replace(sum, *sum + u64::from(size))));
        (memory.end() - totals.take_while(|&after| after < keep_bytes).count() as u64).saturating_sub(1)
    }

    /// The last vote that was synced. No other has been granted or acted on.
    pub fn vote(&self) -> Option<Vote> {
        self.memory.lock().vote
    }

    /// At a leader, the index after which all entries hold writes. It is set before any follower can have the entry.
    pub fn last_reshaping(&self) -> u64 {
        self.memory.lock().last_reshaping
    }

    /// The last entry that was cut.
    pub fn cut(&self) -> Option<LogId> {
        self.memory.lock().cut
    }

    pub fn last(&self) -> io::Result<Option<LogId>> {
        let end = self.memory.lock().end();
        Ok(self.read(end.saturating_sub(1)..end)?.pop().map(|entry| entry.log_id).or(self.cut()))
    }

    /// Has a restart apply the entries up to `applied` again, without a majority to say that they are committed.
    ///
    /// A crash undoes all changes to the rows since their last sync, which can be long ago. The note is not waited for.
    pub fn note_applied(&self, applied: LogId) -> io::Result<()> {
        if self.memory.lock().applied.replace(applied) == Some(applied) {
            return Ok(());
        }
        self.logs.write(vec![self.record(Kind::Applied, applied.index, &raft::encode_id(applied))], Box::new(drop))
    }

    fn record(&self, kind: Kind, index: u64, data: &impl Message) -> Record {
        Record { log: self.key, kind, index, data: data.encode_to_vec().into() }
    }

    /// Returns once `records`, and all that were handed in before, are synced.
    async fn write(&self, records: Vec<Record>) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        self.logs.write(records, Box::new(|result| drop(done.send(result))))?;
        synced.await.map_err(|_| io::Error::other("the log's writer has stopped"))?
    }

    /// Returns once every earlier write is synced.
    pub async fn settle(&self) -> io::Result<()> {
        self.write(Vec::new()).await
    }

    fn read_synced(&self, index: u64) -> io::Result<Entry> {
        let stored = self.logs.read(self.key, |it| it.entries.get(&index).copied())?;
        let missing = || damaged(format_args!("the log of group {} is damaged: it lacks entry {index}", self.key.0));
        raft::decode_entry(decode(stored.ok_or_else(missing)?)?)
    }

    fn read(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        // The lock stays held, so that no entry is cut or replaced on the way.
        let memory = self.memory.lock();
        let read = |index: u64| match index.checked_sub(memory.tail_start()) {
            Some(place) => Ok(memory.tail[place as usize].clone()),
            None => self.read_synced(index),
        };
        memory.held(wanted).map(read).collect()
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let place = |bound, shift_included: u64, unbounded| match bound {
        Bound::Included(&index) => u64::saturating_add(index, shift_included),
        Bound::Excluded(&index) => u64::saturating_add(index, 1 - shift_included),
        Bound::Unbounded => unbounded,
    };
    place(range.start_bound(), 0, 0)..place(range.end_bound(), 1, u64::MAX)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(indexes(range))
    }

    /// One entry at a time, since a replica that starts may have a whole log to apply.
    async fn entries_stream<R>(&mut self, range: R) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (wanted, log) = (indexes(range), self.clone());
        let held = self.memory.lock().held(wanted);
        futures::stream::iter(
            held.map_while(move |index| log.read(index..index + 1).map(|mut it| it.pop()).transpose()),
        )
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let fitting = {
            let memory = self.memory.lock();
            let sizes = memory.sizes.iter().skip(start.saturating_sub(memory.first) as usize);
            let before = sizes.scan(0, |sum, &size| Some(std::mem::replace(sum, *sum + size as usize)));
            before.take(end.saturating_sub(start) as usize).take_while(|&bytes| bytes < READ_BYTES).count()
        };
        self.read(start..start + fitting as u64)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.cut(), last_log_id: self.last()? })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(vec![self.record(Kind::Vote, 0, &raft::encode_vote(*vote))]).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    /// `None` if the log lacks the entry, since a snapshot or a cut has taken its place.
    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let Some(applied) = self.memory.lock().applied else { return Ok(None) };
        Ok(self.read(applied.index..applied.index + 1)?.pop().map(|entry| entry.log_id).filter(|&id| id == applied))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut memory = self.memory.lock();
        let mut records = Vec::new();
        for entry in entries {
            records.push(self.record(Kind::Entry, entry.log_id.index, &raft::encode_entry(&entry)));
            memory.push(entry);
        }
        let (end, memory) = (memory.end(), self.memory.clone());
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
        // Rows may be synced ahead of the log, and must never be found beside entries that they contradict.
        self.write(vec![self.record(Kind::Truncate, end, &())]).await?;
        self.memory.lock().synced = end;
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        {
            let mut memory = self.memory.lock();
            memory.retain(last.index + 1..u64::MAX);
            memory.cut = Some(last);
        }
        self.write(vec![self.record(Kind::Cut, last.index, &raft::encode_id(last))]).await
    }
}
