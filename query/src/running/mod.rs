//! The statements and transactions that a node has taken: listing them, ending them, and noting the slow ones.
//!
//! Each has a [`Ticket`], and is listed for as long as that lives. A session keeps one from BEGIN to its end, and a
//! result keeps one until it is read.

mod cluster;
mod slow;
mod ticket;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use withy_node::handle::Requester;
use withy_proto::peer::{StatementsReport, StatementsRequest};

pub(crate) use self::cluster::{cancel, list, report};
use self::slow::SlowLog;
pub(crate) use self::ticket::{Statement, Ticket};

/// The most that one node lists.
const MOST_LISTED: usize = 1_000;

pub(crate) struct Running {
    tickets: Mutex<HashMap<u64, Weak<Ticket>>>,
    slow: SlowLog,
}

impl Running {
    /// A statement that takes `slow` or longer is logged.
    pub fn new(slow: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            tickets: Mutex::default(),
            slow: SlowLog::new(slow),
        })
    }

    /// `on_cancel` rolls back a transaction in which no statement is running.
    pub fn open(self: &Arc<Self>, on_cancel: Option<Box<dyn Fn() + Send + Sync>>) -> Arc<Ticket> {
        let ticket = Arc::new(Ticket::new(self.clone(), on_cancel));
        self.tickets
            .lock()
            .insert(ticket.id, Arc::downgrade(&ticket));
        ticket
    }

    /// The statements that `request` is about, after it has cancelled one if it asks for that.
    fn answer(&self, request: &StatementsRequest) -> StatementsReport {
        let is_visible = |requester: &Requester| {
            request
                .token
                .as_ref()
                .is_none_or(|it| *it == requester.owner())
        };
        let is_meant = |ticket: &Ticket| {
            request
                .cancel
                .as_ref()
                .is_none_or(|id| ticket.name().eq_ignore_ascii_case(id.trim()))
        };
        // Dropping a ticket takes the lock.
        let mut tickets = Vec::from_iter(self.tickets.lock().values().filter_map(Weak::upgrade));
        tickets.retain(|it| is_meant(it) && it.requester().is_some_and(|it| is_visible(&it)));
        tickets.sort_by_key(|it| it.began);
        tickets.truncate(MOST_LISTED);
        let running = tickets.iter().filter_map(|it| it.describe()).collect();
        if request.cancel.is_some() {
            tickets.iter().for_each(|it| it.cancel());
        }
        StatementsReport {
            running,
            slowest: self.slow.slowest(request.token.as_deref()),
            ..StatementsReport::default()
        }
    }
}
