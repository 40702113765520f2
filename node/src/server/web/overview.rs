//! All that the status page shows, as the JSON that its script fetches.
//!
//! Only `page.js` reads it, and no other program should rely on its form.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use withy_model::{GroupId, PartitionId, Value};
use withy_proto::store::{Build, job::State};
use withy_proto::v1;

use crate::cluster::ClusterReport;
use crate::context::Context;
use crate::control::status::histories::histories;
use crate::control::status::rebalance::describe_job;
use crate::control::status::{health, hot_spots};

pub(super) fn of(
    context: &Context,
    report: &ClusterReport,
    queries: &v1::ListQueriesResponse,
) -> Json {
    let status = health::status(report, context.cluster);
    let spots = hot_spots::spots(report);
    json!({
        "node": report.view.name(context.id),
        "version": env!("CARGO_PKG_VERSION"),
        "cluster_id": status.cluster_id,
        "healthy": status.healthy,
        "can_lose": status.can_lose,
        "unavailable_groups": status.unavailable_groups,
        "balanced": status.balanced,
        "replicas": status.replicas,
        "problems": status.problems,
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
        "partitions": partitions(report),
        "tables": tables(report, &spots.tables),
        "hot_keys": spots.keys.iter().map(hot_key).collect::<Vec<_>>(),
        "jobs": jobs(report),
        "running": queries.running.iter().take(50).map(query).collect::<Vec<_>>(),
        "slowest": queries.slowest.iter().map(query).collect::<Vec<_>>(),
        "histories": histories(report).iter().map(history).collect::<Vec<_>>(),
    })
}

fn node(node: &v1::NodeStatus) -> Json {
    json!({
        "name": node.name,
        "address": node.address,
        "state": node.state,
        "zone": node.zone,
        "partitions": node.partitions,
        "leaders": node.leaders,
        "bytes": node.bytes,
    })
}

fn query(query: &v1::QueryInfo) -> Json {
    json!({
        "id": query.id,
        "text": query.text,
        "client": query.client,
        "token": query.token,
        "node": query.node,
        "state": query.state,
        "waits_for": query.waits_for,
        "age_ms": query.age_ms,
        "memory_bytes": query.memory_bytes,
    })
}

fn history(history: &v1::TableHistory) -> Json {
    let watch =
        |it: &v1::table_history::Watch| json!({"node": it.node, "id": it.id, "lag_ms": it.lag_ms});
    json!({
        "table": history.table,
        "bytes": history.bytes,
        "watch_count": history.watch_count,
        "watches": history.watches.iter().map(watch).collect::<Vec<_>>(),
    })
}

fn hot_key(hot: &v1::HotKey) -> Json {
    let values = hot.key.iter().filter_map(|it| Value::try_from(it).ok());
    let spelled: Vec<_> = values.map(|value| value.to_string()).collect();
    json!({"table": hot.table, "key": spelled.join(", "), "per_second": hot.per_second})
}

/// In order of id, which puts hash partitions before ranges.
fn partitions(report: &ClusterReport) -> Vec<Json> {
    let view = &report.view;
    let totals = report.partitions();
    let mut all = Vec::new();
    for group in view.lookup.groups().filter(|it| it.group != GroupId::META) {
        let leader = report.leader_name(group.group);
        let nodes: Vec<_> = group.members.iter().map(|it| view.name(it.node)).collect();
        let describe = |id: PartitionId, table: Option<&str>| {
            let total = totals.get(&id).copied().unwrap_or_default();
            json!({
                "id": id.0,
                "table": table,
                "leader": leader,
                "nodes": nodes,
                "bytes": total.bytes,
                "load": total.load,
            })
        };
        for &id in &group.buckets {
            all.push((id, describe(id, None)));
        }
        for range in &group.ranges {
            let table = view.table_with_id(range.table).map(|table| table.name());
            all.push((range.id, describe(range.id, table)));
        }
    }
    all.sort_by_key(|(id, _)| *id);
    all.into_iter().map(|(_, entry)| entry).collect()
}

fn tables(report: &ClusterReport, skews: &[v1::TableSkew]) -> Vec<Json> {
    let mut rows = HashMap::<u32, u64>::new();
    for usage in report.usage() {
        *rows.entry(usage.table).or_default() += usage.rows;
    }
    let mut tables = Vec::new();
    for table in report.view.tables.values() {
        let skew = skews.iter().find(|it| it.table == table.name());
        tables.push(json!({
            "name": table.name(),
            "state": table.state(),
            "partitioning": table.partitioning().to_string(),
            "indexes": table.indexes().len(),
            "rows": rows.get(&table.id().0).unwrap_or(&0),
            "bytes": skew.map_or(0, |it| it.bytes),
            "partitions": skew.map(|it| it.partitions),
            "skew": skew.map(|it| it.skew),
            "remedy": skew.map(|it| &it.remedy),
        }));
    }
    tables
}

/// The rebalance unless it is idle, and then the indexes that are being built or dropped.
fn jobs(report: &ClusterReport) -> Vec<Json> {
    let state = &report.view.state;
    let mut jobs = Vec::new();
    if state
        .job
        .as_ref()
        .is_some_and(|job| job.state() != State::Idle)
    {
        jobs.push(rebalance_job(&describe_job(state, report)));
    }
    let builds = state.builds.values().filter(|it| it.failure.is_none());
    jobs.extend(builds.map(index_job));
    jobs
}

fn rebalance_job(job: &v1::Rebalance) -> Json {
    let detail = if job.problem.is_empty() {
        let running = job.steps.iter().find(|step| step.state == "running");
        running.map(|step| &step.summary)
    } else {
        Some(&job.problem)
    };
    json!({
        "title": format!("Rebalance, {}", job.state),
        "done": job.moves_done,
        "total": job.moves_total,
        "unit": "moves",
        "detail": detail,
    })
}

fn index_job(build: &Build) -> Json {
    let verb = if build.dropping {
        "Dropping"
    } else {
        "Building"
    };
    json!({
        "title": format!("{verb} index {}", build.name),
        "done": build.rows_done,
        "total": build.rows_total.max(build.rows_done),
        "unit": "rows",
    })
}
