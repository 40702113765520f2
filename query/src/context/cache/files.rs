//! The cache's files, in `columns/` of the node's folder: a folder for each unit, with a manifest
//! and a file for each chunk's base.
//!
//! Nothing is synced, and every failure counts as a miss. They take at most a tenth of the room that
//! the disk would have to spare without them, so they give way as it fills.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::datatypes::DataType;
use parking_lot::Mutex;
use prost::Message;
use withy_model::TableId;
use withy_proto::peer::Span;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::manifest::{BaseFile, Manifest, SavedArray};

/// The files take at most one part in so many of the spare room.
const DISK_PARTS: u64 = 10;
/// When a file has found no room, units that were not read for this long make way.
const IDLE_TIME: Duration = Duration::from_secs(600);
const MANIFEST: &str = "manifest";

pub(super) struct Files {
    root: PathBuf,
    /// What each unit's folder was given, by name. It counts too much if files were deleted by hand.
    sizes: Mutex<HashMap<String, u64>>,
    limit_bytes: AtomicU64,
    /// Whether a file has found no room since the last sweep.
    was_full: AtomicBool,
}

/// The folder of one unit.
#[derive(Clone)]
pub(super) struct Folder {
    files: Arc<Files>,
    /// The table's id, and a hash of the span.
    pub name: String,
}

/// The names and sizes of a folder's entries.
fn list(folder: &Path) -> Vec<(String, u64)> {
    let describe = |entry: fs::DirEntry| {
        let bytes = entry.metadata().ok()?.len();
        Some((entry.file_name().into_string().ok()?, bytes))
    };
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|it| describe(it.ok()?)).collect()
}

fn checksum<'a>(buffers: impl IntoIterator<Item = &'a Buffer>) -> u64 {
    let chain = |seed, buffer: &Buffer| xxh3_64_with_seed(buffer, seed);
    buffers.into_iter().fold(0, chain)
}

impl Files {
    pub fn open(root: PathBuf, spare_bytes: u64) -> Self {
        let measure = |(name, _): (String, u64)| {
            let bytes = list(&root.join(&name)).iter().map(|it| it.1).sum();
            (name, bytes)
        };
        let sizes = list(&root).into_iter().map(measure).collect();
        let files = Self {
            root,
            sizes: Mutex::new(sizes),
            limit_bytes: AtomicU64::new(0),
            was_full: AtomicBool::new(false),
        };
        files.set_limit(spare_bytes);
        files
    }

    pub fn folder(self: &Arc<Self>, table: TableId, span: &Span) -> Folder {
        Folder {
            files: self.clone(),
            name: format!("{table}-{:016x}", xxh3_64(&span.encode_to_vec())),
        }
    }

    fn bytes(&self) -> u64 {
        self.sizes.lock().values().sum()
    }

    fn set_limit(&self, spare_bytes: u64) -> u64 {
        let limit_bytes = (spare_bytes + self.bytes()) / DISK_PARTS;
        self.limit_bytes.store(limit_bytes, Ordering::Relaxed);
        limit_bytes
    }

    fn remove(&self, name: &str) {
        if self.sizes.lock().remove(name).is_some() {
            fs::remove_dir_all(self.root.join(name)).ok();
        }
    }

    pub fn remove_all(&self) {
        self.sizes.lock().clear();
        for (name, _) in list(&self.root) {
            fs::remove_dir_all(self.root.join(name)).ok();
        }
    }

    /// Removes the folders of dropped tables, and those that must make way, least recently used
    /// first. One that is not among `last_uses` has not been read since the node started.
    pub fn sweep(
        &self,
        spare_bytes: u64,
        last_uses: &HashMap<String, Instant>,
        is_dropped: impl Fn(TableId) -> bool,
    ) {
        let limit_bytes = self.set_limit(spare_bytes);
        let was_full = self.was_full.swap(false, Ordering::Relaxed);
        let mut folders = Vec::from_iter(self.sizes.lock().clone());
        folders.sort_by_key(|(name, _)| last_uses.get(name).copied());
        let mut total_bytes = self.bytes();
        for (name, bytes) in folders {
            let table = name.split('-').next().and_then(|id| id.parse().ok());
            let is_idle = last_uses
                .get(&name)
                .is_none_or(|at| at.elapsed() > IDLE_TIME);
            if total_bytes > limit_bytes
                || was_full && is_idle && total_bytes > limit_bytes / 4 * 3
                || table.is_none_or(|id| is_dropped(TableId(id)))
            {
                self.remove(&name);
                total_bytes = total_bytes.saturating_sub(bytes);
            }
        }
    }
}

impl Folder {
    fn path(&self, file: &str) -> PathBuf {
        self.files.root.join(&self.name).join(file)
    }

    pub fn remove(&self) {
        self.files.remove(&self.name);
    }

    fn remove_file(&self, file: &str) {
        let path = self.path(file);
        let bytes = fs::metadata(&path).map_or(0, |it| it.len());
        fs::remove_file(path).ok();
        if let Some(size) = self.files.sizes.lock().get_mut(&self.name) {
            *size = size.saturating_sub(bytes);
        }
    }

    fn write(&self, file: &str, parts: &[&[u8]]) -> io::Result<()> {
        let files = &self.files;
        let bytes = parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if files.bytes() + bytes > files.limit_bytes.load(Ordering::Relaxed) {
            files.was_full.store(true, Ordering::Relaxed);
            return Err(io::ErrorKind::StorageFull.into());
        }
        *files.sizes.lock().entry(self.name.clone()).or_default() += bytes;
        fs::create_dir_all(self.path(""))?;
        let mut created = File::create(self.path(file))?;
        let written = parts.iter().try_for_each(|part| created.write_all(part));
        written.inspect_err(|_| self.remove_file(file))
    }

