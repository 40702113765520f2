//! An import from end to end: the check, the table, then the rows in parallel chunks.
//!
//! An import that stops waits for the chunks that it has sent, so the number of rows in its error is true.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use withy_client::{Client, Condition, Scan, TableClient, Update, Write};
use withy_model::{Error, Reason, Result, Table, Value};

use crate::check::{Checked, check};
use crate::rows::{Rows, describe_key};
use crate::source::Source;
use crate::{Event, ImportOptions, OnDuplicate, Stage};

const CHUNK_ROWS: usize = 6_000;
const CHUNK_BYTES: usize = 4 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;

type Report = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Default)]
struct Chunk {
    writes: Vec<Write>,
    /// For each write, its line and where its key ends in `keys`.
    origins: Vec<(u64, usize)>,
    keys: Vec<u8>,
    /// The rows that may not replace a stored row whole: each one's place in `writes`, and the update to make if its
    /// key is taken. A row that gives nothing but its key has none.
    updates: Vec<(usize, Option<Write>)>,
    size_bytes: usize,
}

/// What became of the rows sent so far.
#[derive(Default)]
struct Tally {
    stored: u64,
    unknown: u64,
    /// The gravest failure, and of those the earliest, with its line. A key that the table holds is kept as
    /// `ConditionFailed`, apart from an index's `UniqueViolation`, since only the first is cured by replacing rows.
    failure: Option<(u64, Error)>,
}

/// Loads `file`, or else standard input, into the table called `table`, which is created if there is none. Returns the
/// number of rows.
pub async fn import(
    client: &Client,
    table: &str,
    file: Option<&Path>,
    options: ImportOptions,
    report: impl Fn(Event) + Send + Sync + 'static,
) -> Result<u64> {
    let report: Report = Arc::new(report);
    let existing = match client.table(table).await {
        Err(error) if error.reason == Reason::TableNotFound => None,
        found => Some(found?),
    };
    if let Some(target) = existing.as_ref().filter(|it| it.definition().is_round_robin() && !options.append)
        && target.count(Scan::default().limit(1)).await? > 0
    {
        return Err(Error::invalid(format!(
            "table {table} has no key and already holds rows, so the file's could be there twice; pass --append to \
             add them"
        )));
    }

    let (name, path, reporter) = (table.to_owned(), file.map(Path::to_owned), report.clone());
    let definition = existing.as_ref().map(|target| target.definition().clone());
    let checking = spawn_blocking(move || -> Result<(Source, Checked)> {
        let source = Source::open(path.as_deref(), options)?;
        let checked =
            check(&source, &name, definition, &*reporter).map_err(|error| error.context("nothing was loaded"))?;
        Ok((source, checked))
    });
    let (source, checked) = checking.await.map_err(crashed)??;

    let target = match existing {
        Some(target) => target,
        None => {
            let target = client.create_table(checked.table.spec().clone()).await?;
            report(Event::Created(Box::new(target.definition().clone())));
            target
        }
    };
    load(source, target, report).await.finish(&checked)
}

pub(crate) fn crashed(cause: JoinError) -> Error {
    Error::internal(cause.to_string())
}

async fn load(source: Source, target: TableClient, report: Report) -> Tally {
    let (sender, mut chunks) = mpsc::channel(1);
    let table = target.definition().clone();
    let reading = spawn_blocking(move || read_chunks(&source, &table, &sender, &*report));
    let mut sending = JoinSet::new();
    let mut tally = Tally::default();
    while tally.failure.is_none() {
        tokio::select! {
            biased;
            Some(done) = sending.join_next() => tally.add(done),
            chunk = chunks.recv(), if sending.len() < CHUNKS_IN_FLIGHT => {
                let Some(chunk) = chunk else { break };
                sending.spawn(send(target.clone(), chunk));
            }
        }
    }
    drop(chunks);
    while let Some(done) = sending.join_next().await {
        tally.add(done);
    }
    if let Err(error) = reading.await.map_err(crashed).and_then(|outcome| outcome) {
        tally.fail(u64::MAX, error);
    }
    tally
}

