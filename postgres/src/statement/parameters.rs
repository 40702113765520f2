//! What a statement's own casts say of its parameters' types.

use super::words::{Edits, Word, plain_words};
use crate::failure::{Failure, Outcome};
use crate::types::{Base, Ty};

/// The most words in a type's name.
const TYPE_WORDS: usize = 4;

/// The type whose name starts `plain`, and how many words it takes.
fn type_at(plain: &[&str]) -> Option<(Ty, usize)> {
    let start = if plain.starts_with(&["pg_catalog", "."]) {
        2
    } else {
        0
    };
    let named = |end: usize| {
        let name = plain
            .get(start..end)
            .filter(|it| !it.contains(&"(") && !it.contains(&""))?;
        Some((Ty::named(&name.join(" "))?, end))
    };
    let (ty, end) = (start + 1..=start + TYPE_WORDS).rev().find_map(named)?;
    Some(match plain[end..] {
        ["[", "]", ..] => (Ty::array_of(ty.base), end + 2),
        _ => (ty, end),
    })
}

/// Whether a cast can be left out.
fn keeps_values(from: Ty, to: Ty) -> bool {
    use Base::*;
    from.is_array == to.is_array
        && match (from.base, to.base) {
            (Int2 | Int4 | Int8, Int2 | Int4 | Int8 | Numeric)
            | (Text | Varchar, Text | Varchar) => true,
            (from, to) => from == to,
        }
}

/// The type of each parameter, where the client has `declared` it or a cast does.
///
/// withy's SQL takes an array only as a bare parameter, and a time or an interval only as text under a
/// cast. So with `edits`, the statement is respelled to that.
pub(super) fn types_of(
    words: &[Word],
    declared: &[Option<Ty>],
    mut edits: Option<&mut Edits>,
) -> Outcome<Vec<Option<Ty>>> {
    let plain = plain_words(words);
    let mut types = declared.to_vec();
    for (place, word) in words.iter().enumerate() {
        let Some(number) = word.parameter else {
            continue;
        };
        types.resize(types.len().max(number), None);
        let after = &plain[place + 1..];
        let is_cast = after.first() == Some(&"::")
            || (after.first() == Some(&"as") && plain[..place].ends_with(&["cast", "("]));
        let cast = is_cast.then(|| type_at(&after[1..])).flatten();
        let ty = &mut types[number - 1];
        *ty = ty.or(cast.map(|it| it.0));
        match (edits.as_deref_mut(), cast, *ty) {
            (Some(edits), _, Some(ty)) if ty.is_array || cast.is_some_and(|it| it.0.is_array) => {
                let count = cast.map_or(0, |(_, count)| count + 1);
                let is_operand = matches!(plain[..place], [.., "any" | "all" | "some", "("])
                    && after.get(count) == Some(&")");
                if !is_operand {
                    return Err(Failure::unsupported(
                        "an array as a parameter outside any(..) and all(..)",
                    ));
                }
                if let Some((cast, _)) = cast {
                    if !keeps_values(ty, cast) {
                        return Err(Failure::unsupported(format_args!(
                            "a cast of a parameter from {} to {}",
                            ty.sql_name(-1),
                            cast.sql_name(-1)
                        )));
                    }
                    edits.replace(&words[place + 1..=place + count], "");
                }
            }
            (
                Some(edits),
                None,
                Some(Ty {
                    base: base @ (Base::Time | Base::Interval),
                    is_array: false,
                }),
            ) => {
                edits.replace(
                    &words[place..=place],
                    format!("${number}::{}", base.facts().name),
                );
            }
            _ => {}
        }
    }
    Ok(types)
}
