//! Shrinks a round that went wrong: first by leaving out steps, and then by making each simpler.

use super::steps::Step;
use super::trial::{Difference, Trial};

/// How many smaller scripts are tried at most. Each makes its tables anew.
const MOST_TRIES: usize = 120;

struct Search<'a> {
    trial: &'a mut Trial,
    /// The smallest so far, and how it goes wrong.
    script: Vec<Step>,
    difference: Difference,
    tries: usize,
}

async fn replay(trial: &mut Trial, script: &[Step]) -> Result<(), Difference> {
    trial.reset().await;
    for step in script {
        trial.play(&step.text).await?;
    }
    trial.finish().await
}

impl Search<'_> {
    /// Takes `script` in place of the best if it goes wrong in the same way.
    async fn adopts(&mut self, script: Vec<Step>) -> bool {
        if self.tries == MOST_TRIES {
            return false;
        }
        self.tries += 1;
        let replayed = Box::pin(replay(self.trial, &script)).await;
        match replayed {
            Err(difference) if difference.gist == self.difference.gist => {
                self.script = script;
                self.difference = difference;
                true
            }
            _ => false,
        }
    }

    async fn leave_out_steps(&mut self) {
        let mut run = self.script.len().div_ceil(2);
        while run > 0 {
            let mut start = 0;
            while start < self.script.len() {
                let mut shorter = self.script.clone();
                shorter.drain(start..self.script.len().min(start + run));
                if !self.adopts(shorter).await {
                    start += run;
                }
            }
            run /= 2;
        }
    }

    /// Returns whether the step at `place` became simpler.
    async fn simplifies(&mut self, place: usize) -> bool {
        for step in self.script[place].simpler(&self.trial.tables) {
            let mut simpler = self.script.clone();
            simpler[place] = step;
            if self.adopts(simpler).await {
                return true;
            }
        }
        false
    }
}

/// A short script that goes wrong as `script` did, with what it takes to make its tables.
pub async fn shrink(trial: &mut Trial, script: Vec<Step>, difference: Difference) -> String {
    let mut search = Search {
        trial,
        script,
        difference,
        tries: 0,
    };
    search.leave_out_steps().await;
    for place in (0..search.script.len()).rev() {
        while search.simplifies(place).await {}
    }

    let steps: Vec<String> = search.script.into_iter().map(|it| it.text).collect();
    let details = search.difference.details;
    let mut lines = Vec::new();
    for table in &search.trial.tables {
        if steps
            .iter()
            .chain([&details])
            .any(|it| it.contains(&table.name))
        {
            lines.extend(table.withy_script());
        }
    }
    lines.extend(steps);
    format!("{};\n{details}", lines.join(";\n"))
}
