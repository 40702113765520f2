//! The time that a request has, and what is known of its attempts so far.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};
use tonic::Status;
use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::peer::{Detour, detour};
use withy_proto::{stale_route, status_of};

/// No attempt begins with less time than this, since it would turn a sure failure into an unknown outcome.
const LAST_CHANCE: Duration = Duration::from_millis(50);

pub(crate) struct Attempts {
    pub deadline: Instant,
    /// Whether the client would rather be sent to the leader than have its request forwarded.
    pub direct: bool,
    pub maybe_applied: bool,
    /// Whether a group had another definition of the table than this node.
    pub doubts_catalog: bool,
    pub(super) redirect: Option<(GroupId, NodeId)>,
    pauses: Option<ExponentialBackoff>,
}

impl Default for Attempts {
    fn default() -> Self {
        Self::new(Duration::from_secs(10))
    }
}

impl Attempts {
    pub fn new(time: Duration) -> Self {
        let deadline = Instant::now() + time;
        Self { deadline, direct: false, maybe_applied: false, doubts_catalog: false, redirect: None, pauses: None }
    }

    /// Notes how an attempt to write ended.
    pub fn note_write(&mut self, detour: &Detour) {
        self.maybe_applied |= detour.kind() == detour::Kind::Unknown;
    }

    /// Waits before the next attempt. Fails if another cannot help, or there is no time for it.
    pub async fn retry(&mut self, group: GroupId, detour: Detour) -> Result<()> {
        self.doubts_catalog |= detour.kind() == detour::Kind::OtherDefinition;
        if let Some(failure) = detour.failure.clone() {
            return Err(self.refusal(failure.into()));
        }
        let (least, most) = (Duration::from_millis(1), Duration::from_millis(40));
        let backoff = || {
            ExponentialBuilder::new()
                .with_min_delay(least)
                .with_max_delay(most)
                .with_jitter()
                .without_max_times()
                .build()
        };
        let pause = self.pauses.get_or_insert_with(backoff).next().unwrap_or(most);
        if Instant::now() + pause + LAST_CHANCE > self.deadline {
            return Err(match detour.kind() {
                detour::Kind::Locked => self.refusal(Error::new(
                    Reason::Contended,
                    "other transactions kept the keys locked until the time was up",
                )),
                detour::Kind::Blocked => self.refusal(Error::new(
                    Reason::NoMajority,
                    "a group that the request needs did not answer in time; `withy status` shows which nodes are down",
                )),
                _ => self.give_up(group),
            });
        }
        sleep(pause).await;
        Ok(())
    }

    /// An error that says "not applied", unless an earlier attempt may have been.
    pub fn refusal(&self, error: Error) -> Error {
        match self.maybe_applied && error.reason != Reason::OutcomeUnknown {
            true => Error::new(Reason::OutcomeUnknown, format!("the write may or may not be applied: {error}")),
            false => error,
        }
    }

    pub fn give_up(&self, group: GroupId) -> Error {
        let message =
            format!("no majority of group {group} answered in time; `withy status` shows which nodes are down");
        self.refusal(Error::new(Reason::NoMajority, message))
    }

    pub fn status(&self, error: Error) -> Status {
        match self.redirect {
            Some((group, leader)) if error.reason == Reason::StaleRoute => stale_route(group, Some(leader)),
            _ => status_of(error),
        }
    }
}
