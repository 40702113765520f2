//! Waiting for intents, by the rule *wait-die*.
//!
//! Whoever holds no lock waits as long as it takes. Of two attempts, the older waits, and the
//! younger gives up its locks and comes again with its start kept. So there is no deadlock, and each
//! becomes the oldest in the end. A waiter also resolves the intent itself, in case its coordinator
//! has died.

use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use withy_model::{KeyRange, TableId};
use withy_proto::peer::{Done, Lock};
use withy_proto::store::request::Step;
use withy_proto::store::{Attempt, Request};
use withy_store::GroupError;

use super::IntentResolver;
use crate::replica::{LockKind, Replica};

/// An intent is mostly resolved by its coordinator within this time, so its home is not asked
/// before.
const RESOLVE_DELAY: Duration = Duration::from_millis(50);
/// The younger attempt waits this long before it gives up, since the older has often committed
/// already.
const YOUNGER_WAIT: Duration = Duration::from_millis(5);
/// The least and the most by which a wait for locks ends before its deadline.
const LEAST_MARGIN: Duration = Duration::from_millis(50);
const MOST_MARGIN: Duration = Duration::from_millis(500);

/// The error after a wait for a lock that did not end well.
pub(super) const CONTENDED: GroupError = GroupError::Locked(None);

/// When a wait for locks must end. What is left lets a busy node tell the caller that nothing was
/// done, or finish a write that got its locks at the last moment, whose outcome would otherwise be
/// unknown.
pub(super) fn end_of_waiting(now: Instant, deadline: Instant) -> Instant {
    let left = deadline.saturating_duration_since(now);
    deadline - (left / 8).clamp(LEAST_MARGIN, MOST_MARGIN)
}

/// Wait-die: whether `own`, which is `None` for a writer with no intents, may wait for `holder`.
fn may_wait(own: Option<&Attempt>, holder: Option<&Attempt>) -> bool {
    own.zip(holder)
        .is_none_or(|(own, holder)| (own.start_micros, own.id) < (holder.start_micros, holder.id))
}

/// Logs a request. Each time that it is refused for an intent, it waits if it may, and logs it
/// again.
pub(super) async fn write(
    resolver: &IntentResolver,
    replica: &Replica,
    request: Request,
    deadline: Instant,
) -> Result<Done, GroupError> {
    let own = match &request.step {
        Some(Step::Prepare(attempt)) => Some(attempt),
        Some(Step::Commit(commit)) => commit.attempt.as_ref(),
        Some(Step::Stage(stage)) => stage.attempt.as_ref(),
        // Most groups have no intents, and their writes are not copied for a second try.
        None if replica.group.unresolved() == 0 => return replica.write(request).await,
        _ => None,
    };
    let until = end_of_waiting(Instant::now(), deadline);
    loop {
        let lock = match replica.write(request.clone()).await {
            Err(GroupError::Locked(Some(lock))) => lock,
            outcome => return outcome,
        };
        wait_or_die(resolver, replica, own, &lock, until).await?;
    }
}

/// Returns once `lock` is released. Fails if `own` is the younger attempt, or at `until`.
async fn wait_or_die(
    resolver: &IntentResolver,
    replica: &Replica,
    own: Option<&Attempt>,
    lock: &Lock,
    until: Instant,
) -> Result<(), GroupError> {
    if may_wait(own, lock.attempt.as_ref()) {
        wait_for_release(resolver, replica, lock, until).await?;
    } else {
        timeout(YOUNGER_WAIT, replica.group.released(lock))
            .await
            .map_err(|_| CONTENDED)?;
    }
    // On a busy key one lock follows another, and each may be released at once.
    if Instant::now() < until {
        Ok(())
    } else {
        Err(CONTENDED)
    }
}

/// Returns once all of `locks` are released, by the rule wait-die.
pub(super) async fn wait_for_all(
    resolver: &IntentResolver,
    replica: &Replica,
    own: Option<&Attempt>,
    locks: &[Lock],
    deadline: Instant,
) -> Result<(), GroupError> {
    let until = end_of_waiting(Instant::now(), deadline);
    for lock in locks {
        // An attempt has its tick already, and a large transaction might yet get a lower one.
        if own.is_some() || !is_passable(resolver, lock, None, until).await {
            wait_or_die(resolver, replica, own, lock, until).await?;
        }
    }
    Ok(())
}

