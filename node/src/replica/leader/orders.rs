//! Carrying out the splits and resets that the meta group orders, and asking for a large range to
//! be cut.
//!
//! A leader obeys only while the meta group has its latest descriptor, and changes no member
//! meanwhile. So an order that it saw late has no second effect.

use std::collections::BTreeMap;

use withy_model::PartitionId;
use withy_proto::store::group::Order;
use withy_proto::store::{ClusterState, Cut, SplitRange, command};
use withy_store::GroupMeta;
use withy_store::raft::Outcome;

use crate::cluster::orders::order_cut;
use crate::context::{Context, blocking};
use crate::replica::Replica;
use crate::routing::{MetaClient, RetryState};

#[derive(Default)]
struct RangeSize {
    rows: u64,
    row_bytes: u64,
    /// With its local indexes.
    all_bytes: u64,
}

/// Returns whether that changed something. An order that can have no effect is withdrawn.
pub(super) async fn obey(
    context: &Context,
    meta: &MetaClient,
    replica: &Replica,
    actual: &GroupMeta,
    order: &Order,
) -> bool {
    let group = replica.group.id;
    let command = match order.clone() {
        Order::Split(_) if context.is_paused_for_test("split", group) => return false,
        Order::Split(split) => Some(command::Kind::SplitGroup(split)),
        Order::Reset(reset) => Some(command::Kind::Reset(reset)),
        Order::Cut(cut) => find_cut(context, replica, actual, cut)
            .await
            .map(command::Kind::SplitRange),
    };
    if let Some(command) = command {
        match replica.propose(command).await {
            Ok(Outcome::Accepted(false)) if !matches!(order, Order::Split(_)) => {}
            outcome => return matches!(outcome, Ok(Outcome::Accepted(true))),
        }
    }
    let withdraw = |state: &mut ClusterState| {
        if let Some(known) = state.groups.get_mut(&group.0) {
            known.order.take_if(|known| known == order);
        }
        Ok(())
    };
    meta.change(None, &mut RetryState::default(), withdraw)
        .await
        .is_ok()
}

/// Completes a cut that gives a size in place of a key.
async fn find_cut(
    context: &Context,
    replica: &Replica,
    actual: &GroupMeta,
    cut: Cut,
) -> Option<SplitRange> {
    let split = cut.split?;
    if !split.at.is_empty() {
        return Some(split);
    }
    let range = actual
        .descriptor
        .ranges
        .iter()
        .find(|range| range.id.0 == cut.range)?
        .clone();
    let table = range.table.0;
    let size = range_sizes(replica, actual).remove(&range.id)?;
    let lower_bytes =
        (cut.lower_bytes as f64 * size.row_bytes as f64 / size.all_bytes as f64) as u64;
    let group = replica.group.clone();
    match blocking(move || group.split_point(&range, lower_bytes)).await {
        Ok(at) => Some(SplitRange {
            table,
            at: at?.into(),
            ..split
        }),
        Err(cause) => {
            context.fail_on_disk(cause);
            None
        }
    }
}

fn range_sizes(replica: &Replica, actual: &GroupMeta) -> BTreeMap<PartitionId, RangeSize> {
    let mut sizes = BTreeMap::<PartitionId, RangeSize>::new();
    for usage in replica.group.usage() {
        let partition = PartitionId(usage.partition);
        if partition < PartitionId::FIRST_RANGE {
            continue;
        }
        let size = sizes.entry(partition).or_default();
        size.all_bytes += usage.bytes;
        if actual.tables.contains_key(&usage.table.into()) {
            size.rows = usage.rows;
            size.row_bytes = usage.bytes;
        }
    }
    sizes
}

/// The cut that halves the largest range, if that is past the limit. One row cannot be cut.
fn next_cut(sizes: &BTreeMap<PartitionId, RangeSize>, limit_bytes: u64) -> Option<Cut> {
    let divisible = sizes.iter().filter(|(_, size)| size.rows > 1);
    let (range, size) = divisible.max_by_key(|(_, size)| size.all_bytes)?;
    (size.all_bytes > limit_bytes).then_some(Cut {
        split: None,
        range: range.0,
        lower_bytes: size.all_bytes / 2,
    })
}

/// Has the meta group order a cut, if a range is too large. Returns whether the group has an order
/// now.
pub(super) async fn cut_large_range(
    meta: &MetaClient,
    replica: &Replica,
    actual: &GroupMeta,
    limit_bytes: u64,
) -> bool {
    let group = replica.group.id;
    if group.is_everywhere() || actual.descriptor.ranges.is_empty() {
        return false;
    }
    let Some(cut) = next_cut(&range_sizes(replica, actual), limit_bytes) else {
        return false;
    };
    let order = |state: &mut ClusterState| {
        order_cut(state, &actual.descriptor, cut.clone());
        Ok(())
    };
    let view = meta.change(None, &mut RetryState::default(), order).await;
    view.is_ok_and(|view| view.group(group).is_some_and(|known| known.order.is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_range_with_several_rows_is_halved_once_it_is_past_the_limit() {
        let size = |rows, all_bytes| RangeSize {
            rows,
            row_bytes: all_bytes,
            all_bytes,
        };
        let sizes = BTreeMap::from([
            (PartitionId(1), size(1, 900)),
            (PartitionId(2), size(5, 400)),
            (PartitionId(3), size(9, 300)),
        ]);
        assert_eq!(next_cut(&sizes, 400), None);
        assert_eq!(
            next_cut(&sizes, 100),
            Some(Cut {
                split: None,
                range: 2,
                lower_bytes: 200
            })
        );
    }
}
