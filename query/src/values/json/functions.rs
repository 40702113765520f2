//! The scalar functions of JSON. Those that an operator or an expansion stands for have names that no statement may call.

use std::borrow::Cow;

use datafusion::logical_expr::ScalarUDF;
use withy_model::json::{self, Placing, Shape, Style, Tree};
use withy_model::{Error, Result};

use super::coercion::exact_function;
use super::conversion::{array_of, object_of, to_json_functions};
use super::rows::{Argument, Cell, Definition, Gives, Run, Takes};

type Row<'r, 'a> = &'r [Argument<'a>];

const fn define(name: &'static str, takes: &'static [Takes], gives: Gives, run: Run) -> Definition {
    Definition {
        name,
        takes,
        gives,
        run,
    }
}

const ONE: &[Takes] = &[Takes::Json];
const WITH_KEY: &[Takes] = &[Takes::Json, Takes::Key];
const WITH_PATH: &[Takes] = &[Takes::Json, Takes::Path];
const CHANGE: &[Takes] = &[Takes::Json, Takes::Path, Takes::Json, Takes::Bool];

pub(super) const CONCAT: Definition = define(
    "jsonb_concat",
    &[Takes::Json, Takes::Json],
    Gives::Json,
    |row| made(json::concat(row[0].text(), row[1].text())),
);
pub(super) const DELETE: Definition = define("jsonb_delete", WITH_KEY, Gives::Json, delete);
pub(super) const SORT_KEY: Definition = define("json_key", ONE, Gives::Bytes, |row| {
    json::sort_key(row[0].text()).map(Cell::Bytes)
});

#[rustfmt::skip]
pub(super) const DEFINITIONS: [Definition; 30] = [
    CONCAT,
    DELETE,
    SORT_KEY,
    define("json_part", WITH_KEY, Gives::Json, |row| as_json(part(row))),
    define("json_part_text", WITH_KEY, Gives::Text, |row| as_text(part(row))),
    define("json_path", WITH_PATH, Gives::Json, |row| as_json(json::at_path(row[0].text(), row[1].path()))),
    define("json_path_text", WITH_PATH, Gives::Text, |row| as_text(json::at_path(row[0].text(), row[1].path()))),
    define("jsonb_contains", &[Takes::Json, Takes::Tree], Gives::Bool, contains),
    define("jsonb_exists", &[Takes::Json, Takes::Text], Gives::Bool, |row| Ok(Cell::Bool(json::has_key(row[0].text(), row[1].text())))),
    define("jsonb_exists_any", WITH_PATH, Gives::Bool, |row| Ok(Cell::Bool(found_keys(row).any(|it| it)))),
    define("jsonb_exists_all", WITH_PATH, Gives::Bool, |row| Ok(Cell::Bool(found_keys(row).all(|it| it)))),
    define("json_without_keys", WITH_PATH, Gives::Json, |row| made(json::remove_keys(row[0].text(), row[1].path()))),
    define("jsonb_delete_path", WITH_PATH, Gives::Json, |row| made(json::remove_path(row[0].text(), row[1].path()))),
    define("jsonb_set", CHANGE, Gives::Json, |row| put(row, Placing::Create, [Placing::Replace, Placing::Create])),
    define("jsonb_insert", CHANGE, Gives::Json, |row| put(row, Placing::InsertBefore, [Placing::InsertBefore, Placing::InsertAfter])),
    define("json_typeof", ONE, Gives::Text, type_of),
    define("jsonb_typeof", ONE, Gives::Text, type_of),
    define("json_array_length", ONE, Gives::Int, |row| json::length(row[0].text()).map(Cell::Int)),
    define("jsonb_array_length", ONE, Gives::Int, |row| json::length(row[0].text()).map(Cell::Int)),
    define("json_strip_nulls", ONE, Gives::Json, |row| made(json::strip_nulls(row[0].text()))),
    define("jsonb_strip_nulls", ONE, Gives::Json, |row| made(json::strip_nulls(row[0].text()))),
    define("jsonb_pretty", ONE, Gives::Text, |row| made(Tree::parse(row[0].text())?.text(Style::Indented))),
    define("json_build_array", &[Takes::Values], Gives::Json, |row| made(array_of(row.iter().map(Argument::text)))),
    define("jsonb_build_array", &[Takes::Values], Gives::Json, |row| made(array_of(row.iter().map(Argument::text)))),
    define("json_build_object", &[Takes::Values], Gives::Json, |row| made(build_object(row))),
    define("jsonb_build_object", &[Takes::Values], Gives::Json, |row| made(Tree::parse(&build_object(row)?)?.text(Style::Compact))),
    define("json_items", ONE, Gives::Texts, |row| list(items(row)?.map(|it| Ok(Some(it.into()))))),
    define("json_item_texts", ONE, Gives::Texts, |row| list(items(row)?.map(json::text_of))),
    define("json_names", ONE, Gives::Texts, |row| list(fields(row)?.map(|it| Ok(Some(it.0))))),
    define("json_values", ONE, Gives::Texts, |row| list(fields(row)?.map(|it| Ok(Some(it.1.into()))))),
];

