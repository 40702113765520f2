//! Going on after a majority is gone for good.
//!
//! Each stranded group is forced to go on from its most advanced survivor. Groups stopped at different times, so they
//! may then disagree about partitions and tables, and [`settle`] decides. The dead are barred last, and every earlier
//! step can be taken again, so a recovery that was cut short is finished by the same command.

mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use withy_model::{Descriptor, Error, GroupId, NodeId, Reason, Result};
use withy_proto::peer::{Account, Call, Force, ReplicaReport, call};
use withy_proto::store::ClusterState;
use withy_proto::v1;

use crate::folder::local_fault;
use crate::gateway::Attempts;
use crate::host::{Host, blocking};
use crate::steward::{self, nodes, wanted};
use crate::survey::{Detail, Survey};

const PATIENCE: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(100);
/// The dead may have held elections that no survivor heard of.
const TERM_LEAP: u64 = 1_000;

/// The most advanced replica of a group.
struct Survivor<'a> {
    node: NodeId,
    report: &'a ReplicaReport,
    account: &'a Account,
}

type Accounts = BTreeMap<GroupId, Account>;

fn survivors(survey: &Survey) -> BTreeMap<GroupId, Survivor<'_>> {
    let replicas = survey.reports.iter().flat_map(|(&node, all)| all.replicas.iter().map(move |it| (node, it)));
    let mut all: Vec<_> = replicas
        .filter_map(|(node, report)| Some(Survivor { node, report, account: report.account.as_ref()? }))
        .collect();
    all.sort_by_key(|it| (it.account.last.map(|id| (id.term, id.replica, id.index)), it.report.applied));
    all.into_iter().map(|it| (GroupId(it.report.group), it)).collect()
}

impl Survivor<'_> {
    fn descriptor(&self) -> Descriptor {
        self.account.descriptor.clone().unwrap_or_default().into()
    }

    /// The members that are up: node ids by replica id.
    fn living(&self, survey: &Survey) -> BTreeMap<u64, u64> {
        let members = self.account.membership.iter().flat_map(|it| &it.nodes).map(|(&replica, &node)| (replica, node));
        members.filter(|(_, node)| survey.reports.contains_key(&NodeId(*node))).collect()
    }

    fn is_stranded(&self, survey: &Survey) -> bool {
        let (living, mut configs) = (self.living(survey), self.account.membership.iter().flat_map(|it| &it.configs));
        configs.any(|voters| {
            voters.replicas.iter().filter(|id| living.contains_key(id)).count() * 2 <= voters.replicas.len()
        })
    }

    /// Whether the group has a leader, and no member lacks a change of what it owns.
    fn is_steady(&self, survey: &Survey) -> bool {
        let (group, living) = (GroupId(self.report.group), self.living(survey));
        let epoch = |account: &Account| account.descriptor.as_ref().map(|it| it.epoch);
        let members = survey.replicas(group).filter(|(_, it)| living.contains_key(&it.replica));
        let has_applied =
            self.account.last.is_some_and(|last| last.term == self.account.term) && self.report.applied > 0;
        survey.leader(group).is_some()
            && has_applied
            && members.filter_map(|(_, it)| it.account.as_ref()).all(|it| epoch(it) == epoch(self.account))
    }
}

fn accounts(survey: &Survey) -> Accounts {
    survivors(survey).into_iter().map(|(group, it)| (group, it.account.clone())).collect()
}

/// The ids of the dead, once it is sure that they, and only they, do not answer.
fn check(survey: &Survey, names: &[String]) -> Result<BTreeSet<u64>> {
    let state = &survey.view.state;
    let dead: BTreeSet<_> = names.iter().map(|name| nodes::find(state, name.trim())).collect::<Result<_>>()?;
    for (id, node) in &state.nodes {
        let why = match (dead.contains(id), survey.is_up(NodeId(*id))) {
            (true, true) => "answers, so it is not dead; stop it first, or leave it out",
            (false, false) => "does not answer; start it, or name it in --dead too",
            _ => continue,
        };
        return Err(Error::new(Reason::Refused, format!("cannot recover: {} {why}", node.name)));
    }
    Ok(dead)
}

