//! The steps of a rebalance, as a plan and a running job both list them.

use std::io;

use withy_client::Step;

use crate::output;

const MAX_STEPS: usize = 10;

/// Prints the first few of `steps`, and how many are left out.
pub(super) fn print_steps(steps: &[&Step]) -> io::Result<()> {
    for step in steps.iter().take(MAX_STEPS) {
        output::paragraph(format_args!("  {}", step.summary))?;
    }
    match steps.len().saturating_sub(MAX_STEPS) {
        0 => Ok(()),
        more => output::line(format_args!(
            "  and {more} more; --output json lists them all"
        )),
    }
}
