//! How deeply a stage nests as a protobuf message. The decoder refuses messages past a depth of
//! 100, so a deep plan must be cut into more stages, or stay on the coordinator.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion_distributed::NetworkBoundaryExt;

use crate::exec::Plan;

/// Well below 100, to leave room for what is put above an operator before its depth is measured
/// again.
const MOST_LEVELS: usize = 70;

fn expr_levels(expr: &PhysicalExprRef) -> usize {
    let operator = |expr: &PhysicalExprRef| expr.downcast_ref::<BinaryExpr>().map(|it| *it.op());
    // A left-deep chain of one operator is encoded as a flat list.
    let is_link = |place: usize, operand| {
        place == 0 && operator(expr).is_some() && operator(expr) == operator(operand)
    };
    let operands = expr.children().into_iter().enumerate();
    operands
        .map(|(place, operand)| expr_levels(operand) + if is_link(place, operand) { 0 } else { 3 })
        .max()
        .unwrap_or(0)
}

fn own_levels(plan: &Plan) -> usize {
    let mut deepest = 0;
    let mut measure = |expr: &PhysicalExprRef| {
        deepest = deepest.max(expr_levels(expr));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_expressions(&mut measure)
        .map_or(usize::MAX / 2, |_| deepest)
}

fn stage_levels(plan: &Plan) -> usize {
    let inputs = plan
        .children()
        .into_iter()
        .filter(|_| !plan.is_network_boundary());
    2 + inputs.map(stage_levels).fold(own_levels(plan), usize::max)
}

/// Whether the stage that ends in `plan` should take no more operators.
pub(super) fn is_full(plan: &Plan) -> bool {
    stage_levels(plan) > MOST_LEVELS
}

/// Whether the operator alone is too deep to be sent to another node.
pub(super) fn is_unsendable(plan: &Plan) -> bool {
    own_levels(plan) > MOST_LEVELS
}
