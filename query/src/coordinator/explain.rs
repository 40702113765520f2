//! EXPLAIN and EXPLAIN ANALYZE: a placed plan as text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use withy_model::Result;

use super::drawing::draw;
use super::run::{Event, run};
use super::stats::Stats;
use crate::exec::tasks::Executor;
use crate::plan::{JoinExplanation, Query};

pub(crate) struct Explanation {
    /// Innermost first.
    pub joins: Vec<JoinExplanation>,
    /// The operators, as an indented tree.
    pub plan: String,
}

/// Places a query, and runs none of it.
pub(crate) async fn explain(query: &Query) -> Result<Explanation> {
    let mut joins = Vec::new();
    let mut lines = Vec::new();
    for shared in &query.shared {
        let placement = query.place(&shared.plan, &query.scope.snapshot).await?;
        lines.push(format!("Once: the common table {}", shared.rows.name));
        lines.extend(draw(&placement.plan, 1, &[]));
        joins.extend(placement.joins);
    }
    let placement = query.place(&query.plan, &query.scope.snapshot).await?;
    lines.extend(draw(&placement.plan, 0, &[]));
    joins.extend(placement.joins);
    Ok(Explanation {
        joins,
        plan: lines.join("\n"),
    })
}

/// The rows of an EXPLAIN statement. With ANALYZE the query runs, its rows are dropped, and its
/// statistics are returned too.
pub(crate) async fn explain_lines(
    executor: &Arc<Executor>,
    mut query: Query,
    analyzes: bool,
) -> Result<(Vec<String>, Option<Stats>)> {
    let Explanation { joins, plan } = explain(&query).await?;
    let mut lines = Vec::new();
    for (number, join) in (1..).zip(joins) {
        let strategy = join.strategy.name();
        lines.push(format!(
            "Join {number}: {strategy}. {} {}",
            join.reason, join.moves
        ));
    }
    let mut stats = None;
    if !analyzes {
        lines.extend(plan.lines().map(str::to_owned));
    } else {
        query.analyzes = true;
        let started = Instant::now();
        let mut rows = 0;
        let mut events = Box::pin(run(executor.clone(), query));
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Rows(batch) => rows += batch.num_rows(),
                Event::Stats(totals) => {
                    lines.extend_from_slice(&totals.operators);
                    lines.push(summary(rows, started.elapsed(), &totals));
                    stats = Some(totals);
                }
            }
        }
    }
    Ok((lines, stats))
}

fn summary(rows: usize, elapsed: Duration, stats: &Stats) -> String {
    format!(
        "Returned {rows} rows in {:.1?} on {} nodes: read {} ({} cached), shuffled {}, sent {} in \
         all, spilled {} bytes.",
        elapsed,
        stats.nodes_contacted,
        stats.rows_read,
        stats.rows_cached,
        stats.shuffled.rows,
        stats.transferred.rows,
        stats.bytes_spilled
    )
}
