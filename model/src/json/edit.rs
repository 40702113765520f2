//! The operations that give a changed copy of a JSON value.

use std::collections::HashSet;

use super::path::{Path, place_of};
use super::scan::{Shape, shape_of, unquote};
use super::tree::{Style, Tree, distinct, name_order};
use crate::{Error, Result, excerpt};

/// What happens at the end of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Placing {
    /// A value that is there is replaced.
    Replace,
    /// As that, and one that is missing is added.
    Create,
    InsertBefore,
    InsertAfter,
}

/// `left || right`: two objects are merged, and anything else is joined as arrays.
pub fn concat(left: &str, right: &str) -> Result<String> {
    let items = |tree| match tree {
        Tree::Array(items) => items,
        other => vec![other],
    };
    let joined = match (Tree::parse(left)?, Tree::parse(right)?) {
        (Tree::Object(mut fields), Tree::Object(more)) => {
            fields.extend(more);
            Tree::Object(distinct(fields))
        }
        (left, right) => Tree::Array(items(left).into_iter().chain(items(right)).collect()),
    };
    joined.text(Style::Compact)
}

/// Changes a copy of an array or an object. `action` is for the error if it is neither.
fn edit<'a>(
    json: &'a str,
    action: &str,
    change: impl FnOnce(&mut Tree<'a>) -> Result<()>,
) -> Result<String> {
    let mut tree = Tree::parse(json)?;
    if let Tree::Scalar(_) = tree {
        return Err(Error::invalid(format!(
            "cannot {action} a JSON {}",
            shape_of(json).name()
        )));
    }
    change(&mut tree)?;
    tree.text(Style::Compact)
}

/// `json - names`: removes those fields of an object, or those strings of an array.
pub fn remove_keys(json: &str, names: &Path) -> Result<String> {
    let names: HashSet<&str> = names.iter().flatten().map(String::as_str).collect();
    let is_named = |it: &Tree<'_>| matches!(it, Tree::Scalar(json) if shape_of(json) == Shape::String && names.contains(&*unquote(json)));
    edit(json, "delete from", |tree| {
        match tree {
            Tree::Object(fields) => fields.retain(|it| !names.contains(&*it.0)),
            Tree::Array(items) => items.retain(|it| !is_named(it)),
            Tree::Scalar(_) => {}
        }
        Ok(())
    })
}

/// `json - place`
pub fn remove_item(json: &str, place: i64) -> Result<String> {
    Shape::Array.require(json, "delete from")?;
    remove_path(
        json,
        &[Some(
            place.clamp(i32::MIN.into(), i32::MAX.into()).to_string(),
        )],
    )
}

/// `json #- path`
pub fn remove_path<'a>(json: &'a str, path: &'a Path) -> Result<String> {
    edit(json, "delete a path in", |tree| match tree {
        Tree::Array(items) if items.is_empty() => Ok(()),
        Tree::Object(fields) if fields.is_empty() => Ok(()),
        _ => change_at(tree, path, None),
    })
}

/// `jsonb_set` and `jsonb_insert`. Nothing changes if a step before the last is missing.
pub fn put<'a>(json: &'a str, path: &'a Path, value: &'a str, placing: Placing) -> Result<String> {
    edit(json, "set a path in", |tree| match tree {
        Tree::Array(items) if items.is_empty() && placing == Placing::Replace => Ok(()),
        Tree::Object(fields) if fields.is_empty() && placing == Placing::Replace => Ok(()),
        _ => change_at(tree, path, Some((Tree::parse(value)?, placing))),
    })
}

/// With no `new` value, what is at the path is removed.
fn change_at<'a>(
    tree: &mut Tree<'a>,
    path: &'a Path,
    new: Option<(Tree<'a>, Placing)>,
) -> Result<()> {
    let Some((step, rest)) = path.split_first() else {
        return Ok(());
    };
    let step = step
        .as_deref()
        .ok_or_else(|| Error::invalid("a step of a JSON path is NULL"))?;
    match tree {
        Tree::Scalar(_) => {}
        Tree::Object(fields) => {
            match (fields.binary_search_by(|it| name_order(&it.0, step)), new) {
                (Ok(place), new) if !rest.is_empty() => change_at(&mut fields[place].1, rest, new)?,
                (Ok(place), None) => drop(fields.remove(place)),
                (Ok(place), Some((value, Placing::Replace | Placing::Create))) => {
                    fields[place].1 = value
                }
                (Ok(_), Some(_)) => {
                    return Err(Error::invalid(format!(
                        "jsonb_insert cannot replace the field {}; use jsonb_set",
                        excerpt(step)
                    )));
                }
                (Err(place), Some((value, placing)))
                    if rest.is_empty() && placing != Placing::Replace =>
                {
                    fields.insert(place, (step.into(), value));
                }
                (Err(_), _) => {}
            }
        }
        Tree::Array(items) => {
            let no_place = || {
                Error::invalid(format!(
                    "the step {} of a JSON path is not a valid place in an array",
                    excerpt(step)
                ))
            };
            let place = place_of(step).ok_or_else(no_place)?;
            let count = items.len() as i64;
            let wanted = if place < 0 { count + place } else { place };
            let place = wanted.clamp(0, count) as usize;
            match ((0..count).contains(&wanted), new) {
                (true, new) if !rest.is_empty() => change_at(&mut items[place], rest, new)?,
                (true, None) => drop(items.remove(place)),
                (true, Some((value, Placing::Replace | Placing::Create))) => items[place] = value,
                (true, Some((value, Placing::InsertAfter))) => items.insert(place + 1, value),
                (_, Some((value, placing))) if rest.is_empty() && placing != Placing::Replace => {
                    items.insert(place, value)
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// `jsonb_strip_nulls`: removes the fields that are null, at any depth. Arrays keep their nulls.
pub fn strip_nulls(json: &str) -> Result<String> {
    fn strip(tree: &mut Tree<'_>) {
        match tree {
            Tree::Scalar(_) => {}
            Tree::Array(items) => items.iter_mut().for_each(strip),
            Tree::Object(fields) => {
                fields.retain(|it| !matches!(it.1, Tree::Scalar("null")));
                fields.iter_mut().for_each(|it| strip(&mut it.1));
            }
        }
    }
    let mut tree = Tree::parse(json)?;
    strip(&mut tree);
    tree.text(Style::Compact)
}
