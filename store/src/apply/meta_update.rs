//! A change of a group's metadata while it is being worked out.
//!
//! A command edits copies of the metadata and the totals, and returns whether it changed anything.
//! If not, the copies are dropped.

use std::io;
use std::sync::Arc;

use withy_model::KeyRange;
use withy_proto::store::MetaChange;

use crate::cluster_state;
use crate::engine::Batch;
use crate::group::usage::Usages;
use crate::group::{GroupMeta, ReplicaState, known_level};
use crate::txn::SplitChild;

/// The next metadata of a group, and what is committed with it.
pub(super) struct MetaUpdate {
    pub meta: GroupMeta,
    pub usage: Usages,
    pub batch: Batch,
    /// Spans that no group on this node owns afterwards, which are to be cleared.
    pub abandoned: Vec<KeyRange>,
    /// The group that a split makes, whether or not this node has a replica of it.
    pub child: Option<SplitChild>,
}

impl MetaUpdate {
    /// An update that changes nothing yet.
    pub fn new(group: &ReplicaState) -> Self {
        let meta = GroupMeta::clone(&group.meta());
        let usage = group.usage.lock().clone();
        Self {
            meta,
            usage,
            batch: Batch::new(),
            abandoned: Vec::new(),
            child: None,
        }
    }

    /// Raises the group's protocol level. It fails on one that this binary does not have.
    pub fn raise_level(&mut self, level: u32) -> io::Result<bool> {
        let is_higher = level > self.meta.level;
        self.meta.level = self.meta.level.max(known_level(level)?);
        Ok(is_higher)
    }

    /// In the meta group, changes the cluster's state if that is still at the change's base
    /// version.
    pub fn change_cluster_state(&mut self, change: MetaChange) -> bool {
        match &mut self.meta.cluster {
            Some(cluster) if cluster.version == change.base_version => {
                cluster_state::apply(Arc::make_mut(cluster), change);
                true
            }
            _ => false,
        }
    }

    /// Drops the totals of what the next metadata does not own.
    pub fn drop_unowned_usage(&mut self) {
        self.usage.retain(|&slot, _| self.meta.has_slot(slot));
    }
}
