//! Applying the requests of an entry of writes, each exactly once.
//!
//! A request is a step of a transaction, a block of a bulk load, or operations that are applied
//! each by itself or all together. The answers to operations are remembered under the request's id,
//! and a retry gets those and has no effect.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use withy_model::{Error, Reason, RequestId, Table, levels};
use withy_proto::peer::Done;
use withy_proto::store::record::Answered;
use withy_proto::store::request::Step;
use withy_proto::store::{Answer, Commit, Operation, Request};
use withy_proto::v1::Failure;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::GroupError;
use crate::txn::EntryPlan;
use crate::write::answer::{refuse_on_error, set_tick};
use crate::write::{
    ApplyEffects, EntryWriter, EvaluatedBatch, RequestResult, RowEffect, Target, block, digest,
};
use crate::{faults, txn};

/// Small updates can rewrite large rows. Past this much output in one entry, writes are refused as
/// overloaded, and their senders try again.
const ENTRY_OUTPUT_BYTES: usize = 96 << 20;
/// The `number` of an answer that is about no single operation.
const WHOLE_REQUEST: u32 = u32::MAX;

/// The answers that were given under a request's id before.
struct EarlierAnswers {
    /// By number and fingerprint, which is 0 for a repeat.
    answers: HashMap<(u32, u32), Answer>,
    /// Whether they are known to be of this very request.
    is_repeat: bool,
}

impl EarlierAnswers {
    fn get(&self, number: u32, fingerprint: u32) -> Option<&Answer> {
        let fingerprint = if self.is_repeat { 0 } else { fingerprint };
        self.answers.get(&(number, fingerprint))
    }
}

/// Applies the requests of one entry, in order.
pub(super) struct RequestApplier<'a> {
    writer: EntryWriter<'a>,
    /// The entry's term.
    term: u64,
    /// The answers so far that the entry's write record is to hold.
    answered: Vec<Answered>,
}

/// A hash of the table and key, so that an id reused for another row does not swallow the write.
fn fingerprint(table: &Table, operation: &Operation) -> u32 {
    // A retry fills a key column that defaults to `now()` with another time. Then only the columns
    // that chose the partition identify the row.
    let identity = if table.has_clock_in_key() {
        table.partition_key(&operation.key).unwrap_or_default()
    } else {
        &operation.key
    };
    xxh3_64_with_seed(identity, table.id().0.into()) as u32
}

fn overloaded() -> Error {
    Error::new(Reason::Overloaded, "too many large rows at once; try again")
}

fn done(answers: Vec<Answer>) -> Done {
    Done {
        answers,
        ..Done::default()
    }
}

/// The answer that has the coordinator send an operation again.
fn again(number: u32) -> Answer {
    Answer {
        number,
        again: true,
        ..Answer::default()
    }
}

/// What a coordinator has locked in global indexes, for an operation or for a whole transaction.
struct Prepared<'r> {
    /// The [`digest`] of the changes.
    changes: u64,
    violation: &'r Option<Failure>,
}

impl<'a> RequestApplier<'a> {
    pub fn new(writer: EntryWriter<'a>, term: u64) -> Self {
        Self {
            writer,
            term,
            answered: Vec::new(),
        }
    }

    /// The answers for the entry's write record, and the entry's effects.
    pub fn finish(self) -> (Vec<Answered>, ApplyEffects) {
        let writer = self.writer;
        writer.history.finish(writer.group, writer.batch);
        (self.answered, writer.effects)
    }

    pub fn apply(&mut self, mut request: Request) -> RequestResult {
        let writer = &mut self.writer;
        match request.step.take() {
            None => self.commit(request, Commit::default()),
            Some(Step::Commit(mut commit)) => {
                let followers = std::mem::take(&mut commit.followers);
                let mut result = self.commit(request, commit)?;
                if let Ok(done) = &mut result {
                    self.commit_followers(followers, done)?;
                }
                Ok(result)
            }
            Some(Step::Prepare(attempt)) => txn::prepare(writer, &request, &attempt),
            Some(Step::Resolve(status)) => txn::resolve(writer, &request, &status),
            Some(Step::Inquire(attempt)) => Ok(txn::inquire(writer, &attempt)),
            Some(Step::Block(rows)) => block::store(writer, &request, &rows),
            Some(Step::CopiedBlock(rows)) => block::store_copied(writer, &request, &rows),
            Some(Step::Stage(stage)) => Ok(txn::stage(writer, &request, &stage)),
            Some(Step::Unstage(status)) => txn::unstage(writer, &status),
            Some(Step::Forget(attempt)) => {
                txn::forget(writer, attempt);
                Ok(Ok(Done::default()))
            }
        }
    }

