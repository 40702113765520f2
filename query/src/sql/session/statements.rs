//! Running one statement, alone or in an open transaction.
//!
//! A point statement runs on its caller's thread. Any other is parsed, planned and run on the threads
//! for queries, whose stacks are deep enough for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use withy_model::timeout::Setting;
use withy_model::{Error, Reason, Result, Role, levels};
use withy_node::handle::transaction::{Setback, conflict};

use super::autocommit;
use super::control::Control;
use super::receipts::Receipts;
use crate::exec::tasks::Executor;
use crate::plan::Scope;
use crate::progress;
use crate::running::{Running, Statement};
use crate::sql::answer::Answer;
use crate::sql::define;
use crate::sql::point::Points;
use crate::sql::statement::{Kind, Parsed, Request, plan_read};
use crate::sql::write::{Open, Outcome, Work, has_locks, insert_at_level_one};

/// What runs a node's statements.
#[derive(Clone)]
pub(crate) struct Statements {
    pub executor: Arc<Executor>,
    pub points: Arc<Points>,
    pub running: Arc<Running>,
}

/// What a statement may do.
#[derive(Clone, Copy)]
pub(super) struct Rights {
    pub role: Role,
    pub is_read_only: bool,
}

impl Rights {
    fn check(self, kind: Kind) -> Result<()> {
        match kind {
            Kind::Read => return Ok(()),
            Kind::Lock => self.role.require(Role::Write, "FOR UPDATE")?,
            Kind::Change | Kind::Truncate => {
                self.role.require(Role::Write, "a statement that writes")?
            }
            Kind::Define => self.role.require(Role::Admin, "CREATE, ALTER or DROP")?,
        }
        if self.is_read_only {
            return Err(Error::invalid(
                "a read-only transaction neither writes nor locks",
            ));
        }
        Ok(())
    }
}

fn answer_of(outcome: Option<Outcome>) -> Result<Answer> {
    let outcome = outcome.ok_or_else(|| Error::internal("a planned statement has declined"))?;
    Answer::of_write(outcome.written, outcome.rows)
}

impl Statements {
    pub fn new(executor: Arc<Executor>, running: Arc<Running>) -> Self {
        Self {
            executor,
            points: Arc::default(),
            running,
        }
    }

    /// Lists a statement that is in no session.
    pub fn begin(&self, request: &Request) -> Statement {
        self.running
            .open(None)
            .begin(&request.text, &request.requester, request.timeout)
    }

    /// As [`Self::run`], for a statement that is in no session.
    pub async fn run_alone(&self, request: Request, role: Role) -> Result<Answer> {
        Answer::of_statement(self.begin(&request), self.run(request, role)).await
    }

    /// Runs a statement as a transaction of its own. A query runs as its answer is read, and any other
    /// is done by the time that this returns.
    pub(crate) async fn run(&self, request: Request, role: Role) -> Result<Answer> {
        let node = &self.executor.context.node;
        let rights = Rights {
            role,
            is_read_only: false,
        };
        if let Some(answer) = self.points.read(node, &request).await? {
            return Ok(answer);
        }
        let mut claim = None;
        if let Some(change) = self
            .points
            .change(&request)
            .filter(|it| it.kind() == Kind::Change)
        {
            rights.check(Kind::Change)?;
            let mut receipts = Receipts::new(node, &request, Some(&change), None);
            if let Some(outcome) = Box::pin(autocommit::run(
                &self.executor,
                &change,
                request.id,
                &mut receipts,
            ))
            .await?
            {
                return answer_of(Some(outcome));
            }
            claim = receipts.and_then(|it| it.claim_made());
        }
        if Setting::parse(&request.text).is_some() {
            return Err(Error::invalid(
                "SET statement_timeout needs a session; give the statement a timeout of its own",
            ));
        }
        if Control::parse(&request.text)?.is_some() {
            return Err(Error::invalid(
                "this statement is a transaction of its own; BEGIN, COMMIT, ROLLBACK and savepoints need a session",
            ));
        }
        let writes = Arc::new(AtomicBool::new(false));
        let planned = self
            .clone()
            .plan_and_run(request, rights, claim, writes.clone());
        match self
            .executor
            .context
            .runtime
            .call(async { Ok(planned.await) })
            .await
        {
            // A node that stops may have cut it off between its commit and its answer.
            Err(error) if writes.load(Ordering::Acquire) => Err(Error::new(
                Reason::OutcomeUnknown,
                format!("the write may or may not be applied: {error}"),
            )),
            outcome => outcome?,
        }
    }

