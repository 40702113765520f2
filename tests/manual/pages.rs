//! The README and the tutorial, on a loopback address of their own in place of 127.0.0.1.

use super::section;
use super::transcript::follow;
use crate::harness::unused_host;

/// The tests stand for `cargo test`, and their binary for the one that `cargo run` and
/// `cargo install` build.
const CARGO: &str =
    r#"cargo() { case "$*" in 'run -- '*) withy "${@:3}";; test*|install*) ;; *) false;; esac; }"#;

#[tokio::test]
#[cfg_attr(not(all(has_tools, feature = "sql")), ignore = "needs WITHY_TOOLS")]
async fn the_readme_works_as_written() {
    let host = unused_host();
    let folder = tempfile::tempdir().unwrap();
    let defaults = format!("{CARGO}\nexport WITHY_LISTEN={host}:7440 WITHY_ENDPOINTS={host}:7440");
    follow(
        &include_str!("../../README.md").replace("127.0.0.1", &host),
        &defaults,
        folder.path(),
    )
    .await;
}

#[tokio::test]
#[cfg_attr(
    not(all(has_tools, has_data, feature = "sql")),
    ignore = "needs WITHY_TOOLS and WITHY_DATA"
)]
async fn the_tutorial_prints_what_it_shows() {
    let page = include_str!("../../docs/tutorial.md");
    let folder = tempfile::tempdir().unwrap();
    let data = shlex::try_quote(&std::env::var("WITHY_DATA").unwrap())
        .unwrap()
        .into_owned();
    let in_place_of_download = format!("cp {data}/nycflights13/*.csv* . && gunzip flights.csv.gz");
    let rest = page
        .replace(section(page, "Get the data"), "")
        .replace("127.0.0.1", &unused_host());
    follow(&rest, &in_place_of_download, folder.path()).await;
}
