//! Figures, and whether they meet their targets, as a Markdown table.

use std::fmt;

use super::figures::rounded;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Table(Vec<String>);

impl Table {
    pub fn add(&mut self, name: &str, figure: f64) {
        self.push(name, figure, "");
    }

    pub fn judge(&mut self, name: &str, figure: f64, target: Target) {
        let (words, bound, is_met) = match target {
            Target::AtLeast(bound) => ("at least", bound, figure >= bound),
            Target::AtMost(bound) => ("at most", bound, figure <= bound),
        };
        self.push(name, figure, &format!("{words} {bound}: {}", if is_met { "met" } else { "**missed**" }));
    }

    /// Also shows the row at once, so that a later failure does not lose it.
    fn push(&mut self, name: &str, figure: f64, verdict: &str) {
        let figure = rounded(figure);
        eprintln!("  {name}: {figure}");
        self.0.push(format!("| {name} | {figure} | {verdict} |"));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| | measured | target |")?;
        writeln!(f, "|---|--:|---|")?;
        self.0.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}
