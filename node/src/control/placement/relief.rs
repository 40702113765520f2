//! Splitting groups and spreading their leaders as size and load need. The policy is
//! [`plan::relieve`]; this measures what it is given, and orders what it decides.
//!
//! Like a repair it is no rebalance: it edits one group at once, and cannot be paused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use withy_model::{GroupId, NodeId};
use withy_proto::peer::Report;
use withy_proto::store::{ClusterState, SplitGroup, group::Order};
use withy_router::plan::{self, MOST_GROUP_BYTES, NodePressure, Pressure, Step};

use super::{plans, rebalance};
use crate::cluster::{ClusterReport, members};

/// Pressure is a mean over this time, so a short burst changes nothing.
const WINDOW: Duration = Duration::from_secs(5);

/// Turns the nodes' counters of time into [`Pressure`].
#[derive(Default)]
pub(super) struct PressureGauge {
    /// When the present window began, and the reports of that moment.
    start: Option<(Instant, BTreeMap<NodeId, Report>)>,
}

impl PressureGauge {
    /// Returns the pressure once in each window, and begins the next.
    pub fn read(&mut self, report: &ClusterReport, now: Instant) -> Option<Pressure> {
        if self
            .start
            .as_ref()
            .is_some_and(|(at, _)| now < *at + WINDOW)
        {
            return None;
        }
        let (began, earlier) = self.start.replace((now, report.nodes.clone()))?;
        let micros = (now - began).as_micros() as f64;
        let part = |before: u64, after: u64| after.saturating_sub(before) as f64 / micros;
        let mut pressure = Pressure::default();
        for (&id, after) in &report.nodes {
            let Some(before) = earlier.get(&id) else {
                continue;
            };
            if let Some((old, new)) = before.cpu.zip(after.cpu) {
                let node = NodePressure {
                    cores: new.workers as usize,
                    busy: part(old.busy_micros, new.busy_micros),
                    idle_cores: part(old.idle_micros, new.idle_micros),
                };
                pressure.nodes.insert(id, node);
            }
            for new in after.replicas.iter().filter(|replica| replica.leads) {
                if let Some(old) = before.replicas.iter().find(|it| it.group == new.group) {
                    let applying = part(old.applying_micros, new.applying_micros);
                    pressure.applying.insert(GroupId(new.group), applying);
                }
            }
        }
        Some(pressure)
    }
}

/// Whether [`apply`] may have something to do, and so is worth asking for each partition's figures.
pub(super) fn may_be_due(report: &ClusterReport, pressure: &Pressure) -> bool {
    let mut groups = report.most_advanced();
    pressure.is_high() || groups.any(|replica| replica.bytes > MOST_GROUP_BYTES)
}

/// Orders the step that is due, and returns it. It does nothing while any group is being changed.
pub(super) fn apply(
    state: &mut ClusterState,
    report: &ClusterReport,
    pressure: &Pressure,
) -> Option<Step> {
    let is_settled = state.groups.values().all(members::is_reconciled);
    if !is_settled || rebalance::is_open(state) || report.is_ahead_of(state) {
        return None;
    }
    let cluster = plans::planner_input(state, report, &BTreeSet::new());
    let step = plan::relieve(&cluster, pressure)?;
    match &step {
        Step::SplitGroup {
            group,
            child,
            partitions,
        } => {
            state.groups.get_mut(&group.0)?.order = Some(Order::Split(SplitGroup {
                child: child.0,
                partitions: partitions.iter().map(|id| id.0).collect(),
            }));
            state.settings.get_or_insert_default().last_group = child.0;
        }
        Step::Lead { group, node } => state.groups.get_mut(&group.0)?.preferred_leader = node.0,
        Step::SplitRange { .. } | Step::Move { .. } => return None,
    }
    Some(step)
}

#[cfg(test)]
mod tests {
    use withy_model::{Table, TableId};
    use withy_proto::peer::Cpu;
    use withy_proto::store::Usage;

    use super::*;
    use crate::cluster::testing::{DATA, cluster, report};

    #[test]
    fn pressure_is_the_rise_of_the_counters_over_a_whole_window() {
        let state = cluster(1);
        let at = |seconds: u64| {
            let mut report = report(&state, &[]);
            let node = report.nodes.get_mut(&NodeId(1)).unwrap();
            node.cpu = Some(Cpu {
                workers: 4,
                busy_micros: 7 + seconds * 750_000,
                idle_micros: 9 + seconds * 2_000_000,
            });
            node.replicas[2].applying_micros = seconds * 250_000;
            report
        };
        let start = Instant::now();
        let mut gauge = PressureGauge::default();
        let mut read = |seconds| gauge.read(&at(seconds), start + Duration::from_secs(seconds));
        assert_eq!([read(0), read(4)], [None, None]);
        let pressure = read(8).unwrap();
        let node = NodePressure {
            cores: 4,
            busy: 0.75,
            idle_cores: 2.0,
        };
        assert_eq!(pressure.nodes[&NodeId(1)], node);
        assert_eq!(pressure.applying[&GroupId(DATA)], 0.25);
        assert_eq!(read(9), None);
    }

    #[test]
    fn a_large_group_gets_one_order_to_split() {
        let mut state = cluster(1);
        state.tables.insert(TableId::KV.0, (&Table::kv()).into());
        let mut report = report(&state, &[]);
        let usage = |partition| Usage {
            table: TableId::KV.0,
            partition,
            bytes: MOST_GROUP_BYTES,
            ..Usage::default()
        };
        report.nodes.get_mut(&NodeId(1)).unwrap().replicas[2].usage = vec![usage(0), usage(1)];

        assert!(apply(&mut state, &report, &Pressure::default()).is_some());
        let split = SplitGroup {
            child: DATA + 1,
            partitions: vec![1],
        };
        assert_eq!(state.groups[&DATA].order, Some(Order::Split(split)));
        assert_eq!(state.settings.as_ref().unwrap().last_group, DATA + 1);
        assert_eq!(apply(&mut state, &report, &Pressure::default()), None);
    }
}
