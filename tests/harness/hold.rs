//! Fault injection that pauses nodes at a named point, such as a step of a split, a move, a commit
//! or an index build. It needs [`Setup::faults`](super::Setup::faults).

use std::fs;
use std::path::PathBuf;

use super::{Node, eventually};

/// A breakpoint on some nodes, which continue when it is dropped. It is a file in each node's
/// folder, so it outlasts restarts.
pub struct Hold {
    /// The `faults` folder of each node.
    folders: Vec<PathBuf>,
    /// The file that makes a node wait.
    order: String,
    /// The file that a node creates once it waits.
    mark: String,
}

impl Hold {
    /// Holds every group at `point`.
    pub fn at<'a>(point: &str, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self::new(point, format!("hold-{point}"), nodes)
    }

    /// Holds only `group` at `point`.
    pub fn of_group<'a>(
        point: &str,
        group: u64,
        nodes: impl IntoIterator<Item = &'a Node>,
    ) -> Self {
        Self::new(point, format!("hold-{point}-{group}"), nodes)
    }

    fn new<'a>(point: &str, order: String, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let folders = nodes
            .into_iter()
            .map(|node| node.dir.join("faults"))
            .collect();
        let hold = Self {
            folders,
            order,
            mark: format!("held-{point}"),
        };
        for folder in &hold.folders {
            fs::create_dir_all(folder).unwrap();
            fs::remove_file(folder.join(&hold.mark)).ok();
            fs::write(folder.join(&hold.order), "").unwrap();
        }
        hold
    }

    /// Waits until one of the nodes is held.
    pub async fn reached(&self) {
        self.holder().await;
    }

    /// As [`reached`](Self::reached), and returns that node's place among those given.
    pub async fn holder(&self) -> usize {
        let is_held = |folder: &PathBuf| folder.join(&self.mark).exists();
        eventually(&format!("a node obeys {}", self.order), async || {
            Ok(self.folders.iter().position(is_held).ok_or("none does")?)
        })
        .await
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        for folder in &self.folders {
            fs::remove_file(folder.join(&self.order)).ok();
        }
    }
}
