//! Interactive SQL transactions that read by predicates, and insert, update and delete. Single
//! statements, plain puts and one-request transactions write the same rows. All must be strictly
//! serializable together, phantoms included. Some come over PostgreSQL's protocol.
//!
//! Nothing is retried here: each attempt is an event. The workers share one slice of the table, and
//! move on to a new one before its history is too hard to check.

mod anomalies;
mod checker;
mod generator;
mod postgres;
mod statement;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::{sleep, timeout};
use withy_client::{
    Client, Condition, Error, IndexKind, IndexSpec, Partitioning, QueryResult, Reason, Result, Txn,
};
use withy_model::levels;

use self::checker::{Kind, Step, Transaction};
use self::generator::{Generator, all_rows_of};
use self::statement::{Answer, Column, OnConflict, Parcel, Predicate, Statement, TABLE};
use super::{Worker, Workload};
use crate::chaos::history::{Event, History, Log, Outcome};
use crate::harness::{PATIENCE, build_index, create_table, key};

const EVENTS_A_SLICE: usize = 100;
/// Each of these overlaps all that follows it, and so multiplies the checker's work.
const UNKNOWN_OUTCOMES_A_SLICE: usize = 3;
/// The pause after each statement of a transaction lets others commit in its middle.
const LONGEST_PAUSE_MS: u64 = 30;

pub struct Predicates {
    log: Log<Transaction>,
    history: Rc<History>,
    slice: Cell<i64>,
}

/// One transaction while it runs.
struct Attempt<'a> {
    client: &'a Client,
    /// What has been sent and answered so far.
    transaction: RefCell<Transaction>,
}

async fn answer_to(statement: Statement, mut result: QueryResult) -> Result<Answer> {
    let mut rows = Vec::new();
    while let Some(row) = result.next().await? {
        rows.push(row);
    }
    if !statement.returns_rows() {
        let written = result.rows_written().expect("a write has a count");
        return Ok(Answer::Written(written));
    }
    let mut parcels: Vec<_> = rows.iter().map(Parcel::from_row).collect();
    parcels.sort();
    Ok(Answer::Rows(parcels))
}

impl<'a> Attempt<'a> {
    fn new(client: &'a Client, slice: i64) -> Self {
        let transaction = Transaction {
            kind: Kind::Aborted,
            slice,
            steps: Vec::new(),
        };
        Self {
            client,
            transaction: transaction.into(),
        }
    }

    /// Notes that the request which commits is about to be sent.
    fn may_commit_as(&self, kind: Kind) {
        self.transaction.borrow_mut().kind = kind;
    }

    fn note_statement(&self, statement: Statement) {
        let step = Step {
            statement,
            answer: None,
        };
        self.transaction.borrow_mut().steps.push(step);
    }

    /// Notes the answer to the last statement.
    fn note_answer(&self, answer: Answer) {
        let mut transaction = self.transaction.borrow_mut();
        transaction.steps.last_mut().unwrap().answer = Some(answer);
    }

    /// Whether `error` is a refusal that needs no fault. One that only reads never has any.
    fn may_be_refused_with(&self, error: &Error) -> bool {
        let transaction = self.transaction.borrow();
        let mut statements = transaction.steps.iter().map(|step| step.statement);
        match error.reason {
            Reason::SerializationFailure => statements.any(|it| !it.only_reads()),
            Reason::UniqueViolation => {
                statements.any(|it| matches!(it, Statement::Insert(_, OnConflict::Fail)))
            }
            _ => false,
        }
    }

    async fn interactive(
        &self,
        statements: Vec<Statement>,
        pause: Duration,
        commits: bool,
    ) -> Result<()> {
        let mut tx = self.client.transaction().await?;
        for statement in statements {
            self.note_statement(statement);
            let result = tx.sql(statement.to_sql()).await?;
            self.note_answer(answer_to(statement, result).await?);
            sleep(pause).await;
        }
        if commits {
            self.may_commit_as(Kind::Interactive);
            tx.commit().await?;
        } else {
            tx.rollback().await?;
        }
        Ok(())
    }

    async fn over_postgres(
        &self,
        address: &str,
        statements: Vec<Statement>,
        pause: Duration,
        commits: bool,
    ) -> Result<()> {
        let mut connection = postgres::Connection::open(address).await?;
        connection.control("begin").await?;
        for statement in statements {
            self.note_statement(statement);
            self.note_answer(connection.pipeline(&[statement], false).await?.remove(0));
            sleep(pause).await;
        }
        if !commits {
            return connection.control("rollback").await;
        }
        self.may_commit_as(Kind::OverPostgres);
        connection.control("commit").await
    }

    async fn pipeline(&self, address: &str, statements: Vec<Statement>) -> Result<()> {
        let mut connection = postgres::Connection::open(address).await?;
        statements.iter().for_each(|&it| self.note_statement(it));
        self.may_commit_as(Kind::Pipeline);
        let answers = connection.pipeline(&statements, true).await?;
        for (step, answer) in self.transaction.borrow_mut().steps.iter_mut().zip(answers) {
            step.answer = Some(answer);
        }
        Ok(())
    }

    async fn statement(&self, statement: Statement) -> Result<()> {
        self.note_statement(statement);
        self.may_commit_as(Kind::Statement);
        let result = self.client.sql(statement.to_sql()).await?;
        self.note_answer(answer_to(statement, result).await?);
        Ok(())
    }

