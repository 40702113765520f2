//! All that the status page shows, as the JSON that its script fetches. No other program should rely on its form.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use withy_model::{GroupId, Table, Value};
use withy_proto::v1;

use crate::api::rebalance::describe_job;
use crate::host::Host;
use crate::hot;
use crate::survey::Survey;

pub(super) fn of(host: &Host, survey: &Survey) -> Json {
    let (status, spots) = (survey.status(host.cluster), hot::spots(survey));
    let node = |it: &v1::NodeStatus| {
        json!({
            "name": it.name, "address": it.address, "state": it.state, "zone": it.zone,
            "partitions": it.partitions, "leaders": it.leaders, "bytes": it.bytes,
        })
    };
    let key = |it: &v1::HotKey| {
        let values = it.key.iter().filter_map(|value| Value::try_from(value.clone()).ok());
        let spelled: Vec<_> = values.map(|value| value.to_string()).collect();
        json!({"table": it.table, "key": spelled.join(", "), "per_second": it.per_second})
    };
    json!({
        "node": survey.view.name(host.id),
        "version": env!("CARGO_PKG_VERSION"),
        "cluster_id": status.cluster_id,
        "healthy": status.healthy,
        "can_lose": status.can_lose,
        "unavailable_groups": status.unavailable_groups,
        "balanced": status.balanced,
        "replicas": status.replicas,
        "problems": status.problems,
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
        "partitions": partitions(survey),
        "tables": tables(survey, &spots.tables),
        "hot_keys": spots.keys.iter().map(key).collect::<Vec<_>>(),
        "jobs": jobs(survey),
    })
}

/// Hash partitions first, and then ranges, each by its id.
fn partitions(survey: &Survey) -> Vec<Json> {
    let (view, totals, mut all) = (&survey.view, survey.partitions(), Vec::new());
    for group in view.lookup.groups().filter(|group| group.group != GroupId::META) {
        let leader = survey.leader(group.group).map(|(node, _)| view.name(node));
        let nodes: Vec<_> = group.members.iter().map(|member| view.name(member.node)).collect();
        let ranges = group.ranges.iter().map(|it| (it.id, view.table_with_id(it.table).map(|table| table.name())));
        for (id, table) in group.buckets.iter().map(|&id| (id, None)).chain(ranges) {
            let (bytes, load) = totals.get(&id).map_or((0, 0.0), |total| (total.bytes, total.load));
            let entry =
                json!({"id": id.0, "table": table, "leader": leader, "nodes": nodes, "bytes": bytes, "load": load});
            all.push((id, entry));
        }
    }
    all.sort_by_key(|(id, _)| *id);
    all.into_iter().map(|(_, entry)| entry).collect()
}

fn tables(survey: &Survey, skews: &[v1::TableSkew]) -> Vec<Json> {
    let mut rows = HashMap::<u32, u64>::new();
    survey.usage().for_each(|usage| *rows.entry(usage.table).or_default() += usage.rows);
    let describe = |table: &Table| {
        let skew = skews.iter().find(|it| it.table == table.name());
        json!({
            "name": table.name(),
            "state": table.state(),
            "partitioning": table.partitioning().to_string(),
            "indexes": table.indexes().len(),
            "rows": rows.get(&table.id().0).unwrap_or(&0),
            "bytes": skew.map_or(0, |it| it.bytes),
            "partitions": skew.map(|it| it.partitions),
            "skew": skew.map(|it| it.skew),
            "remedy": skew.map(|it| &it.remedy),
        })
    };
    survey.view.tables.values().map(|table| describe(table)).collect()
}

fn jobs(survey: &Survey) -> Vec<Json> {
    let (state, mut jobs) = (&survey.view.state, Vec::new());
    let job = describe_job(state, survey);
    if job.state != "idle" {
        let running = job.steps.iter().find(|step| step.state == "running").map(|step| &step.summary);
        let detail = Some(&job.problem).filter(|problem| !problem.is_empty()).or(running);
        let (title, done, total) = (format!("Rebalance, {}", job.state), job.moves_done, job.moves_total);
        jobs.push(json!({"title": title, "done": done, "total": total, "unit": "moves", "detail": detail}));
    }
    for build in state.builds.values().filter(|build| build.failure.is_none()) {
        let title = format!("{} index {}", if build.dropping { "Dropping" } else { "Building" }, build.name);
        let (done, total) = (build.rows_done, build.rows_total.max(build.rows_done));
        jobs.push(json!({"title": title, "done": done, "total": total, "unit": "rows"}));
    }
    jobs
}
