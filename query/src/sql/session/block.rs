//! A transaction from BEGIN to COMMIT, with its savepoints.
//!
//! After an error it takes only a rollback. Unless a savepoint may bring it back, it lets go of its snapshot and its rows
//! at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use withy_model::{Error, Reason, Result, limits};
use withy_node::handle::transaction::{Transaction, conflict};

use super::statements::Statements;
use crate::progress::committing;
use crate::sql::write::Open;

const MOST_SAVEPOINTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Idle,
    Cancelled,
}

/// What lies between BEGIN and COMMIT.
#[derive(Default)]
pub(super) struct Block {
    /// `None` until its first statement, and once it is beyond saving.
    pub open: Option<Box<Open>>,
    has_begun: bool,
    /// Also set by a result that fails while it is read.
    pub has_failed: Arc<AtomicBool>,
    /// Why it was rolled back between two statements.
    pub ending: Option<Ending>,
    pub is_read_only: bool,
    /// From SET LOCAL.
    pub timeout: Option<Duration>,
    /// The latest is last.
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    mark: usize,
    is_read_only: bool,
}

impl Block {
    pub fn new(is_read_only: bool) -> Self {
        Self {
            is_read_only,
            ..Self::default()
        }
    }

    /// What is left of a transaction whose statement was cut off.
    pub fn lost() -> Self {
        Self {
            has_begun: true,
            ..Self::default()
        }
    }

    /// Rolls it back. It then takes only ROLLBACK.
    pub fn end(&mut self, ending: Ending) {
        self.has_begun = true;
        self.ending = Some(ending);
        self.open = None;
    }

    /// As an error of one of its statements does.
    pub fn fail(&mut self, error: &Error) {
        self.has_failed.store(true, Ordering::Release);
        if self.savepoints.is_empty() || error.reason == Reason::SerializationFailure {
            self.open = None;
        }
    }

    pub fn is_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire) || (self.has_begun && self.open.is_none())
    }

    pub fn refusal(&self, consequence: &str) -> Error {
        let cause = match self.ending {
            Some(Ending::Idle) => format!("was idle for {:?}", limits::IDLE_TRANSACTION),
            Some(Ending::Cancelled) => "was cancelled".to_owned(),
            None => "has had an error".to_owned(),
        };
        Error::new(
            Reason::TransactionFailed,
            format!("the transaction {cause}, {consequence}"),
        )
    }

    pub fn check(&self) -> Result<()> {
        if self.is_failed() {
            return Err(self.refusal("and takes only ROLLBACK"));
        }
        Ok(())
    }

    pub fn open(&mut self, statements: &Statements) -> Result<&mut Open> {
        self.check()?;
        self.has_begun = true;
        let context = &statements.executor.context;
        Ok(self
            .open
            .get_or_insert_with(|| Box::new(Open::new(context, Transaction::begin(&context.node)))))
    }

    /// Refuses a definition that the transaction would seem to cover, or whose tables it has used, since it could
    /// not commit after that.
    pub fn check_definition(
        &self,
        statements: &Statements,
        names: Option<&[String]>,
    ) -> Result<()> {
        self.check()?;
        if self.is_read_only {
            return Err(Error::invalid(
                "a read-only transaction neither writes nor locks",
            ));
        }
        let Some(open) = &self.open else {
            return Ok(());
        };
        let catalog = statements.executor.context.node.catalog();
        let writes = open.txn.writes();
        let is_used = |name: &String| {
            catalog
                .table(name)
                .is_some_and(|it| writes.of(it.id()).is_some() || open.txn.has_read(it.id()))
        };
        let obstacle = if !self.savepoints.is_empty() {
            "a savepoint"
        } else if open.txn.has_locks() {
            "a large write"
        } else if open.has_locked_rows {
            "FOR UPDATE"
        } else if names.map_or(writes.rows() > 0, |it| it.iter().any(is_used)) {
            "a use of their tables"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "CREATE, ALTER and DROP cannot be rolled back, so they cannot follow {obstacle} in a transaction; commit first"
        )))
    }

    pub fn place_of(&self, name: &str) -> Result<usize> {
        let place = self.savepoints.iter().rposition(|it| it.name == name);
        place.ok_or_else(|| Error::invalid(format!("there is no savepoint {name}")))
    }

    pub fn add_savepoint(&mut self, statements: &Statements, name: String) -> Result<()> {
        if self.savepoints.len() >= MOST_SAVEPOINTS || name.len() > limits::NAME_BYTES {
            return Err(Error::limit(format!(
                "a transaction has at most {MOST_SAVEPOINTS} savepoints, with names of {} bytes",
                limits::NAME_BYTES
            )));
        }
        let mark = self.open(statements)?.txn.savepoint();
        self.savepoints.push(Savepoint {
            name,
            mark,
            is_read_only: self.is_read_only,
        });
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.check()?;
        self.savepoints.truncate(self.place_of(name)?);
        if let Some(open) = self.open.as_mut().filter(|_| self.savepoints.is_empty()) {
            open.txn.forget_savepoints();
        }
        Ok(())
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let place = self.place_of(name)?;
        let Some(open) = &mut self.open else {
            return Err(self.refusal("and no savepoint can bring it back; use ROLLBACK"));
        };
        open.txn.roll_back_to(self.savepoints[place].mark);
        self.is_read_only = self.savepoints[place].is_read_only;
        self.savepoints.truncate(place + 1);
        self.has_failed = Arc::default();
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        if self.is_failed() {
            return Err(self.refusal("so it is rolled back"));
        }
        let Some(mut open) = self.open else {
            return Ok(());
        };
        match committing(open.txn.commit(None)).await {
            // Its statements found the term free, so another transaction has taken it since.
            Err(error) if error.reason == Reason::UniqueViolation => Err(conflict(error)),
            outcome => outcome.map(drop),
        }
    }
}
