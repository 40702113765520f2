//! The coordinator: takes a request through [`Attempt`]s at the home's leader, until it has its
//! answers.
//!
//! The home's own keys get no intents. The coordinator makes a *dry run* of their writes to learn
//! which index entries to lock, and the commit carries a digest of that. If a row has changed by
//! the time the commit is applied, so that other entries would be needed, it is answered `again`
//! and does nothing.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout_at};
use withy_model::{TableId, limits};
use withy_proto::peer::Done;
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_proto::store::{Answer, Change, Commit, Guards, Operation, Request, TableKey};
use withy_store::{Group, GroupError, digest};

use super::attempt::{Attempt, Prepared};
use super::conflicts::{CONTENDED, end_of_waiting};
use super::participants::is_silence;
use super::{IntentResolver, combined, conflicts, guarded};
use crate::context::{Context, blocking};
use crate::replica::waiting_txns::{Follower, Txn};
use crate::replica::{Latches, Replica};

/// A dry run of no more operations than this is not worth another thread.
const INLINE_OPERATIONS: usize = 32;
/// No attempt begins with less time than this to wait for locks.
const LAST_CHANCE: Duration = Duration::from_millis(50);
/// More than any stored row takes, with its version and the lengths of its values.
const STORED_ROW_BYTES: usize = limits::ROW_BYTES + limits::ROW_BYTES / 8;

type Latched<'a> = Vec<MutexGuard<'a, ()>>;

pub(super) struct Coordinator {
    context: Arc<Context>,
    resolver: Arc<IntentResolver>,
    home: Arc<Replica>,
    /// Without its operations.
    request: Request,
    deadline: Instant,
    /// No attempt begins after this, unless it is the first and need not wait for a latch.
    last_start: Instant,
    /// Whether the request has had to wait for another, or give way to it.
    is_contended: AtomicBool,
}

fn latches_of(operations: &[Operation]) -> Vec<usize> {
    Latches::of_keys(operations.iter().map(|it| &it.key[..]))
}

fn returned_bytes(answers: &[Answer]) -> usize {
    let rows = answers.iter().flat_map(|answer| &answer.row);
    rows.map(|row| row.value.len()).sum()
}

/// Whether the other groups' `answers` would be over the limit together with the home's, if its
/// rows were as large as can be.
fn may_return_too_much(own: &[Operation], answers: &[Answer]) -> bool {
    let returns_row = |it: &&Operation| it.echo || matches!(it.action, Some(Action::Read(_)));
    let own_bytes = own.iter().filter(returns_row).count() * STORED_ROW_BYTES;
    let other_bytes = returned_bytes(answers);
    other_bytes > 0 && own_bytes + other_bytes > limits::REQUEST_BYTES
}

impl Coordinator {
    /// A request with a step is a transaction. One without has independent writes to a table with a
    /// global index.
    pub async fn run(
        context: Arc<Context>,
        resolver: Arc<IntentResolver>,
        home: Arc<Replica>,
        mut request: Request,
        deadline: Instant,
    ) -> Result<Done, GroupError> {
        let operations = std::mem::take(&mut request.operations);
        let step = request.step.take();
        let coordinator = Self {
            context,
            resolver,
            home,
            request,
            deadline,
            last_start: end_of_waiting(Instant::now(), deadline) - LAST_CHANCE,
            is_contended: AtomicBool::new(false),
        };
        let answers = match step {
            Some(Step::Commit(commit)) => coordinator.transact(operations, commit).await?,
            _ => coordinator.write_each(operations).await?,
        };
        Ok(Done {
            answers,
            ..Done::default()
        })
    }

