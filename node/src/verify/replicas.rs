//! Comparing the replicas of each group by their checksums at one entry of its log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};
use withy_model::{GroupId, Member, Result, TableId};
use withy_proto::peer::{Call, Detour, Sums, SumsRequest, call, detour, reply};
use withy_proto::store::{Audit, ClusterState};
use withy_proto::v1;

use crate::gateway::Attempts;
use crate::host::Host;
use crate::replica::Replica;
use crate::steward::wanted;
use crate::view::View;

/// How long a replica may take to reach the audit's entry, to add up its rows, and to be rebuilt.
const LAG_TIME: Duration = Duration::from_secs(10);
const SUM_TIME: Duration = Duration::from_secs(24 * 3_600);
const REBUILD_TIME: Duration = Duration::from_secs(3_600);

/// Rows and hash, by table and partition.
type Totals = BTreeMap<(u32, u32), (u64, u64)>;

impl Replica {
    pub async fn sums(&self, request: SumsRequest) -> Result<Sums, Detour> {
        timeout(LAG_TIME, self.group.wait_applied(request.index)).await.map_err(|_| detour::Kind::Blocked)?;
        self.group.sums(request.audit).await.ok_or_else(|| detour::Kind::Blocked.into())
    }
}

impl Host {
    pub(super) async fn compare_replicas(
        self: &Arc<Self>,
        table: Option<TableId>,
        repair: bool,
        outcome: &mut v1::Verification,
    ) -> Result<()> {
        let audit = Audit { id: rand::random(), table: table.unwrap_or_default().0 };
        let groups = self.ask_every_group(call::Kind::Audit(audit), &mut Attempts::new(6 * LAG_TIME)).await?;
        let (view, mut rebuilt) = (self.fresh_view(&mut Attempts::default()).await?, Vec::new());
        for (group, logged) in groups {
            let members = view
                .lookup
                .group(group)
                .into_iter()
                .flat_map(|it| &it.members)
                .filter(|it| it.voter || group.is_everywhere());
            let members: Vec<Member> = members.copied().collect();
            let request = SumsRequest { audit: audit.id, index: logged.index };
            let replies =
                join_all(members.iter().map(|member| self.totals_of(group, member, request)).collect::<Vec<_>>()).await;
            let mut copies = Vec::new();
            for (member, totals) in members.iter().zip(replies) {
                match totals {
                    Some(totals) => copies.push((member, totals)),
                    None => outcome.notes.push(format!(
                        "the replica of group {group} on {} was left out: it is down, behind or moving",
                        view.name(member.node)
                    )),
                }
            }
            outcome.groups += 1;
            let backing = |totals: &Totals| copies.iter().filter(|(_, other)| other == totals).count();
            let Some((_, right)) = copies.iter().max_by_key(|(_, totals)| backing(totals)) else { continue };
            let has_majority = backing(right) * 2 > members.len();
            for (member, totals) in copies.iter().filter(|(_, totals)| totals != right) {
                let repaired = repair && has_majority && self.rebuild(group, member).await?;
                rebuilt.extend(repaired.then_some(group));
                let slots: BTreeSet<_> =
                    totals.keys().chain(right.keys()).filter(|slot| totals.get(slot) != right.get(slot)).collect();
                for slot in slots {
                    let [own, theirs] = [totals, right].map(|totals| totals.get(slot).map_or(0, |(rows, _)| *rows));
                    let others = if has_majority { "most replicas" } else { "another replica, and no majority agrees" };
                    let detail = format!("it has {own} rows there, against {theirs} on {others}");
                    super::note(outcome, v1::Difference { repaired, ..difference(&view, member, *slot, &detail) });
                }
            }
        }
        let is_rebuilt =
            |view: &View| rebuilt.iter().all(|&group| view.group(group).is_none_or(wanted::has_its_members));
        self.view_where(&Attempts::new(REBUILD_TIME), is_rebuilt).await.map(drop)
    }

    async fn totals_of(self: &Arc<Self>, group: GroupId, member: &Member, request: SumsRequest) -> Option<Totals> {
        let call = Call {
            group: group.0,
            replica: member.replica.0,
            kind: Some(call::Kind::Sums(request)),
            ..Call::default()
        };
        let Ok(reply::Kind::Sums(Sums { sums })) = self.call_node(member.node, call, Instant::now() + SUM_TIME).await
        else {
            return None;
        };
        Some(sums.into_iter().map(|sum| ((sum.table, sum.partition), (sum.rows, sum.hash))).collect())
    }

    /// Wants a new replica on the same node, which is then filled from the others. Returns whether it is wanted now.
    async fn rebuild(self: &Arc<Self>, group: GroupId, member: &Member) -> Result<bool> {
        let is_old = |it: &v1::Member| it.replica == member.replica.0;
        let replace = |state: &mut ClusterState| {
            if let Some(mut known) = state.groups.get(&group.0).cloned().filter(|known| known.wanted.iter().any(is_old))
            {
                wanted::swap(&mut known, member.node.0, Some(wanted::new_member(state, member.node.0, member.voter)));
                state.groups.insert(group.0, known);
            }
            Ok(())
        };
        let view = self.change_meta(None, &mut Attempts::default(), replace).await?;
        tracing::warn!(
            "rebuilding the replica of group {group} on {}, which differs from the others",
            view.name(member.node)
        );
        Ok(view.group(group).is_some_and(|known| !known.wanted.iter().any(is_old)))
    }
}

fn difference(view: &View, member: &Member, (id, partition): (u32, u32), detail: &str) -> v1::Difference {
    let (table, index) = match view.index_with_id(TableId(id)) {
        Some((table, index)) => (table.name().to_owned(), index.spec().name.clone()),
        None => {
            (view.table_with_id(TableId(id)).map(|table| table.name().to_owned()).unwrap_or_default(), String::new())
        }
    };
    let (node, what) =
        (view.name(member.node), if index.is_empty() { format!("table {table}") } else { format!("index {index}") });
    let summary = format!("the replica on {node} differs in partition {partition} of {what}: {detail}");
    v1::Difference { kind: "replica".to_owned(), table, index, node, partition, summary, ..v1::Difference::default() }
}
