//! Applying log entries. Each is one batch of the engine, with the index that it reaches.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use prost::Message;
use withy_model::{GroupId, KeyRange, PartitionId, RangePartition, Table, TableId};
use withy_proto::store::{CatalogChange, Command, MetaChange, Writes, catalog_change, command};

use crate::engine::{Batch, put};
use crate::group::Ledger;
use crate::keys::{self, Part};
use crate::raft::{self, Entry, LogId, Outcome, Proposal, StoredMembership};
use crate::shape::known_level;
use crate::usage::Usages;
use crate::writes::Aftermath;
use crate::{Group, Shape, Store, damaged, decode, meta};

/// The next shape of a group, and what goes with it.
pub(crate) struct Reshaping {
    pub shape: Shape,
    pub usage: Usages,
    pub batch: Batch,
    /// Rows that no group on this node owns afterwards.
    pub abandoned: Vec<KeyRange>,
    /// A group whose first state is in the batch.
    pub born: Option<GroupId>,
    /// What a split hands on, whether or not this node has a replica of the child.
    pub child: Option<Shape>,
}

/// An entry, decoded.
pub(crate) enum Work {
    Blank,
    Membership(raft::Membership),
    Writes(Writes),
    Command(Box<command::Kind>),
}

impl Work {
    pub fn splits_group(&self) -> bool {
        matches!(self, Self::Command(kind) if matches!(**kind, command::Kind::SplitGroup(_)))
    }

    pub fn decode(entry: Entry) -> io::Result<Self> {
        Ok(match entry.payload {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Membership(members) => Self::Membership(members),
            EntryPayload::Normal(Proposal(bytes)) => match known_command(bytes)? {
                Some(command::Kind::Writes(writes)) => Self::Writes(writes),
                Some(other) => Self::Command(Box::new(other)),
                None => return Err(damaged("the log holds a command of a newer release")),
            },
        })
    }
}

/// `None` if it has a kind or a field that this release does not know, and so would apply otherwise than its author.
fn known_command(bytes: Bytes) -> io::Result<Option<command::Kind>> {
    let length = bytes.len();
    let command = decode::<Command>(bytes)?;
    let is_whole = command.encoded_len() == length;
    Ok(command.kind.filter(|_| is_whole))
}

impl Store {
    pub(crate) fn apply(&self, group: &Group, ledger: &mut Ledger, id: LogId, work: Work) -> io::Result<Outcome> {
        ledger.progress.applied = Some(raft::encode_id(id));
        let _placing = work.splits_group().then(|| self.placing.lock());
        let mut batch = Batch::new();
        let (outcome, after) = match work {
            Work::Writes(writes) => group.write(ledger, writes, id.leader_id.term, &mut batch)?,
            work => match self.reshape(group, ledger, id, work)? {
                Some(next) => return self.commit_shape(group, ledger, next).map(|()| Outcome::Accepted(true)),
                None => (Outcome::Accepted(false), Aftermath::default()),
            },
        };
        put(&mut batch, keys::part(group.id, Part::Progress), &ledger.progress);
        self.engine.commit(batch)?;
        #[cfg(feature = "faults")]
        crate::faults::pause_apply(&self.folder, 0);
        // In this order, so that whoever has waited for an intent finds its write in the partition's edition. A commit's
        // verdict comes after the home's own rows too, since intents elsewhere are settled and read on its word.
        group.usage.lock().extend(after.usage);
        group.locks.lock().change(after.locks, after.decisions);
        group.progress.send_replace(ledger.progress);
        Ok(outcome)
    }

    /// `None` if the entry changes nothing.
    fn reshape(&self, group: &Group, ledger: &mut Ledger, id: LogId, work: Work) -> io::Result<Option<Reshaping>> {
        let (shape, usage) = (Shape::clone(&group.shape()), group.usage.lock().clone());
        let mut next = Reshaping { shape, usage, batch: Batch::new(), abandoned: Vec::new(), born: None, child: None };
        use command::Kind::{Level, Meta, Pin};
        if !matches!(&work, Work::Command(kind) if matches!(**kind, Meta(_) | Pin(_) | Level(_))) {
            next.shape.descriptor.epoch += 1;
        }
        let changed = match work {
            Work::Membership(members) => {
                next.shape.set_membership(StoredMembership::new(Some(id), members));
                true
            }
            Work::Command(kind) => match *kind {
                command::Kind::Meta(change) => next.change_meta(change),
                command::Kind::Catalog(change) => next.change_catalog(group, change)?,
                command::Kind::SplitRange(split) => next.split_range(group, split)?,
                command::Kind::SplitGroup(split) => next.split_group(self, group, ledger, id, split)?,
                command::Kind::Reset(reset) => next.reset(group, reset)?,
                command::Kind::Pin(change) => next.change_pins(group, ledger, change)?,
                command::Kind::Audit(audit) => group.audit(&audit).map(|()| false)?,
                command::Kind::Level(level) => next.raise_level(level)?,
                command::Kind::Writes(_) => false,
            },
            Work::Blank | Work::Writes(_) => false,
        };
        Ok(changed.then_some(next))
    }

