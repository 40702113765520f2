//! A plan in words.

use std::time::Instant;

use datafusion::physical_plan::displayable;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{DistributedExec, NetworkBoundaryExt, NetworkShuffleExec};
use futures::TryStreamExt;
use withy_model::Result;
use withy_proto::v1::{ExplainResponse, QueryStats};

use crate::coordinator::{self, Event};
use crate::query::Query;
use crate::steps::Plan;

pub(crate) async fn explain(query: &Query) -> Result<ExplainResponse> {
    let (placement, mut lines) = (query.place(&query.scope.chart).await?, Vec::new());
    draw(&placement.plan, 0, &mut lines);
    Ok(ExplainResponse { joins: placement.joins, plan: lines.join("\n") })
}

fn draw(plan: &Plan, depth: usize, lines: &mut Vec<String>) {
    let line = match plan.as_network_boundary() {
        Some(boundary) => {
            let name = if plan.is::<NetworkShuffleExec>() { "Exchange" } else { "Gather" };
            let tasks = boundary.input_stage().task_count();
            Some(if tasks == 1 {
                format!("{name}: from the coordinator")
            } else {
                format!("{name}: from {tasks} nodes")
            })
        }
        // These are how a move is done, and its line says that already.
        None if plan.is::<DistributedExec>() || plan.is::<RepartitionExec>() => None,
        None if matches!(plan.children()[..], [input] if input.is::<NetworkShuffleExec>()) => None,
        None => Some(displayable(plan.as_ref()).one_line().to_string().trim_end().to_owned()),
    };
    let below = depth + usize::from(line.is_some());
    lines.extend(line.map(|line| format!("{}{line}", "  ".repeat(depth))));
    plan.children().into_iter().for_each(|input| draw(input, below, lines));
}

/// The lines of EXPLAIN. With ANALYZE the query is run, and its rows are dropped.
pub(crate) async fn lines(query: Query, analyzes: bool) -> Result<(Vec<String>, Option<QueryStats>)> {
    let ExplainResponse { joins, plan } = explain(&query).await?;
    let joins =
        (1..).zip(joins).map(|(number, it)| format!("Join {number}: {}. {} {}", it.strategy, it.reason, it.moves));
    let (mut lines, mut stats): (Vec<_>, _) = (joins.chain(plan.lines().map(str::to_owned)).collect(), None);
    if analyzes {
        let (started, mut rows, mut events) = (Instant::now(), 0, Box::pin(coordinator::run(query)));
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Rows(batch) => rows += batch.num_rows(),
                Event::Stats(it) => {
                    lines.push(format!(
                        "Returned {rows} rows in {:.1?} on {} nodes: read {} ({} cached), shuffled {}, sent {} in all, spilled {} bytes.",
                        started.elapsed(),
                        it.nodes_contacted,
                        it.rows_read,
                        it.rows_cached,
                        it.rows_shuffled,
                        it.rows_transferred,
                        it.bytes_spilled
                    ));
                    stats = Some(it);
                }
            }
        }
    }
    Ok((lines, stats))
}
