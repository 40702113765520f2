//! The aggregates that collect their rows into a JSON array or object. Coercion has made their arguments JSON.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType::{Binary, Utf8};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::AggregateUDF;
use withy_model::json::{Style, Tree};

use super::super::aggregates::{Aggregate, Method};
use super::conversion::{array_of, object_of};
use crate::errors::to_datafusion;
use crate::types::cast_strictly;

const ARRAYS: [&str; 2] = ["json_agg", "jsonb_agg"];
const OBJECTS: [&str; 2] = ["json_object_agg", "jsonb_object_agg"];
/// What `jsonb_agg(distinct ..)` of JSON becomes.
const BY_KEY: &str = "json_agg_by_key";

pub(crate) fn is_json_aggregate(name: &str) -> bool {
    ARRAYS.contains(&name) || OBJECTS.contains(&name) || name == BY_KEY
}

pub(super) fn is_array_aggregate(name: &str) -> bool {
    ARRAYS.contains(&name)
}

pub(super) fn takes_values(name: &str) -> bool {
    is_json_aggregate(name) && name != BY_KEY
}

/// Takes sort keys and their values in the order of the keys, and keeps one value for each.
pub(super) fn one_for_each_key() -> AggregateUDF {
    let first_of_each = |columns: &[ArrayRef]| {
        let keys = cast_strictly(&columns[0], &Binary)?;
        let mut last = None;
        let is_first = keys
            .as_binary::<i32>()
            .iter()
            .map(|key| Some(last.replace(key) != Some(key)));
        let values = filter(&columns[1], &is_first.collect())?;
        collect(&[values], |all| array_of(all[0].iter().copied()))
    };
    let aggregate = Aggregate {
        name: BY_KEY,
        takes: "a key and a value",
        returns: |_| Some(Utf8),
        method: Method::Rows(first_of_each),
    };
    aggregate.function()
}

pub(in crate::values) fn aggregates() -> Vec<AggregateUDF> {
    let array = |name| Aggregate {
        name,
        takes: "one value",
        returns: |types| (types.len() == 1).then_some(Utf8),
        method: Method::Rows(|columns| collect(columns, |all| array_of(all[0].iter().copied()))),
    };
    let object = |name, method| Aggregate {
        name,
        takes: "a name and a value",
        returns: |types| (types.len() == 2).then_some(Utf8),
        method,
    };
    let all = [
        array(ARRAYS[0]),
        array(ARRAYS[1]),
        object(OBJECTS[0], Method::Rows(|columns| collect(columns, fields))),
        object(
            OBJECTS[1],
            Method::Rows(|columns| {
                collect(columns, |all| {
                    Tree::parse(&fields(all)?)?.text(Style::Compact)
                })
            }),
        ),
    ];
    let mut all = Vec::from(all.map(Aggregate::function));
    all.push(one_for_each_key());
    all
}

fn fields(columns: &[Vec<&str>]) -> withy_model::Result<String> {
    object_of(columns[0].iter().copied().zip(columns[1].iter().copied()))
}

/// NULL for no rows. `make` gets each column, with JSON's null for NULL.
fn collect(
    columns: &[ArrayRef],
    make: fn(&[Vec<&str>]) -> withy_model::Result<String>,
) -> Result<ScalarValue> {
    let columns = columns
        .iter()
        .map(|it| cast_strictly(it, &Utf8))
        .collect::<Result<Vec<_>>>()?;
    let texts = columns
        .iter()
        .map(|it| Vec::from_iter(it.as_string::<i32>().iter().map(|it| it.unwrap_or("null"))));
    let texts = Vec::from_iter(texts);
    let made = (!texts[0].is_empty()).then(|| make(&texts)).transpose();
    made.map(ScalarValue::Utf8).map_err(to_datafusion)
}
