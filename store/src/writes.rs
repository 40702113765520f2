//! Applying an entry of writes. The result depends on the entry and the group's state alone.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use withy_model::{ColumnDefault, Error, Reason, levels, limits};
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::record::Answered;
use withy_proto::store::request::Step;
use withy_proto::store::{Answer, Commit, Operation, Record, Request, Writes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::effect::{Effect, Target, digest, note, stamp};
use crate::engine::{Batch, put};
use crate::group::Ledger;
use crate::locks::{DecisionChanges, LockChanges};
use crate::raft::Outcome;
use crate::trial::Trial;
use crate::usage::Usages;
use crate::{Group, Shape, damaged, decode, keys};

/// Small updates can rewrite large rows. Past this much in one entry, writes are turned away to come again.
const ENTRY_OUTPUT_BYTES: usize = 96 << 20;
/// The most records that one entry removes.
const FORGOTTEN_AT_ONCE: u64 = 16_384;
/// How many records may hold totals that are stored nowhere else.
const UNCOUNTED_RECORDS: u64 = 1_024;

/// One entry on its way into a batch.
pub(crate) struct Writer<'a> {
    pub group: &'a Group,
    pub shape: &'a Shape,
    pub ledger: &'a mut Ledger,
    pub batch: &'a mut Batch,
    pub after: Aftermath,
    pub output_bytes: usize,
    term: u64,
    now_micros: u64,
    record: Record,
}

/// What readers may see once the batch is committed.
#[derive(Default)]
pub(crate) struct Aftermath {
    pub usage: Usages,
    pub locks: LockChanges,
    pub decisions: DecisionChanges,
}

/// The answers that a request got before, by number and fingerprint.
type Answers = HashMap<(u32, u32), Answer>;

/// A request has an answer or is turned away, unless the disk fails.
pub(crate) type Taken = io::Result<Result<Done, Detour>>;

impl Group {
    pub(crate) fn write(
        &self,
        ledger: &mut Ledger,
        writes: Writes,
        term: u64,
        batch: &mut Batch,
    ) -> io::Result<(Outcome, Aftermath)> {
        // A proposal that waited through an election counts time that another leader may have counted too.
        ledger.progress.age_ms += if writes.term == term { writes.elapsed_ms } else { 0 };
        self.forget_old_requests(ledger, batch);
        let (shape, now_micros, after) = (&*self.shape(), writes.now_micros, Aftermath::default());
        let record = Record { age_ms: ledger.progress.age_ms, ..Record::default() };
        let mut writer = Writer { group: self, shape, ledger, batch, after, output_bytes: 0, term, now_micros, record };
        let results = writes.requests.into_iter().map(|request| writer.request(request)).collect::<io::Result<_>>()?;
        let Writer { mut record, after, .. } = writer;
        if !record.requests.is_empty() || !after.usage.is_empty() {
            record.usage = after.usage.values().copied().collect();
            put(batch, keys::record(self.id, ledger.progress.next_record), &record);
            ledger.requests.remember(ledger.progress.next_record, &record);
            ledger.uncounted.extend(after.usage.keys());
            ledger.progress.next_record += 1;
        }
        Ok((Outcome::Written(results), after))
    }

    fn forget_old_requests(&self, ledger: &mut Ledger, batch: &mut Batch) {
        let progress = &mut ledger.progress;
        let oldest_ms = progress.age_ms.saturating_sub(limits::REQUEST_ID_RETENTION.as_millis() as u64);
        let last = progress.first_record + FORGOTTEN_AT_ONCE;
        while progress.first_record < last && ledger.requests.forget_before(progress.first_record, oldest_ms) {
            batch.insert(keys::record(self.id, progress.first_record).into(), None);
            progress.first_record += 1;
        }
        if progress.first_uncounted_record
            < progress.first_record.max(progress.next_record.saturating_sub(UNCOUNTED_RECORDS))
        {
            self.save_usage(ledger, &self.usage.lock(), batch);
        }
    }
}

/// A hash of the table and key, so that an id reused for another row does not swallow the write.
fn fingerprint(Target { table, .. }: Target<'_>, operation: &Operation) -> u32 {
    // A retry fills in another time, so then only the columns that chose the partition tell the row.
    let has_clock = table.key_columns().any(|column| column.default == Some(ColumnDefault::Now));
    let named = if has_clock { table.partition_key(&operation.key).unwrap_or_default() } else { &operation.key };
    xxh3_64_with_seed(named, table.id().0.into()) as u32
}

