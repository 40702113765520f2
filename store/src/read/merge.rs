//! A k-way merge of partitions into one sequence in key order, with a binary heap.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;

use crate::engine::{Pairs, Slice};

/// The next row of one partition. It is ordered so that the one to come first is the greatest.
struct Head<'a> {
    pair: (Slice, Slice),
    rest: Pairs<'a>,
    reverse: bool,
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.pair.0.cmp(&other.pair.0);
        if self.reverse { order } else { order.reverse() }
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.pair.0 == other.pair.0
    }
}

impl Eq for Head<'_> {}

/// Each partition's rows must ascend, or descend if `reverse`.
pub(super) fn merge(partitions: Vec<Pairs<'_>>, reverse: bool) -> io::Result<Pairs<'_>> {
    let mut heads = BinaryHeap::with_capacity(partitions.len());
    for mut rest in partitions {
        if let Some(pair) = rest.next().transpose()? {
            heads.push(Head {
                pair,
                rest,
                reverse,
            });
        }
    }
    Ok(Box::new(std::iter::from_fn(move || {
        let mut head = heads.peek_mut()?;
        Some(match head.rest.next() {
            Some(next) => next.map(|next| std::mem::replace(&mut head.pair, next)),
            None => Ok(PeekMut::pop(head).pair),
        })
    })))
}
