//! Decides what a comparison of the file with the table means for an import, and deletes the rows that the file lacks.

use withy_client::sort::Sorter;
use withy_client::{Condition, TableClient, Write};
use withy_model::{Error, Reason, Result, Table};

use super::compare::{Changes, Comparison, Finding, chunks};
use super::line_set::LineSet;
use super::rejects::Rejects;
use super::{ImportOptions, OnDuplicate};
use crate::bulk::sort_failed;
use crate::values::key::describe_key;

/// What is left to write.
pub(super) struct Plan {
    pub changes: Changes,
    /// The keys of the rows to delete.
    pub missing: Sorter,
}

pub(super) fn key_taken(table: &Table, key: &[u8], line: u64) -> String {
    format!(
        "line {line}: table {} already holds the key {}",
        table.name(),
        describe_key(table, key)
    )
}

/// Adds the lines that need no write to `skipped`. A line that cannot be written goes to `rejects`, or is an error.
pub(super) fn plan(
    comparison: Comparison,
    table: &Table,
    options: &ImportOptions,
    skipped: &mut LineSet,
    rejects: &mut Rejects,
) -> Result<Plan> {
    let refuses_taken = options.on_duplicate == OnDuplicate::Fail && !options.replace_table;
    let mut missing = Sorter::default();
    let mut changes = comparison.finish(|finding| {
        let (line, refusal) = match finding {
            Finding::OnlyStored { key } if options.delete_missing => {
                return missing.push([key, &[]], &[]).map_err(sort_failed);
            }
            Finding::Same { line, key } | Finding::Differs { line, key } if refuses_taken => (
                line,
                Error::new(Reason::UniqueViolation, key_taken(table, key, line)),
            ),
            Finding::Incomplete { line, cause } => (
                line,
                cause
                    .clone()
                    .context(format_args!("line {line} has a new key")),
            ),
            Finding::Same { line, .. } => {
                skipped.insert(line);
                return Ok(());
            }
            Finding::Differs { line, .. } => {
                rejects.changes.insert(line);
                return Ok(());
            }
            Finding::OnlyStored { .. } => return Ok(()),
        };
        if options.rejects.is_none() {
            return Err(refusal);
        }
        skipped.insert(line);
        rejects.add(line, &refusal.message)
    })?;
    if refuses_taken {
        (changes.changed, changes.unchanged) = (0, 0);
    }
    if options.removing_flag().is_none() {
        changes.removed = 0;
    }
    Ok(Plan { changes, missing })
}

pub(super) async fn delete(target: &TableClient, keys: Sorter) -> Result<()> {
    for keys in chunks(keys)? {
        let delete = |key: &Vec<u8>| {
            Write::Delete(
                target.definition().decode_key_prefix(key),
                Condition::default(),
            )
        };
        let writes = keys?.iter().map(delete).collect();
        target
            .batch_write(writes)
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
    }
    Ok(())
}
