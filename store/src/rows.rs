//! Putting a write into an entry's batch: the row, its local index entries, their old versions and their totals.

use std::collections::BTreeMap;
use std::io;

use withy_indexer::{owner_of, term_keys, violation};
use withy_model::{Result, stored};

use crate::effect::Effect;
use crate::engine::{Slice, bounds};
use crate::usage::{self, Slot};
use crate::writes::Writer;
use crate::{damaged, keys};

impl Writer<'_> {
    /// Sees what the entry has written so far.
    pub fn read(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.batch.get(key).map_or_else(|| self.group.engine.get(key), |written| Ok(written.clone()))
    }

    pub fn store(&mut self, effect: Effect<'_>, tick: u64) -> io::Result<()> {
        let (table, partition) = (effect.target.table.id(), effect.target.partition);
        if let Some(body) = &effect.new {
            let key = effect.target.row_key(&effect.key);
            self.replace((table, partition), key, effect.key.len(), effect.old, body.as_deref(), tick)?;
        }
        for change in effect.changes.iter().filter(|change| change.index.is_local()) {
            if crate::is_planted("skipped-index-write") && tick.is_multiple_of(31) {
                continue;
            }
            let key = keys::entry(change.index.id(), partition, &change.key);
            let old = self.read(&key)?;
            self.replace((change.index.id(), partition), key, change.key.len(), old, change.body.as_deref(), tick)?;
        }
        Ok(())
    }

    /// `key` is the engine's, and ends with `key_bytes` of the row's own.
    fn replace(
        &mut self,
        slot: Slot,
        key: Vec<u8>,
        key_bytes: usize,
        old: Option<Slice>,
        body: Option<&[u8]>,
        tick: u64,
    ) -> io::Result<()> {
        let new = body.map(|body| Slice::from(stored::join(tick, body)));
        let size = |row: &Option<Slice>| row.as_ref().map_or(0, |row| (key_bytes + row.len()) as u64);
        let known = || self.group.usage.lock().get(&slot).copied().unwrap_or_else(|| usage::empty(slot));
        let total = self.after.usage.entry(slot).or_insert_with(known);
        total.rows = (total.rows + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        total.bytes = (total.bytes + size(&new)).saturating_sub(size(&old));
        total.last_tick = total.last_tick.max(tick);
        self.output_bytes += size(&new) as usize;
        if let Some(old) = old.filter(|_| !self.shape.pins.is_empty())
            && self.shape.keeps(slot.0, stored::split(&old).map_err(damaged)?.0..tick)
        {
            self.batch.insert(keys::old_version(self.shape.generation, &key, tick).into(), Some(old));
        }
        self.batch.insert(key.into(), new);
        Ok(())
    }

    /// Refuses effects that together would give two rows one term of a unique local index.
    pub fn check_local_terms(&self, effects: &[Effect<'_>]) -> io::Result<Result<()>> {
        let changes = effects.iter().flat_map(|effect| effect.changes.iter().map(move |change| (effect, change)));
        let changes = changes.filter(|(_, change)| change.is_exclusive && change.index.is_local());
        let changes: BTreeMap<_, _> = changes
            .map(|(effect, it)| {
                (Slice::from(keys::entry(it.index.id(), effect.target.partition, &it.key)), (effect, it))
            })
            .collect();
        for (own, (effect, change)) in changes.iter().filter(|(_, (_, change))| change.body.is_some()) {
            let prefix = keys::entry(change.index.id(), effect.target.partition, &[]);
            let span = term_keys(&change.key).map_err(damaged)?.under(&prefix);
            let view = self.group.engine.view();
            let mut exists =
                view.range(&span, false).map(|pair| Ok((pair?.0, true))).collect::<io::Result<BTreeMap<_, _>>>()?;
            exists.extend(self.batch.range::<[u8], _>(bounds(&span)).map(|(key, row)| (key.clone(), row.is_some())));
            exists
                .extend(changes.range::<[u8], _>(bounds(&span)).map(|(key, (_, it))| (key.clone(), it.body.is_some())));
            if let Some((other, _)) = exists.iter().find(|(key, exists)| **exists && *key != own) {
                let holder = owner_of(change.index, &other[prefix.len()..], &[]).map_err(damaged)?;
                return Ok(Err(violation(effect.target.table, change.index, &change.key, &holder, &effect.key)));
            }
        }
        Ok(Ok(()))
    }
}
