//! Point-in-time views of the tree, by sequence number.
//!
//! Every open view is registered, so that the tree keeps the values and files that the oldest
//! needs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lsm_tree::{AbstractTree, Guard, SeqNo};
use parking_lot::Mutex;
use withy_model::KeyRange;

use super::from_lsm_error;
use super::tree::Tree;
use crate::engine::{Pairs, Slice, View, bounds};

/// Taking longer than this to reach a first row means hundreds of tombstones, or a read from disk.
const SLOW_START: Duration = Duration::from_micros(100);

pub(super) struct Views(Mutex<Registry>);

struct Registry {
    /// A new view sees the batches below this number, all of which are written whole.
    published: SeqNo,
    /// How many views are open at each sequence number.
    open: BTreeMap<SeqNo, usize>,
}

pub(super) struct FrozenView {
    tree: Arc<Tree>,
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
    pub fn new(tree: Arc<Tree>) -> Self {
        let mut registry = tree.views.0.lock();
        let seqno = registry.published;
        *registry.open.entry(seqno).or_default() += 1;
        drop(registry);
        Self { tree, seqno }
    }

    /// The pairs of a range, past any known gap at its beginning.
    fn pairs(&self, keys: &KeyRange, reverse: bool) -> Pairs<'static> {
        let rest = self.tree.gaps.lock().skip(keys, reverse, self.seqno);
        let bounds = bounds(rest.as_ref().unwrap_or(keys));
        let pairs = self.tree.lsm.range::<&[u8], _>(bounds, self.seqno, None);
        let pairs = pairs.map(|pair| pair.into_inner().map_err(from_lsm_error));
        if reverse {
            Box::new(pairs.rev())
        } else {
            Box::new(pairs)
        }
    }

    /// Looks for a gap at the beginning of `keys`, and notes it if stepping over it is slow.
    fn find_gap(&self, keys: &KeyRange, reverse: bool) {
        let tree = &self.tree;
        // A scan does not wait for a writer just to make the next one faster.
        let Some(written) = tree.written.try_lock() else {
            return;
        };
        if !tree.gaps.lock().propose(keys.clone()) {
            return;
        }
        let view = Self::new(tree.clone());
        drop(written);
        let mut pairs = view.pairs(keys, reverse);
        let began = Instant::now();
        let empty = match pairs.next() {
            None => Some(keys.clone()),
            Some(Ok((key, _))) => {
                Some(keys.resumed(&KeyRange::cut_before(&key, reverse), !reverse))
            }
            Some(Err(_)) => None,
        };
        // The first time may have been slow only because the blocks were not in the cache.
        let empty = empty.filter(|_| began.elapsed() > SLOW_START);
        tree.gaps.lock().confirm(empty, view.seqno);
    }
}

impl Drop for FrozenView {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.tree.views.0.lock().open.entry(self.seqno) {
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
        self.tree.lsm.get(key, self.seqno).map_err(from_lsm_error)
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let mut pairs = self.pairs(keys, reverse);
        let began = Instant::now();
        let first = pairs.next();
        if began.elapsed() > SLOW_START {
            self.find_gap(keys, reverse);
        }
        match first {
            Some(first) => Box::new(std::iter::once(first).chain(pairs)),
            None => Box::new(std::iter::empty()),
        }
    }
}
