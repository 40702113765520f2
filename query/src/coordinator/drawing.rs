//! A placed plan as an indented tree of operators, with what each did if the plan has run.

use std::collections::HashMap;
use std::time::Duration;

use datafusion::physical_plan::displayable;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{DistributedExec, NetworkBoundaryExt, NetworkShuffleExec};
use withy_proto::peer::TaskReport;

use crate::exec::Plan;
use crate::exec::tasks::signature;

/// The lines of a plan, from `depth` on. Those of the operators in `reports` end with their rows and their time.
pub(super) fn draw(plan: &Plan, depth: usize, reports: &[TaskReport]) -> Vec<String> {
    let mut operators = Vec::new();
    collect(plan, depth, &mut operators);
    let mut twins = HashMap::<u64, u64>::new();
    let signed = Vec::from_iter(
        operators
            .into_iter()
            .map(|(line, plan)| (line, (!reports.is_empty()).then(|| signature(plan)))),
    );
    signed
        .iter()
        .filter_map(|it| it.1)
        .for_each(|it| *twins.entry(it).or_default() += 1);
    let finish = |(line, signature): (String, Option<u64>)| {
        let measured = reports
            .iter()
            .filter_map(|report| report.operators.get(&signature?));
        let Some((signature, micros)) = signature.zip(measured.clone().map(|it| it.micros).max())
        else {
            return line;
        };
        let rows = measured.map(|it| it.rows).sum::<u64>() / twins[&signature];
        format!(
            "{line} (rows={rows} time={:.1?})",
            Duration::from_micros(micros)
        )
    };
    signed.into_iter().map(finish).collect()
}

fn collect<'a>(plan: &'a Plan, mut depth: usize, operators: &mut Vec<(String, &'a Plan)>) {
    if let Some(line) = describe(plan) {
        operators.push((format!("{}{line}", "  ".repeat(depth)), plan));
        depth += 1;
    }
    for input in plan.children() {
        collect(input, depth, operators);
    }
}

/// An operator's line. `None` for those that only help to move rows, since the line of the Exchange
/// or Gather stands for them.
fn describe(plan: &Plan) -> Option<String> {
    if let Some(boundary) = plan.as_network_boundary() {
        let name = if plan.is::<NetworkShuffleExec>() {
            "Exchange"
        } else {
            "Gather"
        };
        return Some(match boundary.input_stage().task_count() {
            1 => format!("{name}: from the coordinator"),
            tasks => format!("{name}: from {tasks} nodes"),
        });
    }
    let follows_shuffle =
        matches!(plan.children()[..], [input] if input.is::<NetworkShuffleExec>());
    if plan.is::<DistributedExec>() || plan.is::<RepartitionExec>() || follows_shuffle {
        return None;
    }
    let line = displayable(plan.as_ref()).one_line().to_string();
    Some(line.trim_end().to_owned())
}
