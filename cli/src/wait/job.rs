//! Waiting until the rebalancing job ends, with its progress on stderr.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use withy_client::{Client, Rebalance};

use super::poll::poll;
use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{Output, printable, progress};
use crate::reports;

/// The time between lines of progress, where there is no terminal for a bar.
const LINE_PAUSE: Duration = Duration::from_secs(10);

/// Waits for the job that was `started`, prints its state at the end, and fails unless it is idle.
pub async fn wait(client: &Client, started: Rebalance, context: &Context) -> Result<(), Failure> {
    let job = if has_ended(&started) {
        started
    } else {
        watch(client, &started, context).await?
    };
    let printed = reports::job::print(&job, context.output);
    if job.state != "idle" {
        return Err(unfinished(&job));
    }
    Ok(printed?)
}

async fn watch(
    client: &Client,
    started: &Rebalance,
    context: &Context,
) -> Result<Rebalance, Failure> {
    let bar = progress::bytes("rebalancing", started.bytes_total);
    let mut shown = JobProgress::new(&bar, context.output);
    let is_over = |job: &Rebalance| {
        shown.show(job);
        has_ended(job)
    };
    poll(
        context,
        &bar,
        async || client.rebalance_status().await.map_err(Failure::from),
        is_over,
    )
    .await
}

fn has_ended(job: &Rebalance) -> bool {
    matches!(job.state.as_str(), "idle" | "failed")
}

/// The failure of a wait that ended with the job in this state: either the job failed, or
/// `--timeout` passed.
pub(super) fn unfinished(job: &Rebalance) -> Failure {
    let problem = job
        .problem
        .as_ref()
        .map(|problem| format!(": {problem}"))
        .unwrap_or_default();
    if job.state == "failed" {
        return Failure::Unfinished {
            reason: "JOB_FAILED",
            message: format!("the job failed{problem}"),
        };
    }
    let state = &job.state;
    let moves = reports::job::moves(job);
    let message = format!(
        "--timeout ended the wait, but not the work; the job is {state}, with {moves}{problem}"
    );
    Failure::Unfinished {
        reason: "WAIT_TIMED_OUT",
        message,
    }
}

/// Shows a job's progress: on the bar, or else as a line now and then.
pub(super) struct JobProgress<'a> {
    bar: &'a ProgressBar,
    /// When the last line was printed, or the wait began. `None` if no lines are wanted.
    last_line: Option<Instant>,
    was_paused: bool,
}

impl<'a> JobProgress<'a> {
    pub fn new(bar: &'a ProgressBar, output: Output) -> Self {
        let wants_lines = bar.is_hidden() && output == Output::Table;
        Self {
            bar,
            last_line: wants_lines.then(Instant::now),
            was_paused: false,
        }
    }

    pub fn show(&mut self, job: &Rebalance) {
        let is_paused = job.state == "paused";
        if is_paused && !self.was_paused {
            self.bar.suspend(|| {
                progress::notice("the job is paused; waiting for `withy rebalance resume`")
            });
        }
        self.was_paused = is_paused;

        let moves = reports::job::moves(job);
        let problem = job
            .problem
            .as_ref()
            .map(|problem| format!("; {problem}"))
            .unwrap_or_default();
        self.bar.set_length(job.bytes_total);
        self.bar
            .set_position(job.bytes_total.saturating_sub(job.bytes_left));
        self.bar
            .set_message(printable(&format!("({moves}{problem})")).into_owned());

        if job.state == "running" && self.last_line.is_some_and(|at| at.elapsed() >= LINE_PAUSE) {
            self.last_line = Some(Instant::now());
            let time = match self.bar.eta().as_secs() {
                0 => String::new(),
                seconds => format!(
                    ", about {}",
                    humantime::format_duration(Duration::from_secs(seconds))
                ),
            };
            progress::notice(format_args!(
                "{moves}, {} left{time}{problem}",
                ByteSize(job.bytes_left)
            ));
        }
    }
}
