//! The splits and resets that the meta group orders of a group.
//!
//! A leader obeys only while the meta group has its latest descriptor, and changes no member meanwhile. So an order
//! that it saw late has no second effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use withy_model::{Descriptor, PartitionId};
use withy_proto::store::group::Order;
use withy_proto::store::{ClusterState, Cut, SplitRange, command};
use withy_store::Shape;
use withy_store::raft::Outcome;

use super::Replica;
use crate::gateway::Attempts;
use crate::host::{Host, blocking};

/// Of one range.
#[derive(Default)]
struct Size {
    rows: u64,
    row_bytes: u64,
    /// With its local indexes.
    all_bytes: u64,
}

pub(super) fn is_done(order: &Order, shape: &Shape) -> bool {
    match order {
        Order::Split(split) => shape.children.iter().flat_map(|it| &it.descriptor).any(|it| it.group == split.child),
        Order::Cut(cut) => cut.split.iter().all(|split| shape.descriptor.partitions().any(|id| id.0 == split.id)),
        Order::Reset(reset) => reset.descriptor.iter().all(|base| base.epoch < shape.descriptor.epoch),
    }
}

/// Orders a cut and gives it a new id, unless the group has changed or has another order.
pub(crate) fn place_cut(state: &mut ClusterState, seen: &Descriptor, mut cut: Cut) {
    if let Some(group) = state.groups.get_mut(&seen.group.0)
        && group.order.is_none()
        && group.descriptor.as_ref().is_some_and(|known| known.epoch == seen.epoch)
    {
        let settings = state.settings.get_or_insert_default();
        settings.last_range += 1;
        cut.split.get_or_insert_default().id = settings.last_range;
        group.order = Some(Order::Cut(cut));
    }
}

impl Replica {
    /// Returns whether that changed something. An order that can have no effect is taken away.
    pub(super) async fn obey(&self, host: &Arc<Host>, shape: &Shape, order: &Order) -> bool {
        let command = match order.clone() {
            Order::Split(_) if host.is_held("split", self.group.id) => return false,
            Order::Split(split) => Some(command::Kind::SplitGroup(split)),
            Order::Reset(reset) => Some(command::Kind::Reset(reset)),
            Order::Cut(cut) => self.find_cut(host, shape, cut).await.map(command::Kind::SplitRange),
        };
        if let Some(command) = command {
            match self.propose(command).await {
                Ok(Outcome::Accepted(false)) if !matches!(order, Order::Split(_)) => {}
                outcome => return matches!(outcome, Ok(Outcome::Accepted(true))),
            }
        }
        let withdraw = |state: &mut ClusterState| {
            state.groups.get_mut(&self.group.id.0).and_then(|group| group.order.take_if(|known| known == order));
            Ok(())
        };
        host.change_meta(None, &mut Attempts::default(), withdraw).await.is_ok()
    }

    async fn find_cut(&self, host: &Host, shape: &Shape, cut: Cut) -> Option<SplitRange> {
        let split = cut.split?;
        if !split.at.is_empty() {
            return Some(split);
        }
        let range = shape.descriptor.ranges.iter().find(|range| range.id.0 == cut.range)?.clone();
        let (group, table, size) = (self.group.clone(), range.table.0, self.sizes(shape).remove(&cut.range)?);
        let lower_bytes = (cut.lower_bytes as f64 * size.row_bytes as f64 / size.all_bytes as f64) as u64;
        let found = blocking(move || group.split_point(&range, lower_bytes)).await;
        Some(SplitRange { table, at: found.map_err(|cause| host.fail_on_disk(cause)).ok()??.into(), ..split })
    }

    fn sizes(&self, shape: &Shape) -> BTreeMap<u32, Size> {
        let mut sizes = BTreeMap::<u32, Size>::new();
        for usage in self.group.usage().into_iter().filter(|it| it.partition >= PartitionId::FIRST_RANGE.0) {
            let size = sizes.entry(usage.partition).or_default();
            size.all_bytes += usage.bytes;
            if shape.tables.contains_key(&usage.table.into()) {
                (size.rows, size.row_bytes) = (usage.rows, usage.bytes);
            }
        }
        sizes
    }

    /// Orders the largest range halved, if it is past the size. Returns whether it did.
    pub(super) async fn order_cut(&self, host: &Arc<Host>, shape: &Shape) -> bool {
        if self.group.id.is_everywhere() || shape.descriptor.ranges.is_empty() {
            return false;
        }
        let sizes = self.sizes(shape).into_iter().filter(|(_, size)| size.rows > 1);
        let Some((range, large)) =
            sizes.max_by_key(|(_, it)| it.all_bytes).filter(|(_, it)| it.all_bytes > host.tuning.range_bytes)
        else {
            return false;
        };
        let order = |state: &mut ClusterState| {
            place_cut(state, &shape.descriptor, Cut { split: None, range, lower_bytes: large.all_bytes / 2 });
            Ok(())
        };
        let view = host.change_meta(None, &mut Attempts::default(), order).await;
        view.is_ok_and(|view| view.group(self.group.id).is_some_and(|known| known.order.is_some()))
    }
}