fn crowded() -> Error {
    Error::new(Reason::Overloaded, "too many large rows at once; try again")
}

impl<'a> Writer<'a> {
    fn request(&mut self, mut request: Request) -> Taken {
        let commit = match request.step.take() {
            None => Commit::default(),
            Some(Step::Commit(commit)) => commit,
            Some(Step::Prepare(attempt)) => return self.prepare(&request, &attempt),
            Some(Step::Settle(verdict)) => return self.settle(&request, &verdict),
            Some(Step::Inquire(attempt)) => return Ok(self.inquire(&attempt)),
            Some(Step::Forget(attempt)) => return Ok(Ok(self.forget(attempt))),
        };
        // Whoever asks a later leader about the attempt is told that it was aborted.
        if commit.attempt.is_some() && commit.term != self.term {
            return Ok(Err(detour::Kind::Blocked.into()));
        }
        let targets = match self.unlocked(&request, None) {
            Ok(targets) => targets,
            Err(detour) => return Ok(Err(detour)),
        };
        if self.shape.level < levels::REQUEST_DIGESTS.level {
            request.digest = 0;
        }
        let earlier = self.earlier_requests(&request.id)?;
        if request.digest != 0 && earlier.iter().any(|it| it.digest != 0 && it.digest != request.digest) {
            return Ok(Err(withy_model::RequestId::reused().into()));
        }
        let answers = earlier.into_iter().flat_map(|it| it.answers);
        let earlier = answers.map(|it| ((it.number, it.fingerprint), it)).collect();
        match commit.atomic {
            true => self.all_or_nothing(request, targets, commit, earlier).map(Ok),
            false => self.one_by_one(request, targets, commit, earlier).map(Ok),
        }
    }

    /// The next tick, which is no lower than `least`.
    pub fn tick(&mut self, least: u64) -> u64 {
        let clock = &mut self.ledger.progress.clock;
        *clock = self.now_micros.max(*clock + 1).max(least);
        *clock
    }

    fn one_by_one(
        &mut self,
        request: Request,
        targets: Vec<Target<'a>>,
        commit: Commit,
        earlier: Answers,
    ) -> io::Result<Done> {
        // Rows and their entries elsewhere share one tick, so that no snapshot falls between them.
        let shared_tick = commit.attempt.is_some().then(|| self.tick(commit.tick));
        let (mut answers, mut fresh, mut skipped) = (Vec::with_capacity(targets.len()), Vec::new(), Vec::new());
        for (operation, target) in request.operations.iter().zip(targets) {
            let (number, fingerprint) = (operation.number, fingerprint(target, operation));
            let mut answer = Answer { number, fingerprint, ..Answer::default() };
            let mut is_applied = false;
            if let Some(given) = earlier.get(&(number, fingerprint)) {
                answer = given.clone();
            } else if self.output_bytes > ENTRY_OUTPUT_BYTES {
                answer.refusal = Some(crowded().into());
            } else {
                is_applied = self.operation(target, operation, shared_tick, &mut answer)?;
                fresh.extend((!answer.again && !request.id.is_empty()).then(|| answer.clone()));
            }
            skipped.extend((!is_applied && shared_tick.is_some()).then_some(number));
            answers.push(answer);
        }
        self.remember(&request, fresh);
        Ok(Done {
            answers,
            verdict: shared_tick.and_then(|tick| self.decide(commit, tick, skipped)),
            ..Done::default()
        })
    }

    /// Returns whether it was applied.
    fn operation(
        &mut self,
        target: Target<'a>,
        operation: &Operation,
        tick: Option<u64>,
        answer: &mut Answer,
    ) -> io::Result<bool> {
        let mut effect = Effect::new(target, operation, self.read(&target.row_key(&operation.key))?);
        let mut result = effect.perform(operation, answer).and_then(|()| effect.finish());
        if result.is_ok() {
            result = self.check_local_terms(std::slice::from_ref(&effect))?;
        }
        if result.is_ok() && digest(&effect.global_changes().collect::<Vec<_>>()) != operation.changes {
            *answer = Answer { number: answer.number, again: true, ..Answer::default() };
            return Ok(false);
        }
        note(answer, result.and_then(|()| operation.violation.clone().map_or(Ok(()), |it| Err(it.into()))))?;
        if answer.refusal.is_none() && (effect.new.is_some() || !effect.changes.is_empty()) {
            let tick = tick.unwrap_or_else(|| self.tick(0));
            stamp(answer, tick);
            self.store(effect, tick)?;
        }
        Ok(answer.refusal.is_none())
    }

