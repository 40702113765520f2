//! Every function that a statement can call is in the manual, and is either generated or said not
//! to be.

use std::collections::HashSet;

use super::forms::FORMS;
use crate::harness::Setup;
use crate::query::answer::lines_of;

fn words(text: &str) -> HashSet<&str> {
    text.split(|it: char| !(it.is_ascii_alphanumeric() || it == '_'))
        .collect()
}

#[tokio::test]
async fn every_function_is_documented_and_has_a_form() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let documented = words(
        include_str!("../../../docs/sql.md")
            .split_once("## Functions")
            .unwrap()
            .1,
    );
    let generated = words(&FORMS.text);
    let names = lines_of(
        &client,
        "select distinct routine_name from information_schema.routines",
    )
    .await;
    assert!(names.len() > 190, "{names:?}");
    let missing: Vec<_> = names
        .iter()
        .filter(|name| !documented.contains(name.as_str()) || !generated.contains(name.as_str()))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
