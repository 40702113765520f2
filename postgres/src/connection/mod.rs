//! One client, from its first message to its last.
//!
//! `startup` lets it in. `messages` then takes what it sends, `prepared` keeps its statements and portals,
//! `execute` runs each statement, and `transaction` puts transactions around them.

mod copy;
mod execute;
mod interrupts;
mod messages;
mod prepared;
mod service;
mod startup;
mod transaction;

use std::collections::HashMap;
use std::sync::Arc;

use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use withy_model::limits;
use withy_node::handle::Pass;
use withy_query::sessions::{self, SessionState};

use self::interrupts::Interrupts;
use self::prepared::Prepared;
use self::service::Service;
pub(crate) use self::service::door;
use self::transaction::Transaction;
use crate::catalog::Caller;
use crate::failure::{Failure, Outcome};
use crate::wire::{Message, Wire};

/// A larger message must be admitted to the node's memory before it is read.
const FREE_MESSAGE_BYTES: usize = 64 << 10;

struct Connection {
    service: Arc<Service>,
    pass: Arc<dyn Pass>,
    wire: Wire,
    sql: sessions::Connection,
    caller: Caller,
    interrupts: Interrupts,
    transaction: Transaction,
    prepared: Prepared,
    /// A message that was read ahead.
    peeked: Option<Message>,
    /// The memory of the large messages that are at hand.
    memory: Option<OwnedSemaphorePermit>,
    /// The settings as the client was last told them.
    reported: HashMap<&'static str, String>,
}

impl Connection {
    /// Waits for the client, and rolls its transaction back if that takes too long.
    async fn next(&mut self) -> Outcome<Message> {
        if let Some(message) = self.peeked.take() {
            return Ok(message);
        }
        self.memory = None;
        loop {
            let reading = async {
                let bytes = self.wire.next_bytes().await?;
                if bytes > FREE_MESSAGE_BYTES && self.memory.is_none() {
                    let reserved = self.pass.reserve(bytes).await;
                    self.memory = Some(reserved.map_err(|it| Failure::from(it).fatal())?);
                }
                self.wire.next(limits::REQUEST_BYTES).await
            };
            match timeout(limits::IDLE_TRANSACTION, reading).await {
                Ok(outcome) => return outcome,
                Err(_) if self.memory.is_some() => {
                    return Err(
                        Failure::violation("a large message has taken too long to arrive").fatal(),
                    );
                }
                Err(_) => self.expire(),
            }
        }
    }

    async fn peek(&mut self) -> Outcome<&Message> {
        let message = self.next().await?;
        Ok(self.peeked.insert(message))
    }

    fn expire(&mut self) {
        self.sql.expire();
        self.prepared.close_portals();
    }

    /// As [`next`](Self::next), it does not let a client that reads nothing keep its transaction.
    async fn flush(&mut self) -> Outcome<()> {
        loop {
            match timeout(limits::IDLE_TRANSACTION, self.wire.flush()).await {
                Ok(outcome) => return outcome,
                Err(_) => self.expire(),
            }
        }
    }

    async fn flush_if_full(&mut self) -> Outcome<()> {
        if self.wire.is_full() {
            self.flush().await
        } else {
            Ok(())
        }
    }

    fn notify(
        &mut self,
        severity: &str,
        sqlstate: &'static str,
        message: impl Into<String>,
    ) -> Outcome<()> {
        if !self.caller.settings.wants(severity) {
            return Ok(());
        }
        self.wire
            .send_notice(severity, Failure::new(sqlstate, message))
    }

    fn notice(&mut self, message: impl Into<String>) -> Outcome<()> {
        self.notify("NOTICE", "00000", message)
    }

    /// Tells the client of the settings that have changed, and that it may go on.
    async fn ready(&mut self) -> Outcome<()> {
        let status = match self.sql.state() {
            SessionState::Idle => TransactionStatus::Idle,
            SessionState::InTransaction => TransactionStatus::Transaction,
            SessionState::Failed => TransactionStatus::Error,
        };
        if status == TransactionStatus::Idle {
            self.prepared.close_portals();
            self.caller.settings.end_transaction();
        }
        for (name, value) in self.caller.settings.reported() {
            if self.reported.get(name).is_none_or(|told| told != value) {
                self.reported.insert(name, value.to_owned());
                self.wire
                    .send(ParameterStatus::new(name.to_owned(), value.to_owned()))?;
            }
        }
        self.wire.send(ReadyForQuery::new(status))?;
        self.flush().await
    }
}
