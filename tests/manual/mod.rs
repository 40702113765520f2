//! The commands in the README and the manual, run as they are written.

mod pages;
mod servers;
mod transcript;

/// The code blocks of these languages, in order.
fn blocks<'a>(page: &'a str, languages: &[&str]) -> Vec<(&'a str, &'a str)> {
    let fenced = page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'));
    fenced
        .filter(|(language, _)| languages.contains(language))
        .collect()
}

/// From its heading to the next.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    page.split("\n## ")
        .find(|it| it.starts_with(&format!("{heading}\n")))
        .unwrap_or_else(|| panic!("{heading} is gone"))
}
