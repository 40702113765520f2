//! A small disk for one node's folder.
//!
//! With `WITHY_MOUNTS` it is a tmpfs of that size. Otherwise a fault hook tells the node the size,
//! and the node counts its own files against it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Node, isolated};

pub struct Volume {
    path: PathBuf,
    pub bytes: u64,
}

/// The disk space that the files under `path` take. It counts blocks, since files may be sparse,
/// and skips files that vanish meanwhile.
pub fn used_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| used_bytes(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

impl Volume {
    /// Gives a disk of `bytes` to a node, which must never have run.
    pub fn for_node(node: &mut Node, bytes: u64) -> Self {
        fs::create_dir_all(&node.dir).unwrap();
        if cfg!(has_mounts) {
            let mut mount = isolated("mount");
            mount
                .args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "withy"])
                .arg(&node.dir);
            assert!(mount.status().unwrap().success());
        } else {
            node.environment.push(("WITHY_FAULTS", "1".to_owned()));
            node.set_fault("disk-size", &bytes.to_string());
        }
        Self {
            path: node.dir.clone(),
            bytes,
        }
    }

    pub fn free_bytes(&self) -> u64 {
        self.bytes.saturating_sub(used_bytes(&self.path))
    }

    /// Takes all the free space, as another program on the same disk might.
    pub fn fill(&self) {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.path.join("stranger"))
            .unwrap();
        let blocks = self.free_bytes() / 4_096 + if cfg!(has_mounts) { 1_000 } else { 0 };
        (0..blocks)
            .try_for_each(|_| file.write_all(&[1; 4_096]))
            .ok();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if cfg!(has_mounts) {
            isolated("umount")
                .arg("--lazy")
                .arg(&self.path)
                .status()
                .ok();
        }
    }
}
