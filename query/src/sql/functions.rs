//! The functions that are registered, but that a statement may not call, and the names that are taken.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Statement, visit_expressions};

use super::text;
use crate::values::rewrite_syntax;

/// The planner puts most of these into plans, with arguments of just the right types. The rest are
/// DataFusion's, for files and types that withy does not have.
const INTERNAL: &str = "
    addend arrow_field arrow_metadata arrow_try_cast as_json as_text as_uuid as_written at_most_one_row
    cast_json cast_numeric cast_time cast_to_type cast_uuid cast_value checked_add checked_divide
    checked_modulo checked_multiply checked_subtract day_at day_from day_until decimal_add
    decimal_divide decimal_multiply decimal_subtract
    file_row_index fit_number float_key float_of_rank float_rank get_field ilike_match
    input_file_name json_agg_by_key json_item_texts json_items json_key json_names json_part json_part_text json_path
    json_path_text json_values json_without_keys labelled like_match longest_interval longest_span merged_column opaque_key
    plain_nan read_time round_time shortest_interval shortest_span similar_regex sliding_avg
    sliding_bit_and sliding_bit_or sliding_bool_and sliding_bool_or sliding_sum span_nanos
    span_sum spell_time time_add time_divide time_multiply time_subtract try_cast_to_type
    try_cast_value try_read_time union_extract union_tag values_cell with_metadata";

pub(super) fn internal_names() -> impl Iterator<Item = &'static str> {
    INTERNAL.split_whitespace()
}

pub(super) fn is_internal(name: &str) -> bool {
    internal_names().any(|internal| internal == name)
}

/// Whether a word of a statement may name something in PostgreSQL's catalog, which that protocol answers itself.
pub fn is_catalog_name(word: &str) -> bool {
    let others = [
        "version",
        "current_database",
        "current_catalog",
        "current_schema",
        "current_schemas",
        "current_setting",
        "set_config",
        "current_user",
        "session_user",
        "current_role",
        "format_type",
        "regclass",
        "regtype",
        "to_regclass",
        "to_regtype",
    ];
    (word.starts_with("pg_") && word != "pg_catalog") || others.contains(&word)
}

/// Whether a call of this name already means something in SQL. `state` has no user's functions.
pub(crate) fn is_built_in(name: &str, state: &SessionState) -> bool {
    let call = format!("select {name}(1)");
    let is_call = |statement: &Statement| {
        let is_it = |expr: &Expr| match expr {
            Expr::Function(function) if function.name.to_string() == name => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let mut rewritten = statement.clone();
        rewrite_syntax(&mut rewritten);
        visit_expressions(&rewritten, is_it).is_break()
    };
    is_catalog_name(name)
        || ["array", "cast", "select", "unnest"].contains(&name)
        || state.scalar_functions().contains_key(name)
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name)
        || state.table_functions().contains_key(name)
        || !text::parse(&call, &[]).is_ok_and(|it| is_call(&it.statement))
}
