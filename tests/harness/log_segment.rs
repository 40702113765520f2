//! Corrupting the newest segment file of a stopped node's Raft log.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Node;

pub struct LogSegment {
    path: PathBuf,
    pub used_bytes: u64,
}

impl LogSegment {
    pub fn of(node: &Node) -> Self {
        let paths = fs::read_dir(node.dir.join("log"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let segments =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
        let path = segments.max().expect("the log has a segment");
        Self {
            used_bytes: fs::metadata(&path).unwrap().len(),
            path,
        }
    }

    fn open(&self) -> File {
        File::options()
            .read(true)
            .write(true)
            .open(&self.path)
            .unwrap()
    }

    /// Flips the bits that are set in `mask`.
    pub fn flip(&self, offset: u64, mask: &[u8]) {
        let mut bytes = vec![0; mask.len()];
        self.open()
            .read_exact_at(&mut bytes, offset)
            .expect("the journal was not cut short");
        bytes
            .iter_mut()
            .zip(mask)
            .for_each(|(byte, bits)| *byte ^= bits);
        self.open().write_all_at(&bytes, offset).unwrap();
    }

    /// Simulates a torn write: appends the start of a record, as a power cut in the middle of a
    /// write does. A record has 32 bytes or more, so this appends at most 31.
    pub fn tear(&self, length: usize) {
        let mut start = vec![0; length.min(31).min(self.used_bytes as usize)];
        self.open().read_exact_at(&mut start, 0).unwrap();
        self.open().write_all_at(&start, self.used_bytes).unwrap();
    }
}
