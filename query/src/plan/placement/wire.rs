//! What `datafusion-proto` loses of an operator when it encodes it for another node.
//!
//! It keeps an OFFSET and a node's own LIMIT in 32 bits.

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, SkipType};

/// Whether this count of a LIMIT or an OFFSET survives encoding.
pub(super) fn carries_count(rows: usize) -> bool {
    u32::try_from(rows).is_ok()
}

/// Whether some operator would mean something else after encoding.
///
/// Any operator below an exchange is encoded, even if it is sent only to the coordinator itself. So
/// such a query must move no rows at all.
pub(super) fn would_change(query: &LogicalPlan) -> Result<bool> {
    query.exists(|plan| match plan {
        LogicalPlan::Limit(limit) => {
            Ok(matches!(limit.get_skip_type()?, SkipType::Literal(skip) if !carries_count(skip)))
        }
        _ => Ok(false),
    })
}
