//! The samples of all runs, and their medians as a Markdown table.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Subject {
    Etcd,
    /// Through the Rust client, which routes to leaders.
    Withy,
    /// withy through plain gRPC calls to one node.
    Plain,
}

/// For each figure, in order of first mention, the samples of each subject.
#[derive(Default)]
pub struct Figures(Vec<(String, [Vec<f64>; 3])>);

impl Figures {
    /// Also shows the sample, so that the spread between runs can be seen.
    pub fn add(&mut self, name: &str, subject: Subject, sample: f64) {
        eprintln!("  {subject}: {name}: {}", rounded(sample));
        let place = self.0.iter().position(|(known, _)| known == name).unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push((name.to_owned(), Default::default()));
        }
        self.0[place].1[subject as usize].push(sample);
    }
}

fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted[sorted.len().checked_sub(1)? / 2].midpoint(sorted[sorted.len() / 2]))
}

fn rounded(number: f64) -> String {
    let places = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.places$}")
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::Withy => "withy",
            Self::Plain => "withy, plain gRPC",
        })
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| | {} | {} | ratio | {} | ratio |", Subject::Etcd, Subject::Withy, Subject::Plain)?;
        writeln!(f, "|---|--:|--:|--:|--:|--:|")?;
        for (name, samples) in &self.0 {
            let [etcd, withy, plain] = samples.each_ref().map(|samples| median(samples));
            let ratio = |ours: Option<f64>| Some(format!("{:.2}×", ours? / etcd.filter(|&theirs| theirs > 0.0)?));
            let cells = [etcd.map(rounded), withy.map(rounded), ratio(withy), plain.map(rounded), ratio(plain)];
            writeln!(f, "| {name} | {} |", cells.map(Option::unwrap_or_default).join(" | "))?;
        }
        Ok(())
    }
}
