//! The cluster's longer answers, in each form of output. Only the table form rounds numbers or shortens lists.

pub mod hot;
pub mod indexes;
pub mod job;
pub mod nodes;
pub mod plan;
pub mod recovery;

use std::io;

use withy_client::Step;

use crate::output;

const MOST_STEPS: usize = 10;

/// Prints the first few of `steps`, and how many are left out.
fn print_steps(steps: &[&Step]) -> io::Result<()> {
    for step in steps.iter().take(MOST_STEPS) {
        output::paragraph(format_args!("  {}", step.summary))?;
    }
    match steps.len().saturating_sub(MOST_STEPS) {
        0 => Ok(()),
        more => output::line(format_args!("  and {more} more; --output json lists them all")),
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}