pub(in crate::values) fn functions() -> Vec<ScalarUDF> {
    let mut functions = Vec::from(DEFINITIONS.map(Definition::function));
    functions.extend(to_json_functions());
    functions.push(exact_function());
    functions
}

fn made<'a>(text: Result<String>) -> Result<Cell<'a>> {
    Ok(Cell::Text(Some(text?.into())))
}

fn as_json(part: Option<&str>) -> Result<Cell<'_>> {
    Ok(Cell::Text(part.map(Cow::from)))
}

fn as_text(part: Option<&str>) -> Result<Cell<'_>> {
    part.map_or(Ok(None), json::text_of).map(Cell::Text)
}

fn list<'a>(texts: impl Iterator<Item = Result<Option<Cow<'a, str>>>>) -> Result<Cell<'a>> {
    texts.collect::<Result<_>>().map(Cell::Texts)
}

fn part<'a>(row: Row<'_, 'a>) -> Option<&'a str> {
    match row[1] {
        Argument::Int(place) => json::item(row[0].text(), place),
        _ => json::field(row[0].text(), row[1].text()),
    }
}

fn contains<'a>(row: Row<'_, 'a>) -> Result<Cell<'a>> {
    match &row[1] {
        Argument::Tree(part) => json::contains(row[0].text(), part).map(Cell::Bool),
        _ => Ok(Cell::Text(None)),
    }
}

/// For each name that is not NULL, whether the value has it.
fn found_keys(row: Row<'_, '_>) -> impl Iterator<Item = bool> {
    row[1]
        .path()
        .iter()
        .flatten()
        .map(|name| json::has_key(row[0].text(), name))
}

fn delete<'a>(row: Row<'_, 'a>) -> Result<Cell<'a>> {
    made(match row[1] {
        Argument::Int(place) => json::remove_item(row[0].text(), place),
        _ => json::remove_keys(row[0].text(), &[Some(row[1].text().to_owned())]),
    })
}

/// The last argument chooses one of `placings`: the first if it is false.
fn put<'a>(row: Row<'_, 'a>, default: Placing, placings: [Placing; 2]) -> Result<Cell<'a>> {
    let placing = match row.get(3) {
        Some(&Argument::Bool(flag)) => placings[usize::from(flag)],
        _ => default,
    };
    made(json::put(
        row[0].text(),
        row[1].path(),
        row[2].text(),
        placing,
    ))
}

fn type_of<'a>(row: Row<'_, 'a>) -> Result<Cell<'a>> {
    as_json(Some(json::shape_of(row[0].text()).name()))
}

fn build_object(row: Row<'_, '_>) -> Result<String> {
    let (pairs, []) = row.as_chunks() else {
        return Err(Error::invalid(
            "an object is built of names and values in turn, so of an even number of arguments",
        ));
    };
    object_of(
        pairs
            .iter()
            .map(|[name, value]| (name.text(), value.text())),
    )
}

fn items<'a>(row: Row<'_, 'a>) -> Result<impl Iterator<Item = &'a str>> {
    Shape::Array.require(row[0].text(), "expand")?;
    Ok(json::items(row[0].text()))
}

/// Each name once, in the order of `jsonb`.
fn fields<'a>(row: Row<'_, 'a>) -> Result<impl Iterator<Item = (Cow<'a, str>, &'a str)>> {
    Shape::Object.require(row[0].text(), "expand")?;
    Ok(json::distinct(json::fields(row[0].text()).collect()).into_iter())
}
