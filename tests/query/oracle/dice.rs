//! The choices that make up a query, drawn at random or replayed.
//!
//! They are recorded as a tree, in which 0 is always the plainest choice. A query is shrunk by
//! pruning that tree and generating from it again, so every smaller query is as valid, and as sure
//! of its answer, as the first.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    /// Parts with the same label can stand in for each other.
    label: &'static str,
    picks: Vec<u32>,
    parts: Vec<Choices>,
}

impl Choices {
    fn descendants(&self) -> Vec<&Self> {
        self.parts
            .iter()
            .flat_map(|part| std::iter::once(part).chain(part.descendants()))
            .collect()
    }

    /// Trees that are one step simpler, the boldest steps first.
    pub fn simpler(&self) -> Vec<Self> {
        let mut simpler = Vec::new();
        if self.picks.iter().any(|&pick| pick > 0) {
            simpler.push(Self {
                label: self.label,
                ..Self::default()
            });
        }
        simpler.extend(
            self.descendants()
                .into_iter()
                .filter(|part| part.label == self.label)
                .cloned(),
        );
        for (place, _) in self.picks.iter().enumerate().filter(|(_, pick)| **pick > 0) {
            let mut tree = self.clone();
            tree.picks[place] = 0;
            simpler.push(tree);
        }
        for (place, part) in self.parts.iter().enumerate() {
            for part in part.simpler() {
                let mut tree = self.clone();
                tree.parts[place] = part;
                simpler.push(tree);
            }
        }
        simpler
    }
}

#[derive(Default)]
struct Frame {
    replayed: Choices,
    recorded: Choices,
}

pub struct Dice {
    /// `None` while replaying.
    rng: Option<StdRng>,
    frames: Vec<Frame>,
}

impl Dice {
    pub fn seeded(seed: u64) -> Self {
        Self {
            rng: Some(StdRng::seed_from_u64(seed)),
            frames: vec![Frame::default()],
        }
    }

    /// Whatever `choices` lacks is 0.
    pub fn replaying(choices: Choices) -> Self {
        Self {
            rng: None,
            frames: vec![Frame {
                replayed: choices,
                ..Frame::default()
            }],
        }
    }

    pub fn into_choices(mut self) -> Choices {
        self.frames.remove(0).recorded
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let frame = self.frames.last_mut().unwrap();
        let pick = match &mut self.rng {
            Some(rng) => rng.random_range(0..bound as u32),
            None => frame
                .replayed
                .picks
                .get(frame.recorded.picks.len())
                .map_or(0, |pick| pick % bound as u32),
        };
        frame.recorded.picks.push(pick);
        pick as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    pub fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// The choices up to the matching [`Self::leave`] are one part.
    pub fn enter(&mut self, label: &'static str) {
        let frame = self.frames.last_mut().unwrap();
        let replayed = frame
            .replayed
            .parts
            .get_mut(frame.recorded.parts.len())
            .map(std::mem::take);
        let recorded = Choices {
            label,
            ..Choices::default()
        };
        self.frames.push(Frame {
            replayed: replayed.unwrap_or_default(),
            recorded,
        });
    }

    pub fn leave(&mut self) {
        let part = self.frames.pop().unwrap().recorded;
        self.frames.last_mut().unwrap().recorded.parts.push(part);
    }
}
