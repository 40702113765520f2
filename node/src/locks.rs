//! Named locks, with fencing numbers.
//!
//! A lock is a queue of *places*, which are rows of one table that expire unless they are renewed.
//! All rows of one name share a partition, so the versions of their writes rise in the order of its
//! log. A place's *fence* is the version of the write that took it, and the lowest holds the lock.
//! No lower one can appear later, so a holder stays one for as long as its row exists.
//!
//! A key cannot hold the version of its own write. So a place is first written under a negative
//! number, and then renamed in one transaction. Negative keys come first, so a scan that meets the
//! renaming sees the place under one name or both.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;
use withy_indexer::Bounds;
use withy_model::{
    Column, Error, History, LOCK_TABLE, Partitioning, Reason, RequestId, Result, Table, TableSpec,
    Type, Value, limits,
};
use withy_store::faults;

use crate::cluster::RequestKey;
use crate::context::Context;
use crate::control::Catalog;
use crate::gateway::txn::{TxnOutcome, transact};
use crate::gateway::write::{WriteRequest, write};
use crate::gateway::{
    Action, Condition, Expiry, Gateway, Key, Operation, RowInput, RowSink, ScanRequest,
    not_applied, scan,
};
use crate::routing::{MetaClient, RetryState};
use crate::watch::feed::{Found, Subscription};
use crate::watch::{Op, Place, Watches};

const DEFAULT_TTL: Duration = Duration::from_secs(10);
const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_secs(86_400);
/// Waiters follow the table's changes only as they happen.
const HISTORY: Duration = Duration::from_secs(60);
/// How often a waiter looks whether its node is about to stop.
const LEAVING_CHECK: Duration = Duration::from_millis(250);

pub(crate) struct LockRequest {
    pub key: RequestKey,
    pub name: String,
    pub ttl: Option<Duration>,
    /// The place to renew. With none, a new one is taken.
    pub fence: Option<u64>,
    pub waits: bool,
}

pub(crate) struct Locks {
    pub context: Arc<Context>,
    pub meta: Arc<MetaClient>,
    pub gateway: Arc<Gateway>,
    pub catalog: Catalog,
    pub watches: Arc<Watches>,
}

fn definition() -> TableSpec {
    let columns = vec![
        Column::new("name", Type::Text),
        Column::new("fence", Type::Int),
    ];
    let mut spec = TableSpec::new(LOCK_TABLE, columns, &["name", "fence"]).expiring();
    spec.history = History::Kept(HISTORY);
    spec.partitioned(Partitioning::Hash(vec!["name".to_owned()]))
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid("a lock needs a name"));
    }
    if name.len() > limits::LOCK_NAME_BYTES {
        return Err(Error::limit("the lock's name is over the limit of 1 KiB"));
    }
    Ok(())
}

fn lost() -> Error {
    Error::new(
        Reason::LockLost,
        "the lock, or the place in its queue, was given up or not renewed in time",
    )
}

fn number_of(fence: u64) -> Result<i64> {
    let number = i64::try_from(fence).ok().filter(|&it| it > 0);
    number.ok_or_else(|| Error::invalid("that is not the fence of a lock"))
}

fn key_of(name: &str, number: i64) -> Vec<Value> {
    vec![name.into(), Value::Int(number)]
}

fn operation(action: Action, expiry: Expiry) -> Operation {
    Operation {
        table: LOCK_TABLE.to_owned(),
        action,
        condition: None,
        expiry,
    }
}

fn put(name: &str, number: i64, ttl: Duration) -> Operation {
    let row = ["name", "fence"]
        .map(String::from)
        .into_iter()
        .zip(key_of(name, number));
    operation(
        Action::Put(RowInput::Named(row.collect())),
        Expiry::After(ttl),
    )
}

fn delete(name: &str, number: i64) -> Operation {
    operation(
        Action::Delete(Key::Values(key_of(name, number))),
        Expiry::Usual,
    )
}

fn any_key() -> RequestKey {
    RequestKey::new(None, "", Vec::new)
}

/// The numbers in the keys of a lock's places, each with its row's version.
#[derive(Default)]
struct Queue(Vec<(i64, u64)>);

impl RowSink for Queue {
    fn begin(&mut self, _: Vec<String>) {}

    fn push(&mut self, version: u64, mut values: impl Iterator<Item = Value>) -> bool {
        if let Some(Value::Int(number)) = values.next() {
            self.0.push((number, version));
        }
        true
    }
}

