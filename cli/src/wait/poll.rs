//! The polling loop behind the waits for health, a job and a drain.

use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::{sleep, timeout};
use withy_model::{Error, Reason};

use crate::exit::Failure;
use crate::flags::Context;

const PAUSE: Duration = Duration::from_millis(100);

/// Calls `ask` until `is_over` accepts its answer, or it fails in a way that trying again cannot
/// help. If `--timeout` comes first, it returns the last outcome.
pub(super) async fn poll<T>(
    context: &Context,
    bar: &ProgressBar,
    mut ask: impl AsyncFnMut() -> Result<T, Failure>,
    mut is_over: impl FnMut(&T) -> bool,
) -> Result<T, Failure> {
    let message = format!(
        "no node answered in time ({})",
        context.endpoints.join(", ")
    );
    let mut last: Result<T, Failure> = Err(Error::new(Reason::Unreachable, message).into());
    let polling = async {
        loop {
            last = ask().await;
            match &last {
                Ok(answer) if is_over(answer) => return,
                Ok(_) => {}
                Err(failure) if failure.is_final() => return,
                Err(_) => bar.set_message("the cluster does not answer"),
            }
            sleep(PAUSE).await;
        }
    };
    timeout(context.timeout.unwrap_or(Duration::MAX), polling)
        .await
        .ok();
    last
}