    async fn transact(
        &self,
        operations: Vec<Operation>,
        commit: Commit,
    ) -> Result<Vec<Answer>, GroupError> {
        let meta = self.home.group.meta();
        let is_own = |it: &Operation| {
            let table = meta.tables.get(&TableId(it.table));
            table.is_some_and(|table| meta.partition_of(table, &it.key).is_ok())
        };
        // Only the group of the first key remembers the request id, so no other may coordinate. The
        // dry run tells a stale definition from a key that has moved.
        self.home
            .group
            .dry_run(&self.request, operations.get(..1).unwrap_or_default())?;
        if !operations.first().is_some_and(is_own) {
            return Err(GroupError::NotOwner);
        }
        if let Some(guards) = &commit.guards {
            let is_local = operations.iter().all(is_own) && self.holds_indexes(&operations);
            return Box::pin(self.transact_guarded(&operations, &commit, guards, is_local)).await;
        }
        let (own, others): (Vec<_>, Vec<_>) = operations.into_iter().partition(is_own);
        for Operation {
            table, key, action, ..
        } in &own
        {
            let is_write = !matches!(action, Some(Action::Read(_) | Action::Check(_)));
            self.home.load.note(*table, std::iter::once(key), is_write);
        }
        // What needs no other group is one entry, and can share it with others.
        let is_local = others.is_empty()
            && (self.holds_indexes(&own) || self.dry_run(&own, Group::dry_run).await?.is_empty());
        let txn = Arc::new(Txn {
            request: self.request.clone(),
            latches: latches_of(if is_local { &[] } else { &own }),
            own,
            others,
            deadline: self.deadline,
        });
        let mut combines = combined::may_combine(&meta, &txn);
        let _latched = match self.wait_for_latches(&txn, combines).await? {
            ControlFlow::Continue(latched) => latched,
            ControlFlow::Break(answers) => return Ok(answers),
        };
        let mut conflicts = 0;
        let mut has_failed_together = false;
        loop {
            let waiting = &self.home.latches.waiting;
            let followers = combines.then(|| waiting.take_behind(&txn));
            let followers = followers.unwrap_or_default();
            let is_alone = followers.is_empty();
            let mut outcome = self.try_transaction(&txn, &followers).await;
            combined::tell(followers, &mut outcome);
            let conflict = match outcome {
                Ok(done) if done.answers.iter().all(|it| !it.again) => return Ok(done.answers),
                Ok(_) => CONTENDED,
                Err(error @ (GroupError::Locked(_) | GroupError::Unknown)) => {
                    // A follower's key may be the one that stays locked.
                    combines &= is_alone || !std::mem::replace(&mut has_failed_together, true);
                    error
                }
                Err(error) if is_alone => error,
                // The error may be a follower's.
                Err(_) => {
                    combines = false;
                    CONTENDED
                }
            };
            self.back_off(conflict, &mut conflicts).await?;
        }
    }

    async fn transact_guarded(
        &self,
        operations: &[Operation],
        commit: &Commit,
        guards: &Guards,
        is_local: bool,
    ) -> Result<Vec<Answer>, GroupError> {
        let Self {
            context,
            resolver,
            home,
            request,
            deadline,
            ..
        } = self;
        let mut conflicts = 0;
        loop {
            let attempt = match &commit.attempt {
                Some(_) => Attempt::resume(context, resolver, home, commit, *deadline),
                None => Some(self.begin(operations[0].table, &operations[0])?),
            };
            let outcome = if let Some(attempt) = attempt {
                let attempt = attempt.above(commit.tick);
                guarded::try_commit(attempt, request, operations, guards, is_local).await
            } else {
                let request = Request {
                    operations: operations.to_vec(),
                    step: Some(Step::Commit(guarded::too_late())),
                    ..request.clone()
                };
                conflicts::write(resolver, home, request, *deadline).await
            };
            match outcome {
                Ok(done) => return Ok(done.answers),
                Err(error) => self.back_off(error, &mut conflicts).await?,
            }
        }
    }