    /// Applies a request's operations. If `commit` names an attempt, this group is its home.
    fn commit(&mut self, mut request: Request, commit: Commit) -> RequestResult {
        // An attempt commits only in the term in which it began, since whoever asks a later leader
        // about it is told that it was aborted.
        if commit.attempt.is_some() && commit.term != self.term {
            return Ok(Err(GroupError::Blocked));
        }
        let targets = match txn::unlocked_targets(&self.writer, &request, None) {
            Ok(targets) => targets,
            Err(error) => return Ok(Err(error)),
        };
        let is_held = |it: &Target<'_>| self.writer.meta.holds_global_indexes(it.table.id());
        if commit.one_phase && !targets.iter().all(is_held) {
            let answers = request.operations.iter().map(|it| again(it.number));
            return Ok(Ok(done(answers.collect())));
        }
        if self.writer.meta.level < levels::REQUEST_DIGESTS.level {
            request.digest = 0;
        }
        let earlier = self.earlier_requests(&request.id)?;
        let is_another = |it: &Answered| it.digest != 0 && it.digest != request.digest;
        if request.digest != 0 && earlier.iter().any(is_another) {
            return Ok(Err(RequestId::reused().into()));
        }
        // Equal digests show a repeat even if TRUNCATE has given its table another id since.
        let is_repeat = request.digest != 0 && earlier.iter().all(|it| it.digest == request.digest);
        let answers = earlier.into_iter().flat_map(|it| it.answers);
        let earlier = EarlierAnswers {
            answers: answers
                .map(|it| ((it.number, if is_repeat { 0 } else { it.fingerprint }), it))
                .collect(),
            is_repeat,
        };
        if commit.atomic {
            self.all_or_nothing(request, targets, commit, earlier)
        } else {
            self.one_by_one(request, targets, commit, earlier)
        }
    }

    /// Applies the later turns of a combined attempt whose first gave `done`, for as long as each
    /// commits. The other groups evaluated each on the writes of all before it.
    fn commit_followers(&mut self, followers: Vec<Request>, done: &mut Done) -> io::Result<()> {
        let Some(status) = done.status.as_mut().filter(|_| !followers.is_empty()) else {
            return Ok(());
        };
        for request in followers {
            let Ok(result) = self.apply(request)? else {
                break;
            };
            done.followers.push(result);
            // Only a transaction that commits takes a tick. A retry of one that did takes none.
            let last_tick = status.tick + u64::from(status.last_turn);
            if self.writer.applying.progress.clock == last_tick {
                break;
            }
            status.last_turn += 1;
        }
        txn::record_last_turn(&mut self.writer, status);
        Ok(())
    }

    /// What effects mean for global indexes. With nothing `prepared` they commit in one phase.
    /// `None` if the coordinator's dry run was wrong, so that it has locked other entries.
    fn plan_entries(
        &self,
        effects: &[RowEffect<'a>],
        prepared: Option<Prepared<'_>>,
    ) -> io::Result<Option<EntryPlan<'a>>> {
        let Some(prepared) = prepared else {
            return txn::plan_entries(&self.writer, effects).map(Some);
        };
        let changes: Vec<_> = effects.iter().flat_map(RowEffect::global_changes).collect();
        let plan = match prepared.violation {
            Some(violation) => EntryPlan::Violation(violation.clone().into()),
            None => EntryPlan::Write(Vec::new()),
        };
        Ok((digest(&changes) == prepared.changes).then_some(plan))
    }

