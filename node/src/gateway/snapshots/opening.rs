//! Opening a snapshot with no log entry.
//!
//! 1. **Hold.** Each leader stops stamping writes, and tells its clock.
//! 2. **Open.** The highest clock is the snapshot's tick. Each leader promises it and lets its
//!    writes go on. It accepts only if it has stamped nothing meanwhile, and still leads.
//!
//! So there was an instant at which all groups stood at the clocks that they told. The snapshot has
//! every write that was acknowledged by then, and none that was sent later. No wall clock has a
//! part in that.
//!
//! An intent may belong to a transaction that has committed at its home, with a tick above this
//! group's clock. So the homes of intents take part too. One group that needs no other takes both
//! steps at once. `model` tries every order in which these steps can meet writes and faults.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Result, SnapshotId, TableId, limits};
use withy_proto::peer::snapshot_step::{Kind, Open};
use withy_store::GroupError;

use super::round::{Party, Round, declined};
use super::{Indexes, Scope, Snapshot};
use crate::gateway::Gateway;
use crate::routing::{AttemptError, RetryState, retry};

/// A hold lasts one round trip, and at most this long. The bound doubles each time that a leader
/// declines, so that a slow network gets its snapshot in the end.
const FIRST_HOLD_MS: u32 = 20;
const LONGEST_HOLD_MS: u32 = 640;
/// How long the leaders of a failed attempt are given to hear of that.
const ABANDON_TIME: Duration = Duration::from_secs(2);

pub(super) async fn open(
    gateway: &Arc<Gateway>,
    ids: &[u32],
    locked: &[u32],
    scope: Scope,
    lease: Duration,
    retry: &mut RetryState,
) -> Result<(Snapshot, Indexes)> {
    let mut snapshot = Snapshot {
        id: SnapshotId::default(),
        lease,
        scope,
        catalog_number: None,
    };
    let unlocked: Vec<_> = ids
        .iter()
        .copied()
        .filter(|id| !locked.contains(id))
        .collect();
    expire_due_rows(gateway, &snapshot, &unlocked, retry).await?;
    let mut hold_ms = FIRST_HOLD_MS;
    let (tick, indexes) = retry!(retry, async {
        // Each attempt has an id of its own, so that a late step of one does not touch the next.
        snapshot.id.number = rand::random_range(1..=u64::MAX);
        let view = gateway.router.view();
        if !snapshot.scope.is_placed(&view) && view.settings.lost_groups.is_empty() {
            return Err(AttemptError::unrouted());
        }
        let mut round = Round::new(gateway, &snapshot, ids, retry.deadline);
        let outcome = attempt(gateway, &mut round, hold_ms).await;
        if let Err(error) = &outcome {
            abandon(gateway, &snapshot, &round);
            if matches!(error, AttemptError::Group(_, GroupError::NotOwner)) {
                hold_ms = LONGEST_HOLD_MS.min(2 * hold_ms);
            }
        }
        outcome
    })?;
    snapshot.id.tick = Some(tick);
    Ok((snapshot, indexes))
}

/// Has the rows that are due deleted, so that the snapshot lacks them. The time that this takes
/// does not count against the request's while it makes progress.
async fn expire_due_rows(
    gateway: &Gateway,
    snapshot: &Snapshot,
    ids: &[u32],
    retry: &mut RetryState,
) -> Result<()> {
    let view = gateway.router.view();
    let expires = |&id: &u32| {
        let table = view.table_with_id(TableId(id));
        table.is_some_and(|table| table.expiry_position().is_some())
    };
    let ids: Vec<_> = ids.iter().copied().filter(expires).collect();
    let mut has_more = !ids.is_empty();
    while has_more {
        let began = Instant::now();
        has_more = retry!(retry, async {
            let mut round = Round::new(gateway, snapshot, &ids, retry.deadline);
            round.call_all(Kind::Expire(true)).await?;
            let mut replies = round.called.values().flat_map(|(_, reply)| reply);
            Ok(replies.any(|reply| reply.has_more))
        })?;
        retry.deadline += began.elapsed();
    }
    Ok(())
}

async fn attempt(
    gateway: &Gateway,
    round: &mut Round<'_>,
    hold_ms: u32,
) -> Result<(u64, Indexes), AttemptError> {
    if let [only] = round.pending()[..] {
        round.called.insert(only.group, (only, None));
        let reply = round.call(only, Kind::OpenAlone(true)).await?;
        if reply.accepted {
            let tick = reply.stamp.unwrap_or_default().clock.max(1);
            return Ok((tick, Indexes::from([(only.group.0, reply.index)])));
        }
        if reply.children.is_empty() && reply.homes.is_empty() {
            return Err(declined(only.group));
        }
        round.called.clear();
    }
    round.call_all(Kind::HoldMs(hold_ms)).await?;

    let round = &*round;
    let stamps = || {
        let called = round.called.values();
        called.map(|(party, reply)| (*party, reply.as_ref().and_then(|it| it.stamp)))
    };
    let clocks = stamps().filter_map(|(_, stamp)| Some(stamp?.clock));
    let tick = clocks.fold(1, u64::max);
    let open = |(party, held): (Party, _)| async move {
        gateway
            .context
            .pause_for_test("snapshot", party.group)
            .await;
        round.call(party, Kind::Open(Open { tick, held })).await
    };
    let calls: Vec<_> = stamps().map(open).collect();
    let mut indexes = Indexes::new();
    for (reply, (party, _)) in join_all(calls).await.into_iter().zip(round.called.values()) {
        let reply = reply?;
        if !reply.accepted {
            return Err(declined(party.group));
        }
        if party.is_read {
            indexes.insert(party.group.0, reply.index);
        }
    }
    Ok((tick, indexes))
}

/// Ends the holds and the promises of a failed attempt, in the background. Those of a leader that
/// does not hear of it end by themselves, so only a long lease is worth another try.
fn abandon(gateway: &Arc<Gateway>, snapshot: &Snapshot, round: &Round<'_>) {
    let parties: Vec<Party> = round.called.values().map(|(party, _)| *party).collect();
    let own = gateway.clone();
    let snapshot = snapshot.clone();
    gateway.context.spawn(async move {
        let round = Round::new(&own, &snapshot, &[], Instant::now() + ABANDON_TIME);
        let calls = parties.into_iter().map(|it| round.call(it, Kind::Close(0)));
        let replies = join_all(calls.collect::<Vec<_>>()).await;
        if snapshot.lease > limits::UNLOGGED_LEASE && replies.iter().any(Result::is_err) {
            let mut retry = RetryState::default();
            let closing = super::tell_groups(&own, &snapshot, Kind::Close(0), &mut retry);
            closing.await.ok();
        }
    });
}
