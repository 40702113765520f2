//! Taking rows in their [queues](super::queue), and seeing that they are still as the transaction read them.

use bytes::Bytes;
use withy_model::{Result, TableId};

use super::queue::Places;
use super::reads::{Seen, StatementReads};
use super::rows;
use super::writes::WriteSet;
use crate::handle::HandleParts;

/// The parts of a transaction that this takes.
pub(super) struct Claims<'a> {
    pub node: &'a HandleParts,
    pub places: &'a Places,
    /// That of its snapshot, if it has one.
    pub tick: Option<u64>,
    pub reads: &'a StatementReads,
    pub writes: &'a WriteSet,
}

impl Claims<'_> {
    pub async fn wait_for(&self, table: TableId, keys: &[Bytes]) -> Result<()> {
        self.places.take_all(self.node, table, keys).await
    }

    /// Returns whether all of the rows were free.
    pub async fn take_at_once(&self, table: TableId, keys: &[Bytes]) -> bool {
        let taking = self.places.take_free(self.node, table, keys, keys.len());
        taking.await.len() == keys.len()
    }

    /// See [`super::Transaction::claim_free`].
    pub async fn take_free(
        self,
        table: TableId,
        keys: &[Bytes],
        most: usize,
    ) -> Result<(Vec<usize>, bool)> {
        let mut taken = Vec::new();
        let mut has_changed = false;
        let mut next = 0;
        while taken.len() < most && next < keys.len() {
            let wanted = most - taken.len();
            let taking = self
                .places
                .take_free(self.node, table, &keys[next..], wanted);
            let free: Vec<_> = taking.await.into_iter().map(|place| next + place).collect();
            next = free
                .last()
                .filter(|_| free.len() == wanted)
                .map_or(keys.len(), |last| last + 1);
            let own: Vec<_> = free.iter().map(|&place| keys[place].clone()).collect();
            let current = self
                .are_current(table, &own, &vec![true; own.len()])
                .await?;
            let changed = own.into_iter().zip(&current).filter(|it| !it.1);
            let changed: Vec<_> = changed.map(|it| it.0).collect();
            if !changed.is_empty() {
                self.places.release(self.node, table, &changed).await;
                has_changed = true;
            }
            let kept = free.into_iter().zip(current).filter(|it| it.1);
            taken.extend(kept.map(|it| it.0));
        }
        Ok((taken, has_changed))
    }

    /// Whether each row is unchanged since it was read. Those that are go into the read set.
    pub async fn are_current(
        &self,
        table: TableId,
        keys: &[Bytes],
        found: &[bool],
    ) -> Result<Vec<bool>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let latest = rows::fetch(self.node, table, keys, None).await?.rows;
        let mut reads = self.reads.0.lock();
        let mut current = Vec::with_capacity(keys.len());
        for ((key, row), &was_found) in keys.iter().zip(latest).zip(found) {
            let seen = rows::seen(&row);
            let is_own = self.writes.get(table, key).is_some();
            let is_same = match (seen, self.tick) {
                (Seen::Version(version), Some(tick)) => was_found && version <= tick,
                (_, Some(_)) => !was_found,
                (_, None) => reads.keys.get(&(table, key.clone())) == Some(&seen),
            };
            if is_same && !is_own {
                reads.add_key(table, key.clone(), seen);
            }
            current.push(is_same || is_own);
        }
        Ok(current)
    }
}
