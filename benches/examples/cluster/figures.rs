//! The samples of all runs, and their medians as a Markdown table. Each row is a *figure*, and each
//! column a *subject*: a system or a setting that is compared. A ratio is a subject's figure over
//! the first subject's.

use std::collections::HashMap;
use std::fmt;

/// Figures and subjects stand in order of first mention.
#[derive(Default)]
pub struct Figures {
    names: Vec<String>,
    subjects: Vec<String>,
    /// By row and column.
    samples: HashMap<(usize, usize), Vec<f64>>,
}

/// The position of `name` in `known`, to which it is added if it is new.
fn intern(known: &mut Vec<String>, name: &str) -> usize {
    known.iter().position(|it| it == name).unwrap_or_else(|| {
        known.push(name.to_owned());
        known.len() - 1
    })
}

impl Figures {
    /// Records a sample. It is also printed at once, so that the spread between runs can be seen.
    pub fn add(&mut self, name: &str, subject: &str, sample: f64) {
        eprintln!("  {subject}: {name}: {}", rounded(sample));
        let row = intern(&mut self.names, name);
        let column = intern(&mut self.subjects, subject);
        self.samples.entry((row, column)).or_default().push(sample);
    }

    /// `None` if the figure was not measured for this subject.
    pub fn median_of(&self, name: &str, subject: &str) -> Option<f64> {
        let row = self.names.iter().position(|it| it == name)?;
        let column = self.subjects.iter().position(|it| it == subject)?;
        self.median(row, column)
    }

    fn median(&self, row: usize, column: usize) -> Option<f64> {
        let mut sorted = self.samples.get(&(row, column))?.clone();
        sorted.sort_by(f64::total_cmp);
        Some(sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]))
    }
}

/// Formats a number with two decimals below 10, one below 100, and otherwise none.
pub fn rounded(number: f64) -> String {
    let places = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.places$}")
}

/// Prints nothing if there are no figures, and otherwise starts with an empty line.
impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.subjects.split_first() else {
            return Ok(());
        };
        write!(f, "\n| | {first} |")?;
        for subject in others {
            write!(f, " {subject} | ratio |")?;
        }
        writeln!(f, "\n|---|--:|{}", "--:|--:|".repeat(others.len()))?;
        for (row, name) in self.names.iter().enumerate() {
            let base = self.median(row, 0);
            write!(f, "| {name} | {} |", base.map(rounded).unwrap_or_default())?;
            for figure in (1..self.subjects.len()).map(|column| self.median(row, column)) {
                let ratio = figure
                    .zip(base.filter(|&base| base > 0.0))
                    .map(|(it, base)| format!("{:.2}×", it / base));
                write!(
                    f,
                    " {} | {} |",
                    figure.map(rounded).unwrap_or_default(),
                    ratio.unwrap_or_default()
                )?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
