//! What ends a statement early: a cancel request, `statement_timeout`, or a client that has gone.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::service::Seat;
use crate::failure::{COMPLETION_UNKNOWN, Failure, Outcome, QUERY_CANCELED};
use crate::wire::Wire;

/// What is left of some work if it is cut off.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Nothing,
    /// It may have been committed, or may yet be.
    Unknown,
}

pub(super) struct Interrupts {
    seat: Seat,
    deadline: Option<Instant>,
}

impl Interrupts {
    pub fn new(seat: Seat) -> Self {
        Self {
            seat,
            deadline: None,
        }
    }

    /// Forgets the requests so far, which were for earlier statements.
    pub fn begin(&mut self, timeout: Option<Duration>) {
        self.seat.cancels.mark_unchanged();
        self.deadline = timeout.map(|time| Instant::now() + time);
    }

    /// The time that is left, for work that keeps to it by itself.
    pub fn hand_over_timeout(&mut self) -> Option<Duration> {
        let left = self
            .deadline
            .take()?
            .saturating_duration_since(Instant::now());
        Some(Duration::from_millis(left.as_millis() as u64 + 1))
    }

    /// Ends once the statement is to stop.
    pub async fn due(&mut self) -> Failure {
        let deadline = self.deadline;
        let timed_out = async {
            if let Some(deadline) = deadline {
                sleep_until(deadline).await
            } else {
                pending().await
            }
        };
        let cause = tokio::select! {
            _ = self.seat.cancels.changed() => "user request",
            () = timed_out => "statement timeout",
        };
        Failure::new(
            QUERY_CANCELED,
            format!("canceling statement due to {cause}"),
        )
    }

    /// For work that never has to wait, such as sending rows that are at hand.
    pub async fn check(&mut self) -> Outcome<()> {
        let is_late = self.deadline.is_some_and(|it| it <= Instant::now());
        if is_late || self.seat.cancels.has_changed().unwrap_or(false) {
            Err(self.due().await)
        } else {
            Ok(())
        }
    }

    pub async fn guard<T, E: Into<Failure>>(
        &mut self,
        wire: &mut Wire,
        effect: Effect,
        work: impl Future<Output = Result<T, E>>,
    ) -> Outcome<T> {
        tokio::select! {
            biased;
            outcome = work => outcome.map_err(Into::into),
            failure = self.due() => Err(match effect {
                Effect::Nothing => failure,
                Effect::Unknown => Failure::new(COMPLETION_UNKNOWN, format!("{}; it may take effect all the same", failure.message)),
            }),
            gone = wire.closed(), if effect == Effect::Nothing => Err(gone),
        }
    }
}
