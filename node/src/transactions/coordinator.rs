//! Taking a request through attempts until it has its answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout_at};
use withy_model::{TableId, limits};
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::operation::Action;
use withy_proto::store::{Answer, Change, Commit, Operation, Place, Request};
use withy_store::digest;
use xxhash_rust::xxh3::xxh3_64;

use super::attempt::Attempt;
use super::settling::is_silence;
use super::waiting::end_of_waiting;
use crate::host::{Host, blocking};
use crate::replica::Replica;

const QUEUES: usize = 1_024;
/// A forecast for no more operations than this is not worth another thread.
const INLINE_OPERATIONS: usize = 32;
/// No attempt begins with less time than this to wait for locks.
const LAST_CHANCE: Duration = Duration::from_millis(50);
/// More than any stored row takes, with its version and the lengths of its values.
const STORED_ROW_BYTES: usize = limits::ROW_BYTES + limits::ROW_BYTES / 8;

struct Coordinator {
    host: Arc<Host>,
    replica: Arc<Replica>,
    /// Without its operations.
    request: Request,
    deadline: Instant,
    /// No attempt begins after this, unless it is the first and need not wait for its turn.
    last_start: Instant,
    /// Whether the request has had to wait for another, or give way to it.
    is_contended: AtomicBool,
}

impl Host {
    pub(super) async fn coordinate(
        self: Arc<Self>,
        replica: Arc<Replica>,
        mut request: Request,
        deadline: Instant,
    ) -> Result<Done, Detour> {
        let (operations, is_atomic) = (std::mem::take(&mut request.operations), request.step.take().is_some());
        let last_start = end_of_waiting(deadline) - LAST_CHANCE;
        let is_contended = AtomicBool::new(false);
        let coordinator = Coordinator { host: self, replica, request, deadline, last_start, is_contended };
        let answers =
            if is_atomic { coordinator.transact(operations).await } else { coordinator.write_each(operations).await };
        answers.map(|answers| Done { answers, ..Done::default() })
    }
}