impl Queue {
    /// The numbers of the places before `own`, or `None` if that is gone.
    fn ahead_of(&self, own: i64) -> Option<Vec<i64>> {
        self.0.iter().find(|(number, _)| *number == own)?;
        let fence =
            |&(number, version): &(i64, u64)| if number < 0 { version as i64 } else { number };
        let ahead = self.0.iter().filter(|place| fence(place) < own);
        Some(ahead.map(|&(number, _)| number).collect())
    }
}

impl Locks {
    /// Returns the place's fence, and whether it holds the lock.
    pub async fn lock(&self, request: &LockRequest, retry: &mut RetryState) -> Result<(u64, bool)> {
        let name = &request.name;
        check_name(name)?;
        let ttl = request.ttl.unwrap_or(DEFAULT_TTL);
        if !(SHORTEST_TTL..=LONGEST_TTL).contains(&ttl) {
            return Err(Error::invalid(
                "a lock's time to live must be between 1 second and 24 hours",
            ));
        }
        let began = Instant::now();
        let until = began + (ttl / 3).min(retry.deadline.saturating_duration_since(began) * 3 / 4);
        let table = self.table(retry).await?;
        let own = match request.fence {
            Some(fence) => self.renew(name, number_of(fence)?, ttl, retry).await?,
            None => self.enqueue(request, ttl, retry).await?,
        };
        let is_held = if request.waits {
            self.wait(&table, name, own, until, retry).await
        } else {
            let ahead = self.ahead_of(name, own, retry).await;
            ahead.map(|places| places.is_empty())
        };
        let is_held = match is_held {
            Ok(true) => true,
            outcome if request.fence.is_some() => outcome?,
            Err(error) if error.reason == Reason::LockLost => return Err(error),
            // Only an answer names a new place, and its caller can then keep it or give it up.
            _ if request.waits => false,
            outcome => {
                self.write(any_key(), delete(name, own), retry).await?;
                outcome?
            }
        };
        Ok((own as u64, is_held))
    }

    pub async fn unlock(&self, name: &str, fence: u64, retry: &mut RetryState) -> Result<()> {
        check_name(name)?;
        let place = delete(name, number_of(fence)?);
        self.table(retry).await?;
        self.write(any_key(), place, retry).await.map(drop)
    }

    /// The table of locks, which the first lock creates.
    async fn table(&self, retry: &RetryState) -> Result<Arc<Table>> {
        if retry.rights.is_limited() {
            retry.rights.table(&self.meta.view(), LOCK_TABLE)?;
        }
        let mut table = self.meta.view().table(LOCK_TABLE);
        if table.is_err() {
            let mut retry = RetryState::until(retry.deadline);
            table = match Box::pin(
                self.catalog
                    .create_table(any_key(), definition(), &mut retry),
            )
            .await
            {
                Err(error) if error.reason == Reason::AlreadyExists => {
                    self.meta.view().table(LOCK_TABLE)
                }
                created => created.map_err(not_applied),
            };
        }
        let table = table?;
        if table.holds_locks() {
            return Ok(table);
        }
        let message = format!("locks need the table {LOCK_TABLE}, and another table has its name");
        Err(Error::new(Reason::Refused, message))
    }

    /// Returns the version that it wrote.
    async fn write(
        &self,
        key: RequestKey,
        operation: Operation,
        retry: &mut RetryState,
    ) -> Result<u64> {
        let request = WriteRequest {
            key,
            table: LOCK_TABLE,
            writes: &[Ok(operation)],
            column_names: &[],
            returns_rows: false,
            hidden_table: None,
        };
        let mut written = write(&self.gateway, &request, retry).await?;
        Ok(written.results.swap_remove(0)?.version.unwrap_or(0))
    }

    /// Both writes have ids that follow from the request's, so a retry gets the same place.
    async fn enqueue(
        &self,
        request: &LockRequest,
        ttl: Duration,
        retry: &mut RetryState,
    ) -> Result<i64> {
        let name = &request.name;
        let (high, low) = request.key.id.0.as_u64_pair();
        let interim = (high ^ low) as i64 | i64::MIN;
        let own = self
            .write(request.key, put(name, interim, ttl), retry)
            .await? as i64;
        let mut old_name = delete(name, interim);
        old_name.condition = Some(Condition {
            exists: Some(true),
            ..Condition::default()
        });
        let id = RequestId(Uuid::from_u64_pair(!high, low));
        let key = RequestKey::new(Some(id), "rename", Vec::new);
        match transact(&self.gateway, key, &[old_name, put(name, own, ttl)], retry).await? {
            TxnOutcome::Committed(_) => Ok(own),
            TxnOutcome::Refused { error, .. } if error.reason == Reason::ConditionFailed => {
                Err(lost())
            }
            TxnOutcome::Refused { error, .. } => Err(error),
        }
    }

