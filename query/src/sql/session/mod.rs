//! A session: statements in order, with transactions from BEGIN to COMMIT. No protocol owns it.
//!
//! After an error a transaction takes only a rollback. Unless a savepoint may bring it back, it lets go
//! of its snapshot and its rows at once.

mod autocommit;
mod control;
mod receipts;
mod statements;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, TryStreamExt};
use withy_model::{Error, Reason, Result, Role, levels, limits};
use withy_node::handle::transaction::{Transaction, conflict};

pub(super) use self::control::Control;
pub(super) use self::receipts::{SLACK, complement, is_transient};
use self::statements::Rights;
pub(crate) use self::statements::Statements;
use super::answer::Answer;
use super::statement::Request;
use super::write::Open;

const MOST_SAVEPOINTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum SessionState {
    Idle,
    InTransaction,
    Failed,
}

/// Dropping it rolls back its transaction.
pub(crate) struct Session {
    statements: Statements,
    block: Option<Block>,
}

/// What lies between BEGIN and COMMIT.
#[derive(Default)]
struct Block {
    /// `None` until its first statement, and once it is beyond saving.
    open: Option<Box<Open>>,
    has_begun: bool,
    /// Also set by a result that fails while it is read.
    has_failed: Arc<AtomicBool>,
    has_expired: bool,
    is_read_only: bool,
    /// The latest is last.
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    mark: usize,
    is_read_only: bool,
}