    /// Writes arrays that came from builders, each with its column's position.
    pub fn write_base(&self, arrays: &[(usize, ArrayRef)]) -> Option<BaseFile> {
        let mut file = BaseFile {
            number: rand::random(),
            arrays: Vec::new(),
        };
        let mut buffers = Vec::new();
        let mut offset = 0;
        for (position, array) in arrays {
            let data = array.to_data();
            let nulls = data.nulls().map(|it| it.buffer().clone());
            let own = [&[nulls.unwrap_or_default()], data.buffers()].concat();
            let lengths: Vec<u64> = own.iter().map(|it| it.len() as u64).collect();
            let bytes: u64 = lengths.iter().sum();
            file.arrays.push(SavedArray {
                position: *position as u64,
                offset,
                lengths,
                checksum: checksum(&own),
            });
            offset += bytes;
            buffers.extend(own);
        }
        let parts: Vec<&[u8]> = buffers.iter().map(Buffer::as_slice).collect();
        self.write(&name_of(&file), &parts).ok().map(|()| file)
    }

    /// `None` if the file lacks the column, or is damaged or gone.
    pub fn read_array(
        &self,
        file: &BaseFile,
        position: usize,
        ty: DataType,
        rows: usize,
    ) -> Option<ArrayRef> {
        let mut arrays = file.arrays.iter();
        let saved = arrays.find(|it| it.position == position as u64)?;
        let opened = File::open(self.path(&name_of(file))).ok()?;
        let mut buffers = Vec::new();
        let mut offset = saved.offset;
        for &length in &saved.lengths {
            let mut buffer = MutableBuffer::new(length as usize);
            buffer.resize(length as usize, 0);
            opened.read_exact_at(&mut buffer, offset).ok()?;
            buffers.push(Buffer::from(buffer));
            offset += length;
        }
        if buffers.is_empty() || checksum(&buffers) != saved.checksum {
            return None;
        }
        let nulls = Some(buffers.remove(0)).filter(|it| !it.is_empty());
        let data = ArrayData::builder(ty).len(rows).null_bit_buffer(nulls);
        Some(make_array(data.buffers(buffers).build().ok()?))
    }

    pub fn remove_base(&self, file: &BaseFile) {
        self.remove_file(&name_of(file));
    }

    pub fn write_manifest(&self, manifest: &Manifest) {
        self.remove_file(MANIFEST);
        self.write(MANIFEST, &[&manifest.seal()]).ok();
    }

    /// Reads the manifest, and removes the files that it does not name.
    pub fn read_manifest(&self) -> Option<Manifest> {
        if !self.files.sizes.lock().contains_key(&self.name) {
            return None;
        }
        let sealed = fs::read(self.path(MANIFEST)).unwrap_or_default();
        let manifest = Manifest::open(&sealed);
        let chunks = manifest.iter().flat_map(|it| &it.chunks);
        let named: HashSet<_> = chunks.flat_map(|it| &it.base.file).map(name_of).collect();
        for (file, _) in list(&self.path("")) {
            if file != MANIFEST && !named.contains(&file) {
                self.remove_file(&file);
            }
        }
        manifest
    }
}

fn name_of(file: &BaseFile) -> String {
    format!("{:016x}", file.number)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{BooleanArray, StringArray};

    use super::*;

    fn arrays() -> Vec<(usize, ArrayRef)> {
        let texts = StringArray::from(vec![Some("a"), None, Some("ü")]);
        let flags = BooleanArray::from(vec![true, false, true]);
        vec![(4, Arc::new(texts)), (1, Arc::new(flags))]
    }

    #[test]
    fn an_array_reads_back_unless_any_of_its_bytes_is_damaged() {
        let root = tempfile::tempdir().unwrap();
        let files = Arc::new(Files::open(root.path().into(), 1 << 20));
        let folder = files.folder(TableId(2), &Span::default());
        let file = folder.write_base(&arrays()).unwrap();
        let read = || {
            let read = |(position, array): (usize, ArrayRef)| {
                let found = folder.read_array(&file, position, array.data_type().clone(), 3)?;
                Some((position, found))
            };
            arrays().into_iter().map(read).collect::<Option<Vec<_>>>()
        };
        assert_eq!(read(), Some(arrays()));

        let path = folder.path(&name_of(&file));
        let whole = fs::read(&path).unwrap();
        for place in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[place] ^= 1;
            fs::write(&path, &damaged).unwrap();
            assert_eq!(read(), None, "byte {place}");
            fs::write(&path, &whole[..place]).unwrap();
            assert_eq!(read(), None, "cut at {place}");
        }
    }

    #[test]
    fn files_keep_to_their_share_and_the_least_recently_used_go_first() {
        let root = tempfile::tempdir().unwrap();
        let files = Arc::new(Files::open(root.path().into(), 250 * DISK_PARTS));
        let folders = [2, 3, 4].map(|id| files.folder(TableId(id), &Span::default()));
        let written = folders
            .each_ref()
            .map(|it| it.write("a", &[&[0; 100]]).is_ok());
        assert_eq!(written, [true, true, false]);

        let left = || Vec::from_iter(list(root.path()).into_iter().map(|it| it.0));
        let last_uses = HashMap::from([(folders[0].name.clone(), Instant::now())]);
        files.sweep(150 * DISK_PARTS - 200, &last_uses, |_| false);
        assert_eq!(left(), [folders[0].name.clone()]);
        assert_eq!(Files::open(root.path().into(), 0).bytes(), 100);
        files.sweep(1 << 20, &last_uses, |table| table.0 == 2);
        assert!(left().is_empty());
    }
}
