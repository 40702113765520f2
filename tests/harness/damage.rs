//! Fault injection that makes a node silently lose writes. It needs
//! [`Setup::faults`](super::Setup::faults).

use std::fs;
use std::path::PathBuf;

use withy_model::TableId;

use super::Node;

/// While it lives, a node's engine drops the puts and deletes of one table's rows or of one index's
/// entries.
pub struct Damage(PathBuf);

impl Damage {
    pub fn to(id: TableId, node: &Node) -> Self {
        node.set_fault("lose-writes", &id.to_string());
        Self(node.dir.join("faults/lose-writes"))
    }
}

impl Drop for Damage {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}
