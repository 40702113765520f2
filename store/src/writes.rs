//! Applying an entry of writes. The result depends on the entry and the group's state alone.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use withy_model::{ColumnDefault, Error, PartitionId, Reason, Result, Table, Value, limits, stored};
use withy_proto::peer::Detour;
use withy_proto::store::operation::Action;
use withy_proto::store::record::Answered;
use withy_proto::store::{Answer, Operation, Pair, Record, Request, Update, Writes};
use withy_proto::{decode_all, v1};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::{Batch, Slice, put};
use crate::group::Ledger;
use crate::raft::Outcome;
use crate::usage::{self, Usages};
use crate::{Group, Shape, damaged, decode, keys};

/// Small updates can rewrite large rows. Past this much in one entry, writes are turned away to come again.
const ENTRY_OUTPUT_BYTES: usize = 96 << 20;
/// The most records that one entry removes.
const FORGOTTEN_AT_ONCE: u64 = 16_384;
/// How many records may hold totals that are stored nowhere else.
const UNCOUNTED_RECORDS: u64 = 1_024;

/// One entry on its way into a batch.
struct Writer<'a> {
    group: &'a Group,
    shape: &'a Shape,
    ledger: &'a mut Ledger,
    batch: &'a mut Batch,
    now_micros: u64,
    record: Record,
    usage: Usages,
    output_bytes: usize,
}

