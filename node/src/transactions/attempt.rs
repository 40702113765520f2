//! One try of a transaction, at its home's leader.
//!
//! It counts as running from before its first intent until its commit is in the leader's queue or never will be. An
//! inquiry waits for that and then takes the same queue, so it finds the record if there is ever going to be one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use withy_model::{KeyRange, TableId};
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::request::Step;
use withy_proto::store::{self, Answer, Change, Commit, Operation, Place, Request, Verdict};

use super::waiting::end_of_waiting;
use crate::host::Host;
use crate::replica::Replica;

/// An attempt that has not got its locks by then gives up those that it has.
const PREPARE_TIME: Duration = Duration::from_secs(2);
const SETTLE_TIME: Duration = Duration::from_secs(5);

pub(super) struct Attempt<'a> {
    pub host: &'a Arc<Host>,
    replica: &'a Arc<Replica>,
    own: store::Attempt,
    term: u64,
    /// The highest tick of its intents, and every key that may have one.
    tick: u64,
    places: BTreeSet<(u32, Bytes)>,
    /// What its intents are to be told. `None` while that is unknown.
    verdict: Option<Verdict>,
    deadline: Instant,
}

impl<'a> Attempt<'a> {
    pub fn begin(
        host: &'a Arc<Host>,
        replica: &'a Arc<Replica>,
        home: Place,
        age: u64,
        deadline: Instant,
    ) -> Result<Self, Detour> {
        let term = replica.leading_term().ok_or_else(|| replica.not_leader())?;
        let own = store::Attempt { id: rand::random(), age, home: Some(home) };
        replica.desk.running.lock().insert(own.id, CancellationToken::new());
        let verdict = Some(Verdict { attempt: own.id, ..Verdict::default() });
        Ok(Self { host, replica, own, term, tick: 0, places: BTreeSet::new(), verdict, deadline })
    }

    /// Locks the operations' keys. Returns an answer for each, and what they do to global indexes.
    pub async fn prepare(&mut self, operations: &[Operation]) -> Result<(Vec<Answer>, Vec<Change>), Detour> {
        self.places.extend(operations.iter().map(|operation| (operation.table, operation.key.clone())));
        let (mut answers, mut changes) = (vec![Answer::default(); operations.len()], Vec::new());
        // A little early, so that the caller hears that nothing was done.
        let deadline = (self.deadline - Duration::from_millis(25)).min(Instant::now() + PREPARE_TIME);
        for (places, done) in self.host.scatter(&Step::Prepare(self.own.clone()), operations, deadline).await? {
            places.into_iter().zip(done.answers).for_each(|(place, answer)| answers[place] = answer);
            changes.extend(done.changes);
            self.tick = self.tick.max(done.tick);
        }
        Ok((answers, changes))
    }

    /// Waits, as its commit would have to, until other attempts' writes to these keys of the home are in their rows.
    pub async fn outwait_writes(&self, operations: &[Operation]) -> Result<(), Detour> {
        let until = end_of_waiting(self.deadline);
        for Operation { table, key, .. } in operations {
            let span = KeyRange { start: key.to_vec(), end: Some([&key[..], &[0]].concat()) };
            for lock in self.replica.group.pending_writes(TableId(*table), [span], u64::MAX) {
                self.host.wait_or_die(self.replica, Some(&self.own), &lock, until).await?;
            }
        }
        Ok(())
    }

    fn places(&self) -> Vec<Place> {
        self.places.iter().map(|(table, key)| Place { table: *table, key: key.clone() }).collect()
    }

    /// With no intents it is a plain entry.
    pub async fn commit(mut self, request: Request, mut commit: Commit) -> Result<Done, Detour> {
        let (host, group, has_intents) = (self.host, self.replica.group.id, !self.places.is_empty());
        if has_intents {
            host.wait_while_held("prepared", group).await;
            commit = Commit {
                attempt: Some(self.own.clone()),
                term: self.term,
                tick: self.tick,
                places: self.places(),
                ..commit
            };
        }
        let aborted = self.verdict.take();
        let outcome =
            host.submit(self.replica, Request { step: Some(Step::Commit(commit)), ..request }, self.deadline).await;
        self.verdict = match &outcome {
            Ok(done) => done.verdict.clone().or(aborted),
            Err(detour) => aborted.filter(|_| detour.kind() != detour::Kind::Unknown),
        };
        self.stop_running();
        if self.verdict.as_ref().is_some_and(|verdict| verdict.tick != 0) {
            host.wait_while_held("committed", group).await;
        }
        outcome
    }

    fn stop_running(&self) {
        self.replica.desk.running.lock().remove(&self.own.id).inspect(|running| running.cancel());
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.stop_running();
        let Some(verdict) = self.verdict.take().filter(|_| !self.places.is_empty()) else { return };
        let (host, replica, places) = (self.host.clone(), self.replica.clone(), self.places());
        self.host.spawn(async move {
            match (verdict.tick, Instant::now() + SETTLE_TIME) {
                (0, deadline) => drop(host.settle_intents(verdict, &places, deadline).await),
                (_, deadline) => host.finish_commit(&replica, verdict, &places, deadline).await,
            }
        });
    }
}
