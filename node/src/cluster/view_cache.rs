//! This node's latest [`View`], rebuilt when its replica of the meta group applies a change.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use withy_store::{Group, GroupMeta};

use super::View;

pub(crate) struct ViewCache {
    meta_group: Arc<Group>,
    current: RwLock<Arc<View>>,
}

impl ViewCache {
    pub fn new(meta_group: Arc<Group>) -> Self {
        Self {
            meta_group,
            current: RwLock::default(),
        }
    }

    /// The cluster's state as this node last heard it, which may be stale. It never goes back, even
    /// while a Raft snapshot is installed.
    pub fn get(&self) -> Arc<View> {
        let view = self.current.read().clone();
        let applied = self.meta_group.meta().cluster.clone();
        let Some(state) = applied.filter(|state| state.version > view.state.version) else {
            return view;
        };
        let mut current = self.current.write();
        if state.version > current.state.version {
            *current = Arc::new(View::new(state, &view));
        }
        current.clone()
    }

    /// Signals whenever [`get`](Self::get) may give a newer view.
    pub fn changes(&self) -> watch::Receiver<Arc<GroupMeta>> {
        self.meta_group.watch_meta()
    }
}
