//! Point-in-time views of the tree, by sequence number.
//!
//! Every open view is registered, so that the tree keeps the values and files that the oldest
//! needs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;

use lsm_tree::{AbstractTree, AnyTree, Guard, SeqNo};
use parking_lot::Mutex;
use withy_model::KeyRange;

use super::from_lsm_error;
use crate::engine::{Pairs, Slice, View, bounds};

pub(super) struct Views(Mutex<Registry>);

struct Registry {
    /// A new view sees the batches below this number, all of which are written whole.
    published: SeqNo,
    /// How many views are open at each sequence number.
    open: BTreeMap<SeqNo, usize>,
}

pub(super) struct FrozenView {
    lsm: AnyTree,
    views: Arc<Views>,
    seqno: SeqNo,
}

impl Views {
    pub fn new(published: SeqNo) -> Self {
        Self(Mutex::new(Registry {
            published,
            open: BTreeMap::new(),
        }))
    }

    /// Shows new views what lies below `seqno`. No batch may be under way.
    pub fn publish(&self, seqno: SeqNo) {
        let mut registry = self.0.lock();
        registry.published = registry.published.max(seqno);
    }

    /// The lowest sequence number that a view has, or will ever have.
    pub fn oldest(&self) -> SeqNo {
        let registry = self.0.lock();
        registry
            .open
            .first_key_value()
            .map_or(registry.published, |(&seqno, _)| seqno)
    }
}

impl FrozenView {
    pub fn new(lsm: AnyTree, views: Arc<Views>) -> Self {
        let mut registry = views.0.lock();
        let seqno = registry.published;
        *registry.open.entry(seqno).or_default() += 1;
        drop(registry);
        Self { lsm, views, seqno }
    }
}

impl Drop for FrozenView {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.views.0.lock().open.entry(self.seqno) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

impl View for FrozenView {
    fn is_frozen(&self) -> bool {
        true
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.lsm.get(key, self.seqno).map_err(from_lsm_error)
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let pairs = self.lsm.range::<&[u8], _>(bounds(keys), self.seqno, None);
        let pairs = pairs.map(|pair| pair.into_inner().map_err(from_lsm_error));
        if reverse {
            Box::new(pairs.rev())
        } else {
            Box::new(pairs)
        }
    }
}
