//! Functions and operators on text and bytes, with PostgreSQL's semantics.
//!
//! A character is a code point. Character classes and letter case are those of the locale
//! `C.UTF-8`. DataFusion's own function stays where it is right for every argument, as `ascii`,
//! `reverse`, `translate` and `starts_with` are.

mod case;
mod concat;
mod encodings;
mod levenshtein;
mod like;
mod operators;
mod overloads;
mod regex_escapes;
mod regex_flags;
mod regex_translator;
mod regexp;
mod rows;
mod similar;
mod strings;
mod substrings;
mod syntax;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::concat::ConcatPlanner;
pub(super) use self::encodings::parse_bytea;
pub(super) use self::operators::coerce;
pub(crate) use self::similar::similar_to;
pub(super) use self::syntax::rewrite;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let mut definitions = vec![
        similar::similar_regex(),
        like::like_match(),
        like::ilike_match(),
        levenshtein::definition(),
    ];
    definitions.extend(case::definitions());
    definitions.extend(encodings::definitions());
    definitions.extend(regexp::definitions());
    definitions.extend(substrings::definitions());
    definitions.extend(strings::definitions());
    definitions
        .into_iter()
        .map(ScalarUDF::new_from_impl)
        .chain(concat::functions())
        .collect()
}
