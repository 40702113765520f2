//! A purge: erasing from every member's files all that was deleted, overwritten, expired or dropped before it began.
//!
//! Its client holds its state, and each call takes it as far as it can go at once.
//!
//! 1. **Settle.** The jobs end that still keep old rows or columns, and every group has the catalog's drops.
//! 2. **Mark.** Each leader deletes its due rows, waits for its intents, and notes where it stands.
//! 3. **Release.** Once no snapshot, watch or remembered answer is older than the mark, it cuts its histories there.
//! 4. **Scrub.** Once all replicas have applied that, each node cuts its logs and writes its files anew.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use prost::Message;
use tokio::time::Instant;
use withy_model::{Error, GroupId, NodeId, Result, levels};
use withy_proto::peer::purge_step::{Kind, Scrub};
use withy_proto::peer::{Call, PurgeReply, PurgeState, PurgeStep, call, reply};
use withy_proto::store::ClusterState;
use withy_proto::v1;

use crate::cluster::{View, catalog};
use crate::routing::{MetaClient, Reports, RetryState, Router};

const STEP_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Purger {
    pub router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
}

fn call_of(kind: Kind) -> call::Kind {
    call::Kind::Purge(PurgeStep { kind: Some(kind) })
}

/// What the cluster's own jobs keep of rows that are gone.
fn unsettled(view: &View) -> Vec<String> {
    let state = &view.state;
    let name = |id: u32| state.tables.get(&id).map_or("", |it| &it.name);
    let changing = view
        .tables
        .values()
        .filter(|it| it.stage() != withy_model::Stage::Live);
    let mut holders =
        Vec::from_iter(changing.map(|it| format!("the job that changes table {}", it.name())));
    holders.extend(view.retired.iter().map(|it| {
        format!(
            "the earlier shape of table {}, which goes within a minute",
            it.name()
        )
    }));
    holders.extend(
        state
            .trims
            .keys()
            .map(|&id| format!("the removal of a dropped column from table {}", name(id))),
    );
    let dropping = state.builds.values().filter(|it| it.dropping);
    holders.extend(dropping.map(|it| format!("the removal of index {}", it.name)));
    if catalog::number_everywhere(state) < catalog::last_number(state) {
        holders.push("the groups to log a change of the catalog".to_owned());
    }
    holders
}

/// The errors of failed jobs may quote a row.
fn forget_failures(state: &mut ClusterState) -> Result<()> {
    let builds = state
        .builds
        .values_mut()
        .filter_map(|it| it.failure.as_mut());
    for failure in builds.chain(
        state
            .reshapes
            .values_mut()
            .filter_map(|it| it.failure.as_mut()),
    ) {
        failure.message = "it failed before the last purge".to_owned();
        failure.key.clear();
    }
    Ok(())
}

impl Purger {
    pub async fn step(
        &self,
        request: v1::PurgeRequest,
        retry: &mut RetryState,
    ) -> Result<v1::PurgeResponse> {
        self.reports
            .require(Some(levels::PURGE), retry.deadline)
            .await?;
        let mut state = PurgeState::decode(&*request.state)
            .map_err(|_| Error::invalid("the state is not one that Purge gave"))?;
        let mut view = self.meta.fresh_view(retry).await?;
        if state.id == 0 {
            state.id = rand::random::<u64>() | 1;
        }
        let mut holders = Vec::new();
        if !state.is_settled {
            // What a job drops as it ends must be gone everywhere too.
            holders = unsettled(&view);
            if holders.is_empty() {
                view = self.meta.change(None, retry, forget_failures).await?;
                state.is_settled = true;
            }
        }
        if holders.is_empty() {
            holders = self.release(&view, &mut state).await;
        }
        if holders.is_empty() {
            holders = self.scrub(&view, &mut state).await;
        }
        Ok(v1::PurgeResponse {
            done: holders.is_empty(),
            state: state.encode_to_vec(),
            waiting_for: BTreeSet::from_iter(holders).into_iter().collect(),
        })
    }

    /// A step is done if its reply waits for nothing.
    async fn at_leader(&self, group: GroupId, kind: Kind) -> PurgeReply {
        match self
            .router
            .call_leader(group, call_of(kind), Instant::now() + STEP_TIME)
            .await
        {
            Ok(reply::Kind::Purge(reply)) => reply,
            _ => PurgeReply {
                waiting_for: vec![format!("a leader of group {group}")],
                ..PurgeReply::default()
            },
        }
    }

    /// Has each of `nodes` take a step, and gives what each waits for.
    async fn at_nodes(&self, view: &View, nodes: &[NodeId], kind: Kind) -> Vec<Vec<String>> {
        let ask = async |&node: &NodeId| {
            let asked = self.router.call_node(
                node,
                Call {
                    kind: Some(call_of(kind.clone())),
                    ..Call::default()
                },
                Instant::now() + STEP_TIME / 2,
            );
            let causes = match asked.await {
                Ok(reply::Kind::Purge(reply)) => reply.waiting_for,
                _ => vec!["which does not answer; start it, or remove it".to_owned()],
            };
            causes
                .iter()
                .map(|cause| format!("node {}, {cause}", view.name(node)))
                .collect()
        };
        join_all(nodes.iter().map(ask)).await
    }

    /// Marks and releases each group that is not released yet. A group that was split off meanwhile begins anew.
    async fn release(&self, view: &View, state: &mut PurgeState) -> Vec<String> {
        let nodes = Vec::from_iter(view.state.nodes.keys().copied().map(NodeId));
        let advance = async |&id: &u64| {
            let group = GroupId(id);
            let Some(mark) = state.marks.get(&id) else {
                let mut reply = self.at_leader(group, Kind::Mark(true)).await;
                reply.waiting_for.extend(
                    reply
                        .mark
                        .is_some()
                        .then(|| "the groups to give up old rows".to_owned()),
                );
                return (id, reply);
            };
            if !mark.histories.is_empty() {
                let waiting_for = self
                    .at_nodes(view, &nodes, Kind::Watches(mark.clone()))
                    .await
                    .concat();
                if !waiting_for.is_empty() {
                    return (
                        id,
                        PurgeReply {
                            waiting_for,
                            ..PurgeReply::default()
                        },
                    );
                }
            }
            (id, self.at_leader(group, Kind::Release(mark.clone())).await)
        };
        let left = view
            .state
            .groups
            .keys()
            .filter(|it| !state.released.contains_key(it));
        let mut holders = Vec::new();
        for (group, reply) in join_all(left.map(advance)).await {
            state.marks.extend(reply.mark.map(|it| (group, it)));
            if reply.waiting_for.is_empty() {
                state.marks.remove(&group);
                state.released.insert(group, reply.index);
            }
            holders.extend(reply.waiting_for);
        }
        holders
    }

    /// No log is cut before every node has caught up, which would else have to be sent all its rows.
    async fn scrub(&self, view: &View, state: &mut PurgeState) -> Vec<String> {
        let left = view
            .state
            .nodes
            .keys()
            .filter(|it| !state.scrubbed_nodes.contains(it));
        let nodes = Vec::from_iter(left.copied().map(NodeId));
        let step = |begins| {
            Kind::Scrub(Scrub {
                id: state.id,
                indexes: state.released.clone(),
                begins,
            })
        };
        let unready = self.at_nodes(view, &nodes, step(false)).await.concat();
        if !unready.is_empty() {
            return unready;
        }
        let holders = self.at_nodes(view, &nodes, step(true)).await;
        let done = nodes.iter().zip(&holders).filter(|it| it.1.is_empty());
        state.scrubbed_nodes.extend(done.map(|it| it.0.0));
        holders.concat()
    }
}
