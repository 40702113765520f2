//! The results of statements that have run by the time that their tickets are given out: those that
//! write or lock, and all of a transaction. The node keeps each until it is fetched.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::time::Instant;
use withy_model::{Error, Result, limits};

use crate::sql::Answer;

/// Past either limit the oldest go, since a client need not fetch a result.
const MOST_RESULTS: usize = 1_024;
const MOST_BYTES: usize = 2 * limits::TRANSACTION_BYTES;

#[derive(Default)]
pub(super) struct Results(Mutex<VecDeque<Kept>>);

struct Kept {
    number: u64,
    answer: Answer,
    since: Instant,
}

impl Results {
    /// Returns the number for the ticket.
    pub fn keep(&self, answer: Answer) -> u64 {
        let number = rand::random_range(1..=u64::MAX);
        let mut results = self.0.lock();
        results.push_front(Kept {
            number,
            answer,
            since: Instant::now(),
        });
        results.truncate(MOST_RESULTS);
        let mut bytes = 0;
        results.retain(|it| {
            bytes += it.answer.held_bytes.unwrap_or(0);
            bytes <= MOST_BYTES
        });
        number
    }

    pub fn take(&self, number: u64) -> Result<Answer> {
        let mut results = self.0.lock();
        let place = results.iter().position(|it| it.number == number);
        let gone = || {
            Error::invalid(
                "the statement has run, and its rows can be fetched only once, soon, and from the same node",
            )
        };
        Ok(place
            .and_then(|place| results.remove(place))
            .ok_or_else(gone)?
            .answer)
    }

    /// Drops the results that nobody fetches, and so their snapshots.
    pub fn sweep(&self) {
        self.0
            .lock()
            .retain(|it| it.since.elapsed() < limits::IDLE_TRANSACTION);
    }
}
