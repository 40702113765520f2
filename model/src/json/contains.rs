//! Containment and existence: `@>` and `?`.

use super::order::sort_key;
use super::scan::{Shape, elements, field, fields, items, shape_of, unquote};
use super::tree::{Tree, name_order};
use crate::{Error, Result};

/// Each item of one array is looked for in all of the other, so the work needs a bound.
const MOST_EXAMINED_BYTES: usize = 1 << 28;
/// More fields than these are found in one walk.
const MOST_SEARCHED_FIELDS: usize = 2;

/// `json ? name`: whether an object has that field, or an array that string.
pub fn has_key(json: &str, name: &str) -> bool {
    field(json, name).is_some()
        || elements(json).any(|it| shape_of(it) == Shape::String && unquote(it) == name)
}

/// `json @> part`
pub fn contains(json: &str, part: &Tree<'_>) -> Result<bool> {
    let mut search = Search { examined_bytes: 0 };
    match part {
        // At the top, an array contains its scalars too.
        Tree::Scalar(_) => search.any(elements(json), part),
        _ => search.contains(json, part),
    }
}

struct Search {
    examined_bytes: usize,
}

impl Search {
    fn any<'a>(
        &mut self,
        candidates: impl Iterator<Item = &'a str>,
        part: &Tree<'_>,
    ) -> Result<bool> {
        for candidate in candidates {
            self.examined_bytes += candidate.len() + 8;
            if self.examined_bytes > MOST_EXAMINED_BYTES {
                return Err(Error::limit("the two arrays of @> are too long to compare"));
            }
            if self.contains(candidate, part)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn contains(&mut self, json: &str, part: &Tree<'_>) -> Result<bool> {
        match (shape_of(json), part) {
            (Shape::Object, Tree::Object(wanted)) if wanted.len() <= MOST_SEARCHED_FIELDS => {
                for (name, part) in wanted {
                    if !self.any(field(json, name).into_iter(), part)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Shape::Object, Tree::Object(wanted)) => {
                let mut found = vec![None; wanted.len()];
                for (name, value) in fields(json) {
                    if let Ok(place) = wanted.binary_search_by(|it| name_order(&it.0, &name)) {
                        found[place] = Some(value);
                    }
                }
                for (value, (_, part)) in found.into_iter().zip(wanted) {
                    if !self.any(value.into_iter(), part)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Shape::Array, Tree::Array(wanted)) => {
                for part in wanted {
                    if !self.any(items(json), part)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (shape, Tree::Scalar(wanted)) if shape == shape_of(wanted) => Ok(match shape {
                Shape::String => unquote(json) == unquote(wanted),
                Shape::Number
                    if json.contains(['.', 'e', 'E', '-'])
                        || wanted.contains(['.', 'e', 'E', '-']) =>
                {
                    sort_key(json)? == sort_key(wanted)?
                }
                _ => json == *wanted,
            }),
            _ => Ok(false),
        }
    }
}
