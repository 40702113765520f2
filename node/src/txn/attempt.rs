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
use withy_model::TableId;
use withy_proto::peer::Done;
use withy_proto::store::request::Step;
use withy_proto::store::{self, Answer, Change, Commit, Operation, Request, TableKey, TxnStatus};
use withy_proto::v1::Failure;
use withy_store::GroupError;

use super::index_entries::EntryWrites;
use super::resolver::{aborted, is_committed};
use super::{IntentResolver, conflicts, participants};
use crate::context::Context;
use crate::replica::Replica;

/// An attempt that has not got its locks by then gives up those that it has.
const PREPARE_TIME: Duration = Duration::from_secs(2);
/// Preparing ends this long before the deadline, so that the caller hears that nothing was done.
const REPLY_TIME: Duration = Duration::from_millis(25);
/// After this, what is left to resolve is the janitor's.
const RESOLVE_TIME: Duration = Duration::from_secs(5);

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
            deadline,
        })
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
        if !self.keys.is_empty() {
            self.context.pause_for_test("prepared", group).await;
            commit.attempt = Some(self.identity.clone());
            commit.term = self.term;
            commit.tick = self.tick;
            commit.keys = self.table_keys();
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
        let Some(status) = self.status.take().filter(|_| !self.keys.is_empty()) else {
            return;
        };
        let resolver = self.resolver.clone();
        let home = self.home.clone();
        let keys = self.table_keys();
        self.context.spawn(async move {
            let deadline = Instant::now() + RESOLVE_TIME;
            if is_committed(&status) {
                resolver.finish_commit(&home, status, &keys, deadline).await;
            } else {
                resolver.resolve(status, &keys, deadline).await.ok();
            }
        });
    }
}
