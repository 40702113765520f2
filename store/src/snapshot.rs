//! Raft snapshots: all of a group's keys at one applied entry, as a sequence of chunks.
//!
//! None is kept. A sender reads the engine when a replica needs one. A receiver writes it to a file, which it renames
//! and syncs before it touches any row, so an install that a crash cut short is done again at the next start.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message;
use tempfile::NamedTempFile;
use withy_model::{GroupId, KeyRange};
use withy_proto::store::snapshot_chunk::Header;
use withy_proto::store::{Pair, SnapshotChunk};
use withy_proto::v1;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::{Batch, Slice, View};
use crate::keys::{self, Part};
use crate::raft::{self, LogId, SnapshotMeta};
use crate::{Claim, Group, Shape, Store, damaged, decode};

const CHUNK_BYTES: usize = 256 << 10;
const READY: &str = "ready";

/// What Raft takes for a snapshot.
pub enum SnapshotData {
    /// The group's state when it comes to be read, which is never older than Raft believes.
    Live(Arc<Group>),
    Received(Box<Spool>),
}

/// The encoded chunks of a snapshot that is being sent.
pub struct Export {
    pub applied: LogId,
    chunks: Box<dyn Iterator<Item = io::Result<Bytes>> + Send>,
    _exporting: Arc<()>,
}

/// A snapshot in a file. Each chunk follows its length (4 bytes) and its xxh3 (8), both big-endian.
pub struct Spool {
    file: NamedTempFile,
    pub(crate) shape: Shape,
    applied: LogId,
    /// The room that its rows will take in the engine.
    claim: Claim,
}

impl Iterator for Export {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.chunks.next()
    }
}

/// Reads spans of a view as chunks.
struct Chunks {
    view: Box<dyn View>,
    /// The last one comes first. `None` after the final chunk.
    spans: Option<Vec<KeyRange>>,
}

impl Chunks {
    fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Some(spans) = &mut self.spans else { return Ok(None) };
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES + 4_096);
        while let Some(span) = spans.last_mut() {
            for pair in self.view.range(span, false) {
                let (key, value) = pair?;
                if chunk.len() >= CHUNK_BYTES {
                    span.start = key.to_vec();
                    return Ok(Some(chunk.freeze()));
                }
                // A repeated field is encoded one item after another, so no list has to be built.
                let pair = Pair { key: Bytes::from_owner(key), value: Bytes::from_owner(value) };
                prost::encoding::message::encode(2, &pair, &mut chunk);
            }
            spans.pop();
        }
        self.spans = None;
        SnapshotChunk { last: true, ..SnapshotChunk::default() }.encode(&mut chunk)?;
        Ok(Some(chunk.freeze()))
    }
}

fn write_chunk(file: &mut File, chunk: &[u8]) -> io::Result<()> {
    file.write_all(&[&(chunk.len() as u32).to_be_bytes()[..], &xxh3_64(chunk).to_be_bytes()].concat())?;
    file.write_all(chunk)
}

fn read_chunks(file: File) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut file = BufReader::new(file);
    let mut read = move || {
        let (mut length, mut hash) = ([0; 4], [0; 8]);
        if io::BufRead::fill_buf(&mut file)?.is_empty() {
            return Ok(None);
        }
        file.read_exact(&mut length).and_then(|()| file.read_exact(&mut hash))?;
        let length = u32::from_be_bytes(length) as usize;
        let mut chunk = Vec::with_capacity(length.min(2 * CHUNK_BYTES));
        (&mut file).take(length as u64).read_to_end(&mut chunk)?;
        if xxh3_64(&chunk) != u64::from_be_bytes(hash) {
            return Err(damaged("a received snapshot is damaged"));
        }
        Ok(Some(chunk.into()))
    };
    std::iter::from_fn(move || read().transpose())
}

pub(crate) fn read_header(chunk: Bytes) -> io::Result<(Shape, LogId)> {
    let Some(Header { state: Some(state), applied: Some(applied), tables }) = decode::<SnapshotChunk>(chunk)?.header
    else {
        return Err(damaged("a snapshot lacks its header"));
    };
    Ok((Shape::decode(state, tables)?, raft::decode_id(applied)))
}

impl Spool {
    /// Writes the chunks that follow the header, checks that the final one is among them, and syncs the file.
    pub fn fill(mut self, chunks: impl Iterator<Item = Bytes>) -> io::Result<Self> {
        let mut last = Bytes::new();
        for chunk in chunks {
            self.claim.grow(chunk.len() as u64)?;
            write_chunk(self.file.as_file_mut(), &chunk)?;
            last = chunk;
        }
        if !decode::<SnapshotChunk>(last)?.last {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the snapshot was cut off"));
        }
        self.file.as_file().sync_all().map(|()| self)
    }

    pub fn meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: Some(self.applied), last_membership: self.shape.membership.clone() }
    }

    /// The entries at which groups were split off this one, oldest first.
    pub fn splits(&self) -> Vec<LogId> {
        self.shape.children.iter().filter_map(|child| child.split).map(raft::decode_id).collect()
    }
}

