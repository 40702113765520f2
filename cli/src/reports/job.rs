//! How far the rebalancing job is.

use std::io;

use bytesize::ByteSize;
use serde_json::json;
use withy_client::Rebalance;

use super::steps::print_steps;
use crate::output::{self, Output, counted};

const FIELDS: [&str; 8] = [
    "state",
    "moves_done",
    "moves_total",
    "bytes_left",
    "bytes_total",
    "rate_bytes",
    "auto",
    "problem",
];

pub fn print(job: &Rebalance, output: Output) -> io::Result<()> {
    if output != Output::Table {
        return output.list(&FIELDS, [json!(job)]);
    }
    output::paragraph(headline(job))?;
    let running: Vec<_> = job
        .steps
        .iter()
        .filter(|step| step.state == "running")
        .collect();
    print_steps(&running)?;
    if let Some(problem) = &job.problem {
        output::paragraph(format_args!("problem: {problem}"))?;
    }
    if job.auto {
        output::line("automatic rebalancing is on")?;
    }
    Ok(())
}

/// The job's progress, as in `3 of 12 moves done`.
pub fn moves(job: &Rebalance) -> String {
    format!(
        "{} of {} done",
        job.moves_done,
        counted(job.moves_total.into(), "move")
    )
}

fn headline(job: &Rebalance) -> String {
    let done = moves(job);
    let left = ByteSize(job.bytes_left);
    let total = ByteSize(job.bytes_total);
    match job.state.as_str() {
        "idle" if job.moves_total == 0 => "idle: no job is running".to_owned(),
        "idle" => format!("idle: the last job ended with {done}"),
        "failed" => format!("failed: {done}, {left} of {total} left"),
        state if job.rate_bytes == 0 => {
            format!("{state}: {done}, {left} of {total} left, with no limit on the rate")
        }
        state => format!(
            "{state}: {done}, {left} of {total} left, at up to {} a second",
            ByteSize(job.rate_bytes)
        ),
    }
}
