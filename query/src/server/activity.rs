//! What a node's queries are doing now, for `GetActivity` and for the node's metrics.

use std::sync::Weak;

use withy_node::handle::Gauge;
use withy_proto::v1::Activity;

use crate::exec::tasks::Executor;

pub(super) fn activity(executor: &Executor) -> Activity {
    let pool = &executor.context.pool;
    let usage = pool.usage();
    Activity {
        queries: executor.coordinated.get(),
        running_tasks: executor.running_tasks() as u32,
        queued_tasks: executor.queued.get(),
        memory_bytes: usage.bytes as u64,
        peak_memory_bytes: usage.peak_bytes as u64,
        memory_limit_bytes: pool.limit_bytes as u64,
        spill_bytes: executor.context.spill_bytes(),
        cache_bytes: pool.cache.bytes() as u64,
    }
}

/// They are all zero once the executor is gone.
pub(crate) fn gauges(executor: &Weak<Executor>) -> Vec<Gauge> {
    let now = executor
        .upgrade()
        .map(|executor| activity(&executor))
        .unwrap_or_default();
    let gauge = |name: &'static str, help: &'static str, value: u64| Gauge { name, help, value };
    vec![
        gauge(
            "queries",
            "Joins and SQL statements that this node coordinates",
            now.queries.into(),
        ),
        gauge(
            "query_tasks_running",
            "Tasks of queries that run on this node",
            now.running_tasks.into(),
        ),
        gauge(
            "query_tasks_queued",
            "Tasks of queries that wait their turn",
            now.queued_tasks.into(),
        ),
        gauge(
            "query_memory_bytes",
            "The memory that queries hold",
            now.memory_bytes,
        ),
        gauge(
            "query_spill_bytes",
            "What queries have spilled to disk",
            now.spill_bytes,
        ),
        gauge(
            "query_cache_bytes",
            "The columns of tables that are kept in memory",
            now.cache_bytes,
        ),
    ]
}
