//! LIKE, in one pass over the text whatever the pattern, by the shift-and method.
//!
//! A pattern is a row of *steps*, each of which takes one character. Bit `n` of a set of states
//! says that the text so far can have taken the first `n` steps.

use std::collections::BTreeMap;

use crate::{Error, Result, limits};

type States = u128;

const _: () = assert!(limits::PATTERN_CHARS < States::BITS as usize);

#[derive(Clone, Debug, Default)]
pub(super) struct Pattern {
    /// The states that each character of the pattern leads to.
    after_char: BTreeMap<char, States>,
    /// The states that a `_` leads to.
    after_any: States,
    /// The states at a `%`, which any character keeps.
    looping: States,
    /// The state after the last step.
    end: States,
}

impl Pattern {
    /// A backslash makes the next character an ordinary one.
    pub fn new(text: &str) -> Result<Self> {
        if text.chars().count() > limits::PATTERN_CHARS {
            return Err(Error::limit(format!(
                "a pattern of LIKE is over the limit of {} characters",
                limits::PATTERN_CHARS
            )));
        }
        let mut pattern = Self {
            end: 1,
            ..Self::default()
        };
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            if c == '%' {
                pattern.looping |= pattern.end;
                continue;
            }
            pattern.end <<= 1;
            let states = match c {
                '_' => &mut pattern.after_any,
                '\\' => {
                    let escaped = chars.next().ok_or_else(|| {
                        Error::invalid("a pattern of LIKE cannot end with a lone backslash")
                    })?;
                    pattern.after_char.entry(escaped).or_default()
                }
                _ => pattern.after_char.entry(c).or_default(),
            };
            *states |= pattern.end;
        }
        Ok(pattern)
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut states: States = 1;
        for c in text.chars() {
            let is_decided = states == 0 || states & self.end & self.looping != 0;
            if is_decided {
                break;
            }
            let entered = self.after_any | self.after_char.get(&c).unwrap_or(&0);
            states = (states << 1 & entered) | (states & self.looping);
        }
        states & self.end != 0
    }
}
