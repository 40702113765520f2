//! Damaging the file that a dead node's Raft log was last written to.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Node;

pub struct Journal {
    path: PathBuf,
    /// A journal is preallocated, so what it holds ends where the zeros begin.
    pub used_bytes: u64,
}

impl Journal {
    pub fn of(node: &Node) -> Self {
        let paths = fs::read_dir(node.dir.join("log")).unwrap().map(|entry| entry.unwrap().path());
        let journals = paths.filter(|path| path.extension().is_some_and(|extension| extension == "jnl"));
        let newest = journals.max_by_key(|path| (path.as_os_str().len(), path.clone())).expect("the log has a journal");
        let (bytes, zeros) = (fs::read(&newest).unwrap(), [0; 4 << 10]);
        let pages = bytes.chunks(zeros.len()).rposition(|page| *page != zeros[..page.len()]).map_or(0, |last| last + 1);
        let used = bytes[..bytes.len().min(pages * zeros.len())].iter().rposition(|&byte| byte != 0);
        Self { path: newest, used_bytes: used.map_or(0, |it| it as u64 + 1) }
    }

    /// Anew each time, since a start that is refused puts a copy in the file's place.
    fn open(&self) -> File {
        File::options().read(true).write(true).open(&self.path).unwrap()
    }

    /// Flips the bits that are set in `mask`.
    pub fn flip(&self, offset: u64, mask: &[u8]) {
        let mut bytes = vec![0; mask.len()];
        self.open().read_exact_at(&mut bytes, offset).expect("the journal was not cut short");
        bytes.iter_mut().zip(mask).for_each(|(byte, bits)| *byte ^= bits);
        self.open().write_all_at(&bytes, offset).unwrap();
    }

    /// Leaves the start of a batch at the end, as a power cut in the middle of a write does. A batch has 32 bytes or more.
    pub fn tear(&self, length: usize) {
        let mut start = vec![0; length.min(31).min(self.used_bytes as usize)];
        self.open().read_exact_at(&mut start, 0).unwrap();
        self.open().write_all_at(&start, self.used_bytes).unwrap();
    }
}
