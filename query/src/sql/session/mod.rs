//! A session: statements in order, with transactions from BEGIN to COMMIT. No protocol owns it.

mod autocommit;
mod block;
mod control;
mod receipts;
mod statements;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use withy_model::timeout::Setting;
use withy_model::{Error, Result, Role, levels};

use self::block::{Block, Ending};
pub(super) use self::control::Control;
pub(super) use self::receipts::{SLACK, complement, is_transient};
use self::statements::Rights;
pub(crate) use self::statements::Statements;
use super::answer::Answer;
use super::statement::Request;
use crate::running::{Statement, Ticket};

#[derive(Clone, Copy, PartialEq)]
pub enum SessionState {
    Idle,
    InTransaction,
    Failed,
}

/// Dropping it rolls back its transaction.
pub(crate) struct Session {
    statements: Statements,
    /// Shared with whoever may cancel it. A statement takes it out, and leaves a [lost](Block::lost) one meanwhile.
    block: Arc<Mutex<Option<Block>>>,
    /// Lists the transaction.
    ticket: Option<Arc<Ticket>>,
    /// From SET.
    timeout: Option<Duration>,
}

impl Session {
    pub fn new(statements: Statements) -> Self {
        Self {
            statements,
            block: Arc::default(),
            ticket: None,
            timeout: None,
        }
    }

    pub fn state(&self) -> SessionState {
        match &*self.block.lock() {
            None => SessionState::Idle,
            Some(block) if block.is_failed() => SessionState::Failed,
            Some(_) => SessionState::InTransaction,
        }
    }

    /// Fails if its transaction has.
    pub fn check(&self) -> Result<()> {
        self.block.lock().as_ref().map_or(Ok(()), Block::check)
    }

    /// Whether its transaction was rolled back from outside, so that its client may have had no error.
    pub fn was_ended(&self) -> bool {
        self.block
            .lock()
            .as_ref()
            .is_some_and(|it| it.ending.is_some())
    }

    /// Runs a definition at once, beside any transaction. It uses only tables that have some of `names`, or
    /// with `None` any.
    pub async fn define(
        &mut self,
        request: Request,
        role: Role,
        names: Option<&[String]>,
    ) -> Result<Answer> {
        if let Some(block) = &*self.block.lock() {
            block.check_definition(&self.statements, names)?;
        }
        self.statements.run_alone(request, role).await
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
        if let Some(block) = &mut *self.block.lock() {
            block.fail(error);
        }
    }

    /// Rolls back the transaction of a client that has been silent for too long, if it has done anything.
    pub fn expire(&mut self) {
        if let Some(block) = self.block.lock().as_mut().filter(|it| it.open.is_some()) {
            block.end(Ending::Idle);
            self.ticket = None;
        }
    }

    /// Lists a statement, under the ticket of its transaction or else a new one.
    fn begin(&mut self, request: &Request, block: Option<&Block>) -> (Arc<Ticket>, Statement) {
        let ticket = self.ticket.take().unwrap_or_else(|| {
            let shared = Arc::downgrade(&self.block);
            let roll_back = move || {
                if let Some(shared) = shared.upgrade() {
                    shared
                        .lock()
                        .iter_mut()
                        .for_each(|it| it.end(Ending::Cancelled));
                }
            };
            // Only BEGIN opens a transaction, and the rows of another statement may be read after it.
            let may_begin = block.is_some()
                || matches!(
                    Control::parse(&request.text),
                    Ok(Some(Control::Begin { .. }))
                );
            self.statements
                .running
                .open(may_begin.then(|| Box::new(roll_back) as _))
        });
        let own = request.timeout.filter(|it| !it.is_zero());
        let timeout = block.and_then(|it| it.timeout).or(own).or(self.timeout);
        let statement = ticket.begin(&request.text, &request.requester, timeout);
        (ticket, statement)
    }

    /// Runs the next statement. Dropping the future fails the transaction.
    pub async fn execute(&mut self, request: Request, role: Role) -> Result<Answer> {
        if let Some(setting) = Setting::parse(&request.text) {
            return self
                .set_timeout(setting)
                .inspect_err(|error| self.fail(error));
        }
        let control = Control::parse(&request.text).inspect_err(|error| self.fail(error))?;
        let mut block = {
            let mut shared = self.block.lock();
            let goes_on =
                shared.is_some() && !matches!(control, Some(Control::Commit | Control::Rollback));
            std::mem::replace(&mut *shared, goes_on.then(Block::lost))
        };
        let (ticket, statement) = self.begin(&request, block.as_ref());
        let work = async {
            match control {
                Some(control) => self
                    .control(&mut block, control)
                    .await
                    .map(|()| Answer::empty()),
                None => self.run(&mut block, request, role).await,
            }
        };
        let mut outcome = Answer::of_statement(statement, work).await;
        let Some(mut block) = block else {
            return outcome;
        };
        match &mut outcome {
            Ok(answer) if answer.held_bytes.is_none() => {
                let has_failed = block.has_failed.clone();
                let events =
                    std::mem::replace(&mut answer.events, futures::stream::empty().boxed());
                answer.events = events
                    .inspect_err(move |_| has_failed.store(true, Ordering::Release))
                    .boxed();
            }
            Ok(_) => {}
            Err(error) => block.fail(error),
        }
        let pending_bytes = block.open.as_ref().map_or(0, |it| it.txn.writes().bytes());
        ticket.pending_bytes.store(pending_bytes, Ordering::Relaxed);
        let mut shared = self.block.lock();
        if ticket.is_cancelled() {
            block.end(Ending::Cancelled);
        } else {
            self.ticket = Some(ticket);
        }
        *shared = Some(block);
        outcome
    }

    fn set_timeout(&mut self, setting: Result<Setting>) -> Result<Answer> {
        self.check()?;
        let Setting { timeout, is_local } = setting?;
        if let Some(block) = &mut *self.block.lock() {
            block.timeout = is_local.then_some(timeout);
        }
        if !is_local {
            self.timeout = Some(timeout);
        }
        Ok(Answer::empty())
    }

    async fn run(&self, block: &mut Option<Block>, request: Request, role: Role) -> Result<Answer> {
        let Some(block) = block else {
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
        self.statements
            .run_within(&mut block.open, request, rights)
            .await
    }

    async fn control(&self, slot: &mut Option<Block>, control: Control) -> Result<()> {
        match (control, &mut *slot) {
            (Control::Begin { is_read_only }, None) => {
                // It is open even if it is refused, since statements may have been sent behind it.
                *slot = Some(Block::new(is_read_only));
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
