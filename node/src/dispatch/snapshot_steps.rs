//! A leader's part in opening, renewing and closing a snapshot, from level 2 on.
//!
//! Each step is taken between two entries of writes, and changes only the leader's
//! [promises](crate::replica::promises). It waits for an entry only if a successor would else not
//! keep its promise: the group has no grant for it, or has logged its pin.

use std::time::Duration;

use tokio::time::Instant;
use withy_model::{SnapshotId, Stage, TableId, levels, limits, table_changed};
use withy_proto::peer::snapshot_step::Kind;
use withy_proto::peer::{SnapshotReply, SnapshotStep, Stamp};
use withy_store::{GroupError, expired, faults, not_covered};

use super::pins::too_many_snapshots;
use crate::replica::Replica;
use crate::replica::promises::{Turn, Unlogged};

/// A ceiling is logged this many ticks above a snapshot, which is about as many microseconds.
const CEILING_TICKS: u64 = 5_000_000;
/// The next is logged once a snapshot comes this near to it.
const CEILING_MARGIN_TICKS: u64 = 2_000_000;

pub(super) async fn take(
    replica: &Replica,
    step: SnapshotStep,
) -> Result<SnapshotReply, GroupError> {
    let (turn, stamp) = between_entries(replica).await?;
    let mut reply = SnapshotReply {
        stamp: Some(stamp),
        index: replica.group.applied().map_or(0, |id| id.index),
        ..SnapshotReply::default()
    };
    let meta = replica.group.meta();
    reply.children = meta.children_since(step.known_epoch);
    if let Some(Kind::HoldMs(_) | Kind::OpenAlone(_)) = step.kind {
        reply.homes = replica.group.homes_of_intents(&step.tables);
        reply
            .homes
            .retain(|it| !meta.owns(TableId(it.table), &it.key));
    }
    let leader = Leader {
        replica,
        stamp,
        step: &step,
    };
    reply.accepted = match step.kind {
        Some(Kind::HoldMs(ms)) => {
            let mut state = replica.promises.in_term(Some(stamp.term));
            faults::is_planted("no-hold") || state.hold(step.id, Duration::from_millis(ms.into()))
        }
        Some(Kind::Open(open)) => {
            replica.promises.release(step.id);
            let has_moved = open.held != Some(stamp) && !faults::is_planted("no-hold");
            !has_moved && leader.open(turn, open.tick.max(1)).await?
        }
        Some(Kind::OpenAlone(_)) => {
            let is_alone = reply.children.is_empty() && reply.homes.is_empty();
            is_alone && leader.open(turn, stamp.clock.max(1)).await?
        }
        Some(Kind::Renew(tick)) => leader.renew(turn, tick).await?,
        Some(Kind::Close(tick)) => leader.close(turn, tick).await?,
        Some(Kind::Expire(_)) => true,
        None => false,
    };
    Ok(reply)
}

/// For a watch or a commit: promises that no later write gets a tick at or below `tick`.
pub(super) async fn promise_floor(replica: &Replica, tick: u64) -> Result<(), GroupError> {
    let (turn, stamp) = between_entries(replica).await?;
    let leader = Leader {
        replica,
        stamp,
        step: &SnapshotStep::default(),
    };
    if leader.open(turn, tick).await? {
        Ok(())
    } else {
        Err(GroupError::NotOwner)
    }
}

/// Waits until the leader has applied every entry of writes that it may have logged.
async fn between_entries(replica: &Replica) -> Result<(Turn<'_>, Stamp), GroupError> {
    for _ in 0..2 {
        replica.check_leading()?;
        let turn = replica.promises.turn().await;
        let term = replica.check_leading()?;
        // Only from here on can no entry of an earlier term change the clock or the metadata.
        let has_own_entry = replica.group.applied().map(|id| id.leader_id.term) == Some(term);
        let meta = replica.group.meta();
        if has_own_entry && !replica.promises.in_term(Some(term)).is_unsure {
            if meta.level < levels::UNLOGGED_SNAPSHOTS.level {
                return Err(GroupError::NotOwner);
            }
            let stamp = Stamp {
                term,
                epoch: meta.descriptor.epoch,
                clock: replica.group.clock(),
            };
            return Ok((turn, stamp));
        }
        drop(turn);
        replica.advance_age().await;
    }
    Err(replica.not_leader())
}

/// For a read at the leader: fails unless the snapshot is open, and covers the table or index.
pub(super) fn check_open(
    replica: &Replica,
    snapshot: SnapshotId,
    table: u32,
) -> Result<(), GroupError> {
    let tables = covered(replica, replica.check_leading()?, snapshot)?;
    if tables.contains(&table) {
        Ok(())
    } else {
        Err(not_covered().into())
    }
}

/// What an open snapshot may cover here.
fn covered(replica: &Replica, term: u64, snapshot: SnapshotId) -> Result<Vec<u32>, GroupError> {
    let made = &replica.promises.in_term(Some(term)).made;
    let is_it = |it: &&Unlogged| it.id == snapshot.number && Some(it.tick) == snapshot.tick;
    if let Some(unlogged) = made.open.iter().find(is_it) {
        return Ok(unlogged.tables.clone());
    }
    let meta = replica.group.meta();
    let pins = meta.pins.keeping(snapshot);
    if pins.is_empty() || made.ended.contains(&snapshot.number) {
        return Err(expired().into());
    }
    Ok(pins.iter().flat_map(|pin| &pin.tables).copied().collect())
}

