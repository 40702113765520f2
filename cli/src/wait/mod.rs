//! What `--wait` does: it asks again and again until the cluster gets somewhere.
//!
//! A wait outlasts failing nodes and lost majorities, and has no limit unless `--timeout` is given. Ending one changes
//! nothing in the cluster.

pub mod build;
pub mod drain;
pub mod health;
pub mod job;

use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::{sleep, timeout};
use withy_model::{Error, Reason};

use crate::context::Context;
use crate::failure::Failure;

const PAUSE: Duration = Duration::from_millis(100);

/// Returns the first answer that `is_over` takes, or else the last outcome before `--timeout`.
async fn poll<T>(
    context: &Context,
    bar: &ProgressBar,
    mut ask: impl AsyncFnMut() -> Result<T, Failure>,
    mut is_over: impl FnMut(&T) -> bool,
) -> Result<T, Failure> {
    let silence = format!("no node answered in time ({})", context.endpoints.join(", "));
    let mut last: Result<T, Failure> = Err(Error::new(Reason::Unreachable, silence).into());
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
    timeout(context.timeout.unwrap_or(Duration::MAX), polling).await.ok();
    last
}
