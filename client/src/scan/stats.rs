//! How many nodes and partitions a lookup through an index touched, summed over its pages.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use withy_model::IndexKind;

/// What the pages of one lookup have read so far. Clones share it.
#[derive(Clone, Debug)]
pub struct Stats {
    kind: IndexKind,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Debug, Default)]
struct Tally {
    nodes: BTreeSet<u64>,
    partitions: u32,
}

impl Stats {
    pub(crate) fn new(kind: IndexKind) -> Self {
        Self {
            kind,
            tally: Arc::default(),
        }
    }

    /// The distinct nodes that read entries or rows.
    pub fn nodes_contacted(&self) -> usize {
        self.tally.lock().nodes.len()
    }

    /// The partitions of the index that were asked. It is an estimate for a range index that gave
    /// several pages.
    pub fn index_partitions_read(&self) -> u32 {
        self.tally.lock().partitions
    }

    pub(super) fn add_page(&self, nodes: &[u64], partitions: u32) {
        let mut tally = self.tally.lock();
        tally.nodes.extend(nodes);
        tally.partitions = match self.kind {
            // A page begins in the range where the one before it ended.
            IndexKind::GlobalRange if tally.partitions > 0 => tally
                .partitions
                .saturating_add(partitions.saturating_sub(1)),
            _ => tally.partitions.max(partitions),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_do_not_count_a_node_or_a_partition_twice() {
        for (kind, partitions) in [(IndexKind::Local, 3), (IndexKind::GlobalRange, 4)] {
            let stats = Stats::new(kind);
            stats.add_page(&[1, 2], 2);
            stats.add_page(&[2], 1);
            stats.add_page(&[2, 5], 3);
            assert_eq!(stats.nodes_contacted(), 3);
            assert_eq!(stats.index_partitions_read(), partitions);
        }
    }
}