    async fn put(&self, worker: &Worker, parcel: Parcel) -> Result<()> {
        self.note_statement(Statement::Insert(parcel, OnConflict::Replace));
        self.may_commit_as(Kind::Put);
        let table = worker.table(TABLE);
        table.put(parcel.to_row(), Condition::default()).await?;
        Ok(())
    }

    async fn one_request(&self, parcel: Parcel, [deleted, read]: [i64; 2]) -> Result<()> {
        self.note_statement(Statement::Insert(parcel, OnConflict::Replace));
        self.note_statement(Statement::Delete(Predicate::equal(Column::Id, deleted)));
        self.note_statement(Statement::Select(Predicate::equal(Column::Id, read)));
        self.may_commit_as(Kind::OneRequest);
        let txn = Txn::default()
            .put(TABLE, parcel.to_row())
            .delete(TABLE, key(deleted))
            .get(TABLE, key(read));
        let outcome = self.client.txn(txn).await?;
        let found = outcome.results[2].iter().map(Parcel::from_row);
        self.note_answer(Answer::Rows(found.collect()));
        Ok(())
    }
}

impl Predicates {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let columns = "id int, color int, shape int, weight int, stamp int";
        let partitioning = Partitioning::Hash(Vec::new());
        create_table(client, TABLE, columns, &["id"], partitioning).await;
        for (column, kind) in [
            ("color", IndexKind::GlobalRange),
            ("shape", IndexKind::Local),
        ] {
            let spec = IndexSpec::new(format!("{TABLE}_{column}"), TABLE, &[column], kind);
            build_index(client, spec).await.unwrap();
        }
        Self {
            log: Log::new("predicates", history),
            history: history.clone(),
            slice: Cell::new(0),
        }
    }

    /// Runs `request`, which is a method of `attempt`, and records what came of it.
    async fn record(
        &self,
        process: usize,
        attempt: &Attempt<'_>,
        request: impl Future<Output = Result<()>>,
    ) {
        let request = async {
            // A session's statements have no time limit, so a queue that is stuck would hang the round.
            let stuck = || Error::new(Reason::Internal, "the transaction did not end");
            match timeout(PATIENCE, request).await.map_err(|_| stuck())? {
                Err(error) if attempt.may_be_refused_with(&error) => {
                    attempt.transaction.borrow_mut().kind = Kind::Aborted;
                    Ok(())
                }
                other => other,
            }
        };
        let describe = |_: Option<&()>| attempt.transaction.borrow().clone();
        self.log.record(process, request, describe).await;
    }

    fn is_slice_full(&self) -> bool {
        let events = self.log.events.borrow();
        let in_slice = || events.iter().filter(|it| it.op.slice == self.slice.get());
        let unknown = in_slice().filter(|it| it.outcome == Outcome::Unknown);
        in_slice().count() >= EVENTS_A_SLICE || unknown.count() >= UNKNOWN_OUTCOMES_A_SLICE
    }
}

#[async_trait(?Send)]
impl Workload for Predicates {
    fn workers(&self) -> usize {
        3
    }

    fn level(&self) -> u32 {
        levels::SQL_WRITES.level
    }

    async fn step(&self, worker: &mut Worker) {
        if self.is_slice_full() {
            self.slice.set(self.slice.get() + 1);
        }
        let slice = self.slice.get();
        let process = worker.process;
        let attempt = Attempt::new(&worker.client, slice);
        let pause = Duration::from_millis(worker.rng.random_range(0..=LONGEST_PAUSE_MS));
        let commits = worker.rng.random_ratio(9, 10);
        // A connection of PostgreSQL's protocol cannot go on at another node, as withy's clients do.
        let choices = if self.history.forbids_errors.get() {
            10
        } else {
            15
        };
        let choice = worker.rng.random_range(0..choices);
        let address = worker.endpoints.choose(&mut worker.rng).unwrap().clone();
        let mut generator = Generator {
            slice,
            rng: &mut worker.rng,
        };
        match choice {
            0 => {
                let request = attempt.statement(generator.write());
                self.record(process, &attempt, request).await;
            }
            1 => {
                let parcel = generator.parcel();
                let request = attempt.put(worker, parcel);
                self.record(process, &attempt, request).await;
            }
            2 => {
                let (parcel, others) = generator.one_request();
                let request = attempt.one_request(parcel, others);
                self.record(process, &attempt, request).await;
            }
            10..13 => {
                let statements = generator.transaction();
                let request = attempt.over_postgres(&address, statements, pause, commits);
                self.record(process, &attempt, request).await;
            }
            13.. => {
                let request = attempt.pipeline(&address, generator.transaction());
                self.record(process, &attempt, request).await;
            }
            _ => {
                let request = attempt.interactive(generator.transaction(), pause, commits);
                self.record(process, &attempt, request).await;
            }
        }
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for slice in 0..=self.slice.get() {
            let attempt = Attempt::new(&worker.client, slice);
            let request = attempt.statement(Statement::Select(all_rows_of(slice)));
            self.record(worker.process, &attempt, request).await;
        }
    }

    fn check(&self) {
        let has_written = |event: &Event<Transaction>| {
            event.outcome == Outcome::Ok && event.op.kind == Kind::Interactive && event.op.writes()
        };
        // A refusal counts as an answer, so a cluster that refused them all would pass.
        if !self.log.events.borrow().iter().any(has_written) {
            let what = "no interactive transaction committed a write";
            self.log.undecided(what.to_owned());
        }
        self.log
            .check(|events| checker::check(events, |what| self.log.undecided(what)));
    }
}