    /// Answers with every operation's answer, or with the first refusal alone.
    fn all_or_nothing(
        &mut self,
        request: Request,
        targets: Vec<Target<'a>>,
        mut commit: Commit,
        earlier: Answers,
    ) -> io::Result<Done> {
        let only = |answer: Answer| Done { answers: vec![answer], ..Done::default() };
        let Some(fingerprint) =
            targets.first().zip(request.operations.first()).map(|(&it, first)| fingerprint(it, first))
        else {
            return Ok(Done::default());
        };
        let mut answers: Vec<_> = earlier.into_values().filter(|it| it.fingerprint == fingerprint).collect();
        answers.sort_by_key(|answer| answer.number);
        if !answers.is_empty() {
            return Ok(Done { answers, ..Done::default() });
        }
        if self.output_bytes > ENTRY_OUTPUT_BYTES {
            return Ok(only(Answer { number: u32::MAX, refusal: Some(crowded().into()), ..Answer::default() }));
        }
        let trial = self.try_out(targets, &request.operations)?;
        let changes = digest(&trial.global_changes());
        let Trial { effects, mut answers } = trial;
        answers.append(&mut commit.answers);
        answers.iter_mut().for_each(|answer| answer.fingerprint = fingerprint);
        answers.sort_by_key(|answer| answer.number);
        let refusal = match answers.iter().find(|answer| answer.refusal.is_some()) {
            Some(first) => Some(first.clone()),
            None if changes != commit.changes => return Ok(only(Answer { again: true, ..Answer::default() })),
            None => commit.violation.take().map(|it| Answer {
                number: u32::MAX,
                fingerprint,
                refusal: Some(it),
                ..Answer::default()
            }),
        };
        if let Some(refusal) = refusal {
            self.remember(&request, vec![refusal.clone()]);
            return Ok(only(refusal));
        }
        let tick = self.tick(commit.tick);
        effects.into_iter().try_for_each(|effect| self.store(effect, tick))?;
        answers.iter_mut().for_each(|answer| stamp(answer, tick));
        self.remember(&request, answers.clone());
        Ok(Done { answers, verdict: self.decide(commit, tick, Vec::new()), ..Done::default() })
    }

    /// A refusal of the operations as a whole stands in the last answer.
    pub fn try_out(&mut self, targets: Vec<Target<'a>>, operations: &[Operation]) -> io::Result<Trial<'a>> {
        let mut trial = Trial::new(targets, operations, |key| self.read(key))?;
        self.output_bytes += trial.answers.iter().flat_map(|it| &it.row).map(|row| row.value.len()).sum::<usize>();
        let result = self.check_local_terms(&trial.effects)?;
        trial.answers.last_mut().filter(|last| last.refusal.is_none()).map_or(Ok(()), |last| note(last, result))?;
        Ok(trial)
    }

    fn remember(&mut self, request: &Request, answers: Vec<Answer>) {
        if !answers.is_empty() {
            self.record.requests.push(Answered { id: request.id.clone(), answers, digest: request.digest });
        }
    }

    fn earlier_requests(&self, id: &Bytes) -> io::Result<Vec<Answered>> {
        if crate::is_planted("no-request-ids") {
            return Ok(Vec::new());
        }
        let mut requests: Vec<_> = self.record.requests.iter().filter(|it| it.id == id).cloned().collect();
        for number in self.ledger.requests.candidates(id, self.ledger.progress.first_record) {
            let record = self.group.engine.get(&keys::record(self.group.id, number))?;
            let record: Record = decode(&*record.ok_or_else(|| damaged("a record of request ids is missing"))?)?;
            requests.extend(record.requests.into_iter().filter(|it| it.id == id));
        }
        Ok(requests)
    }
}
