//! Listing and cancelling across the cluster, by asking every node.

use std::cmp::Reverse;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use withy_model::{Error, Reason, Result, excerpt, levels};
use withy_node::handle::Requester;
use withy_proto::peer::{StatementsReport, StatementsRequest};
use withy_proto::v1::{ListQueriesResponse, QueryInfo};

use super::{Running, slow};
use crate::exec::tasks::{Executor, call_to};

const ASKING_TIME: Duration = Duration::from_secs(2);

/// This node's answer.
pub(crate) fn report(
    running: &Running,
    executor: &Executor,
    request: &StatementsRequest,
) -> StatementsReport {
    StatementsReport {
        task_bytes: executor.task_bytes(),
        ..running.answer(request)
    }
}

/// Each node's name, with its answer if it gave one.
async fn ask_all(
    running: &Running,
    executor: &Executor,
    requester: &Requester,
    cancel: Option<String>,
) -> Result<Vec<(String, Option<StatementsReport>)>> {
    let handle = &executor.context.node;
    if !handle.catalog().has(levels::RUNNING_QUERIES) {
        handle.require(levels::RUNNING_QUERIES).await?;
    }
    let token = (!requester.is_admin).then(|| requester.owner());
    let request = StatementsRequest { token, cancel };
    let ask = async |node| {
        if node == handle.id() {
            return Some(report(running, executor, &request));
        }
        let (mut client, request) = call_to(handle, node, request.clone()).ok()?;
        Some(
            timeout(ASKING_TIME, client.statements(request))
                .await
                .ok()?
                .ok()?
                .into_inner(),
        )
    };
    let named = async |node| (handle.name_of(node), ask(node).await);
    Ok(join_all(handle.members().into_iter().map(named)).await)
}

pub(crate) async fn list(
    running: &Running,
    executor: &Executor,
    requester: &Requester,
) -> Result<ListQueriesResponse> {
    let answers = ask_all(running, executor, requester, None).await?;
    let held_by = |query: u64| {
        answers
            .iter()
            .filter_map(|it| it.1.as_ref()?.task_bytes.get(&query))
            .sum::<u64>()
    };
    let mut list = ListQueriesResponse::default();
    for (node, report) in &answers {
        let Some(report) = report else {
            list.unreachable.push(node.clone());
            continue;
        };
        let placed = |info: &QueryInfo, more_bytes| QueryInfo {
            node: node.clone(),
            memory_bytes: info.memory_bytes + more_bytes,
            ..info.clone()
        };
        list.running.extend(
            report
                .running
                .iter()
                .filter_map(|it| Some(placed(it.info.as_ref()?, held_by(it.query)))),
        );
        list.slowest
            .extend(report.slowest.iter().map(|it| placed(it, 0)));
    }
    list.running.sort_by_key(|it| Reverse(it.age_ms));
    list.slowest.sort_by_key(|it| Reverse(it.age_ms));
    list.slowest.truncate(slow::KEPT);
    Ok(list)
}

pub(crate) async fn cancel(
    running: &Running,
    executor: &Executor,
    requester: &Requester,
    id: String,
) -> Result<()> {
    let missing = format!(
        "no running statement or open transaction has the id {}",
        excerpt(&id)
    );
    let answers = ask_all(running, executor, requester, Some(id)).await?;
    if answers
        .iter()
        .any(|it| it.1.as_ref().is_some_and(|it| !it.running.is_empty()))
    {
        return Ok(());
    }
    Err(match answers.iter().find(|it| it.1.is_none()) {
        Some((node, _)) => Error::new(
            Reason::QueryNotFound,
            format!("{missing}, unless it is on node {node}, which does not answer"),
        ),
        None => Error::new(Reason::QueryNotFound, missing),
    })
}