impl Block {
    fn is_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire) || (self.has_begun && self.open.is_none())
    }

    fn refusal(&self, consequence: &str) -> Error {
        let cause = if self.has_expired {
            format!("was idle for {:?}", limits::IDLE_TRANSACTION)
        } else {
            "has had an error".to_owned()
        };
        Error::new(
            Reason::TransactionFailed,
            format!("the transaction {cause}, {consequence}"),
        )
    }

    fn check(&self) -> Result<()> {
        if self.is_failed() {
            return Err(self.refusal("and takes only ROLLBACK"));
        }
        Ok(())
    }

    fn open(&mut self, statements: &Statements) -> Result<&mut Open> {
        self.check()?;
        self.has_begun = true;
        let context = &statements.executor.context;
        Ok(self
            .open
            .get_or_insert_with(|| Box::new(Open::new(context, Transaction::begin(&context.node)))))
    }

    /// Refuses a definition that the transaction would seem to cover, or whose tables it has used, since it could
    /// not commit after that.
    fn check_definition(&self, statements: &Statements, names: Option<&[String]>) -> Result<()> {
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

    fn place_of(&self, name: &str) -> Result<usize> {
        let place = self.savepoints.iter().rposition(|it| it.name == name);
        place.ok_or_else(|| Error::invalid(format!("there is no savepoint {name}")))
    }

    fn add_savepoint(&mut self, statements: &Statements, name: String) -> Result<()> {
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

    fn release(&mut self, name: &str) -> Result<()> {
        self.check()?;
        self.savepoints.truncate(self.place_of(name)?);
        if let Some(open) = self.open.as_mut().filter(|_| self.savepoints.is_empty()) {
            open.txn.forget_savepoints();
        }
        Ok(())
    }

    fn roll_back_to(&mut self, name: &str) -> Result<()> {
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

    async fn commit(self) -> Result<()> {
        if self.is_failed() {
            return Err(self.refusal("so it is rolled back"));
        }
        let Some(mut open) = self.open else {
            return Ok(());
        };
        match open.txn.commit(None).await {
            // Its statements found the term free, so another transaction has taken it since.
            Err(error) if error.reason == Reason::UniqueViolation => Err(conflict(error)),
            outcome => outcome.map(drop),
        }
    }
}

impl Session {
    pub fn new(statements: Statements) -> Self {
        Self {
            statements,
            block: None,
        }
    }

    pub fn state(&self) -> SessionState {
        match &self.block {
            None => SessionState::Idle,
            Some(block) if block.is_failed() => SessionState::Failed,
            Some(_) => SessionState::InTransaction,
        }
    }

    /// Fails if its transaction has.
    pub fn check(&self) -> Result<()> {
        self.block.as_ref().map_or(Ok(()), Block::check)
    }

    pub fn has_expired(&self) -> bool {
        self.block.as_ref().is_some_and(|it| it.has_expired)
    }

    /// Runs a definition at once, beside any transaction. It uses only tables that have some of `names`, or
    /// with `None` any.
    pub async fn define(
        &mut self,
        request: Request,
        role: Role,
        names: Option<&[String]>,
    ) -> Result<Answer> {
        if let Some(block) = &self.block {
            block.check_definition(&self.statements, names)?;
        }
        self.statements.run(request, role).await
    }

    /// Whether a statement is a COMMIT or a ROLLBACK.
    pub fn ends_transaction(text: &str) -> bool {
        matches!(
            Control::parse(text),
            Ok(Some(Control::Commit | Control::Rollback))
        )
    }

    /// Fails the transaction, as an error of one of its statements does.
    pub fn fail(&mut self, error: &Error) {
        if let Some(block) = &mut self.block {
            block.has_failed.store(true, Ordering::Release);
            if block.savepoints.is_empty() || error.reason == Reason::SerializationFailure {
                block.open = None;
            }
        }
    }

    /// Rolls back the transaction of a client that has been silent for too long, if it has done anything.
    pub fn expire(&mut self) {
        if let Some(block) = self.block.as_mut().filter(|it| it.open.is_some()) {
            block.has_expired = true;
            block.open = None;
        }
    }

    /// Runs the next statement. Dropping the future fails the transaction.
    pub async fn execute(&mut self, request: Request, role: Role) -> Result<Answer> {
        let outcome = match Control::parse(&request.text) {
            Ok(Some(control)) => self.control(control).await.map(|()| Answer::empty()),
            Ok(None) => self.run(request, role).await,
            Err(error) => Err(error),
        };
        outcome.inspect_err(|error| self.fail(error))
    }

    async fn run(&mut self, request: Request, role: Role) -> Result<Answer> {
        let Some(block) = &mut self.block else {
            return self.statements.run(request, role).await;
        };
        block.open(&self.statements)?;
        if request.id.is_some() {
            return Err(Error::invalid(
                "a statement in a transaction takes no request_id",
            ));
        }
        let rights = Rights {
            role,
            is_read_only: block.is_read_only,
        };
        let mut answer = self
            .statements
            .run_within(&mut block.open, request, rights)
            .await?;
        if answer.held_bytes.is_none() {
            let has_failed = block.has_failed.clone();
            answer.events = answer
                .events
                .inspect_err(move |_| has_failed.store(true, Ordering::Release))
                .boxed();
        }
        Ok(answer)
    }

    async fn control(&mut self, control: Control) -> Result<()> {
        match (control, &mut self.block) {
            (Control::Begin { is_read_only }, None) => {
                // It is open even if it is refused, since statements may have been sent behind it.
                self.block = Some(Block {
                    is_read_only,
                    ..Block::default()
                });
                let node = &self.statements.executor.context.node;
                if !node.catalog().has(levels::SQL_WRITES) {
                    node.require(levels::SQL_WRITES).await?;
                }
            }
            (Control::Begin { is_read_only }, Some(block)) => {
                block.check()?;
                block.is_read_only |= is_read_only;
            }
            (Control::Commit, block) => {
                if let Some(block) = block.take() {
                    block.commit().await?;
                }
            }
            (Control::Rollback, block) => *block = None,
            (Control::Set { .. }, None) => {}
            (Control::Set { is_read_only }, Some(block)) => {
                block.check()?;
                block.is_read_only = is_read_only.unwrap_or(block.is_read_only);
            }
            (_, None) => {
                return Err(Error::invalid(
                    "a savepoint needs a transaction; send BEGIN first",
                ));
            }
            (Control::Savepoint(name), Some(block)) => {
                block.add_savepoint(&self.statements, name)?
            }
            (Control::Release(name), Some(block)) => block.release(&name)?,
            (Control::RollbackTo(name), Some(block)) => block.roll_back_to(&name)?,
        }
        Ok(())
    }
}