    /// Applies each operation by itself, so that the refusal of one leaves the others alone.
    fn one_by_one(
        &mut self,
        request: Request,
        targets: Vec<Target<'a>>,
        commit: Commit,
        earlier: EarlierAnswers,
    ) -> RequestResult {
        // Rows and their entries in global indexes share one tick, so that no snapshot falls
        // between them.
        let has_intents = commit.attempt.is_some();
        let shared_tick = has_intents.then(|| self.writer.next_tick(commit.tick));
        let mut answers = Vec::with_capacity(targets.len());
        let mut to_remember = Vec::new();
        let mut skipped = Vec::new();
        // Once an operation has met an intent, those after it wait too, and so stay in order.
        let mut is_blocked = false;
        for (operation, target) in request.operations.iter().zip(targets) {
            let number = operation.number;
            let fingerprint = fingerprint(target.table, operation);
            let mut answer = Answer {
                number,
                fingerprint,
                ..Answer::default()
            };
            self.writer
                .note_tables(&[target], std::slice::from_mut(&mut answer));
            let mut is_applied = false;
            if let Some(given) = earlier.get(number, fingerprint) {
                answer = given.clone();
            } else if is_blocked {
                answer = again(number);
            } else if self.writer.output_bytes > ENTRY_OUTPUT_BYTES {
                answer.refusal = Some(overloaded().into());
            } else {
                match self.operation(target, operation, &commit, shared_tick, &mut answer)? {
                    Ok(applied) => is_applied = applied,
                    // An error says that nothing was applied, so only the first may give one.
                    Err(blocked) if answers.is_empty() => return Ok(Err(blocked)),
                    Err(_) => {
                        is_blocked = true;
                        answer = again(number);
                    }
                }
                if !answer.again && !request.id.is_empty() {
                    to_remember.push(answer.clone());
                }
            }
            if has_intents && !is_applied {
                skipped.push(number);
            }
            answers.push(answer);
        }
        self.remember(&request, to_remember);
        let status = shared_tick
            .and_then(|tick| txn::record_commit(&mut self.writer, commit, tick, skipped));
        Ok(Ok(Done {
            answers,
            status,
            ..Done::default()
        }))
    }

    /// Applies one operation at `tick`, or else at the next tick. Returns whether it was applied,
    /// or what blocks its index entries.
    fn operation(
        &mut self,
        target: Target<'a>,
        operation: &Operation,
        commit: &Commit,
        tick: Option<u64>,
        answer: &mut Answer,
    ) -> io::Result<Result<bool, GroupError>> {
        let mut effect = self.writer.begin_effect(target, operation)?;
        let mut result = effect
            .perform(operation, answer)
            .and_then(|()| effect.derive_index_changes());
        let effects = std::slice::from_ref(&effect);
        if result.is_ok() {
            result = self.writer.check_local_terms(effects)?;
        }
        let mut entries = Vec::new();
        if result.is_ok() {
            let prepared = (!commit.one_phase).then_some(Prepared {
                changes: operation.changes,
                violation: &operation.violation,
            });
            match self.plan_entries(effects, prepared)? {
                Some(EntryPlan::Write(planned)) => entries = planned,
                Some(EntryPlan::Violation(error)) => result = Err(error),
                Some(EntryPlan::Blocked(error)) => return Ok(Err(error)),
                None => {
                    *answer = again(answer.number);
                    return Ok(Ok(false));
                }
            }
        }
        refuse_on_error(answer, result)?;
        if answer.refusal.is_some() {
            return Ok(Ok(false));
        }
        if effect.new.is_some() || !effect.changes.is_empty() {
            let tick = tick.unwrap_or_else(|| self.writer.next_tick(0));
            set_tick(answer, tick);
            self.writer.store(effect, tick)?;
            self.writer.store_entries(entries, tick)?;
        }
        Ok(Ok(true))
    }

