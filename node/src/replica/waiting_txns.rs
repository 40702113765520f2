//! The transactions that wait for a latch at a leader, and offer to be carried meanwhile.
//!
//! Whoever holds a latch may take those that wait for it into its own attempt (flat combining). So
//! the more clients contend for some rows, the more transactions each two-phase commit carries.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use withy_proto::store::{Answer, Operation, Request};
use withy_store::GroupError;

/// The most transactions that follow the first of an attempt.
const MOST_FOLLOWERS: usize = 63;

/// A transaction at its home.
pub(crate) struct Txn {
    /// Without its operations.
    pub request: Request,
    /// The operations on keys of the home.
    pub own: Vec<Operation>,
    pub others: Vec<Operation>,
    /// The latches of `own`.
    pub latches: Vec<usize>,
    pub deadline: Instant,
}

/// What a carried transaction is told. `None` if it had no effect, and has to go on waiting.
pub(crate) type Carried = Option<Result<Vec<Answer>, GroupError>>;

pub(crate) struct Follower {
    pub txn: Arc<Txn>,
    pub reply: oneshot::Sender<Carried>,
}

/// By the time of each request's start, and a random number.
type Ticket = (u64, u64);

#[derive(Default)]
pub(crate) struct WaitingTxns(Mutex<BTreeMap<Ticket, Follower>>);

pub(crate) struct Offer {
    ticket: Ticket,
    pub outcome: oneshot::Receiver<Carried>,
}

impl WaitingTxns {
    pub fn offer(&self, txn: Arc<Txn>) -> Offer {
        let ticket = (txn.request.start_micros, rand::random());
        let (reply, outcome) = oneshot::channel();
        self.0.lock().insert(ticket, Follower { txn, reply });
        Offer { ticket, outcome }
    }

    /// Returns false if the offer was taken, so that its outcome must be awaited.
    pub fn withdraw(&self, offer: &Offer) -> bool {
        self.0.lock().remove(&offer.ticket).is_some()
    }

    /// Takes the oldest of those that wait for a latch of `first`. None of them can then be logged
    /// after its own deadline, when its request id might be forgotten.
    pub fn take_behind(&self, first: &Txn) -> Vec<Follower> {
        let is_behind = |txn: &Txn| {
            txn.deadline >= first.deadline
                && txn.latches.iter().any(|it| first.latches.contains(it))
        };
        let mut waiting = self.0.lock();
        let behind = waiting.extract_if(.., |_, follower| is_behind(&follower.txn));
        behind.take(MOST_FOLLOWERS).map(|(_, it)| it).collect()
    }
}
