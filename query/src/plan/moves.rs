//! The ways in which rows go from one place to another. With one slot, each only changes what the place is called.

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

use super::Planner;
use super::part::{Key, Part, Place};
use crate::steps::{Plan, StepExec};

/// The given columns of `plan`, in that order.
pub(super) fn pick(plan: Plan, columns: impl Iterator<Item = usize>) -> Result<Plan> {
    let schema = plan.schema();
    let named = columns.map(|index| {
        let name = schema.field(index).name();
        (Arc::new(Column::new(name, index)) as PhysicalExprRef, name.clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(named, plan)?))
}

impl Planner<'_> {
    /// Whether the rows are really on several nodes.
    pub(super) fn is_apart(&self, part: &Part) -> bool {
        part.place.is_spread() && self.layout.slots.len() > 1
    }

    /// Each slot's rows as one partition on the coordinator.
    pub(super) fn streams(&self, plan: Plan) -> Result<Plan> {
        Ok(Arc::new(NetworkCoalesceExec::try_new(plan, self.layout.slots.len(), 1)?))
    }

    pub(super) fn gather(&self, mut part: Part) -> Result<Part> {
        if self.is_apart(&part) {
            part.plan = Arc::new(CoalescePartitionsExec::new(self.streams(part.plan)?));
        }
        Ok(Part { place: Place::Here, ..part })
    }

    /// Puts each row in the slot of its `keys`. Of rows that are everywhere, each slot just keeps its own.
    pub(super) fn spread(&self, part: Part, keys: Vec<Key>) -> Result<Part> {
        let kind = if part.place == Place::Everywhere { route_step::Kind::Keep } else { route_step::Kind::Send };
        Ok(Part { plan: self.route(&part, kind, &keys)?, place: Place::Spread(keys), ..part })
    }

    /// Gives every slot all rows. The result may be used only beside rows that are spread.
    pub(super) fn copy(&self, part: Part) -> Result<Part> {
        if part.place == Place::Everywhere {
            return Ok(part);
        }
        Ok(Part { plan: self.route(&part, route_step::Kind::Copy, &[])?, place: Place::Everywhere, ..part })
    }

    fn route(&self, part: &Part, kind: route_step::Kind, keys: &[Key]) -> Result<Plan> {
        let (slots, schema) = (self.layout.slots.len(), part.plan.schema());
        if slots == 1 {
            return Ok(part.plan.clone());
        }
        let names = keys.iter().map(|key| schema.field(key.columns[0]).name().as_str()).collect::<Vec<_>>().join(", ");
        let words = match kind {
            route_step::Kind::Send => format!("each row to the node of ({names})"),
            route_step::Kind::Copy => "each row to every node".to_owned(),
            route_step::Kind::Keep => format!("each node keeps the rows whose ({names}) it owns"),
        };
        let step = RouteStep {
            kind: kind.into(),
            keys: keys.iter().map(|it| route_step::Key { column: it.columns[0] as u32, is_uuid: it.is_uuid }).collect(),
            bucket_slots: if kind == route_step::Kind::Copy { Vec::new() } else { self.layout.bucket_slots.clone() },
            slots: slots as u32,
        };
        let routed = StepExec::plan(Some(step::Kind::Route(step)), words, vec![part.plan.clone()])?;
        if kind == route_step::Kind::Keep {
            return Ok(routed);
        }
        let width = schema.fields().len();
        let token = Arc::new(Column::new(routed.schema().field(width).name(), width));
        let parted = Arc::new(RepartitionExec::try_new(routed, Partitioning::Hash(vec![token], 1))?);
        let senders = if part.place.is_spread() { slots } else { 1 };
        pick(Arc::new(NetworkShuffleExec::try_new(parted, senders)?), 0..width)
    }
}
