//! What a placed plan may read, so that its snapshot is opened in no other group.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use withy_model::{Index, KeyRange, TableId};
use withy_node::handle::Extent;
use withy_proto::peer::{ScanStep, Span};

use crate::exec::{Plan, StepExec};
use crate::plan::scope::Scope;

/// A scan of more keys or ranges than this counts as one of its whole table.
const MOST_EXTENTS: usize = 64;

pub(super) fn extents(scope: &Scope, plan: &Plan) -> Result<Vec<Extent>> {
    let mut extents = Vec::new();
    plan.apply(|plan| {
        if let Some((scan, _)) = StepExec::as_scan(plan) {
            extents.extend(of_scan(scope, scan)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(extents)
}

fn of_scan(scope: &Scope, scan: &ScanStep) -> Result<Vec<Extent>> {
    let table = scope.table_of(scan)?;
    let whole = Extent::whole(table.id());
    if scan.is_lookup {
        let indexes = scope.indexes(table).map(Index::id);
        return Ok(indexes.map(Extent::whole).chain([whole]).collect());
    }
    let spans = || scan.shares.iter().flat_map(|share| &share.spans);
    if let Some(span) = spans().find(|span| span.index != 0) {
        return Ok(vec![Extent::whole(TableId(span.index)), whole]);
    }
    let mut ranges: Vec<_> = spans().flat_map(ranges_of).collect();
    ranges.dedup();
    if ranges.len() > MOST_EXTENTS {
        return Ok(vec![whole]);
    }
    let table = table.id();
    let extents = ranges.into_iter().map(|keys| Extent { table, keys });
    Ok(extents.collect())
}

fn ranges_of(span: &Span) -> Vec<KeyRange> {
    if span.keys.is_empty() {
        return vec![span.key_range()];
    }
    span.keys.iter().map(|key| KeyRange::prefix(key)).collect()
}
