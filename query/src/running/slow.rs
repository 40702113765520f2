//! The log of slow statements, and the slowest of the last hour.

use std::cmp::Reverse;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use withy_proto::v1::QueryInfo;

pub(super) const KEPT: usize = 20;
const KEPT_TIME: Duration = Duration::from_secs(3_600);

pub(super) struct SlowLog {
    least: Option<Duration>,
    /// Each with when it ended, and its owner.
    slowest: Mutex<Vec<(Instant, QueryInfo, String)>>,
}

impl SlowLog {
    pub fn new(least: Option<Duration>) -> Self {
        Self {
            least,
            slowest: Mutex::default(),
        }
    }

    pub fn is_slow(&self, time: Duration) -> bool {
        self.least.is_some_and(|least| time >= least)
    }

    pub fn add(&self, owner: String, query: QueryInfo) {
        let QueryInfo {
            id,
            text,
            client,
            token,
            state,
            age_ms,
            ..
        } = &query;
        tracing::warn!(
            id,
            ms = age_ms,
            state,
            client,
            token,
            text,
            "a statement was slow"
        );
        let mut slowest = self.slowest.lock();
        slowest.retain(|it| it.0.elapsed() < KEPT_TIME);
        slowest.push((Instant::now(), query, owner));
        slowest.sort_by_key(|it| Reverse(it.1.age_ms));
        slowest.truncate(KEPT);
    }

    /// Those of one owner, or with `None` of all.
    pub fn slowest(&self, owner: Option<&str>) -> Vec<QueryInfo> {
        let slowest = self.slowest.lock();
        let recent = slowest.iter().filter(|it| it.0.elapsed() < KEPT_TIME);
        recent
            .filter(|it| owner.is_none_or(|owner| it.2 == owner))
            .map(|it| it.1.clone())
            .collect()
    }
}
