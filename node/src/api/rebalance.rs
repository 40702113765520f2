//! Plans and jobs as the API shows them, and the one way in which an operator's request changes placement.

use withy_model::{GroupId, NodeId, Result};
use withy_proto::store::step::{self, Kind};
use withy_proto::store::{ClusterState, Step, job::State};
use withy_proto::v1;

use super::Api;
use crate::gateway::Attempts;
use crate::request_key::RequestKey;
use crate::steward::{self, job, plans};
use crate::survey::{Detail, Survey};
use crate::view::name;

impl Api {
    /// A survey of the latest state, taken when no group is being split.
    async fn settled_survey(&self, attempts: &mut Attempts) -> Result<Survey> {
        self.0.fresh_view(attempts).await?;
        let soon = Attempts::new(attempts.deadline.saturating_duration_since(tokio::time::Instant::now()) / 8);
        self.0.view_where(&soon, |view| !job::is_splitting(&view.state)).await.ok();
        Ok(self.0.survey(attempts.deadline, Detail::Usage).await)
    }

    /// Edits the state, and does at once what the steward would do next, so that the answer shows the effect.
    pub(super) async fn steer(
        &self,
        key: Result<RequestKey>,
        mut attempts: Attempts,
        edit: impl Fn(&mut ClusterState, &Survey) -> Result<()>,
    ) -> Result<v1::Rebalance> {
        let key = key?;
        let survey = self.settled_survey(&mut attempts).await?;
        let edit = |state: &mut ClusterState| edit(state, &survey).map(|()| steward::tend(state, &survey));
        let view = self.0.change_meta(Some(key), &mut attempts, edit).await?;
        Ok(describe_job(&view.state, &survey))
    }

    pub(super) async fn progress(&self, mut attempts: Attempts) -> Result<v1::Rebalance> {
        self.0.fresh_view(&mut attempts).await?;
        let survey = self.0.survey(attempts.deadline, Detail::Brief).await;
        Ok(describe_job(&survey.view.state, &survey))
    }

    pub(super) async fn plan(&self, mut attempts: Attempts) -> Result<v1::Plan> {
        let (survey, mut described) = (self.settled_survey(&mut attempts).await?, v1::Plan::default());
        let make = |state: &mut ClusterState| {
            let plan = plans::make(state, &survey);
            let share = |it: &withy_router::plan::Share| v1::Share {
                node: name(state, it.node),
                bytes_before: it.bytes_before,
                bytes_after: it.bytes_after,
                fair_bytes: it.fair_bytes,
                partitions_before: it.partitions_before as u32,
                partitions_after: it.partitions_after as u32,
            };
            let under_way =
                job::is_open(state).then(|| "a rebalance is under way; its running moves count as done".to_owned());
            described = v1::Plan {
                steps: plans::steps_of(&plan).iter().map(|step| describe_step(state, step)).collect(),
                shares: plan.shares.iter().map(share).collect(),
                total_bytes: plan.total_bytes,
                moved_bytes: plan.moved_bytes,
                minimum_bytes: plan.minimum_bytes,
                moved_fraction: plan.moved_fraction,
                minimum_fraction: plan.minimum_fraction,
                notes: plan.notes.iter().map(|&note| plans::explain(state, &survey, note)).chain(under_way).collect(),
                id: plans::remember(state, &plan),
            };
            Ok(())
        };
        self.0.change_meta(None, &mut attempts, make).await?;
        Ok(described)
    }
}

pub(crate) fn describe_job(state: &ClusterState, survey: &Survey) -> v1::Rebalance {
    let job = state.job.clone().unwrap_or_default();
    let mut described = v1::Rebalance {
        state: job.state().as_str_name().to_lowercase(),
        rate_bytes: job.rate_bytes,
        auto: state.settings.as_ref().is_some_and(|settings| settings.auto_rebalance),
        problem: job.failure.clone(),
        steps: job.steps.iter().map(|step| describe_step(state, step)).collect(),
        ..v1::Rebalance::default()
    };
    for step in &job.steps {
        let is_open = step.state() != step::State::Done;
        let mut waits_for = |what: String| {
            if is_open && job.state() == State::Running {
                described.problem = format!("waiting for {what}");
            }
        };
        if state.groups.get(&step.group).is_some_and(|group| !survey.has_majority(group)) {
            waits_for(format!("a majority of group {}", step.group));
        }
        let Some(Kind::Move(copy)) = &step.kind else { continue };
        if copy.to != 0 && !survey.is_up(NodeId(copy.to)) {
            waits_for(format!("{}, which is down", name(state, NodeId(copy.to))));
        }
        let new = survey.replicas(GroupId(step.group)).find(|(node, _)| node.0 == copy.to);
        let arrived = new.filter(|_| step.state() == step::State::Running).map_or(0, |(_, it)| it.arrived_bytes);
        described.moves_total += 1;
        described.moves_done += u32::from(!is_open);
        described.bytes_total += copy.bytes;
        described.bytes_left += if is_open { copy.bytes.saturating_sub(arrived) } else { 0 };
    }
    described
}

fn describe_step(state: &ClusterState, step: &Step) -> v1::Step {
    let node = |id: u64| if id == 0 { String::new() } else { name(state, NodeId(id)) };
    let count = |ids: &[u32]| match ids {
        [id] => format!("partition {id}"),
        _ => format!("{} partitions", ids.len()),
    };
    let group = step.group;
    let base = v1::Step { group, state: step.state().as_str_name().to_lowercase(), ..v1::Step::default() };
    let (kind, summary, rest) = match step.kind.clone() {
        Some(Kind::Cut(cut)) => {
            let summary = format!("cut range {} off range {}", cut.split.unwrap_or_default().id, cut.range);
            ("split_range", summary, v1::Step { partitions: vec![cut.range], ..base })
        }
        Some(Kind::Split(split)) => {
            let summary = format!("split {} off group {group} as group {}", count(&split.partitions), split.child);
            ("split_group", summary, v1::Step { partitions: split.partitions, ..base })
        }
        Some(Kind::Move(copy)) => {
            let (what, from, to) =
                (format!("group {group} ({})", count(&copy.partitions)), node(copy.from), node(copy.to));
            let summary = match (copy.from, copy.to) {
                (0, _) => format!("copy {what} to {to}"),
                (_, 0) => format!("drop {what} from {from}"),
                _ => format!("move {what} from {from} to {to}"),
            };
            ("move", summary, v1::Step { partitions: copy.partitions, from, to, bytes: copy.bytes, ..base })
        }
        Some(Kind::Lead(id)) => {
            ("lead", format!("let {} lead group {group}", node(id)), v1::Step { to: node(id), ..base })
        }
        None => ("unknown", "a step of a newer release".to_owned(), base),
    };
    v1::Step { kind: kind.to_owned(), summary, ..rest }
}
