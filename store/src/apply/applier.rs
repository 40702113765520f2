//! Turning an entry into a batch, committing that, and then publishing its effects to readers.
//!
//! Reads run meanwhile, so the order of these steps is part of the store's correctness.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use withy_proto::store::command::Kind;

use super::meta_update::MetaUpdate;
use super::{DecodedEntry, catalog, history, pins, reset, split, writes};
use crate::clearing::Clearing;
use crate::engine::{Batch, put};
use crate::faults;
use crate::group::{ApplyState, GroupMeta, ReplicaState};
use crate::keys::{self, Part};
use crate::raft_types::{LogId, Outcome, StoredMembership, encode_id};
use crate::replicas::Replicas;
use crate::txn::{self, SplitChild};
use crate::write::ApplyEffects;

/// Applies the entries of all of a node's groups.
pub(crate) struct Applier {
    /// The node's folder, for fault injection.
    folder: PathBuf,
    clearing: Arc<Clearing>,
    replicas: Arc<Replicas>,
}

impl Applier {
    pub fn new(folder: &Path, clearing: Arc<Clearing>, replicas: Arc<Replicas>) -> Self {
        Self {
            folder: folder.to_owned(),
            clearing,
            replicas,
        }
    }

    /// Applies the group's next entry. `applying` is what the group's apply lock guards.
    pub fn apply(
        &self,
        group: &ReplicaState,
        applying: &mut ApplyState,
        id: LogId,
        entry: DecodedEntry,
    ) -> io::Result<Outcome> {
        applying.progress.applied = Some(encode_id(id));
        let _placing = entry.splits_group().then(|| self.replicas.lock_placing());
        let mut batch = Batch::new();
        let mut abandoned = Vec::new();
        let (outcome, effects) = match entry {
            DecodedEntry::Writes(mut entry) => {
                let term = id.leader_id.term;
                writes::advance_age(applying, &entry, term);
                let promised = entry.promised.take();
                let progress = &mut applying.progress;
                abandoned = pins::keep_promises(group, progress, promised, &mut batch)?;
                writes::apply(group, applying, entry, term, &mut batch)?
            }
            entry => {
                if let Some(update) = self.update_meta(group, applying, id, entry)? {
                    self.commit_meta(group, applying, update)?;
                    return Ok(Outcome::Accepted(true));
                }
                (Outcome::Accepted(false), ApplyEffects::default())
            }
        };
        put_progress(&mut batch, group, applying);
        let noted = self.clearing.note(abandoned, &mut batch);
        let clock = applying.progress.clock;
        group.stamped.store(clock, Ordering::SeqCst);
        group.engine.commit(batch)?;
        self.clearing.begin(noted);
        faults::pause_apply(&self.folder, 0);
        // The feeds and the totals come before the locks, so that whoever has waited for an intent
        // finds its write in them. A transaction record comes after the home's own rows, since
        // intents elsewhere are resolved and read as soon as it shows.
        group.feeds.note(effects.followed);
        group.dues.note(effects.expiries);
        group.usage.lock().extend(effects.usage);
        let oldest_pinned = group.meta().pins.oldest_tick();
        group
            .recent
            .lock()
            .note(effects.recent, clock, oldest_pinned);
        let mut locks = group.locks.lock();
        locks.change(effects.intents, effects.txn_records);
        locks.change_tables(effects.table_intents);
        drop(locks);
        group.progress.send_replace(applying.progress);
        Ok(outcome)
    }

    /// Works out an entry that holds no writes. `None` if it changes nothing.
    fn update_meta(
        &self,
        group: &ReplicaState,
        applying: &mut ApplyState,
        id: LogId,
        entry: DecodedEntry,
    ) -> io::Result<Option<MetaUpdate>> {
        let mut update = MetaUpdate::new(group);
        if entry.raises_epoch() {
            update.meta.descriptor.epoch += 1;
        }
        let progress = &mut applying.progress;
        let is_changed = match entry {
            DecodedEntry::Membership(members) => {
                let membership = StoredMembership::new(Some(id), members);
                update.meta.set_membership(membership);
                true
            }
            DecodedEntry::Command(kind) => match *kind {
                Kind::Meta(change) => update.change_cluster_state(change),
                Kind::Level(level) => update.raise_level(level)?,
                Kind::Catalog(change) => catalog::apply(&mut update, group, change)?,
                Kind::Pin(change) => pins::apply(&mut update, group, progress, change)?,
                Kind::AgeHistory(command) => history::age(&mut update, group, command)?,
                Kind::Reset(command) => reset::apply(&mut update, group, command)?,
                Kind::SplitRange(command) => split::range(&mut update, group, command)?,
                Kind::SplitGroup(command) => {
                    split::group(&mut update, &self.replicas, group, progress, id, command)?
                }
                Kind::Audit(audit) => {
                    let meta = group.meta();
                    let view = group.engine.view();
                    group.audits.start(&audit, &meta, view, group.replica)?;
                    false
                }
                Kind::Writes(_) => false,
            },
            DecodedEntry::Blank => update.meta.pins.inherit_grant(progress),
            DecodedEntry::Writes(_) => false,
        };
        Ok(is_changed.then_some(update))
    }

    /// Commits new metadata and publishes it. Only then are the rows that it gives up cleared, or
    /// served by the child of a split.
    fn commit_meta(
        &self,
        group: &ReplicaState,
        applying: &mut ApplyState,
        update: MetaUpdate,
    ) -> io::Result<()> {
        let MetaUpdate {
            meta,
            usage,
            mut batch,
            abandoned,
            child,
        } = update;
        let old = group.meta();
        let has_lost_locks = txn::hand_over(group, &meta, child.as_ref(), &mut batch)?;
        meta.save(group.id, &old, &mut batch);
        applying.mark_dirty(&group.usage.lock(), &usage);
        applying.checkpoint_usage(group.id, &usage, &mut batch);
        put_progress(&mut batch, group, applying);
        let noted = self.clearing.note(abandoned, &mut batch);
        group.engine.commit(batch)?;

        let local_child = child.as_ref().and_then(SplitChild::local_id);
        if local_child.is_some() || token_count(&meta) < token_count(&old) {
            // After a power cut the parent must not seed a child again whose log has gone on, nor
            // must a revoked token come back.
            group.engine.sync()?;
        }
        let is_new_epoch = meta.descriptor.epoch != old.descriptor.epoch;
        if is_new_epoch {
            group.feeds.retain(|slot| meta.has_slot(slot));
        }
        group.publish(applying, meta, usage);
        if is_new_epoch {
            group.dues.forget();
        }
        if has_lost_locks {
            group.load_locks()?;
            // Wakes those who wait for an intent to go.
            group.progress.send_replace(applying.progress);
        }
        self.clearing.begin(noted);
        if let Some(child) = local_child {
            self.replicas.load_seeded(child, group.replica)?;
        }
        Ok(())
    }
}

fn put_progress(batch: &mut Batch, group: &ReplicaState, applying: &ApplyState) {
    let key = keys::part(group.id, Part::Progress);
    put(batch, key, &applying.progress);
}

/// How many access tokens the cluster's state has, in the meta group.
fn token_count(meta: &GroupMeta) -> usize {
    meta.cluster.as_ref().map_or(0, |it| it.tokens.len())
}
