//! The transactions of Flight SQL. Each is a session on the node that began it.
//!
//! ADBC keeps a prepared statement past the end of its transaction, and expects it to run in the next
//! one. It also sends some calls with no id while a transaction is open. So an id says which connection
//! it was made for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use withy_model::{Error, Reason, Result, Role, limits};
use withy_node::handle::{ConnectionId, TableRights};

use crate::sql::{Answer, Request, Session, Statements};

/// An id starts with this many bytes of its connection's.
const PREFIX_BYTES: usize = size_of::<ConnectionId>();
const MOST_TRANSACTIONS: usize = 10_000;
/// A driver begins a transaction as soon as the last has ended, and may then keep it for long. Until
/// its first statement it holds nothing.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3_600);

pub(super) struct Transaction {
    session: Session,
    last_used: Instant,
}

impl Transaction {
    pub async fn execute(&mut self, request: Request, role: Role) -> Result<Answer> {
        if Session::ends_transaction(&request.text) {
            return Err(Error::invalid(
                "end the transaction with the driver's commit or rollback",
            ));
        }
        let answer = self.session.execute(request, role).await;
        self.last_used = Instant::now();
        answer
    }

    pub fn fail(&mut self, error: &Error) {
        self.session.fail(error);
    }

    pub fn expire(&mut self) {
        self.session.expire();
    }
}

#[derive(Default)]
pub(super) struct Transactions(Mutex<HashMap<Bytes, Arc<tokio::sync::Mutex<Transaction>>>>);

fn ended() -> Error {
    Error::new(
        Reason::TransactionFailed,
        "that transaction_id has ended, or is one of another node; begin another, and prepare its statements again",
    )
}

impl Transactions {
    /// Returns the transaction's id.
    pub async fn begin(&self, statements: &Statements, connection: ConnectionId) -> Result<Bytes> {
        let mut session = Session::new(statements.clone());
        session
            .execute(
                Request::new("begin", Vec::new(), TableRights::default()),
                Role::Read,
            )
            .await?;
        let id =
            Bytes::from([&connection.0.to_be_bytes()[..], &rand::random::<[u8; 16]>()].concat());
        let mut all = self.0.lock();
        all.remove(&id[..PREFIX_BYTES]);
        if all.len() >= MOST_TRANSACTIONS {
            // Those of clients that have gone are the oldest.
            let idle = all
                .iter()
                .filter_map(|(id, it)| Some((it.try_lock().ok()?.last_used, id.clone())));
            let oldest = idle
                .min()
                .filter(|it| it.0.elapsed() > limits::IDLE_TRANSACTION);
            let full = || {
                Error::new(
                    Reason::Overloaded,
                    format!("the node has {MOST_TRANSACTIONS} open transactions"),
                )
            };
            all.remove(&oldest.ok_or_else(full)?.1);
        }
        let transaction = Transaction {
            session,
            last_used: Instant::now(),
        };
        all.insert(id.clone(), Arc::new(transaction.into()));
        Ok(id)
    }

    /// Takes a transaction for one call. `None` if `id` is empty. With `prepared_on`, an id that has
    /// ended stands for the only open transaction of the same connection.
    pub async fn take(
        &self,
        id: &[u8],
        prepared_on: Option<ConnectionId>,
    ) -> Result<Option<OwnedMutexGuard<Transaction>>> {
        if id.is_empty() {
            return Ok(None);
        }
        let found = {
            let all = self.0.lock();
            let successor = || {
                let prefix = prepared_on?.0.to_be_bytes();
                let mut own = all.iter().filter(|(other, _)| other.starts_with(&prefix));
                let (_, only) = own.next().filter(|_| id.starts_with(&prefix))?;
                own.next().is_none().then_some(only)
            };
            all.get(id).or_else(successor).cloned()
        };
        Ok(Some(found.ok_or_else(ended)?.lock_owned().await))
    }

    /// Refuses a call of ADBC that names no transaction while its connection has one, and fails that.
    /// The call would otherwise be committed at once, though its user has turned autocommit off.
    pub async fn check_autocommit(&self, connection: ConnectionId) -> Result<()> {
        let prefix = connection.0.to_be_bytes();
        let open = self
            .0
            .lock()
            .iter()
            .find(|it| it.0.starts_with(&prefix))
            .map(|it| it.1.clone());
        let Some(open) = open else {
            return Ok(());
        };
        let refusal = Error::invalid(
            "the driver has sent this outside the connection's transaction; adbc_ingest needs autocommit, \
             and a statement that was prepared with autocommit needs a new cursor",
        );
        open.lock().await.fail(&refusal);
        Err(refusal)
    }

    pub async fn end(&self, id: &[u8], commits: bool) -> Result<()> {
        let transaction = self.0.lock().remove(id);
        let Some(transaction) = transaction else {
            return if commits { Err(ended()) } else { Ok(()) };
        };
        let session = &mut transaction.lock().await.session;
        let text = if commits { "commit" } else { "rollback" };
        let outcome = session
            .execute(
                Request::new(text, Vec::new(), TableRights::default()),
                Role::Read,
            )
            .await;
        // A call that is still waiting for it must not run as a transaction of its own.
        session
            .execute(
                Request::new("begin", Vec::new(), TableRights::default()),
                Role::Read,
            )
            .await
            .ok();
        session.fail(&ended());
        if outcome.is_err() {
            // ADBC begins no other after this, so one stays in its place for `check_autocommit`.
            let prefix = Bytes::copy_from_slice(&id[..PREFIX_BYTES]);
            self.0.lock().insert(prefix, transaction.clone());
        }
        outcome.map(drop)
    }

    /// Rolls back the transactions whose clients are silent.
    pub fn sweep(&self) {
        self.0.lock().retain(|_, transaction| {
            let Ok(mut transaction) = transaction.try_lock() else {
                return true;
            };
            let idle = transaction.last_used.elapsed();
            if idle > limits::IDLE_TRANSACTION {
                transaction.expire();
            }
            idle < FORGOTTEN_AFTER
        });
    }
}