impl Group {
    /// Returns the outcome, and the totals that change once `batch` is committed.
    pub(crate) fn write(
        &self,
        ledger: &mut Ledger,
        writes: Writes,
        term: u64,
        batch: &mut Batch,
    ) -> io::Result<(Outcome, Usages)> {
        // A proposal that waited through an election counts time that another leader may have counted too.
        ledger.progress.age_ms += if writes.term == term { writes.elapsed_ms } else { 0 };
        self.forget_old_requests(ledger, batch);
        let (shape, now_micros) = (&*self.shape(), writes.now_micros);
        let record = Record { age_ms: ledger.progress.age_ms, ..Record::default() };
        let mut writer =
            Writer { group: self, shape, ledger, batch, now_micros, record, usage: Usages::new(), output_bytes: 0 };
        let results = writes.requests.into_iter().map(|request| writer.request(request)).collect::<io::Result<_>>()?;
        let Writer { mut record, usage, .. } = writer;
        if !record.requests.is_empty() {
            record.usage = usage.values().copied().collect();
            put(batch, keys::record(self.id, ledger.progress.next_record), &record);
            ledger.requests.remember(ledger.progress.next_record, &record);
            ledger.uncounted.extend(usage.keys());
            ledger.progress.next_record += 1;
        }
        Ok((Outcome::Written(results), usage))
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

impl Writer<'_> {
    /// A request is turned away whole, so that its writes to one key stay in order when it comes again.
    fn request(&mut self, request: Request) -> io::Result<Result<Vec<Answer>, Detour>> {
        let shape = self.shape;
        let placed = shape.table(request.table, request.table_version).and_then(|table| {
            let partitions = request.operations.iter().map(|operation| shape.partition_of(table, &operation.key));
            Ok((table, partitions.collect::<Result<Vec<_>, _>>()?))
        });
        let (table, partitions) = match placed {
            Ok(placed) => placed,
            Err(detour) => return Ok(Err(detour)),
        };
        let earlier = self.earlier_answers(&request.id)?;
        // A retry fills in another time, so then only the columns that chose the partition tell the row.
        let has_clock = table.key_columns().any(|column| column.default == Some(ColumnDefault::Now));
        let (mut answers, mut fresh) = (Vec::with_capacity(partitions.len()), Vec::new());
        for (operation, partition) in request.operations.into_iter().zip(partitions) {
            let named =
                if has_clock { table.partition_key(&operation.key).unwrap_or_default() } else { &operation.key };
            let fingerprint = xxh3_64_with_seed(named, request.table.into()) as u32;
            let mut answer = Answer { number: operation.number, fingerprint, ..Answer::default() };
            if let Some(given) = earlier.get(&(operation.number, fingerprint)) {
                answer = given.clone();
            } else if self.output_bytes > ENTRY_OUTPUT_BYTES {
                answer.refusal = Some(Error::new(Reason::Overloaded, "too many large rows at once; try again").into());
            } else {
                self.operation(table, partition, operation, &mut answer)?;
                fresh.push(answer.clone());
            }
            answers.push(answer);
        }
        if !fresh.is_empty() {
            self.record.requests.push(Answered { id: request.id, answers: fresh });
        }
        Ok(Ok(answers))
    }

    /// By number and fingerprint.
    fn earlier_answers(&self, id: &Bytes) -> io::Result<HashMap<(u32, u32), Answer>> {
        let mut requests: Vec<_> = self.record.requests.iter().filter(|it| it.id == id).cloned().collect();
        for number in self.ledger.requests.candidates(id, self.ledger.progress.first_record) {
            let record = self.group.engine.get(&keys::record(self.group.id, number))?;
            let record: Record = decode(&*record.ok_or_else(|| damaged("a record of request ids is missing"))?)?;
            requests.extend(record.requests.into_iter().filter(|it| it.id == id));
        }
        Ok(requests.into_iter().flat_map(|it| it.answers).map(|it| ((it.number, it.fingerprint), it)).collect())
    }

    fn operation(
        &mut self,
        table: &Table,
        partition: PartitionId,
        operation: Operation,
        answer: &mut Answer,
    ) -> io::Result<()> {
        let key = Slice::from(keys::row(table.id(), partition, &operation.key));
        let old = match self.batch.get(&key) {
            Some(written) => written.clone(),
            None => self.group.engine.get(&key)?,
        };
        let (row_key, echo) = (operation.key.clone(), operation.echo);
        let body = match decide(table, operation, old.as_deref()) {
            Ok(None) if old.is_none() => return Ok(()),
            Ok(body) => body,
            // Other replicas may not have the damage, so it must not become an answer.
            Err(error) if error.reason == Reason::Internal => return Err(damaged(error)),
            Err(error) => {
                answer.refusal = Some(error.into());
                return Ok(());
            }
        };
        let clock = &mut self.ledger.progress.clock;
        *clock = self.now_micros.max(*clock + 1);
        answer.tick = *clock;
        let new = body.map(|body| Slice::from(stored::join(answer.tick, &body)));
        let size = |row: &Option<Slice>| row.as_ref().map_or(0, |row| (row_key.len() + row.len()) as u64);
        let slot = (table.id(), partition);
        let known = || self.group.usage.lock().get(&slot).copied().unwrap_or_else(|| usage::empty(slot));
        let total = self.usage.entry(slot).or_insert_with(known);
        total.rows = (total.rows + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        total.bytes = (total.bytes + size(&new)).saturating_sub(size(&old));
        total.last_tick = answer.tick;
        self.output_bytes += size(&new) as usize;
        answer.row = new.clone().filter(|_| echo).map(|row| Pair { key: row_key, value: Bytes::from_owner(row) });
        self.batch.insert(key, new);
        Ok(())
    }
}

/// The body that the key has after an operation, if any.
fn decide(table: &Table, operation: Operation, old: Option<&[u8]>) -> Result<Option<Bytes>> {
    let old = old.map(stored::split).transpose()?;
    let row = |body| table.decode_row(&operation.key, body);
    let missing = || Error::new(Reason::RowNotFound, format!("table {} has no row with that key", table.name()));
    if let Some(v1::Condition { exists, version, filters }) = operation.condition {
        let failed = |why: &str| Err(Error::new(Reason::ConditionFailed, format!("the condition failed: {why}")));
        match old {
            None if exists == Some(true) || version.is_some() || !filters.is_empty() => {
                return failed("there is no such row");
            }
            Some(_) if exists == Some(false) => return failed("the row exists"),
            Some((tick, _)) if version.is_some_and(|version| version != tick) => {
                return failed(&format!("the row is at version {tick}"));
            }
            Some((_, body)) if !filters.is_empty() => {
                let row = row(body)?;
                if !table.bind(decode_all(filters)?)?.iter().all(|filter| filter.matches(&row)) {
                    return failed("the row does not pass the filters");
                }
            }
            _ => {}
        }
    }
    match operation.action.ok_or_else(|| Error::internal("a write is of a kind that this release does not know"))? {
        Action::Put(body) => Ok(Some(body)),
        Action::Delete(_) => Ok(None),
        Action::Update(update) => {
            Ok(Some(table.encode_body(&updated(table, row(old.ok_or_else(missing)?.1)?, update)?)?.into()))
        }
    }
}

fn updated(table: &Table, mut row: Vec<Value>, update: Update) -> Result<Vec<Value>> {
    for change in update.changes {
        let position = change.position as usize;
        let column = table.columns().get(position).ok_or_else(|| Error::invalid("an update names no column"))?;
        let value = column.admit(change.value.unwrap_or_default().try_into()?)?;
        row[position] =
            if change.add { row[position].add(&value, column.ty).map_err(|it| column.blame(it))? } else { value };
    }
    Ok(row)
}
