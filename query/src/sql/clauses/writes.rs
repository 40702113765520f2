//! The clauses of INSERT, UPDATE, DELETE and TRUNCATE that are refused.

use datafusion::sql::sqlparser::ast::{
    Delete, FromTable, Insert, OnInsert, SelectItem, TableWithJoins, Truncate, Update,
    UpdateTableFromKind,
};
use withy_model::Result;

use super::{check_item, check_join, refuse};

const NO_ORDER: &str = "UPDATE and DELETE take no ORDER BY or LIMIT; write WHERE id IN (SELECT id .. ORDER BY .. LIMIT n)";
const NO_OUTPUT: &str = "OUTPUT is not supported; use RETURNING";

fn check_sources(from: &[TableWithJoins], returning: &Option<Vec<SelectItem>>) -> Result<()> {
    from.iter()
        .flat_map(|table| &table.joins)
        .try_for_each(check_join)?;
    returning.iter().flatten().try_for_each(check_item)
}

pub(super) fn check_update(update: &Update) -> Result<()> {
    let Update {
        update_token: _,
        optimizer_hints: _,
        table: _,
        assignments: _,
        from,
        selection: _,
        returning,
        output,
        or,
        order_by,
        limit,
    } = update;
    refuse(&[
        (output.is_some(), NO_OUTPUT),
        (or.is_some(), "UPDATE OR is not supported"),
        (!order_by.is_empty() || limit.is_some(), NO_ORDER),
    ])?;
    match from {
        Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) => {
            check_sources(from, returning)
        }
        None => check_sources(&[], returning),
    }
}

pub(super) fn check_delete(delete: &Delete) -> Result<()> {
    let Delete {
        delete_token: _,
        optimizer_hints: _,
        tables,
        from,
        using,
        selection: _,
        returning,
        output,
        order_by,
        limit,
    } = delete;
    let is_one = matches!(from, FromTable::WithFromKeyword(from) if from.len() == 1);
    refuse(&[
        (
            !tables.is_empty() || !is_one,
            "DELETE takes FROM and one table; name others after USING",
        ),
        (output.is_some(), NO_OUTPUT),
        (!order_by.is_empty() || limit.is_some(), NO_ORDER),
    ])?;
    check_sources(using.as_deref().unwrap_or_default(), returning)
}

pub(super) fn check_truncate(truncate: &Truncate) -> Result<()> {
    // No table inherits from another or refers to one, so ONLY and CASCADE change nothing.
    let Truncate {
        table_names: _,
        partitions,
        table: _,
        if_exists,
        identity: _,
        cascade: _,
        on_cluster,
    } = truncate;
    refuse(&[
        (
            partitions.is_some(),
            "TRUNCATE takes no PARTITION; use DELETE",
        ),
        (*if_exists, "TRUNCATE takes no IF EXISTS"),
        (on_cluster.is_some(), "TRUNCATE takes no ON CLUSTER"),
    ])
}

pub(super) fn check_insert(insert: &Insert) -> Result<()> {
    let Insert {
        insert_token: _,
        // Comments are dropped before the parser sees them, and hints with them.
        optimizer_hints: _,
        or,
        ignore,
        into: _,
        table: _,
        table_alias: _,
        columns: _,
        overwrite,
        source: _,
        assignments,
        partitioned,
        after_columns,
        has_table_keyword: _,
        on,
        returning,
        output,
        replace_into,
        priority,
        insert_alias,
        settings,
        format_clause,
        multi_table_insert_type,
        multi_table_into_clauses,
        multi_table_when_clauses,
        multi_table_else_clause,
    } = insert;
    let has_many_tables = multi_table_insert_type.is_some()
        || !multi_table_into_clauses.is_empty()
        || !multi_table_when_clauses.is_empty()
        || multi_table_else_clause.is_some();
    refuse(&[
        (
            !matches!(on, None | Some(OnInsert::OnConflict(_))),
            "ON DUPLICATE KEY is not supported; use ON CONFLICT",
        ),
        (or.is_some(), "INSERT OR is not supported; use ON CONFLICT"),
        (*replace_into, "REPLACE is not supported; use ON CONFLICT"),
        (
            *overwrite,
            "INSERT OVERWRITE is not supported; use ON CONFLICT",
        ),
        (*ignore, "INSERT IGNORE is not supported"),
        (
            !assignments.is_empty(),
            "INSERT takes VALUES or a query, and no SET",
        ),
        (
            partitioned.is_some(),
            "INSERT takes no PARTITION; a row's key decides that",
        ),
        (
            !after_columns.is_empty(),
            "INSERT takes one list of columns",
        ),
        (output.is_some(), NO_OUTPUT),
        (
            priority.is_some(),
            "LOW_PRIORITY, HIGH_PRIORITY and DELAYED are not supported",
        ),
        (insert_alias.is_some(), "the rows of an INSERT take no AS"),
        (settings.is_some(), "SETTINGS is not supported"),
        (format_clause.is_some(), "FORMAT is not supported"),
        (has_many_tables, "INSERT takes one table"),
    ])?;
    check_sources(&[], returning)
}
