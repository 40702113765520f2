//! Reaching the groups of an attempt's keys, learning how it ended, and settling its intents. Any node can do all that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Error, GroupId, Reason, TableId};
use withy_proto::peer::{Detour, Done, Lock, call, detour, reply};
use withy_proto::store::request::Step;
use withy_proto::store::{Attempt, Operation, Place, Request, Verdict};

use crate::gateway::{Attempts, mismatched};
use crate::host::Host;
use crate::replica::Replica;

/// The time ran out with no word from a group. It may have been waiting for a lock, or be slow, or frozen.
fn silence() -> Detour {
    Error::new(Reason::Unreachable, "the time ran out before a group that the request needs had answered").into()
}

pub(super) fn is_silence(detour: &Detour) -> bool {
    detour.failure.as_ref().is_some_and(|failure| failure.reason == Reason::Unreachable.name())
}

impl Host {
    async fn ask_step(
        self: &Arc<Self>,
        group: GroupId,
        step: &Step,
        operations: Vec<Operation>,
        deadline: Instant,
    ) -> Result<Done, Detour> {
        let request = Request { operations, step: Some(step.clone()), ..Request::default() };
        match self.ask_leader_again(group, call::Kind::Write(request), deadline).await? {
            reply::Kind::Done(done) => Ok(done),
            _ => Err(mismatched().into()),
        }
    }

    /// Takes one step in the group of each operation, through failovers, splits and moves. Returns what each group
    /// gave, with the places of its operations.
    ///
    /// When the time is up it fails with `Blocked` if a group was seen to have no leader, or else with `silence`.
    pub(super) async fn scatter(
        self: &Arc<Self>,
        step: &Step,
        operations: &[Operation],
        deadline: Instant,
    ) -> Result<Vec<(Vec<usize>, Done)>, Detour> {
        let mut attempts = Attempts::new(deadline.saturating_duration_since(Instant::now()));
        let (mut pending, mut results) = (Vec::from_iter(0..operations.len()), Vec::new());
        let mut leaderless = BTreeSet::new();
        loop {
            let (view, mut parts) = (self.view(), BTreeMap::<GroupId, Vec<usize>>::new());
            for place in std::mem::take(&mut pending) {
                let Operation { table, key, .. } = &operations[place];
                match view.table_with_id(TableId(*table)).map(|table| view.lookup.route(table, key)) {
                    Some(Some(route)) => parts.entry(route.group).or_default().push(place),
                    // A dropped table took its intents with it.
                    None if *table <= view.settings.last_table && matches!(step, Step::Settle(_)) => {}
                    _ => return Err(detour::Kind::OtherDefinition.into()),
                }
            }
            let asking = parts.iter().map(|(&group, places)| {
                self.ask_step(group, step, places.iter().map(|&place| operations[place].clone()).collect(), deadline)
            });
            let outcomes = join_all(asking.collect::<Vec<_>>()).await;
            for (outcome, (group, places)) in outcomes.into_iter().zip(parts) {
                use detour::Kind::{NotLeader, NotOwner, Unknown};
                match outcome {
                    Ok(done) => {
                        leaderless.remove(&group);
                        results.push((places, done));
                    }
                    Err(detour) if detour.kind() == NotLeader && detour.leader == 0 => {
                        leaderless.insert(group);
                        pending.extend(places);
                    }
                    Err(detour) if matches!(detour.kind(), NotLeader | NotOwner | Unknown) => pending.extend(places),
                    Err(detour) => return Err(detour),
                }
            }
            if pending.is_empty() {
                return Ok(results);
            }
            if attempts.retry(GroupId::META, detour::Kind::Blocked.into()).await.is_err() {
                return Err(if leaderless.is_empty() { silence() } else { detour::Kind::Blocked.into() });
            }
        }
    }

    pub(super) async fn settle_intents(
        self: &Arc<Self>,
        verdict: Verdict,
        places: &[Place],
        deadline: Instant,
    ) -> Result<(), Detour> {
        let operations: Vec<_> = places.iter().map(naming).collect();
        self.scatter(&Step::Settle(verdict), &operations, deadline).await.map(drop)
    }

    /// Settles every intent of a committed attempt, and then removes its record.
    pub(super) async fn finish_commit(
        self: &Arc<Self>,
        home: &Replica,
        verdict: Verdict,
        places: &[Place],
        deadline: Instant,
    ) {
        let forget = Request { step: Some(Step::Forget(verdict.attempt)), ..Request::default() };
        if self.settle_intents(verdict, places, deadline).await.is_ok() {
            self.wait_while_held("settled", home.group.id).await;
            home.write(forget).await.ok();
        }
    }

    /// Asks the home how an attempt ended, and settles these of its intents.
    pub(super) async fn resolve(self: &Arc<Self>, lock: &Lock, deadline: Instant) -> Result<(), Detour> {
        let attempt = lock.attempt.clone().unwrap_or_default();
        let aborted = Verdict { attempt: attempt.id, ..Verdict::default() };
        let verdict = self.inquire(attempt, deadline).await?.unwrap_or(aborted);
        self.settle_intents(verdict, &lock.places, deadline).await
    }

    async fn inquire(self: &Arc<Self>, attempt: Attempt, deadline: Instant) -> Result<Option<Verdict>, Detour> {
        let (view, home) = (self.view(), attempt.home.clone().unwrap_or_default());
        if view.table_with_id(TableId(home.table)).is_some() || home.table > view.settings.last_table {
            let mut answers = self.scatter(&Step::Inquire(attempt), &[naming(&home)], deadline).await?;
            return Ok(answers.pop().and_then(|(_, done)| done.verdict));
        }
        // The home's table was dropped. Once every group has that, no record can be made or move, and each is asked.
        if !view.state.catalog_changes.is_empty() {
            return Err(detour::Kind::Blocked.into());
        }
        let step = Step::Inquire(Attempt { home: None, ..attempt });
        let mut verdict = None;
        for &group in view.state.groups.keys().filter(|&&id| id != GroupId::META.0) {
            verdict = verdict.or(self.ask_step(GroupId(group), &step, Vec::new(), deadline).await?.verdict);
        }
        Ok(verdict)
    }
}

fn naming(place: &Place) -> Operation {
    Operation { table: place.table, key: place.key.clone(), ..Operation::default() }
}
