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

    /// Adds a figure, and says whether it meets `target`.
    pub fn judge(&mut self, name: &str, figure: f64, target: Target) {
        let (goal, is_met) = match target {
            Target::AtLeast(bound) => (format!("at least {bound}"), figure >= bound),
            Target::AtMost(bound) => (format!("at most {bound}"), figure <= bound),
        };
        let outcome = if is_met { "met" } else { "**missed**" };
        self.push(name, figure, &format!("{goal}: {outcome}"));
    }

    /// Also shows the row at once, so that a later failure does not lose it.
    fn push(&mut self, name: &str, figure: f64, target: &str) {
        let figure = rounded(figure);
        eprintln!("  {name}: {figure}");
        self.0.push(format!("| {name} | {figure} | {target} |"));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| | measured | target |")?;
        writeln!(f, "|---|--:|---|")?;
        for row in &self.0 {
            writeln!(f, "{row}")?;
        }
        Ok(())
    }
}
