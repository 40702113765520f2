//! The samples of all runs, and their medians as a Markdown table. A ratio is a subject's figure over the first's.

use std::collections::HashMap;
use std::fmt;

/// Figures and subjects stand in order of first mention.
#[derive(Default)]
pub struct Figures {
    names: Vec<String>,
    subjects: Vec<String>,
    samples: HashMap<(usize, usize), Vec<f64>>,
}

fn place(known: &mut Vec<String>, name: &str) -> usize {
    known.iter().position(|it| it == name).unwrap_or_else(|| {
        known.push(name.to_owned());
        known.len() - 1
    })
}

impl Figures {
    /// Also shows the sample, so that the spread between runs can be seen.
    pub fn add(&mut self, name: &str, subject: &str, sample: f64) {
        eprintln!("  {subject}: {name}: {}", rounded(sample));
        let cell = (place(&mut self.names, name), place(&mut self.subjects, subject));
        self.samples.entry(cell).or_default().push(sample);
    }

    fn median(&self, row: usize, column: usize) -> Option<f64> {
        let mut sorted = self.samples.get(&(row, column))?.clone();
        sorted.sort_by(f64::total_cmp);
        Some(sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]))
    }
}

pub fn rounded(number: f64) -> String {
    let places = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.places$}")
}

/// With no figures it is nothing, and otherwise it starts with an empty line.
impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.subjects.split_first() else { return Ok(()) };
        write!(f, "\n| | {first} |")?;
        others.iter().try_for_each(|subject| write!(f, " {subject} | ratio |"))?;
        writeln!(f, "\n|---|--:|{}", "--:|--:|".repeat(others.len()))?;
        for (row, name) in self.names.iter().enumerate() {
            let base = self.median(row, 0);
            write!(f, "| {name} | {} |", base.map(rounded).unwrap_or_default())?;
            for figure in (1..self.subjects.len()).map(|column| self.median(row, column)) {
                let ratio = figure.zip(base.filter(|&base| base > 0.0)).map(|(it, base)| format!("{:.2}×", it / base));
                write!(f, " {} | {} |", figure.map(rounded).unwrap_or_default(), ratio.unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