impl Store {
    pub(crate) fn spool_folder(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    /// Takes a snapshot of a group as it is now.
    pub fn export(&self, group: &Group) -> io::Result<Export> {
        let ledger = group.ledger.lock();
        let applied = ledger.progress.applied.ok_or_else(|| io::Error::other("the replica has no state to send"))?;
        let (shape, view) = (group.shape(), group.engine.view());
        let tables = shape.tables.values().map(|table| v1::Table::from(&**table)).collect();
        let header = Some(Header { state: Some(shape.encode()), applied: Some(applied), tables });
        let header = Bytes::from(SnapshotChunk { header, ..SnapshotChunk::default() }.encode_to_vec());
        let is_frozen = view.is_frozen();
        let mut rest = Chunks { view, spans: Some(shape.spans(group.id).into_iter().rev().collect()) };
        let chunks = std::iter::once(Ok(header)).chain(std::iter::from_fn(move || rest.read().transpose()));
        let (applied, _exporting) = (raft::decode_id(applied), self.clearing.exporting.clone());
        if is_frozen {
            return Ok(Export { applied, chunks: Box::new(chunks), _exporting });
        }
        // Applying waits while the rows are copied, which is far shorter than sending them.
        let _claim = self.disk.claim(group.bytes())?;
        let mut file = tempfile::tempfile_in(self.spool_folder())?;
        chunks.into_iter().try_for_each(|chunk| write_chunk(&mut file, &chunk?))?;
        file.rewind()?;
        Ok(Export { applied, chunks: Box::new(read_chunks(file)), _exporting })
    }

    /// Begins to receive a snapshot, given its first chunk.
    pub fn spool(&self, header: Bytes) -> io::Result<Spool> {
        let (shape, applied) = read_header(header.clone())?;
        let claim = self.disk.claim(header.len() as u64)?;
        let mut spool = Spool { file: NamedTempFile::new_in(self.spool_folder())?, shape, applied, claim };
        write_chunk(spool.file.as_file_mut(), &header)?;
        Ok(spool)
    }

    /// A group here whose rows the snapshot would overlap: one that has yet to apply the split that the snapshot's
    /// group came from, or one that came from a split that the snapshot lacks.
    ///
    /// The answer holds as long as no other snapshot is installed.
    pub fn rival(&self, group: GroupId, spool: &Spool) -> Option<GroupId> {
        // Oldest first, since a group that is seen past a split may only just have made the next.
        let mut ancestors =
            spool.shape.ancestors.iter().filter_map(|it| Some((self.group(GroupId(it.group))?, it.index)));
        let behind = ancestors
            .find(|(ancestor, split)| ancestor.ledger.lock().progress.applied.is_some_and(|id| id.index < *split));
        let is_ahead = |other: &Arc<Group>| {
            other.shape().ancestors.iter().any(|it| it.group == group.0 && it.index > spool.applied.index)
        };
        let related = behind.map(|(ancestor, _)| ancestor).or_else(|| self.groups().into_iter().find(is_ahead));
        // After a recovery, a group may have passed the index of a split that it never saw.
        related.map(|rival| rival.id).or_else(|| self.overlapping(&spool.shape.descriptor))
    }

    pub(crate) fn install(&self, group: &Group, data: SnapshotData) -> io::Result<()> {
        let Spool { file, claim: _claim, .. } = match data {
            SnapshotData::Received(spool) => *spool,
            SnapshotData::Live(source) => {
                let mut export = self.export(&source)?;
                self.spool(export.next().transpose()?.unwrap_or_default())?.fill(export.map_while(Result::ok))?
            }
        };
        let path = self.spool_folder().join(format!("{}.{READY}", group.id));
        file.persist(&path)?;
        File::open(self.spool_folder())?.sync_all()?;
        self.install_file(group, &path)
    }

    /// Finishes the installs that a crash cut short, and removes snapshots that were only part received.
    pub(crate) fn resume_installs(&self) -> io::Result<()> {
        fs::create_dir_all(self.spool_folder())?;
        for entry in fs::read_dir(self.spool_folder())? {
            let path = entry?.path();
            let ready = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == READY));
            match ready.and_then(|stem| self.group(GroupId(stem.to_str()?.parse().ok()?))) {
                Some(group) => self.install_file(&group, &path)?,
                None => fs::remove_file(path)?,
            }
        }
        Ok(())
    }

    fn install_file(&self, group: &Group, path: &Path) -> io::Result<()> {
        let mut ledger = group.ledger.lock();
        let mut chunks = read_chunks(File::open(path)?);
        let (shape, _) = read_header(chunks.next().transpose()?.unwrap_or_default())?;
        self.vacate(group, &mut ledger, shape.row_spans(), Batch::new())?;
        self.clearing.finish()?;

        // The group's state goes in last: until then it is blank, and the file says what to clear.
        let state_key = keys::part(group.id, Part::State);
        let mut state = Batch::new();
        let pairs = chunks.flat_map(|chunk| {
            let (pairs, failure) = match chunk.and_then(decode::<SnapshotChunk>) {
                Ok(chunk) => (chunk.pairs, None),
                Err(cause) => (Vec::new(), Some(Err(cause))),
            };
            pairs.into_iter().map(|pair| Ok((Slice::new(&pair.key), Slice::new(&pair.value)))).chain(failure)
        });
        self.engine.ingest(Box::new(pairs.filter(|pair| match pair {
            Ok((key, value)) if **key == *state_key => state.insert(key.clone(), Some(value.clone())).is_some(),
            _ => true,
        })))?;
        self.engine.commit(state)?;
        self.engine.sync()?;
        fs::remove_file(path)?;
        File::open(self.spool_folder())?.sync_all()?;
        group.load(&mut ledger)
    }
}
