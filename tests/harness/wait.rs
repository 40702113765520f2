//! Polling for a condition, and the time-outs that tests share.

use std::error::Error;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use tokio::time::sleep;

/// The time-out of a wait. It is long enough that only a bug, and never a busy machine, reaches it.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// The time-out of a command or a query, which may work through much data in a build without
/// optimisation.
pub const WORK_PATIENCE: Duration = Duration::from_secs(360);

const PAUSE: Duration = Duration::from_millis(25);

/// What a probe found, or why it must be tried again.
pub type Probe<T> = Result<T, Box<dyn Error>>;

/// Repeats `probe` until it succeeds. Panics with its last error if it never does.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Probe<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe().await {
            Ok(found) => return found,
            Err(last) => assert!(
                Instant::now() < deadline,
                "gave up waiting until {what}: {last}"
            ),
        }
        sleep(PAUSE).await;
    }
}

/// Fails a probe, with what was `seen`, unless the condition `holds`.
pub fn ensure(holds: bool, seen: impl Debug) -> Probe<()> {
    if holds {
        Ok(())
    } else {
        Err(format!("saw {seen:?}").into())
    }
}