    /// Takes the transaction's latches. If it `combines`, their holder may carry it first, and then
    /// this breaks with its answers.
    async fn wait_for_latches(
        &self,
        txn: &Arc<Txn>,
        combines: bool,
    ) -> Result<ControlFlow<Vec<Answer>, Latched<'_>>, GroupError> {
        let mut latching = pin!(self.latch(&txn.latches));
        if !combines {
            return latching.await.map(ControlFlow::Continue);
        }
        let waiting = &self.home.latches.waiting;
        loop {
            let mut offer = waiting.offer(txn.clone());
            let (latched, carried) = tokio::select! {
                biased;
                carried = &mut offer.outcome => (None, carried),
                latched = &mut latching => {
                    let is_withdrawn = waiting.withdraw(&offer);
                    (Some(latched), if is_withdrawn { Ok(None) } else { offer.outcome.await })
                }
            };
            if let Some(answers) = carried.map_err(|_| GroupError::Unknown)? {
                return answers.map(ControlFlow::Break);
            }
            if let Some(latched) = latched {
                return latched.map(ControlFlow::Continue);
            }
        }
    }

    async fn try_transaction(&self, txn: &Txn, followers: &[Follower]) -> Result<Done, GroupError> {
        let Txn { own, others, .. } = txn;
        if others.is_empty() && self.holds_indexes(own) {
            return self.commit_in_one_phase(own, true).await;
        }
        let mut attempt = self.begin(own[0].table, &own[0])?;
        let operations = combined::operations(txn, followers);
        let Prepared {
            mut answers,
            mut changes,
        } = attempt.prepare(&operations).await?;
        let mut later_answers = answers.split_off(others.len()).into_iter();
        let mut commit = Commit {
            atomic: true,
            ..Commit::default()
        };
        let is_refused = answers.iter().any(|answer| answer.refusal.is_some());
        if !is_refused {
            let is_too_large = self.returns_too_much(&attempt, own, &answers).await?;
            let own_changes = self.dry_run(own, Group::dry_run).await?;
            commit.changes = digest(&own_changes);
            changes.extend(own_changes);
            // A refusal goes through the home's log too, since only the home knows whether the
            // request id has had an answer before.
            commit.violation = if is_too_large {
                Some(withy_store::too_many_rows().into())
            } else {
                attempt
                    .prepare_entries(&changes)
                    .await?
                    .into_values()
                    .next()
            };
        }
        if is_refused || commit.violation.is_some() {
            // A refusal returns no rows, so they need not be logged.
            for answer in &mut answers {
                answer.row = None;
            }
        }
        commit.answers = answers;
        for Follower { txn, .. } in followers {
            let answers: Vec<_> = later_answers.by_ref().take(txn.others.len()).collect();
            if answers.iter().any(|it| it.again) || may_return_too_much(&txn.own, &answers) {
                break;
            }
            commit.followers.push(combined::commit_of(txn, answers));
        }
        let request = Request {
            operations: own.to_vec(),
            ..self.request.clone()
        };
        attempt.commit(request, commit).await
    }

    /// Whether the rows of the other groups' answers, and those that the home will return, are over
    /// the limit together.
    ///
    /// The home's keys have no intents, so a write that lands between this and the commit is not
    /// counted. The home's part is then still held to the limit by itself.
    async fn returns_too_much(
        &self,
        attempt: &Attempt<'_>,
        own: &[Operation],
        answers: &[Answer],
    ) -> Result<bool, GroupError> {
        if !may_return_too_much(own, answers) {
            return Ok(false);
        }
        let Some(room) = limits::REQUEST_BYTES.checked_sub(returned_bytes(answers)) else {
            return Ok(true);
        };
        attempt.wait_for_writes(own).await?;
        Ok(self.dry_run(own, Group::dry_run_returned_bytes).await? > room)
    }

    /// Each operation stands by itself, but a run of them that cannot affect one another shares an
    /// attempt.
    async fn write_each(&self, mut pending: Vec<Operation>) -> Result<Vec<Answer>, GroupError> {
        let mut answers = Vec::with_capacity(pending.len());
        let mut latched = None;
        let mut conflicts = 0;
        while !pending.is_empty() {
            let conflict = match self.try_first_writes(&pending, &mut latched).await {
                Ok(given) => {
                    let mut again = given.iter().map(|answer| answer.again);
                    pending.retain(|_| again.next().unwrap_or(true));
                    let answered_before = answers.len();
                    answers.extend(given.into_iter().filter(|answer| !answer.again));
                    if answers.len() > answered_before {
                        continue;
                    }
                    CONTENDED
                }
                Err(error) => error,
            };
            if let Err(error) = self.back_off(conflict, &mut conflicts).await {
                // Every other error would say that nothing was written.
                return Err(if answers.is_empty() {
                    error
                } else {
                    GroupError::Unknown
                });
            }
        }
        answers.sort_by_key(|answer| answer.number);
        Ok(answers)
    }

    /// One attempt: at all operations if they commit in one phase, and otherwise at as many of the
    /// first as cannot affect one another.
    async fn try_first_writes<'a>(
        &'a self,
        pending: &[Operation],
        latched: &mut Option<Latched<'a>>,
    ) -> Result<Vec<Answer>, GroupError> {
        let table = TableId(self.request.table);
        if self.home.group.meta().holds_global_indexes(table) {
            return Ok(self.commit_in_one_phase(pending, false).await?.answers);
        }
        if latched.is_none() {
            // Writes that change no index entry need no latch, and so can share log entries.
            let is_local = pending.len() <= INLINE_OPERATIONS
                && self.home.group.dry_run(&self.request, pending)?.is_empty();
            if !is_local {
                *latched = Some(self.latch(&latches_of(pending)).await?);
            }
        }
        let changes = self.dry_run(pending, Group::dry_run_independent).await?;
        let mut operations = pending[..changes.len()].to_vec();
        let mut attempt = self.begin(self.request.table, &operations[0])?;
        for (operation, changes) in operations.iter_mut().zip(&changes) {
            operation.changes = digest(changes);
        }
        let changes: Vec<Change> = changes.into_iter().flatten().collect();
        let mut violations = attempt.prepare_entries(&changes).await?;
        for operation in &mut operations {
            operation.violation = violations.remove(&operation.number);
        }
        let request = Request {
            operations,
            ..self.request.clone()
        };
        Ok(attempt.commit(request, Commit::default()).await?.answers)
    }

    /// Whether the home holds the global indexes of all tables of a transaction.
    fn holds_indexes(&self, operations: &[Operation]) -> bool {
        let meta = self.home.group.meta();
        let mut tables = operations.iter().map(|it| TableId(it.table));
        tables.all(|table| meta.holds_global_indexes(table))
    }

    /// Logs operations whose rows and index entries all lie in the home. They need no intents, dry
    /// run or latch, so any number of writers of one row can share an entry.
    async fn commit_in_one_phase(
        &self,
        operations: &[Operation],
        atomic: bool,
    ) -> Result<Done, GroupError> {
        let commit = Commit {
            atomic,
            one_phase: true,
            ..Commit::default()
        };
        let request = Request {
            operations: operations.to_vec(),
            step: Some(Step::Commit(commit)),
            ..self.request.clone()
        };
        conflicts::write(&self.resolver, &self.home, request, self.deadline).await
    }

    fn begin(&self, table: u32, first: &Operation) -> Result<Attempt<'_>, GroupError> {
        let home_key = TableKey {
            table,
            key: first.key.clone(),
        };
        Attempt::begin(
            &self.context,
            &self.resolver,
            &self.home,
            home_key,
            self.request.start_micros,
            self.deadline,
        )
    }

    async fn latch(&self, numbers: &[usize]) -> Result<Latched<'_>, GroupError> {
        let mut guards = Vec::new();
        for &number in numbers {
            let latch = self.home.latches.get(number);
            let guard = match latch.try_lock() {
                Ok(guard) => guard,
                Err(_) => {
                    self.is_contended.store(true, Ordering::Relaxed);
                    timeout_at(self.last_start, latch.lock())
                        .await
                        .map_err(|_| CONTENDED)?
                }
            };
            guards.push(guard);
        }
        Ok(guards)
    }

    /// Pauses after a conflict, or a group's silence. Fails after any other error, which the node
    /// that has the client's request must handle, or with no time for another attempt.
    async fn back_off(&self, conflict: GroupError, conflicts: &mut u32) -> Result<(), GroupError> {
        if matches!(conflict, GroupError::Locked(_)) {
            self.is_contended.store(true, Ordering::Relaxed);
        } else if !is_silence(&conflict) {
            return Err(conflict);
        }
        *conflicts += 1;
        let pause = Duration::from_millis(rand::random_range(0..1 << (*conflicts).min(5)));
        if Instant::now() + pause > self.last_start {
            // Contention leaves the last attempt little time, so its groups may not get to answer.
            let is_contended = self.is_contended.load(Ordering::Relaxed);
            return Err(if is_contended { CONTENDED } else { conflict });
        }
        sleep(pause).await;
        Ok(())
    }

    /// Evaluates operations on the home's present rows, and writes nothing.
    async fn dry_run<T: Send + 'static>(
        &self,
        operations: &[Operation],
        run: fn(&Group, &Request, &[Operation]) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        if operations.len() <= INLINE_OPERATIONS {
            return run(&self.home.group, &self.request, operations);
        }
        let group = self.home.group.clone();
        let request = self.request.clone();
        let operations = operations.to_vec();
        let outcome = blocking(move || Ok(run(&group, &request, &operations))).await;
        outcome.map_err(|_| GroupError::Blocked)?
    }
}
