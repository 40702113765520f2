//! Unique indexes under staged rows, which no replica checks as it applies them.
use withy_model::{Result, SnapshotId};

use super::writes::{TableWrites, term_of};
use super::{conflict, rows};
use crate::handle::HandleParts;

/// Makes sure that the rows for a locked table leave its unique indexes unique. Statements have
/// checked their own rows, so terms are looked up again only if those `is_in_doubt`.
pub(super) async fn check(
    node: &HandleParts,
    writes: &TableWrites,
    snapshot: SnapshotId,
    is_in_doubt: bool,
) -> Result<()> {
    let table = &*writes.table;
    for index in table.indexes().iter().filter(|it| it.spec().unique) {
        let name = &index.spec().name;
        if node.meta.view().state.builds.contains_key(&index.id().0) {
            return Err(conflict(format_args!(
                "the unique index {name} is being built"
            )));
        }
        if !is_in_doubt {
            continue;
        }
        let mut terms = Vec::new();
        for (key, body) in writes.rows_in(Default::default()) {
            terms.extend(term_of(index, key, &table.decode_row(key, body)?));
        }
        if terms.is_empty() {
            continue;
        }
        terms.sort_unstable_by(|one, other| one.start.cmp(&other.start));
        let has_twins = terms.windows(2).any(|pair| pair[0] == pair[1]);
        let holders = rows::holders(node, table.id(), index, &terms, snapshot).await?;
        if has_twins || holders.iter().flatten().any(|key| !writes.has(key)) {
            return Err(conflict(format_args!(
                "another row has taken a value of the unique index {name}"
            )));
        }
    }
    Ok(())
}