impl Host {
    pub async fn recover(self: &Arc<Self>, request: v1::RecoverClusterRequest) -> Result<v1::Recovery> {
        if request.dead.is_empty() {
            return Err(Error::invalid("a recovery needs the names of the dead nodes"));
        }
        let busy = |_| Error::new(Reason::Refused, "a recovery is under way on this node");
        let _alone = self.recovering.try_lock().map_err(busy)?;
        let deadline = Instant::now() + PATIENCE;
        let mut outcome = v1::Recovery { recovered: request.confirm, ..v1::Recovery::default() };
        let mut previous = None;
        let dead = loop {
            let survey = self.survey(deadline, Detail::Accounts).await;
            let dead = check(&survey, &request.dead)?;
            let survivors = survivors(&survey);
            // The meta group comes last, so that it never acts on groups that are still to be forced.
            let stranded: Vec<_> = survivors.values().rev().filter(|it| it.is_stranded(&survey)).collect();
            let is_whole = survey.reports.values().all(|report| !report.starting);
            for survivor in stranded.iter().filter(|_| is_whole) {
                outcome.groups.retain(|known| known.group != survivor.report.group);
                outcome.groups.push(v1::StrandedGroup {
                    group: survivor.report.group,
                    partitions: survivor.descriptor().partitions().map(|id| id.0).collect(),
                    survivor: survey.view.name(survivor.node),
                    last_write_micros: survivor.account.clock as i64,
                });
                if request.confirm {
                    self.force(&survey, survivor, deadline).await;
                }
            }
            if is_whole && !request.confirm {
                outcome.lost_partitions =
                    settle::settle(&mut ClusterState::clone(&survey.view.state), &accounts(&survey), &dead, self.id)
                        .lost;
                break dead;
            }
            // A split shows on each node at another moment, so only two equal surveys show that none is under way.
            let is_steady = is_whole && stranded.is_empty() && survivors.values().all(|it| it.is_steady(&survey));
            let seen = is_steady.then(|| survivors.values().map(Survivor::descriptor).collect::<Vec<_>>());
            if std::mem::replace(&mut previous, seen.clone()) == seen
                && is_steady
                && self.settle(&survey, &dead, &mut outcome.lost_partitions).await?
            {
                break dead;
            }
            if Instant::now() > deadline {
                return Err(Error::new(Reason::OutcomeUnknown, "the recovery is not finished; run it again"));
            }
            sleep(PAUSE).await;
        };
        outcome.groups.sort_by_key(|it| it.group);
        if request.confirm {
            let survey = self.survey(deadline, Detail::Usage).await;
            let bar = |state: &mut ClusterState| {
                // While they still count as lost, standbys take their places.
                steward::tend(state, &survey);
                dead.iter().for_each(|&node| nodes::bar(state, node));
                steward::tend(state, &survey);
                Ok(())
            };
            self.change_meta(None, &mut Attempts::default(), bar).await?;
            tracing::warn!("recovered without {}; writes that only they held are lost", request.dead.join(", "));
        }
        Ok(outcome)
    }

    /// The next survey shows whether it worked.
    async fn force(self: &Arc<Self>, survey: &Survey, survivor: &Survivor<'_>, deadline: Instant) {
        let &ReplicaReport { group, replica, .. } = survivor.report;
        let terms = survey.replicas(GroupId(group)).filter_map(|(_, it)| Some(it.account.as_ref()?.term));
        let mut members = survivor.living(survey);
        members.retain(|_, node| *node != survivor.node.0);
        members.insert(replica, survivor.node.0);
        let force = Force { term: terms.max().unwrap_or(0) + TERM_LEAP, members };
        let call = Call { group, replica, kind: Some(call::Kind::Force(force)), ..Call::default() };
        self.call_node(survivor.node, call, deadline).await.ok();
    }

    /// Makes the meta group agree with the groups. Returns whether they all agreed with each other.
    async fn settle(self: &Arc<Self>, survey: &Survey, dead: &BTreeSet<u64>, lost: &mut Vec<u32>) -> Result<bool> {
        let (accounts, mut verdict) = (accounts(survey), None);
        let edit = |state: &mut ClusterState| {
            let is_quiet =
                state.groups.iter().all(|(id, it)| it.order.is_none() || !accounts.contains_key(&GroupId(*id)));
            let is_current = state.version == survey.view.state.version && is_quiet;
            verdict = is_current.then(|| settle::settle(state, &accounts, dead, self.id));
            Ok(())
        };
        let Ok(view) = self.change_meta(None, &mut Attempts::default(), edit).await else { return Ok(false) };
        let Some(verdict) = verdict else { return Ok(false) };
        *lost = lost.iter().copied().chain(verdict.lost).collect::<BTreeSet<_>>().into_iter().collect();
        if let Some(descriptor) = verdict.fresh {
            // A replica that was moved away long ago may still hold the lost partitions, and is removed by now.
            let patience = Instant::now() + Duration::from_secs(10);
            while self.store.overlapping(&descriptor).is_some() {
                if Instant::now() > patience {
                    return Ok(false);
                }
                sleep(PAUSE).await;
            }
            let (store, state) = (self.store.clone(), view.state.clone());
            blocking(move || store.seed(&state, &[descriptor]))
                .await
                .map_err(|cause| local_fault(&self.folder, cause))?;
            return Ok(false);
        }
        Ok(wanted::data_groups(&view.state).all(|(_, group)| group.order.is_none()) && !verdict.resets)
    }
}
