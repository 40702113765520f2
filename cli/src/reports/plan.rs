//! A rebalance plan: each node's share before and after, the steps, and what they cost.

use std::io;

use bytesize::ByteSize;
use serde_json::json;
use withy_client::{Plan, Share, Step};

use super::steps::print_steps;
use crate::output::{self, Output, counted, percent};

/// Below this, bytes say little about balance, so shares are shown in partitions.
const NEARLY_EMPTY_BYTES: u64 = 192 << 10;
const BAR_CELLS: usize = 16;
const STEP_FIELDS: [&str; 6] = ["kind", "group", "partitions", "from", "to", "bytes"];

pub fn print(plan: &Plan, output: Output) -> io::Result<()> {
    let moves: Vec<&Step> = plan
        .steps
        .iter()
        .filter(|step| step.kind == "move")
        .collect();
    match output {
        Output::Json => {
            let mut fields = json!(plan);
            fields["moves"] = json!(moves);
            output::line(fields)
        }
        Output::Csv => output.list(&STEP_FIELDS, plan.steps.iter().map(|step| json!(step))),
        Output::Table => {
            let by_bytes = plan.total_bytes >= NEARLY_EMPTY_BYTES;
            print_shares(&plan.shares, by_bytes)?;
            output::line("")?;
            explain(plan, moves.len(), by_bytes)
        }
    }
}

/// Prints a bar chart of what each node holds, before the plan and after it.
fn print_shares(shares: &[Share], by_bytes: bool) -> io::Result<()> {
    let amounts = |share: &Share| -> [u64; 2] {
        if by_bytes {
            [share.bytes_before, share.bytes_after]
        } else {
            [
                share.partitions_before.into(),
                share.partitions_after.into(),
            ]
        }
    };
    let most = shares.iter().flat_map(amounts).max().unwrap_or_default();
    let total_before: u64 = shares.iter().map(|share| amounts(share)[0]).sum();
    let total_after: u64 = shares.iter().map(|share| amounts(share)[1]).sum();
    let cell = |amount: u64, total: u64| {
        let size = if by_bytes {
            ByteSize(amount).to_string()
        } else {
            counted(amount, "partition")
        };
        let part = percent(fraction(amount, total));
        format!("{} {part:>6}  {size}", bar(amount, most))
    };
    let rows = shares.iter().map(|share| {
        let [before, after] = amounts(share);
        json!({
            "node": share.node,
            "before": cell(before, total_before),
            "after": cell(after, total_after),
            "fair": ByteSize(share.fair_bytes).to_string(),
        })
    });
    let names: &[&str] = if by_bytes {
        &["node", "before", "after", "fair"]
    } else {
        &["node", "before", "after"]
    };
    Output::Table.list(names, rows)
}

/// Prints the plan's steps, their cost, and the command that runs it.
fn explain(plan: &Plan, moves: usize, by_bytes: bool) -> io::Result<()> {
    let notes: String = plan
        .notes
        .iter()
        .map(|note| format!("note: {note}\n"))
        .collect();
    if plan.steps.is_empty() {
        let how = if notes.is_empty() {
            "balanced"
        } else {
            "as balanced as a plan can make it"
        };
        return output::paragraph(format_args!(
            "The cluster is {how}: there is nothing to do.\n{notes}"
        ));
    }
    let id = &plan.id;
    let steps = counted(plan.steps.len() as u64, "step");
    output::paragraph(format_args!(
        "Plan {id} has {steps}, with {}:",
        counted(moves as u64, "move")
    ))?;
    print_steps(&plan.steps.iter().collect::<Vec<_>>())?;
    let copied = ByteSize(plan.moved_bytes);
    let least = ByteSize(plan.minimum_bytes);
    let moved = percent(plan.moved_fraction);
    let minimum = percent(plan.minimum_fraction);
    let cost = if by_bytes {
        format!(
            "It moves {copied}, {moved} of the data. The minimum for exact shares is {least}, \
             {minimum}."
        )
    } else {
        format!(
            "It moves {moved} of the replicas ({copied}). The minimum for exact shares is \
             {minimum}."
        )
    };
    output::paragraph(format_args!(
        "\n{cost}\n{notes}Nothing has moved. To run it: withy rebalance apply {id} --wait"
    ))
}

fn fraction(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// A full bar stands for `most`. Any amount above zero fills at least one cell.
fn bar(amount: u64, most: u64) -> String {
    let cells = (fraction(amount, most) * BAR_CELLS as f64).round() as usize;
    let filled = cells.clamp(usize::from(amount > 0), BAR_CELLS);
    format!("{}{}", "█".repeat(filled), "░".repeat(BAR_CELLS - filled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_in_proportion_and_of_one_width() {
        for (amount, most, filled) in [
            (0, 0, 0),
            (0, 9, 0),
            (1, 1_000, 1),
            (3, 4, 12),
            (u64::MAX, u64::MAX, 16),
        ] {
            let drawn = bar(amount, most);
            assert_eq!(
                (drawn.matches('█').count(), drawn.chars().count()),
                (filled, BAR_CELLS),
                "{amount} of {most}"
            );
        }
    }
}
