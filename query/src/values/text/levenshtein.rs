//! `levenshtein`. Its time is the product of the two lengths, and DataFusion's cannot be cancelled.

use datafusion::error::Result;

use super::overloads::SqlType::{Int, Text};
use super::overloads::{Overload, TextFunction};
use super::rows::{LONG_BYTES, Row, Value};
use crate::work_limits::check_cancelled;

pub(super) fn definition() -> TextFunction {
    let overload = Overload::new(&[Text, Text], Int, distance);
    TextFunction::new("levenshtein", &[overload])
}

/// The Wagner-Fischer algorithm, with one row of its table in memory.
fn distance<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let mut texts = [row.text(0), row.text(1)];
    texts.sort_by_key(|text| text.len());
    let [short, long] = texts;
    // The distance of each prefix of `short`, but the empty one, from the part of `long` so far.
    let mut distances: Vec<u32> = (1..).zip(short.chars()).map(|(length, _)| length).collect();
    let mut distance = 0;
    for (passed, letter) in (0..).zip(long.chars()) {
        if long.len() >= LONG_BYTES {
            check_cancelled()?;
        }
        let mut diagonal = passed;
        distance = passed + 1;
        for (above, other) in distances.iter_mut().zip(short.chars()) {
            let substituted = diagonal + u32::from(letter != other);
            distance = substituted.min(*above + 1).min(distance + 1);
            diagonal = std::mem::replace(above, distance);
        }
    }
    Ok(Value::Int(distance.into()))
}
