//! Name resolution (binding) on the parsed query, before DataFusion plans it.
//!
//! DataFusion finds a column by its name alone, and names an expression by its text. So it refuses
//! two items of one name, mistakes an alias for a column, and does not merge the columns of USING.
//! Here every `*` and USING is expanded, every item gets PostgreSQL's name for it, and the keys of
//! ORDER BY are resolved to the items that they refer to.
//!
//! A view becomes a subquery.
//!
//! Whatever depends on columns that are not known here, such as those of `unnest`, is left as it
//! is.

mod binder;
mod expansions;
mod grouping;
mod keys;
mod namespace;
mod output_names;
mod references;
mod relations;
mod select_list;
mod syntax;
mod using;
mod views;
mod wildcards;

pub(super) use self::binder::{Bound, bind, expand};
pub(super) use self::relations::new_alias;
pub(super) use self::syntax::{
    binary, fold_case, has_subquery, is_subquery, item_index, last_part, qualified, quoted,
    strip_parens,
};
pub(super) use self::views::UNUSED;

/// The suffix that keeps an item's alias apart from an input column of the same name. It is no part
/// of the name in a result.
pub(crate) const PRIME: char = '\'';