    /// Applies all operations at one tick, or none. It gives every operation's answer, or the first
    /// refusal alone.
    fn all_or_nothing(
        &mut self,
        request: Request,
        targets: Vec<Target<'a>>,
        mut commit: Commit,
        earlier: EarlierAnswers,
    ) -> RequestResult {
        let Some((target, first)) = targets.first().zip(request.operations.first()) else {
            return Ok(Ok(Done::default()));
        };
        // Every answer has the fingerprint of the first operation.
        let fingerprint = fingerprint(target.table, first);
        let mut given: Vec<_> = earlier
            .answers
            .into_values()
            .filter(|it| earlier.is_repeat || it.fingerprint == fingerprint)
            .collect();
        if !given.is_empty() {
            given.sort_by_key(|answer| answer.number);
            return Ok(Ok(done(given)));
        }
        if self.writer.output_bytes > ENTRY_OUTPUT_BYTES {
            return Ok(Ok(done(vec![Answer {
                number: WHOLE_REQUEST,
                refusal: Some(overloaded().into()),
                ..Answer::default()
            }])));
        }

        let EvaluatedBatch {
            effects,
            mut answers,
        } = self.writer.evaluate(targets, &request.operations)?;
        answers.append(&mut commit.answers);
        for answer in &mut answers {
            answer.fingerprint = fingerprint;
        }
        answers.sort_by_key(|answer| answer.number);
        if let Some(refusal) = answers.iter().find(|answer| answer.refusal.is_some()) {
            return Ok(Ok(self.refuse(&request, refusal.clone())));
        }
        let prepared = (!commit.one_phase).then_some(Prepared {
            changes: commit.changes,
            violation: &commit.violation,
        });
        let entries = match self.plan_entries(&effects, prepared)? {
            Some(EntryPlan::Write(entries)) => entries,
            Some(EntryPlan::Violation(error)) => {
                let refusal = Answer {
                    number: WHOLE_REQUEST,
                    fingerprint,
                    refusal: Some(error.into()),
                    ..Answer::default()
                };
                return Ok(Ok(self.refuse(&request, refusal)));
            }
            Some(EntryPlan::Blocked(error)) => return Ok(Err(error)),
            // That is not remembered, since the request comes again.
            None => return Ok(Ok(done(vec![again(0)]))),
        };

        let tick = if commit.is_stamped {
            let clock = &mut self.writer.applying.progress.clock;
            *clock = commit.tick.max(*clock);
            commit.tick
        } else {
            self.writer.next_tick(commit.tick)
        };
        for effect in effects {
            self.writer.store(effect, tick)?;
        }
        self.writer.store_entries(entries, tick)?;
        for answer in &mut answers {
            set_tick(answer, tick);
        }
        if let Some(receipt) = &request.receipt {
            answers = vec![Answer {
                number: WHOLE_REQUEST,
                fingerprint,
                tick,
                receipt: Some(receipt.clone()),
                ..Answer::default()
            }];
        }
        self.remember(&request, answers.clone());
        let status = txn::record_commit(&mut self.writer, commit, tick, Vec::new());
        Ok(Ok(Done {
            answers,
            status,
            ..Done::default()
        }))
    }

    /// Ends a transaction with a refusal, which a retry gets too unless it has a receipt.
    fn refuse(&mut self, request: &Request, refusal: Answer) -> Done {
        if request.receipt.is_none() {
            self.remember(request, vec![refusal.clone()]);
        }
        done(vec![refusal])
    }

    fn remember(&mut self, request: &Request, mut answers: Vec<Answer>) {
        if self.writer.meta.level < levels::ERROR_FIELDS.level {
            for refusal in answers.iter_mut().filter_map(|it| it.refusal.as_mut()) {
                *refusal = Failure {
                    code: refusal.code,
                    reason: refusal.reason.clone(),
                    message: refusal.message.clone(),
                    ..Failure::default()
                };
            }
        }
        if !answers.is_empty() {
            self.answered.push(Answered {
                id: request.id.clone(),
                answers,
                digest: request.digest,
            });
        }
    }

    /// What was answered under a request id before, in this entry or in an earlier one.
    fn earlier_requests(&self, id: &Bytes) -> io::Result<Vec<Answered>> {
        if faults::is_planted("no-request-ids") {
            return Ok(Vec::new());
        }
        let in_this_entry = self.answered.iter().filter(|it| it.id == id);
        let mut requests: Vec<_> = in_this_entry.cloned().collect();
        requests.extend(self.writer.applying.answered(self.writer.group, id)?);
        Ok(requests)
    }
}