/// Returns once all of `locks` are released, also those that a reader could pass.
pub(super) async fn wait_until_gone(
    resolver: &IntentResolver,
    replica: &Replica,
    locks: &[Lock],
    deadline: Instant,
) -> Result<(), GroupError> {
    let until = end_of_waiting(Instant::now(), deadline);
    let waits = locks
        .iter()
        .map(|it| wait_for_release(resolver, replica, it, until));
    try_join_all(Vec::from_iter(waits)).await.map(drop)
}

/// Whether the lock is that of a large transaction which comes after a reader at `tick`.
async fn is_passable(
    resolver: &IntentResolver,
    lock: &Lock,
    tick: Option<u64>,
    until: Instant,
) -> bool {
    match lock.attempt.as_ref().filter(|_| !lock.tables.is_empty()) {
        Some(attempt) => Box::pin(resolver.is_later(attempt, tick, until)).await == Ok(true),
        None => false,
    }
}

/// For a writer: waits, as the write itself would have to, until other attempts' writes to these
/// keys are in their rows.
pub(super) async fn wait_for_rows(
    resolver: &IntentResolver,
    replica: &Replica,
    own: Option<&Attempt>,
    keys: impl Iterator<Item = (TableId, &Bytes)>,
    deadline: Instant,
) -> Result<(), GroupError> {
    if replica.group.unresolved() == 0 {
        return Ok(());
    }
    let until = end_of_waiting(Instant::now(), deadline);
    for (table, key) in keys {
        let span = KeyRange {
            start: key.to_vec(),
            end: Some([&key[..], &[0]].concat()),
        };
        for lock in replica.group.pending_writes(table, [span], u64::MAX) {
            if lock.attempt.as_ref() != own {
                wait_or_die(resolver, replica, own, &lock, until).await?;
            }
        }
    }
    Ok(())
}

async fn wait_for_release(
    resolver: &IntentResolver,
    replica: &Replica,
    lock: &Lock,
    until: Instant,
) -> Result<(), GroupError> {
    let resolving = async {
        loop {
            sleep(RESOLVE_DELAY).await;
            Box::pin(resolver.resolve_lock(lock, until)).await.ok();
        }
    };
    let released = async {
        tokio::select! {
            () = replica.group.released(lock) => {}
            () = resolving => {}
        }
    };
    let waiting = replica
        .load
        .waiting_for(LockKind::Intent, timeout_at(until, released));
    waiting.await.map_err(|_| CONTENDED)
}

/// For a reader: returns once every write to these keys that may have committed by now is in its
/// row. A reader at a snapshot gives its `tick`, and does not wait for writes that can only be
/// later.
///
/// An intent that comes afterwards belongs to a transaction that had not committed when the read
/// began.
pub(crate) async fn wait_for_writes(
    resolver: &IntentResolver,
    replica: &Replica,
    table: TableId,
    spans: impl IntoIterator<Item = KeyRange>,
    tick: Option<u64>,
    deadline: Instant,
) -> Result<(), GroupError> {
    let locks = replica
        .group
        .pending_writes(table, spans, tick.unwrap_or(u64::MAX));
    if !locks.is_empty() {
        let until = end_of_waiting(Instant::now(), deadline);
        let mut waits = Vec::new();
        for lock in &locks {
            if !is_passable(resolver, lock, tick, until).await {
                waits.push(wait_for_release(resolver, replica, lock, until));
            }
        }
        try_join_all(waits).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_attempts_only_the_older_waits() {
        let attempt = |start_micros, id| Attempt {
            start_micros,
            id,
            home: None,
        };
        for (older, younger) in [
            (attempt(1, 9), attempt(2, 1)),
            (attempt(5, 1), attempt(5, 2)),
        ] {
            assert!(may_wait(Some(&older), Some(&younger)));
            assert!(!may_wait(Some(&younger), Some(&older)));
            assert!(may_wait(None, Some(&older)));
        }
    }

    #[test]
    fn a_wait_leaves_an_eighth_of_the_time_within_bounds() {
        let now = Instant::now();
        let margin_ms = |left_ms| {
            let deadline = now + Duration::from_millis(left_ms);
            (deadline - end_of_waiting(now, deadline)).as_millis()
        };
        assert_eq!([100, 800, 60_000].map(margin_ms), [50, 100, 500]);
    }
}
