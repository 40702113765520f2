//! The order of `jsonb`, as keys that sort by their bytes.
//!
//! Objects are above arrays, and those above bools, numbers, strings and null. A longer array or object is the greater.

use super::number::Number;
use super::scan::{Shape, shape_of, unquote};
use super::tree::Tree;
use crate::{Result, key};

/// Two values are equal just if their keys are.
pub fn sort_key(json: &str) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    match Tree::parse(json)? {
        // PostgreSQL has an empty array below every scalar, unless it is within another value.
        Tree::Array(items) if items.is_empty() => {}
        tree => push_key(&tree, &mut key),
    }
    Ok(key)
}

pub(super) fn push_key(tree: &Tree<'_>, out: &mut Vec<u8>) {
    let mut begin = |shape: Shape, members: usize| {
        out.push(shape as u8);
        out.extend((members as u32).to_be_bytes());
    };
    match tree {
        Tree::Scalar(json) => {
            let shape = shape_of(json);
            out.push(shape as u8);
            match shape {
                Shape::String => key::encode_bytes(unquote(json).as_bytes(), out),
                Shape::Number => Number::new(json).push_key(out),
                _ => out.push(u8::from(*json == "true")),
            }
        }
        Tree::Array(items) => {
            begin(Shape::Array, items.len());
            items.iter().for_each(|item| push_key(item, out));
        }
        Tree::Object(fields) => {
            begin(Shape::Object, fields.len());
            for (name, value) in fields {
                key::encode_bytes(name.as_bytes(), out);
                push_key(value, out);
            }
        }
    }
}
