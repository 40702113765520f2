//! The keys of a run: which exist, which to ask for, and which a scan must find.
//!
//! Keys are numbered in order of creation. A key is chosen only once its insert and all earlier
//! ones were acknowledged, so a missing key is always the store's fault.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rand::Rng;
use rand_distr::Zipf;
use withy_model::{Error, Result};

use crate::Plan;
use crate::record::Id;
use crate::workload::Popularity;

/// The exponent of the Zipf distribution, as in YCSB.
const SKEW: f64 = 0.99;

/// The key chooser that all clients of a run share.
pub(crate) struct Keys {
    seed: u64,
    popularity: Popularity,
    inserts: Mutex<Inserts>,
    /// The loaded keys in order, if the workload scans.
    loaded: Vec<Id>,
}

struct Inserts {
    /// The number of the next new key.
    next: u64,
    unacknowledged: BTreeSet<u64>,
}

impl Keys {
    pub fn new(plan: &Plan) -> Self {
        let listed = if plan.workload.scans() { plan.keys } else { 0 };
        let mut loaded: Vec<_> = (0..listed)
            .map(|number| Id::new(plan.seed, number))
            .collect();
        loaded.sort_unstable();
        let inserts = Mutex::new(Inserts {
            next: plan.keys,
            unacknowledged: BTreeSet::new(),
        });
        Self {
            seed: plan.seed,
            popularity: plan.workload.popularity(),
            inserts,
            loaded,
        }
    }

    /// Draws a key that is known to exist, by the workload's distribution.
    pub fn choose(&self, random: &mut impl Rng) -> Id {
        let count = {
            let inserts = self.inserts.lock();
            inserts
                .unacknowledged
                .first()
                .copied()
                .unwrap_or(inserts.next)
        };
        let number = match self.popularity {
            Popularity::Uniform => random.random_range(0..count),
            Popularity::Zipfian => rank(count, random) - 1,
            Popularity::Latest => count - rank(count, random),
        };
        Id::new(self.seed, number)
    }

    /// A new key, with the number to acknowledge it by.
    pub fn reserve(&self) -> (u64, Id) {
        let mut inserts = self.inserts.lock();
        let number = inserts.next;
        inserts.next += 1;
        inserts.unacknowledged.insert(number);
        (number, Id::new(self.seed, number))
    }

    pub fn acknowledge(&self, number: u64) {
        self.inserts.lock().unacknowledged.remove(&number);
    }

    /// Checks that a scan for `rows` rows began at `start`, kept order, and passed over no loaded
    /// key.
    pub fn check_scan(&self, start: Id, rows: usize, found: &[Id]) -> Result<()> {
        let is_ordered = found.is_sorted_by(|a, b| a < b);
        let starts_early = found.first().is_some_and(|&first| first < start);
        if found.len() > rows || !is_ordered || starts_early {
            return Err(Error::internal(format!(
                "a scan from {} has rows out of order or too many",
                start.key()
            )));
        }
        let end = found.get(rows - 1);
        let later = &self.loaded[self.loaded.partition_point(|&id| id < start)..];
        let due = later
            .iter()
            .take_while(|&id| end.is_none_or(|end| id <= end));
        for id in [&start].into_iter().chain(due) {
            if found.binary_search(id).is_err() {
                return Err(id.missing());
            }
        }
        Ok(())
    }
}

/// Draws a Zipf-distributed rank, from 1, the likeliest, to `count`.
fn rank(count: u64, random: &mut impl Rng) -> u64 {
    let ranks = Zipf::new(count as f64, SKEW).expect("a checked plan has at least one key");
    let rank: f64 = random.sample(ranks);
    (rank as u64).clamp(1, count)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;
    use crate::Workload;

    fn keys(workload: Workload) -> Keys {
        Keys::new(&Plan {
            keys: 1_000,
            ..Plan::new(workload)
        })
    }

    /// How many of 10,000 choices are `id`. The likeliest of 1,000 zipfian keys has 12.9%.
    fn hits(keys: &Keys, id: Id) -> usize {
        let mut random = SmallRng::seed_from_u64(1);
        (0..10_000)
            .filter(|_| keys.choose(&mut random) == id)
            .count()
    }

    #[test]
    fn zipfian_favours_one_key_and_uniform_none() {
        assert!((1_100..1_500).contains(&hits(&keys(Workload::YcsbC), Id::new(1, 0))));
        assert!(hits(&keys(Workload::Get), Id::new(1, 0)) < 40);
    }

    #[test]
    fn latest_favours_a_key_once_all_up_to_it_are_acknowledged() {
        let keys = keys(Workload::YcsbD);
        let (first, first_id) = keys.reserve();
        let (second, second_id) = keys.reserve();
        keys.acknowledge(second);
        assert_eq!(hits(&keys, first_id) + hits(&keys, second_id), 0);
        keys.acknowledge(first);
        assert!((1_100..1_500).contains(&hits(&keys, second_id)));
    }

    #[test]
    fn a_scan_may_stop_early_only_at_the_last_key() {
        let keys = keys(Workload::Scan);
        let ids = &keys.loaded;
        assert!(keys.check_scan(ids[5], 3, &ids[5..8]).is_ok());
        assert!(keys.check_scan(ids[998], 3, &ids[998..]).is_ok());
        let skips = [ids[5], ids[7], ids[8]];
        let swaps = [ids[5], ids[7], ids[6]];
        let repeats = [ids[5], ids[6], ids[6]];
        for wrong in [
            &ids[5..5],
            &ids[5..7],
            &ids[5..9],
            &ids[4..7],
            &ids[6..9],
            &skips[..],
            &swaps[..],
            &repeats[..],
        ] {
            assert!(keys.check_scan(ids[5], 3, wrong).is_err(), "{wrong:?}");
        }
    }
}