impl Coordinator {
    /// Waits for the turn of each of the home's keys, in one order for all.
    async fn queue_for(&self, operations: &[Operation]) -> Result<Vec<MutexGuard<'_, ()>>, Detour> {
        let queues =
            self.replica.desk.queues.get_or_init(|| std::iter::repeat_with(Default::default).take(QUEUES).collect());
        let mut turns = Vec::new();
        for place in operations.iter().map(|it| xxh3_64(&it.key) as usize % QUEUES).collect::<BTreeSet<_>>() {
            let turn = match queues[place].try_lock() {
                Ok(turn) => turn,
                Err(_) => {
                    self.is_contended.store(true, Ordering::Relaxed);
                    timeout_at(self.last_start, queues[place].lock()).await.map_err(|_| detour::Kind::Locked)?
                }
            };
            turns.push(turn);
        }
        Ok(turns)
    }

    /// After a conflict, or a group's silence. Fails after any other detour, or with no time for another attempt.
    async fn back_off(&self, conflict: Detour, conflicts: &mut u32) -> Result<(), Detour> {
        if conflict.kind() == detour::Kind::Locked {
            self.is_contended.store(true, Ordering::Relaxed);
        } else if !is_silence(&conflict) {
            return Err(conflict);
        }
        *conflicts += 1;
        let pause = Duration::from_millis(rand::random_range(0..1 << (*conflicts).min(5)));
        if Instant::now() + pause > self.last_start {
            // Contention leaves the last attempt little time, so that its groups may not get to answer.
            return Err(if self.is_contended.load(Ordering::Relaxed) { detour::Kind::Locked.into() } else { conflict });
        }
        sleep(pause).await;
        Ok(())
    }

    fn begin(&self, table: u32, first: &Operation) -> Result<Attempt<'_>, Detour> {
        Attempt::begin(
            &self.host,
            &self.replica,
            Place { table, key: first.key.clone() },
            self.request.age,
            self.deadline,
        )
    }

    async fn forecast<T: Send + 'static>(
        &self,
        operations: &[Operation],
        work: fn(&withy_store::Group, &Request, &[Operation]) -> Result<T, Detour>,
    ) -> Result<T, Detour> {
        if operations.len() <= INLINE_OPERATIONS {
            return work(&self.replica.group, &self.request, operations);
        }
        let (group, request, operations) = (self.replica.group.clone(), self.request.clone(), operations.to_vec());
        blocking(move || Ok(work(&group, &request, &operations))).await.map_err(|_| detour::Kind::Blocked)?
    }

    async fn transact(&self, operations: Vec<Operation>) -> Result<Vec<Answer>, Detour> {
        let shape = self.replica.group.shape();
        let is_own = |it: &Operation| {
            shape.tables.get(&TableId(it.table)).is_some_and(|table| shape.partition_of(table, &it.key).is_ok())
        };
        // The request id is known only where the first key lies.
        self.replica.group.forecast(&self.request, operations.get(..1).unwrap_or_default())?;
        if !operations.first().is_some_and(is_own) {
            return Err(detour::Kind::NotOwner.into());
        }
        let (own, others): (Vec<_>, Vec<_>) = operations.into_iter().partition(is_own);
        for Operation { table, key, action, .. } in &own {
            self.replica.heat.note(
                *table,
                std::iter::once(key),
                !matches!(action, Some(Action::Read(_) | Action::Check(_))),
            );
        }
        let is_plain = others.is_empty() && self.forecast(&own, withy_store::Group::forecast).await?.is_empty();
        let _turns = self.queue_for(if is_plain { &[] } else { &own }).await?;
        let mut conflicts = 0;
        loop {
            match self.try_transaction(&own, &others).await {
                Ok(answers) if answers.iter().all(|answer| !answer.again) => return Ok(answers),
                outcome => self.back_off(outcome.err().unwrap_or(detour::Kind::Locked.into()), &mut conflicts).await?,
            }
        }
    }

    async fn try_transaction(&self, own: &[Operation], others: &[Operation]) -> Result<Vec<Answer>, Detour> {
        let mut attempt = self.begin(own[0].table, &own[0])?;
        let (mut answers, mut changes) = attempt.prepare(others).await?;
        let mut commit = Commit { atomic: true, ..Commit::default() };
        let is_refused = answers.iter().any(|answer| answer.refusal.is_some());
        if !is_refused {
            let is_too_large = self.returns_too_much(&attempt, own, &answers).await?;
            let foreseen = self.forecast(own, withy_store::Group::forecast).await?;
            commit.changes = digest(&foreseen);
            changes.extend(foreseen);
            // The home gives the refusal, since only it knows whether the request id has had an answer before.
            commit.violation = match is_too_large {
                true => Some(withy_store::too_many_rows().into()),
                false => attempt.claim(&changes).await?.into_values().next(),
            };
        }
        if is_refused || commit.violation.is_some() {
            // A refusal returns no rows, so they need not be logged.
            answers.iter_mut().for_each(|answer| answer.row = None);
        }
        let request = Request { operations: own.to_vec(), ..self.request.clone() };
        Ok(attempt.commit(request, Commit { answers, ..commit }).await?.answers)
    }

    /// Whether the rows of the other groups' answers, and those that the home will return, are over the limit together.
    ///
    /// The home's keys have no intents, so a write that lands between this and the commit is not counted. The home's
    /// part is then still held to the limit by itself.
    async fn returns_too_much(
        &self,
        attempt: &Attempt<'_>,
        own: &[Operation],
        answers: &[Answer],
    ) -> Result<bool, Detour> {
        let other_bytes: usize = answers.iter().flat_map(|answer| &answer.row).map(|row| row.value.len()).sum();
        let Some(room) = limits::REQUEST_BYTES.checked_sub(other_bytes) else { return Ok(true) };
        let own_rows = own.iter().filter(|it| it.echo || matches!(it.action, Some(Action::Read(_)))).count();
        if other_bytes == 0 || own_rows <= room / STORED_ROW_BYTES {
            return Ok(false);
        }
        attempt.outwait_writes(own).await?;
        Ok(self.forecast(own, withy_store::Group::forecast_returned_bytes).await? > room)
    }

    /// Each operation stands by itself, but those that cannot affect one another share an attempt.
    async fn write_each(&self, operations: Vec<Operation>) -> Result<Vec<Answer>, Detour> {
        let (mut answers, mut pending) = (Vec::with_capacity(operations.len()), operations);
        let (mut turns, mut conflicts) = (None, 0);
        while !pending.is_empty() {
            let outcome = async {
                // Writes that change no entry need no turn, and so share log entries.
                let is_plain = turns.is_none()
                    && pending.len() <= INLINE_OPERATIONS
                    && self.replica.group.forecast(&self.request, &pending)?.is_empty();
                if turns.is_none() && !is_plain {
                    turns = Some(self.queue_for(&pending).await?);
                }
                let wave = self.forecast(&pending, withy_store::Group::forecast_wave).await?;
                self.try_wave(&pending[..wave.len()], wave).await
            };
            let conflict = match outcome.await {
                Ok(given) => {
                    let mut again = given.iter().map(|answer| answer.again);
                    pending.retain(|_| again.next().unwrap_or(true));
                    let is_stuck = given.iter().all(|answer| answer.again);
                    answers.extend(given.into_iter().filter(|answer| !answer.again));
                    is_stuck.then(|| detour::Kind::Locked.into())
                }
                Err(detour) => Some(detour),
            };
            if let Some(conflict) = conflict {
                // Only an unknown outcome may follow an effect.
                self.back_off(conflict, &mut conflicts)
                    .await
                    .map_err(|it| if answers.is_empty() { it } else { detour::Kind::Unknown.into() })?;
            }
        }
        answers.sort_by_key(|answer| answer.number);
        Ok(answers)
    }

    async fn try_wave(&self, operations: &[Operation], wave: Vec<Vec<Change>>) -> Result<Vec<Answer>, Detour> {
        let mut attempt = self.begin(self.request.table, &operations[0])?;
        let digests: Vec<_> = wave.iter().map(digest).collect();
        let mut violations = attempt.claim(&wave.into_iter().flatten().collect::<Vec<_>>()).await?;
        let checked = |(it, changes): (&Operation, u64)| Operation {
            changes,
            violation: violations.remove(&it.number),
            ..it.clone()
        };
        let request =
            Request { operations: operations.iter().zip(digests).map(checked).collect(), ..self.request.clone() };
        Ok(attempt.commit(request, Commit::default()).await?.answers)
    }
}
