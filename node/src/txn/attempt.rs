//! One try at a two-phase commit, at the home's leader. Dropping it resolves its intents, unless
//! the outcome of its commit is unknown. They are then left to waiters and janitors.
//!
//! It counts as running from before its first intent until its commit is in the leader's queue or
//! never will be. An inquiry waits for that and then takes the same queue, so it finds the
//! transaction record if there is ever going to be one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use withy_model::{TableId, limits};
use withy_proto::peer::txn_step::{Kind, Validation};
use withy_proto::peer::{Done, Lock};
use withy_proto::store::request::Step;
use withy_proto::store::{
    self, Answer, Change, Commit, Guards, Operation, Request, TableKey, TxnStatus,
};
use withy_proto::v1::Failure;
use withy_store::GroupError;

use super::index_entries::EntryWrites;
use super::resolver::{aborted, is_committed};
use super::{IntentResolver, conflicts, holders, participants};
use crate::context::Context;
use crate::replica::Replica;

/// An attempt that has not got its locks by then gives up those that it has.
const PREPARE_TIME: Duration = Duration::from_secs(2);
/// Preparing ends this long before the deadline, so that the caller hears that nothing was done.
const REPLY_TIME: Duration = Duration::from_millis(25);
/// After this, what is left to resolve is the janitor's.
const RESOLVE_TIME: Duration = Duration::from_secs(5);
/// The same for staged blocks.
pub(crate) const UNSTAGE_TIME: Duration = Duration::from_secs(120);

pub(super) struct Attempt<'a> {
    context: &'a Context,
    resolver: &'a Arc<IntentResolver>,
    home: &'a Arc<Replica>,
    identity: store::Attempt,
    /// The home's term at the start. The commit counts only in that term, since a leader of another
    /// may have told an inquirer that the attempt aborted.
    term: u64,
    /// The highest tick of its intents. The commit's is no lower.
    tick: u64,
    /// Every table and key that may have one of its intents.
    keys: BTreeSet<(u32, Bytes)>,
    /// The tables that it has locked whole.
    tables: Vec<u32>,
    /// What its intents are to be told. `None` while that is unknown.
    status: Option<TxnStatus>,
    deadline: Instant,
}

/// What preparing some operations gave.
pub(super) struct Prepared {
    /// One for each operation.
    pub answers: Vec<Answer>,
    /// What their writes do to global indexes.
    pub changes: Vec<Change>,
}

impl<'a> Attempt<'a> {
    /// The transaction record will lie with `home_key`.
    pub fn begin(
        context: &'a Context,
        resolver: &'a Arc<IntentResolver>,
        home: &'a Arc<Replica>,
        home_key: TableKey,
        start_micros: u64,
        deadline: Instant,
    ) -> Result<Self, GroupError> {
        let term = home.check_leading()?;
        let identity = store::Attempt {
            id: rand::random(),
            start_micros,
            home: Some(home_key),
        };
        home.latches.begin_attempt(identity.id);
        Ok(Self {
            context,
            resolver,
            home,
            status: Some(aborted(&identity)),
            identity,
            term,
            tick: 0,
            keys: BTreeSet::new(),
            tables: Vec::new(),
            deadline,
        })
    }

    /// Takes over the attempt of a commit from a gateway. `None` unless that is open here.
    pub fn resume(
        context: &'a Context,
        resolver: &'a Arc<IntentResolver>,
        home: &'a Arc<Replica>,
        commit: &Commit,
        deadline: Instant,
    ) -> Option<Self> {
        let identity = commit.attempt.clone()?;
        Some(Self {
            context,
            resolver,
            home,
            term: home.latches.take_open(identity.id)?,
            status: Some(aborted(&identity)),
            identity,
            tick: 0,
            keys: BTreeSet::new(),
            tables: commit.tables.clone(),
            deadline,
        })
    }

    /// Has it commit above `tick`.
    pub fn above(mut self, tick: u64) -> Self {
        self.tick = self.tick.max(tick + 1);
        self
    }

    /// Raises its tick to a new one of the home.
    pub async fn stamp(&mut self) -> Result<(), GroupError> {
        let request = Request {
            step: Some(Step::Prepare(self.identity.clone())),
            ..Request::default()
        };
        let done = self
            .home
            .write(request)
            .await
            .map_err(|_| GroupError::Blocked)?;
        self.tick = self.tick.max(done.tick);
        Ok(())
    }