/// Ends early if nobody takes the chunks any more.
fn read_chunks(source: &Source, table: &Table, sender: &mpsc::Sender<Chunk>, report: &dyn Fn(Event)) -> Result<()> {
    let must_be_new = source.options.on_duplicate == OnDuplicate::Fail;
    let mut reader = Rows::open(source, table)?;
    loop {
        let mut chunk = Chunk::default();
        while chunk.writes.len() < CHUNK_ROWS && chunk.size_bytes < CHUNK_BYTES && reader.advance()? {
            let change = reader.partial_change();
            let is_conditional = change.is_some() || (must_be_new && reader.key().is_some());
            let condition = if is_conditional { Condition::absent() } else { Condition::default() };
            if let Some(columns) = change {
                let key = table.decode_key_prefix(reader.key().unwrap_or_default());
                chunk.updates.push((chunk.writes.len(), update_of(key, columns)));
                chunk.size_bytes += reader.size_bytes();
            }
            chunk.keys.extend_from_slice(reader.key().unwrap_or_default());
            chunk.origins.push((reader.line(), chunk.keys.len()));
            chunk.size_bytes += reader.size_bytes();
            chunk.writes.push(Write::Put(reader.take()?, condition));
        }
        if chunk.writes.is_empty() || sender.blocking_send(chunk).is_err() {
            return Ok(());
        }
        report(source.progress(Stage::Loading));
    }
}

fn update_of(key: Vec<Value>, columns: Vec<(String, Value)>) -> Option<Write> {
    if columns.is_empty() {
        return None;
    }
    let update = columns.into_iter().fold(Update::default(), |update, (name, value)| update.set(name, value));
    Some(Write::Update(key, update, Condition::default()))
}

/// Makes the updates of the rows whose put found the key taken, and puts their results in the place of that refusal.
/// An update is atomic, so a value that someone else writes meanwhile in another column is kept too.
async fn update_stored(target: &TableClient, updates: Vec<(usize, Option<Write>)>, results: &mut [Result<u64>]) {
    let mut places = Vec::new();
    let mut writes = Vec::new();
    for (place, update) in updates {
        let is_taken = results[place].as_ref().is_err_and(|error| error.reason == Reason::ConditionFailed);
        match update {
            Some(write) if is_taken => {
                places.push(place);
                writes.push(write);
            }
            None if is_taken => results[place] = Ok(0),
            _ => {}
        }
    }
    for (place, result) in places.into_iter().zip(target.batch_write(writes).await) {
        results[place] = result;
    }
}

async fn send(target: TableClient, chunk: Chunk) -> Tally {
    let mut results = target.batch_write(chunk.writes).await;
    update_stored(&target, chunk.updates, &mut results).await;
    let mut tally = Tally::default();
    let mut key_start = 0;
    for (result, (line, key_end)) in results.into_iter().zip(chunk.origins) {
        match result {
            Ok(_) => tally.stored += 1,
            Err(error) if error.reason == Reason::ConditionFailed => {
                if tally.failure.is_none() {
                    let table = target.definition();
                    let key = describe_key(table, &chunk.keys[key_start..key_end]);
                    let message = format!("line {line}: table {} already holds the key {key}", table.name());
                    tally.fail(line, Error::new(Reason::ConditionFailed, message));
                }
            }
            Err(error) => {
                tally.unknown += u64::from(error.reason == Reason::OutcomeUnknown);
                tally.fail(line, error.context(format_args!("line {line}")));
            }
        }
        key_start = key_end;
    }
    tally
}

impl Tally {
    fn add(&mut self, done: Result<Self, JoinError>) {
        match done {
            Ok(other) => {
                self.stored += other.stored;
                self.unknown += other.unknown;
                if let Some((line, error)) = other.failure {
                    self.fail(line, error);
                }
            }
            Err(cause) => self.fail(u64::MAX, crashed(cause)),
        }
    }

    fn fail(&mut self, line: u64, error: Error) {
        let rank = |line: u64, error: &Error| match error.reason {
            Reason::OutcomeUnknown => (0, line),
            Reason::ConditionFailed => (2, line),
            _ => (1, line),
        };
        if self.failure.as_ref().is_none_or(|(known_line, known)| rank(line, &error) < rank(*known_line, known)) {
            self.failure = Some((line, error));
        }
    }

    fn finish(self, checked: &Checked) -> Result<u64> {
        let Self { stored, unknown, failure } = self;
        let error = match failure {
            Some((_, error)) => error,
            None if stored == checked.rows => return Ok(stored),
            None => Error::invalid("the file changed while it was being imported"),
        };
        let doubt = if unknown > 0 { format!(", and {unknown} more may have") } else { String::new() };
        let advice = match (checked.is_keyed, stored + unknown) {
            (true, _) if matches!(error.reason, Reason::UniqueViolation | Reason::LimitExceeded) => {
                ". Mend that row or drop the index, then run it again with --on-duplicate replace to finish it"
            }
            (true, _) => ". Run it again with --on-duplicate replace to finish it, overwriting rows of the same keys",
            (false, 0) => "",
            (false, _) => ". The file does not give the rows their keys, so running it again would add those twice",
        };
        let message = format!("{error}. The import stopped: {stored} of {} rows went in{doubt}{advice}", checked.rows);
        let reason = if error.reason == Reason::ConditionFailed { Reason::UniqueViolation } else { error.reason };
        Err(Error::new(reason, message))
    }
}