    fn commit_shape(&self, group: &Group, ledger: &mut Ledger, next: Reshaping) -> io::Result<()> {
        let Reshaping { shape, usage, mut batch, abandoned, born, child } = next;
        let sheds = group.shed_locks(&shape, child.as_ref().map(|child| (child, born.is_some())), &mut batch)?;
        shape.save(group.id, &group.shape(), &mut batch);
        if let Some(old) = Some(group.usage.lock()).filter(|old| **old != usage) {
            ledger.uncounted.extend(old.keys().chain(usage.keys()).filter(|slot| old.get(slot) != usage.get(slot)));
        }
        group.save_usage(ledger, &usage, &mut batch);
        put(&mut batch, keys::part(group.id, Part::Progress), &ledger.progress);
        let noted = self.clearing.note(abandoned, &mut batch);
        self.engine.commit(batch)?;
        let tokens = |shape: &Shape| shape.cluster.as_ref().map_or(0, |cluster| cluster.tokens.len());
        if born.is_some() || tokens(&shape) < tokens(&group.shape()) {
            // A power cut must not let the parent seed anew what the child's log holds, nor bring a revoked token back.
            self.engine.sync()?;
        }
        group.publish(ledger, shape, usage);
        if sheds {
            group.load_locks()?;
            group.progress.send_replace(ledger.progress);
        }
        self.clearing.begin(noted);
        born.map_or(Ok(()), |child| self.adopt(child, group.replica))
    }
}

impl Reshaping {
    fn raise_level(&mut self, level: u32) -> io::Result<bool> {
        let is_higher = level > self.shape.level;
        self.shape.level = self.shape.level.max(known_level(level)?);
        Ok(is_higher)
    }

    fn change_meta(&mut self, change: MetaChange) -> bool {
        let Some(cluster) = self.shape.cluster.as_mut().filter(|it| it.version == change.base_version) else {
            return false;
        };
        meta::apply(Arc::make_mut(cluster), change);
        true
    }

    fn change_catalog(&mut self, group: &Group, change: CatalogChange) -> io::Result<bool> {
        let shape = &mut self.shape;
        if change.number != shape.descriptor.catalog_number + 1 {
            return Ok(false);
        }
        shape.descriptor.catalog_number = change.number;
        match change.kind.ok_or_else(|| damaged("the log holds a catalog change of a newer release"))? {
            catalog_change::Kind::Define(message) => {
                let table = Table::try_from(message).map_err(damaged)?;
                shape.tables.insert(table.id(), Arc::new(table));
            }
            catalog_change::Kind::Drop(id) => {
                shape.tables.remove(&TableId(id));
                shape.descriptor.ranges.retain(|range| range.table.0 != id);
            }
        }
        let descriptor = &mut shape.descriptor;
        for new in change.ranges {
            let is_ours = new
                .bucket
                .map_or(descriptor.group == GroupId::REPLICATED, |it| descriptor.owns_bucket(PartitionId(it)));
            descriptor.ranges.extend(new.range.filter(|_| is_ours).map(RangePartition::from));
        }
        descriptor.ranges.sort_by(|a, b| (a.table, &a.keys.start).cmp(&(b.table, &b.keys.start)));
        let old = group.shape();
        let shrinks = |table: &Arc<Table>| {
            shape.tables.get(&table.id()).is_none_or(|new| new.indexes().len() < table.indexes().len())
        };
        if old.tables.values().any(shrinks) {
            self.abandoned = old.spans_without(shape);
            self.usage.retain(|&slot, _| shape.has_slot(slot));
        }
        Ok(true)
    }
}