    /// Whether the guards hold. If so, whatever changes them from now on gets a higher tick.
    pub async fn validate(&self, guards: &Guards) -> Result<bool, GroupError> {
        let extents = holders::extents_of(&guards.guards);
        let step = Kind::Validate(Validation {
            guards: Some(guards.clone()),
            attempt: Some(self.identity.clone()),
            tick: self.tick,
        });
        // One that has staged its rows cannot start again.
        let time = if self.tables.is_empty() {
            PREPARE_TIME
        } else {
            limits::CALL_TIME
        };
        let deadline = (self.deadline - REPLY_TIME).min(Instant::now() + time);
        let replies = holders::call(&self.resolver.router, &extents, step, deadline).await?;
        Ok(replies.iter().all(|it| it.holds))
    }

    fn has_intents(&self) -> bool {
        !self.keys.is_empty() || !self.tables.is_empty()
    }

    /// Locks the operations' keys with intents.
    pub async fn prepare(&mut self, operations: &[Operation]) -> Result<Prepared, GroupError> {
        self.keys
            .extend(operations.iter().map(|it| (it.table, it.key.clone())));
        let deadline = (self.deadline - REPLY_TIME).min(Instant::now() + PREPARE_TIME);
        let step = Step::Prepare(self.identity.clone());
        let parts =
            participants::scatter(&self.resolver.router, &step, operations, deadline).await?;
        let mut prepared = Prepared {
            answers: vec![Answer::default(); operations.len()],
            changes: Vec::new(),
        };
        for part in parts {
            for (index, answer) in part.indexes.into_iter().zip(part.done.answers) {
                prepared.answers[index] = answer;
            }
            prepared.changes.extend(part.done.changes);
            self.tick = self.tick.max(part.done.tick);
        }
        Ok(prepared)
    }

    /// Prepares the entries of global indexes. Returns the unique violations, by the numbers of
    /// their operations. The entries stay locked, so those findings hold at the commit.
    pub async fn prepare_entries(
        &mut self,
        changes: &[Change],
    ) -> Result<BTreeMap<u32, Failure>, GroupError> {
        let view = self.resolver.router.view();
        let writes = EntryWrites::new(&view, changes);
        let prepared = self.prepare(&writes.operations).await?;
        writes.violations(&view, &prepared.answers)
    }

    /// Waits, as its commit would have to, until other attempts' writes to these keys of the home
    /// are in their rows.
    pub async fn wait_for_writes(&self, operations: &[Operation]) -> Result<(), GroupError> {
        let keys = operations.iter().map(|it| (TableId(it.table), &it.key));
        let own = Some(&self.identity);
        conflicts::wait_for_rows(self.resolver, self.home, own, keys, self.deadline).await
    }

    /// Logs the home's operations, with the transaction record if there are intents.
    pub async fn commit(
        mut self,
        mut request: Request,
        mut commit: Commit,
    ) -> Result<Done, GroupError> {
        let group = self.home.group.id;
        if self.has_intents() {
            self.context.pause_for_test("prepared", group).await;
            commit.attempt = Some(self.identity.clone());
            commit.term = self.term;
            commit.tick = self.tick;
            commit.keys = self.table_keys();
            commit.tables = self.tables.clone();
        }
        request.step = Some(Step::Commit(commit));
        let aborted = self.status.take();
        let outcome = conflicts::write(self.resolver, self.home, request, self.deadline).await;
        self.status = match &outcome {
            Ok(done) => done.status.clone().or(aborted),
            Err(GroupError::Unknown) => None,
            Err(_) => aborted,
        };
        self.home.latches.end_attempt(self.identity.id);
        if self.status.as_ref().is_some_and(is_committed) {
            self.context.pause_for_test("committed", group).await;
        }
        outcome
    }

    fn table_keys(&self) -> Vec<TableKey> {
        self.keys
            .iter()
            .map(|(table, key)| TableKey {
                table: *table,
                key: key.clone(),
            })
            .collect()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.home.latches.end_attempt(self.identity.id);
        let Some(status) = self.status.take().filter(|_| self.has_intents()) else {
            return;
        };
        let resolver = self.resolver.clone();
        let home = self.home.clone();
        let lock = Lock {
            attempt: None,
            keys: self.table_keys(),
            tables: std::mem::take(&mut self.tables),
        };
        let time = if lock.tables.is_empty() {
            RESOLVE_TIME
        } else {
            UNSTAGE_TIME
        };
        self.context.spawn(async move {
            let deadline = Instant::now() + time;
            if is_committed(&status) {
                resolver.finish_commit(&home, status, &lock, deadline).await;
            } else {
                resolver.resolve(status, &lock, deadline).await.ok();
            }
        });
    }
}
