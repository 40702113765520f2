//! Loading row by row, as a pipeline: a blocking thread reads the file into chunks, and a few chunks
//! are written at a time.
//!
//! A bounded channel between the two applies backpressure to the reader. After a failure no more
//! chunks are sent, but those in flight are awaited, so the number of rows in the error is true.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use withy_client::{Condition, TableClient, Update, Write};
use withy_model::{Error, Reason, Result, Table, Value};

use super::outcome::Outcome;
use super::rejects::Rejects;
use super::reload::key_taken;
use super::rows::RowReader;
use super::source::Source;
use super::{Event, OnDuplicate, Stage};
use crate::task::task_failed;

const CHUNK_ROWS: usize = 6_000;
const CHUNK_BYTES: usize = 4 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;

/// The caller's callback, which the blocking threads share.
pub(super) type Report = Arc<dyn Fn(Event) + Send + Sync>;

/// The lines of the rows that the cluster refused, each with its cause.
type Refused = Vec<(u64, String)>;

/// The rows of one batch write.
#[derive(Default)]
struct Chunk {
    writes: Vec<Write>,
    /// One for each write.
    origins: Vec<Origin>,
    /// The encoded keys of the writes, end to end, for error messages.
    keys: Vec<u8>,
    fallbacks: Vec<Fallback>,
    size_bytes: usize,
}

/// What an error message needs to say which row a write was.
struct Origin {
    line: u64,
    /// Where the row's key ends in [`Chunk::keys`].
    key_end: usize,
}

/// The second half of an upsert. A row that must not replace a stored row whole is put only if its
/// key is free, and otherwise updates the columns that it has.
struct Fallback {
    /// The index of the put in [`Chunk::writes`].
    index: usize,
    /// `None` for a row that has nothing but its key.
    update: Option<Write>,
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.writes.len() >= CHUNK_ROWS || self.size_bytes >= CHUNK_BYTES
    }

    /// Takes the current row of `reader`. If it `must_be_new`, its put fails where the key is
    /// taken.
    fn push(&mut self, reader: &mut RowReader<'_>, table: &Table, must_be_new: bool) -> Result<()> {
        let key = reader.key().unwrap_or_default();
        let change = reader.partial_change();
        let is_conditional = change.is_some() || (must_be_new && reader.key().is_some());
        let condition = if is_conditional {
            Condition::absent()
        } else {
            Condition::default()
        };
        let mut only_update = None;
        if reader.lack().is_some() {
            let Some(update) = change.and_then(|it| update_of(table.decode_key_prefix(key), it))
            else {
                return Err(Error::invalid(
                    "the file changed while it was being imported",
                ));
            };
            only_update = Some(update);
        } else if let Some(columns) = change {
            self.fallbacks.push(Fallback {
                index: self.writes.len(),
                update: update_of(table.decode_key_prefix(key), columns),
            });
            // The update holds a second copy of the row's values.
            self.size_bytes += reader.size_bytes();
        }
        self.keys.extend_from_slice(key);
        self.origins.push(Origin {
            line: reader.line(),
            key_end: self.keys.len(),
        });
        self.size_bytes += reader.size_bytes();
        self.writes.push(
            only_update.map_or_else(|| reader.take().map(|row| Write::Put(row, condition)), Ok)?,
        );
        Ok(())
    }
}

/// Writes the rows of `source` to `target`, until their end or the first failure. With `--rejects`, a row that the
/// cluster refuses is none, and goes to `rejects`.
pub(super) async fn load_rows(
    source: Arc<Source>,
    target: TableClient,
    rejects: &mut Rejects,
    report: Report,
) -> Outcome {
    let goes_on = source.options.rejects.is_some();
    let (sender, mut chunks) = mpsc::channel(1);
    let table = target.definition().clone();
    let reading = spawn_blocking(move || read_chunks(&source, &table, &sender, &*report));
    let mut sending = JoinSet::new();
    let mut outcome = Outcome::default();
    while !outcome.has_failed() {
        tokio::select! {
            biased;
            Some(done) = sending.join_next() => record(&mut outcome, rejects, done),
            chunk = chunks.recv(), if sending.len() < CHUNKS_IN_FLIGHT => {
                let Some(chunk) = chunk else { break };
                sending.spawn(send(target.clone(), chunk, goes_on));
            }
        }
    }
    // Closing the channel stops the reader.
    drop(chunks);
    while let Some(done) = sending.join_next().await {
        record(&mut outcome, rejects, done);
    }
    match reading.await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => outcome.fail(None, error),
        Err(cause) => outcome.fail(None, task_failed(cause)),
    }
    outcome
}

