//! A small disk for one node's folder.
//!
//! With `WITHY_MOUNTS` it is a file system of that size. Otherwise the node is told the size, and counts its own files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Node, isolated};

pub struct Volume {
    path: PathBuf,
    pub bytes: u64,
}

/// Counts blocks, since files may be sparse. Files may vanish meanwhile.
pub fn used_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| used_bytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

impl Volume {
    /// The node has never run.
    pub fn for_node(node: &mut Node, bytes: u64) -> Self {
        fs::create_dir_all(&node.dir).unwrap();
        if cfg!(has_mounts) {
            let mut mount = isolated("mount");
            mount.args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "withy"]).arg(&node.dir);
            assert!(mount.status().unwrap().success());
        } else {
            node.environment.push(("WITHY_FAULTS", "1".to_owned()));
            node.set_fault("disk-size", &bytes.to_string());
        }
        Self { path: node.dir.clone(), bytes }
    }

    pub fn free_bytes(&self) -> u64 {
        self.bytes.saturating_sub(used_bytes(&self.path))
    }

    /// Plays another program, which takes all that is free.
    pub fn fill(&self) {
        let mut file = File::options().append(true).create(true).open(self.path.join("stranger")).unwrap();
        let blocks = self.free_bytes() / 4_096 + if cfg!(has_mounts) { 1_000 } else { 0 };
        (0..blocks).try_for_each(|_| file.write_all(&[1; 4_096])).ok();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if cfg!(has_mounts) {
            isolated("umount").arg("--lazy").arg(&self.path).status().ok();
        }
    }
}