    async fn renew(
        &self,
        name: &str,
        own: i64,
        ttl: Duration,
        retry: &mut RetryState,
    ) -> Result<i64> {
        let update = Action::Update {
            key: Key::Values(key_of(name, own)),
            set: Vec::new(),
            add: Vec::new(),
        };
        match self
            .write(any_key(), operation(update, Expiry::After(ttl)), retry)
            .await
        {
            Err(error) if error.reason == Reason::RowNotFound => Err(lost()),
            renewed => renewed.map(|_| own),
        }
    }

    async fn ahead_of(&self, name: &str, own: i64, retry: &mut RetryState) -> Result<Vec<i64>> {
        let mut request = ScanRequest {
            table: LOCK_TABLE.to_owned(),
            bounds: Bounds {
                equal: vec![name.into()],
                to: vec![Value::Int(own.saturating_add(1))],
                ..Bounds::default()
            },
            filters: Vec::new(),
            columns: vec!["fence".to_owned()],
            reverse: false,
            unordered: false,
            count_only: false,
            snapshot: None,
            page_rows: None,
            page_token: String::new(),
            fingerprint: Vec::new(),
        };
        let mut queue = Queue::default();
        while let Some(token) = scan::scan(&self.gateway, &request, &mut queue, retry)
            .await?
            .next_token
        {
            request.page_token = token;
        }
        let mut ahead = queue.ahead_of(own).ok_or_else(lost)?;
        if faults::is_planted("lock-jumps-queue") {
            ahead.pop();
        }
        Ok(ahead)
    }

    /// Returns whether every place before `own` has gone by `until`.
    async fn wait(
        &self,
        table: &Table,
        name: &str,
        own: i64,
        until: Instant,
        retry: &mut RetryState,
    ) -> Result<bool> {
        let mut changes = self.watches.subscribe(table, retry).await?;
        let key = |number| table.encode_key(key_of(name, number)).map(Bytes::from);
        loop {
            // Whatever goes after the scan is a change from here on.
            let from = changes.end();
            let ahead = self.ahead_of(name, own, retry).await?;
            let is_renaming = ahead.iter().any(|&number| number < 0);
            let waiting = Waiting {
                ahead: ahead.into_iter().map(key).collect::<Result<_>>()?,
                own: key(own)?,
                is_renaming,
            };
            if let Some(is_held) = waiting
                .follow(&self.context, &mut changes, from, until)
                .await
            {
                return Ok(is_held);
            }
        }
    }
}

/// A waiter's view of its queue, by the keys of the places.
struct Waiting {
    ahead: HashSet<Bytes>,
    own: Bytes,
    /// Whether a place ahead has yet to get its final key.
    is_renaming: bool,
}

impl Waiting {
    /// Whether the places ahead have gone by `until`. `None` if the queue must be read again.
    async fn follow(
        mut self,
        context: &Context,
        changes: &mut Subscription,
        mut from: Place,
        until: Instant,
    ) -> Option<bool> {
        while !self.ahead.is_empty() {
            let (found, end) = match changes.read(&from, usize::MAX) {
                Ok(Found::Changes(found, end)) => (found, end),
                Ok(Found::Behind) => return None,
                // The caller asks again, and gets a new feed.
                Err(_) => return Some(false),
            };
            for gone in found.iter().filter(|change| change.op != Op::Put) {
                if gone.place.key == self.own
                    || self.ahead.remove(&gone.place.key) && self.is_renaming
                {
                    return None;
                }
            }
            from = end;
            if !self.ahead.is_empty() {
                if Instant::now() >= until || context.is_leaving() {
                    return Some(false);
                }
                let pause_end = until.min(Instant::now() + LEAVING_CHECK);
                timeout_at(pause_end, changes.changed()).await.ok();
            }
        }
        Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_that_is_not_renamed_yet_stands_where_its_version_puts_it() {
        let queue = Queue(vec![(-7, 25), (-3, 15), (10, 99), (20, 21)]);
        assert_eq!(queue.ahead_of(20), Some(vec![-3, 10]));
        assert_eq!(queue.ahead_of(10), Some(vec![]));
        assert_eq!(queue.ahead_of(30), None);
    }
}