/// Adds the result of one chunk's task to `total`.
fn record(total: &mut Outcome, rejects: &mut Rejects, done: Result<(Outcome, Refused), JoinError>) {
    match done {
        Ok((outcome, refused)) => {
            total.merge(outcome);
            total.rejected += refused.len() as u64;
            if let Err(error) = refused
                .iter()
                .try_for_each(|(line, cause)| rejects.add(*line, cause))
            {
                total.fail(None, error);
            }
        }
        Err(cause) => total.fail(None, task_failed(cause)),
    }
}

/// Sends the file's rows to `sender` in chunks. It ends early, with no error, if the receiver is
/// dropped.
fn read_chunks(
    source: &Source,
    table: &Table,
    sender: &mpsc::Sender<Chunk>,
    report: &dyn Fn(Event),
) -> Result<()> {
    let must_be_new = source.options.on_duplicate == OnDuplicate::Fail;
    let mut reader = RowReader::open(source, table)?;
    loop {
        let mut chunk = Chunk::default();
        while !chunk.is_full() && reader.advance()? {
            chunk.push(&mut reader, table, must_be_new)?;
        }
        if chunk.writes.is_empty() || sender.blocking_send(chunk).is_err() {
            return Ok(());
        }
        report(source.progress(Stage::Loading));
    }
}

/// The write that sets `columns` in the row with `key`, unless there are none to set.
fn update_of(key: Vec<Value>, columns: Vec<(String, Value)>) -> Option<Write> {
    if columns.is_empty() {
        return None;
    }
    let mut update = Update::default();
    for (name, value) in columns {
        update = update.set(name, value);
    }
    Some(Write::Update(key, update, Condition::default()))
}

/// Runs the fallback of each put that found its key taken, and replaces that put's entry in
/// `results` with the fallback's result.
///
/// An update is atomic, so a value that someone else writes meanwhile in another column is kept
/// too.
async fn run_fallbacks(
    target: &TableClient,
    fallbacks: Vec<Fallback>,
    results: &mut [Result<u64>],
) {
    let mut indices = Vec::new();
    let mut writes = Vec::new();
    for Fallback { index, update } in fallbacks {
        let is_taken = results[index]
            .as_ref()
            .is_err_and(|error| error.reason == Reason::ConditionFailed);
        if !is_taken {
            continue;
        }
        match update {
            Some(write) => {
                indices.push(index);
                writes.push(write);
            }
            // There is nothing to change, so the row counts as stored. Nobody reads the version.
            None => results[index] = Ok(0),
        }
    }
    let updated = target.load(writes).await;
    for (index, result) in indices.into_iter().zip(updated) {
        results[index] = result;
    }
}

/// Whether an error is about the row itself, so that other rows may succeed.
fn is_refusal(error: &Error) -> bool {
    use Reason::*;
    matches!(
        error.reason,
        ConditionFailed
            | UniqueViolation
            | CheckViolation
            | RowNotFound
            | InvalidArgument
            | LimitExceeded
            | Overflow
    )
}

/// If it `goes_on`, a refusal is no failure.
async fn send(target: TableClient, chunk: Chunk, goes_on: bool) -> (Outcome, Refused) {
    let mut results = target.load(chunk.writes).await;
    run_fallbacks(&target, chunk.fallbacks, &mut results).await;
    let mut outcome = Outcome::default();
    let mut refused = Vec::new();
    let mut key_start = 0;
    for (result, Origin { line, key_end }) in results.into_iter().zip(chunk.origins) {
        let key = &chunk.keys[std::mem::replace(&mut key_start, key_end)..key_end];
        let error = match result {
            Ok(_) => {
                outcome.stored += 1;
                continue;
            }
            // A taken key never outranks an earlier failure, so its message is not even built.
            Err(error)
                if error.reason == Reason::ConditionFailed && outcome.has_failed() && !goes_on =>
            {
                continue;
            }
            Err(error) if error.reason == Reason::ConditionFailed => {
                Error::new(error.reason, key_taken(target.definition(), key, line))
            }
            Err(error) => error.context(format_args!("line {line}")),
        };
        if goes_on && is_refusal(&error) {
            refused.push((line, error.message));
        } else {
            outcome.unknown += u64::from(error.reason == Reason::OutcomeUnknown);
            outcome.fail(Some(line), error);
        }
    }
    (outcome, refused)
}
