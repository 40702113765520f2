//! The flags of a regular expression: PostgreSQL's letters, and two of DataFusion's.

use datafusion::common::exec_err;
use datafusion::error::Result;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Flags {
    pub ignores_case: bool,
    /// `.` and a negated bracket expression do not match a line break.
    pub stops_at_lines: bool,
    /// `^` and `$` match at line breaks too.
    pub anchors_at_lines: bool,
    /// The pattern is a literal string.
    pub is_quoted: bool,
    /// Whitespace and comments in the pattern are ignored.
    pub is_expanded: bool,
    pub is_global: bool,
    /// DataFusion's `R`: a carriage return ends a line too.
    pub has_crlf: bool,
    /// DataFusion's `U`: `*` is lazy, and `*?` is greedy.
    pub swaps_greed: bool,
}

impl Flags {
    /// Applies `letters`. Of those that contradict each other, the last wins.
    pub fn with(mut self, letters: &str) -> Result<Self> {
        for letter in letters.chars() {
            match letter {
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.is_expanded = letter == 'x',
                'n' | 'm' | 'p' | 'w' | 's' => {
                    self.stops_at_lines = matches!(letter, 'n' | 'm' | 'p');
                    self.anchors_at_lines = matches!(letter, 'n' | 'm' | 'w');
                }
                'q' => self.is_quoted = true,
                'g' => self.is_global = true,
                'R' => self.has_crlf = true,
                'U' => self.swaps_greed = true,
                _ => {
                    return exec_err!(
                        "a regular expression takes the flags c, g, i, m, n, p, q, s, t, w and x, \
                         not {letter}"
                    );
                }
            }
        }
        Ok(self)
    }

    /// Parses the flags of a function that does not take `g`.
    pub fn without_global(letters: &str) -> Result<Self> {
        let flags = Self::default().with(letters)?;
        if flags.is_global {
            return exec_err!("only regexp_replace takes the flag g");
        }
        Ok(flags)
    }
}
