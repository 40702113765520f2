//! Ranges of keys that are known to hold only tombstones, so that a scan can jump over them.
//!
//! Tombstones stay until a compaction reaches the last level, which may take long. Meanwhile every
//! scan from the head of a queue would step over all rows that were ever taken from it.
//!
//! A scan that was slow to find its first row *proposes* a gap. From then on every write into it
//! cuts it. The proposer looks once more, in a view that has all earlier writes, and confirms what
//! is really empty.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use lsm_tree::SeqNo;
use withy_model::KeyRange;

/// Past this many, all are forgotten. Those that matter are found again.
const MOST_GAPS: usize = 4_096;

#[derive(Default)]
pub(super) struct Gaps {
    /// By start. They do not overlap.
    confirmed: BTreeMap<Vec<u8>, Gap>,
    /// The range that is being looked at, and the keys that were written into it meanwhile.
    proposed: Option<(KeyRange, Vec<Vec<u8>>)>,
}

struct Gap {
    end: Vec<u8>,
    /// It is empty in the views from this sequence number on.
    since: SeqNo,
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.confirmed.is_empty() && self.proposed.is_none()
    }

    /// For a change of the tree that does not pass through [`Self::note_write`].
    pub fn clear(&mut self) {
        self.confirmed.clear();
        if let Some((keys, _)) = &mut self.proposed {
            keys.end = Some(Vec::new());
        }
    }

    /// Cuts a key out, before any view shows its value.
    pub fn note_write(&mut self, key: &[u8]) {
        if let Some((keys, written)) = &mut self.proposed
            && keys.contains(key)
        {
            written.push(key.to_vec());
        }
        let mut before = self
            .confirmed
            .range_mut::<[u8], _>((Unbounded, Included(key)));
        if let Some((start, gap)) = before.next_back().filter(|(_, gap)| *key < *gap.end) {
            let upper = Gap {
                end: std::mem::replace(&mut gap.end, key.to_vec()),
                since: gap.since,
            };
            let start = start.clone();
            if start == key {
                self.confirmed.remove(&start);
            }
            if self.confirmed.len() < MOST_GAPS {
                self.confirmed.insert([key, &[0]].concat(), upper);
            }
        }
    }

    /// What is left of `keys` without the gap in which a scan of them would begin.
    pub fn skip(&self, keys: &KeyRange, reverse: bool, seqno: SeqNo) -> Option<KeyRange> {
        let upper = match (reverse, &keys.end) {
            (false, _) => Included(&keys.start[..]),
            (true, Some(end)) => Excluded(&end[..]),
            (true, None) => return None,
        };
        let mut before = self.confirmed.range::<[u8], _>((Unbounded, upper));
        let (start, gap) = before.next_back().filter(|(_, gap)| gap.since <= seqno)?;
        match &keys.end {
            Some(end) if reverse => (*end <= gap.end).then(|| keys.resumed(start, true)),
            _ => (keys.start < gap.end).then(|| keys.resumed(&gap.end, false)),
        }
    }

    /// Returns false while another is being looked at. No batch may be under way.
    pub fn propose(&mut self, keys: KeyRange) -> bool {
        let is_free = self.proposed.is_none();
        if is_free {
            self.proposed = Some((keys, Vec::new()));
        }
        is_free
    }

    /// Ends a proposal, of which `empty` had no row in the view at `since`.
    pub fn confirm(&mut self, empty: Option<KeyRange>, since: SeqNo) {
        let Some(((proposed, written), empty)) = self.proposed.take().zip(empty) else {
            return;
        };
        let keys = proposed.intersect(&empty);
        let Some(end) = keys.end.clone().filter(|_| !keys.is_empty()) else {
            return;
        };
        if self.confirmed.len() >= MOST_GAPS {
            self.confirmed.clear();
        }
        self.confirmed
            .retain(|start, gap| gap.end <= keys.start || *start >= end);
        self.confirmed.insert(keys.start, Gap { end, since });
        for key in written {
            self.note_write(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(start: u8, end: u8) -> KeyRange {
        KeyRange {
            start: vec![start],
            end: Some(vec![end]),
        }
    }

    #[test]
    fn a_gap_is_skipped_up_to_any_key_that_was_written_since_it_was_proposed() {
        let mut gaps = Gaps::default();
        assert!(gaps.propose(keys(1, 9)) && !gaps.propose(keys(1, 9)));
        gaps.note_write(&[6]);
        gaps.confirm(Some(keys(1, 8)), 10);
        assert_eq!(gaps.skip(&keys(2, 20), false, 10), Some(keys(6, 20)));
        assert_eq!(gaps.skip(&keys(2, 20), false, 9), None);
        assert_eq!(gaps.skip(&keys(0, 20), false, 10), None);
        assert_eq!(gaps.skip(&keys(0, 9), true, 10), None);
        let below = gaps.skip(&keys(0, 8), true, 10).unwrap();
        assert!(below.contains(&[6]) && !below.contains(&[7]));

        gaps.note_write(&[1]);
        assert_eq!(gaps.skip(&keys(1, 20), false, 10), None);
    }

    #[test]
    fn clearing_voids_a_proposal() {
        let mut gaps = Gaps::default();
        gaps.propose(keys(1, 9));
        gaps.clear();
        gaps.confirm(Some(keys(1, 9)), 10);
        assert!(gaps.is_empty());
    }
}
