//! Views and external tables as a manifest stores them. The files of the latter are not copied.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use withy_model::{FileSet, FileVersion, Result, View, ViewField, ViewSource, parse_columns};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedView {
    pub name: String,
    query: String,
    columns: Vec<String>,
    sources: Vec<SavedSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    files: Option<SavedFiles>,
}

#[derive(Serialize, Deserialize)]
struct SavedFiles {
    location: String,
    format: String,
    options: Vec<(String, String)>,
    /// Each file's name, size and stamp.
    pinned: Vec<(String, u64, String)>,
}

impl SavedFiles {
    fn new(set: FileSet) -> Self {
        Self {
            location: set.location,
            format: set.format.to_string(),
            options: set.options,
            pinned: Vec::from_iter(
                set.pinned
                    .into_iter()
                    .map(|it| (it.name, it.bytes, it.stamp)),
            ),
        }
    }

    fn definition(&self) -> Result<FileSet> {
        let file = |(name, bytes, stamp)| FileVersion { name, bytes, stamp };
        Ok(FileSet {
            location: self.location.clone(),
            format: self.format.parse()?,
            options: self.options.clone(),
            pinned: self.pinned.iter().cloned().map(file).collect(),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct SavedSource {
    alias: String,
    name: String,
    /// Each column's name in the query, and its own.
    fields: Vec<(String, String)>,
}

impl SavedView {
    pub fn new(view: View) -> Self {
        let source = |it: ViewSource| SavedSource {
            alias: it.alias,
            name: it.name,
            fields: Vec::from_iter(it.fields.into_iter().map(|it| (it.alias, it.column))),
        };
        Self {
            name: view.name,
            query: view.query,
            columns: view.columns.iter().map(ToString::to_string).collect(),
            sources: view.sources.into_iter().map(source).collect(),
            functions: view.functions,
            files: view.files.map(SavedFiles::new),
        }
    }

    pub fn definition(&self) -> Result<View> {
        let field = |(alias, column)| ViewField { alias, column };
        let source = |it: &SavedSource| ViewSource {
            alias: it.alias.clone(),
            name: it.name.clone(),
            fields: it.fields.iter().cloned().map(field).collect(),
        };
        Ok(View {
            name: self.name.clone(),
            query: self.query.clone(),
            columns: parse_columns(&self.columns.join(", "))?,
            sources: self.sources.iter().map(source).collect(),
            functions: self.functions.clone(),
            files: self
                .files
                .as_ref()
                .map(SavedFiles::definition)
                .transpose()?,
        })
    }

    pub fn reads_nothing(&self) -> bool {
        self.sources.is_empty()
    }
}

/// Splits `views` into those that need only `tables`, each after the views that it reads, and the others.
pub(crate) fn resting_on<'a>(
    tables: impl Iterator<Item = &'a str>,
    mut views: Vec<SavedView>,
) -> (Vec<SavedView>, Vec<SavedView>) {
    let mut known: HashSet<String> = tables.map(str::to_owned).collect();
    let mut ordered = Vec::new();
    loop {
        let before = ordered.len();
        ordered.extend(views.extract_if(.., |view| {
            let is_whole = view.sources.iter().all(|it| known.contains(&it.name));
            is_whole && known.insert(view.name.clone())
        }));
        if ordered.len() == before {
            return (ordered, views);
        }
    }
}
