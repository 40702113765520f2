//! Exchanges: the operators that move rows between nodes, to gather, repartition or broadcast them.
//!
//! If the query has only one slot, nothing moves, and only the recorded distribution changes.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{NetworkCoalesceExec, NetworkShuffleExec};
use withy_proto::peer::{RouteStep, route_step, step};

use super::layout::Layout;
use super::part::{Distribution, Key, Part};
use crate::exec::{Plan, StepExec};

/// The given columns of `plan`, in that order.
pub(super) fn pick(plan: Plan, columns: impl Iterator<Item = usize>) -> Result<Plan> {
    let schema = plan.schema();
    let named = columns.map(|index| {
        let name = schema.field(index).name();
        (
            Arc::new(Column::new(name, index)) as PhysicalExprRef,
            name.clone(),
        )
    });
    Ok(Arc::new(ProjectionExec::try_new(named, plan)?))
}

/// Whether the rows are really on several nodes.
pub(super) fn is_distributed(layout: &Layout<'_>, part: &Part) -> bool {
    part.distribution.is_partitioned() && layout.slots.len() > 1
}

/// Brings the rows to the coordinator, with each slot's as a partition of its own.
pub(super) fn streams(layout: &Layout<'_>, plan: Plan) -> Result<Plan> {
    Ok(Arc::new(NetworkCoalesceExec::try_new(
        plan,
        layout.slots.len(),
        1,
    )?))
}

/// Brings all rows to the coordinator, as one partition.
pub(super) fn gather(layout: &Layout<'_>, mut part: Part) -> Result<Part> {
    if is_distributed(layout, &part) {
        part.plan = Arc::new(CoalescePartitionsExec::new(streams(layout, part.plan)?));
    }
    Ok(Part {
        distribution: Distribution::Coordinator,
        ..part
    })
}

/// Sends each row to the slot of its `keys`. Replicated rows are not sent: each slot just keeps its
/// own.
pub(super) fn repartition(layout: &Layout<'_>, part: Part, keys: Vec<Key>) -> Result<Part> {
    let kind = if part.distribution == Distribution::Replicated {
        route_step::Kind::Keep
    } else {
        route_step::Kind::Send
    };
    Ok(Part {
        plan: route(layout, &part, kind, &keys)?,
        distribution: Distribution::Partitioned(keys),
        ..part
    })
}

/// Whether the rows that are equal in `keys` are known to lie in one slot, because they are
/// partitioned by some of those columns.
pub(super) fn is_partitioned_by(part: &Part, keys: &[Option<usize>]) -> bool {
    !part.distribution.projected(keys).keys().is_empty()
}

/// Brings the rows that are equal in `keys` to one slot, unless they are there. A key is `None` if
/// it is no plain column.
pub(super) fn colocate(layout: &Layout<'_>, part: Part, keys: &[Option<usize>]) -> Result<Part> {
    let plain: Vec<_> = keys.iter().flatten().copied().map(Key::plain).collect();
    if is_partitioned_by(&part, keys) {
        Ok(part)
    } else if part.distribution.is_partitioned() && !plain.is_empty() {
        repartition(layout, part, plain)
    } else {
        gather(layout, part)
    }
}

/// Gives every slot all rows. The result may be used only beside rows that are partitioned.
pub(super) fn broadcast(layout: &Layout<'_>, part: Part) -> Result<Part> {
    if part.distribution == Distribution::Replicated {
        return Ok(part);
    }
    Ok(Part {
        plan: route(layout, &part, route_step::Kind::Copy, &[])?,
        distribution: Distribution::Replicated,
        ..part
    })
}

fn route(layout: &Layout<'_>, part: &Part, kind: route_step::Kind, keys: &[Key]) -> Result<Plan> {
    let slots = layout.slots.len();
    let schema = part.plan.schema();
    if slots == 1 {
        return Ok(part.plan.clone());
    }
    let names = keys
        .iter()
        .map(|key| schema.field(key.columns[0]).name().as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let words = match kind {
        route_step::Kind::Send => format!("each row to the node of ({names})"),
        route_step::Kind::Copy => "each row to every node".to_owned(),
        route_step::Kind::Keep => format!("each node keeps the rows whose ({names}) it owns"),
    };
    let step = RouteStep {
        kind: kind.into(),
        keys: keys
            .iter()
            .map(|it| route_step::Key {
                column: it.columns[0] as u32,
                is_uuid: it.is_uuid,
            })
            .collect(),
        bucket_slots: if kind == route_step::Kind::Copy {
            Vec::new()
        } else {
            layout.bucket_slots.clone()
        },
        slots: slots as u32,
    };
    let routed = StepExec::plan(
        Some(step::Kind::Route(step)),
        words,
        vec![part.plan.clone()],
    )?;
    if kind == route_step::Kind::Keep {
        return Ok(routed);
    }
    // The shuffle partitions by the token, which the route added as its last column.
    let width = schema.fields().len();
    let token = Arc::new(Column::new(routed.schema().field(width).name(), width));
    let by_token = Arc::new(RepartitionExec::try_new(
        routed,
        Partitioning::Hash(vec![token], 1),
    )?);
    let senders = if part.distribution.is_partitioned() {
        slots
    } else {
        1
    };
    pick(
        Arc::new(NetworkShuffleExec::try_new(by_token, senders)?),
        0..width,
    )
}
