//! The wall clock, which the nodes share with the test, and waiting for it.

use std::time::{Duration, UNIX_EPOCH};

use tokio::time::timeout;

use crate::harness::{PATIENCE, ensure, eventually};

pub const HOUR: Duration = Duration::from_secs(3_600);

/// A node knows the others' clocks to a quarter of a second, and errs towards keeping a row.
const CLOCK_DOUBT: Duration = Duration::from_millis(300);

pub fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}

/// Microseconds since 1970.
pub fn now_micros() -> i64 {
    micros(UNIX_EPOCH.elapsed().unwrap())
}

/// Whether every node can tell that this time has passed.
pub fn has_passed(time_micros: i64) -> bool {
    now_micros() > time_micros + micros(CLOCK_DOUBT)
}

pub async fn until_passed(time_micros: i64) {
    eventually("the time has passed", async || {
        ensure(has_passed(time_micros), now_micros())
    })
    .await;
}

/// Checks the expiry of a row that was written with `ttl`, between `sent_micros` and now.
#[track_caller]
pub fn assert_lasts(expiry: Option<i64>, sent_micros: i64, ttl: Duration) {
    let stamped = expiry.expect("the row expires") - micros(ttl);
    let possible = sent_micros..=now_micros() + micros(CLOCK_DOUBT);
    assert!(possible.contains(&stamped), "{stamped}, not {possible:?}");
}

/// Bounds a wait that has no time limit of its own.
pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    let outcome = timeout(PATIENCE, Box::pin(work)).await;
    outcome.expect("the wait ends")
}
