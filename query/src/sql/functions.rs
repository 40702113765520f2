//! The functions that are registered, but that a statement may not call.

/// The planner puts most of these into plans, with arguments of just the right types. The rest are
/// DataFusion's, for files and types that withy does not have.
const INTERNAL: &str = "
    addend arrow_field arrow_metadata arrow_try_cast as_json as_text as_uuid at_most_one_row
    cast_json cast_numeric cast_time cast_to_type cast_uuid cast_value checked_add checked_divide
    checked_modulo checked_multiply checked_subtract day_at day_from day_until decimal_add
    decimal_divide decimal_multiply decimal_subtract
    file_row_index fit_number float_key float_of_rank float_rank get_field ilike_match
    input_file_name json_part json_part_text labelled like_match longest_interval longest_span merged_column opaque_key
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