    fn plan_and_run(
        self,
        request: Request,
        rights: Rights,
        claim: Option<u64>,
        writes: Arc<AtomicBool>,
    ) -> BoxFuture<'static, Result<Answer>> {
        Box::pin(async move {
            let context = &self.executor.context;
            let node = &context.node;
            let parsed = Parsed::new(context, &request)?;
            let kind = parsed.kind();
            rights.check(kind)?;
            if kind == Kind::Read {
                return self.read(parsed.scope(context).await?, parsed.syntax).await;
            }
            writes.store(true, Ordering::Release);
            if kind != Kind::Define
                && !node.catalog().has(levels::SQL_WRITES)
                && let Err(refusal) = node.require(levels::SQL_WRITES).await
            {
                return self
                    .run_at_level_one(&parsed, &request)
                    .await
                    .unwrap_or(Err(refusal));
            }
            if let Kind::Define | Kind::Truncate = kind {
                let scope = parsed.scope(context).await?;
                progress::note_defining();
                return define::run(&self.executor, scope, parsed.syntax, &request).await;
            }
            let point = self.points.change(&request);
            let mut receipts = Receipts::new(node, &request, point.as_ref(), claim)
                .filter(|_| kind == Kind::Change);
            answer_of(autocommit::run(&self.executor, &parsed, request.id, &mut receipts).await?)
        })
    }

    /// `None` unless the statement is a plain INSERT.
    async fn run_at_level_one(&self, parsed: &Parsed, request: &Request) -> Option<Result<Answer>> {
        let ast::Statement::Insert(insert) = &parsed.syntax else {
            return None;
        };
        let is_plain = parsed.with.is_none()
            && insert.on.is_none()
            && insert.returning.is_none()
            && !has_locks(insert);
        let run = async {
            let scope = parsed.scope(&self.executor.context).await?;
            Answer::of_write(
                Some(insert_at_level_one(&self.executor, scope, insert, request).await?),
                None,
            )
        };
        Some(is_plain.then_some(run)?.await)
    }

    async fn read(&self, scope: Scope, syntax: ast::Statement) -> Result<Answer> {
        match plan_read(scope, syntax).await? {
            (query, None) => Ok(Answer::of_query(self.executor.clone(), query)),
            (query, Some(analyzes)) => Answer::of_explain(&self.executor, query, analyzes).await,
        }
    }

    /// Runs a statement in a transaction, which it hands back unless it is cut off.
    pub(super) async fn run_within(
        &self,
        slot: &mut Option<Box<Open>>,
        request: Request,
        rights: Rights,
    ) -> Result<Answer> {
        let mut open = slot
            .take()
            .ok_or_else(|| Error::internal("no transaction is open"))?;
        let answer = match self
            .point_within(&mut open, &request, rights)
            .await
            .transpose()
        {
            Some(answer) => answer,
            None => {
                let statements = self.clone();
                let planned = async move {
                    Ok((
                        statements.planned_within(&mut open, request, rights).await,
                        open,
                    ))
                };
                let answer;
                (answer, open) = self.executor.context.runtime.call(planned).await?;
                answer
            }
        };
        if answer.is_err() {
            open.txn.statement_reads().add_free_terms();
        }
        open.txn.end_statement();
        *slot = Some(open);
        answer
    }

    async fn point_within(
        &self,
        open: &mut Open,
        request: &Request,
        rights: Rights,
    ) -> Result<Option<Answer>> {
        let Some(change) = self.points.change(request) else {
            return Ok(None);
        };
        rights.check(change.kind())?;
        open.has_locked_rows |= change.kind() == Kind::Lock;
        let outcome = Work::new(&self.executor, open, None)
            .finish(&change)
            .await?;
        outcome.map(|it| answer_of(Some(it))).transpose()
    }

    fn planned_within<'a>(
        &'a self,
        open: &'a mut Open,
        request: Request,
        rights: Rights,
    ) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let context = &self.executor.context;
            let parsed = Parsed::new(context, &request)?;
            rights.check(parsed.kind())?;
            open.has_locked_rows |= parsed.kind() == Kind::Lock;
            match parsed.kind() {
                Kind::Read => {}
                Kind::Define => {
                    return Err(Error::invalid(
                        "CREATE, ALTER and DROP cannot be rolled back, so they cannot run in a transaction",
                    ));
                }
                _ => {
                    return answer_of(
                        Work::new(&self.executor, open, None)
                            .finish(&parsed)
                            .await?,
                    );
                }
            }
            let mut scope = parsed.scope(context).await?;
            let tables = open.find_tables(&scope, &parsed.table_names())?;
            scope.transaction = Some(match open.view(&tables).await {
                Ok(view) => view,
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::Again) => {
                    return Err(conflict("a table's definition has changed"));
                }
            });
            let mut answer = self.read(scope, parsed.syntax).await?;
            // The query outlasts this call. By its first rows it has noted all of its scans, so later
            // statements need not wait for it.
            answer.events = context.runtime.pump(answer.events).boxed();
            let first = answer.events.try_next().await?;
            answer.events = stream::iter(first.map(Ok)).chain(answer.events).boxed();
            Ok(answer)
        })
    }
}