/// One step at a leader.
struct Leader<'a> {
    replica: &'a Replica,
    /// As it was when the step got its turn.
    stamp: Stamp,
    step: &'a SnapshotStep,
}

impl Leader<'_> {
    fn lease(&self) -> Duration {
        Duration::from_millis(self.step.lease_ms)
    }

    fn id_at(&self, tick: u64) -> SnapshotId {
        SnapshotId {
            number: self.step.id,
            tick: Some(tick),
        }
    }

    fn is_logged(&self) -> bool {
        let meta = self.replica.group.meta();
        meta.pins.named().any(|pin| pin.id == self.step.id)
    }

    /// Has the next entry pin the snapshot, or renew its pin.
    fn promise(&self, tick: u64, tables: Vec<u32>) {
        let made = &mut self.replica.promises.in_term(Some(self.stamp.term)).made;
        made.open.retain(|it| it.id != self.step.id);
        made.open.push(Unlogged {
            id: self.step.id,
            tick,
            tables,
            expires: Instant::now() + self.lease(),
        });
        made.floor = made.floor.max(tick);
    }

    /// Logs the promises. Fails if that entry may not have been applied.
    async fn log(&self) -> Result<(), GroupError> {
        self.replica.advance_age().await;
        let term = self.replica.check_leading()?;
        if term != self.stamp.term || self.replica.promises.in_term(Some(term)).is_unsure {
            return Err(GroupError::Unknown);
        }
        Ok(())
    }

    /// Whether this replica has led since the stamp, with no split. Then no write was acknowledged
    /// that it had not applied, and whoever follows it inherits its grant only now.
    async fn confirm(&self) -> Result<bool, GroupError> {
        self.replica.read_barrier().await?;
        let epoch = self.replica.group.meta().descriptor.epoch;
        Ok(self.replica.check_leading()? == self.stamp.term && epoch == self.stamp.epoch)
    }

    async fn open(&self, turn: Turn<'_>, tick: u64) -> Result<bool, GroupError> {
        let Self { replica, stamp, .. } = *self;
        let tables = &self.step.tables;
        let meta = replica.group.meta();
        // Its successor may have taken writes, which the snapshot would have to show.
        let mut known = tables
            .iter()
            .filter_map(|&id| meta.tables.get(&TableId(id)));
        if let Some(retired) = known.find(|it| it.stage() == Stage::Retired) {
            return Err(table_changed(retired.name(), "has just got a new shape").into());
        }
        let grants = |tick| meta.pins.grants(tables, tick, stamp.clock);
        // A home keeps no versions for the snapshot, but must commit above it from now on.
        let is_read = !tables.is_empty();
        if is_read {
            if replica.open_snapshots() >= limits::SNAPSHOTS {
                return Err(too_many_snapshots().into());
            }
            self.promise(tick, tables.clone());
        } else if tick > stamp.clock {
            let made = &mut replica.promises.in_term(Some(stamp.term)).made;
            made.floor = made.floor.max(tick);
        }
        let needs_ceiling = tick > stamp.clock && !grants(tick + CEILING_MARGIN_TICKS);
        if needs_ceiling {
            let made = &mut replica.promises.in_term(Some(stamp.term)).made;
            made.ceiling = made.ceiling.max(tick + CEILING_TICKS);
        }
        let index = replica.group.applied().map_or(0, |id| id.index);
        drop(turn);
        let must_log = if is_read {
            replica.hasten_commit(index);
            !grants(tick) || self.lease() > limits::UNLOGGED_LEASE
        } else {
            tick > stamp.clock && !grants(tick)
        };
        if must_log {
            self.log().await?;
        } else if needs_ceiling {
            drop(replica.ask_for_entry());
        }
        self.confirm().await
    }

    async fn renew(&self, turn: Turn<'_>, tick: u64) -> Result<bool, GroupError> {
        let replica = self.replica;
        let tables = match covered(replica, self.stamp.term, self.id_at(tick)) {
            Ok(tables) => tables,
            Err(expired) => {
                // Only a leader that still leads can tell that a snapshot has ended.
                drop(turn);
                return if self.confirm().await? {
                    Err(expired)
                } else {
                    Ok(false)
                };
            }
        };
        let meta = replica.group.meta();
        let is_granted = meta.pins.keeping(self.id_at(tick)).is_empty()
            && meta.pins.grants(&tables, tick, self.stamp.clock);
        self.promise(tick, tables);
        drop(turn);
        if !is_granted || self.lease() > limits::UNLOGGED_LEASE {
            self.log().await?;
        }
        self.confirm().await
    }

    async fn close(&self, turn: Turn<'_>, tick: u64) -> Result<bool, GroupError> {
        let promises = &self.replica.promises;
        let id = self.step.id;
        promises.release(id);
        let is_logged = self.is_logged();
        let meta = self.replica.group.meta();
        let unnamed = SnapshotId {
            number: 0,
            tick: Some(tick),
        };
        {
            let made = &mut promises.in_term(Some(self.stamp.term)).made;
            made.open.retain(|it| it.id != id);
            made.closed.extend(is_logged.then_some(id));
            if !meta.pins.keeping(unnamed).is_empty() {
                made.ended.truncate(limits::SNAPSHOTS);
                made.ended.insert(0, id);
            }
        }
        drop(turn);
        if is_logged {
            self.log().await?;
        }
        Ok(true)
    }
}
