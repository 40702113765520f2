//! The definitions of views and external tables.

use std::io;

use serde_json::{Value as Json, json};
use withy_model::View;

use crate::output::{self, Output};

/// With those of a table that a list shows.
pub fn fields(view: &View) -> Json {
    let columns = view.columns.iter();
    let columns: Vec<_> = columns
        .map(|it| json!({"name": it.name, "type": it.type_name()}))
        .collect();
    let reads: Vec<_> = view.sources.iter().map(|it| &it.name).collect();
    json!({
        "name": view.name,
        "columns": columns,
        "key": [],
        "partition": view.files.as_ref().map_or("view", |_| "external"),
        "state": "ready",
        "reads": reads,
        "query": view.query,
        "location": view.files.as_ref().map(|it| &it.location),
    })
}

pub fn describe(view: &View, output: Output) -> io::Result<()> {
    let object = fields(view);
    let columns = object["columns"].as_array().into_iter().flatten().cloned();
    match output {
        Output::Json => output::line(object),
        Output::Csv => output.list(&["name", "type"], columns),
        Output::Table => {
            output::paragraph(format_args!("{} {}\n\n", view.kind(), view.name))?;
            output.list(&["name", "type"], columns)?;
            output::paragraph(format_args!("\n{}", view.query))?;
            renames(view).try_for_each(output::paragraph)
        }
    }
}

/// A query is kept as it was written, with the names of that time.
fn renames(view: &View) -> impl Iterator<Item = String> {
    let names = view.sources.iter().flat_map(|source| {
        let fields = source.fields.iter().map(|it| (&it.alias, &it.column));
        [(&source.alias, &source.name)].into_iter().chain(fields)
    });
    names
        .filter(|(old, new)| **old != new.to_lowercase())
        .map(|(old, new)| format!("-- {old} is now called {new}"))
}
