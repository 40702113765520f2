//! The guard against CSV injection: a `'` before text that a spreadsheet would run as a formula.
//!
//! Whether a guard covers a text does not depend on the apostrophes that the text starts with. So
//! `=1+1` is written as `'=1+1` and `'=1+1` as `''=1+1`, and taking one apostrophe off a covered
//! cell always gives back what was stored.

/// Which text in a CSV or TSV file has a `'` in front.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FormulaGuard {
    /// No text: `--verbatim`.
    Off,
    /// Text that would compute or call something. Phone numbers, handles and negative numbers stay
    /// as they are.
    #[default]
    Narrow,
    /// What `Narrow` covers, and all text that starts with `+`, `-`, `@`, a tab or a carriage
    /// return: `--spreadsheet-safe`.
    Strict,
}

impl FormulaGuard {
    /// Whether `text` is written with a `'` in front.
    pub(crate) fn covers(self, text: &str) -> bool {
        let bare = text.trim_start_matches('\'');
        match self {
            Self::Off => false,
            Self::Narrow => is_formula(bare),
            Self::Strict => is_formula(bare) || bare.starts_with(['+', '-', '@', '\t', '\r']),
        }
    }

    /// Whether the first character of `cell` is a `'` that this guard put there.
    pub(crate) fn has_guarded(self, cell: &str) -> bool {
        cell.starts_with('\'') && self.covers(cell)
    }

    /// The command-line flag that selects this guard. The default needs none.
    pub(crate) fn flag(self) -> Option<&'static str> {
        match self {
            Self::Off => Some("--verbatim"),
            Self::Narrow => None,
            Self::Strict => Some("--spreadsheet-safe"),
        }
    }
}

/// Whether a spreadsheet would evaluate `text`. After `+`, `-` or `@` that takes an operator, a
/// function call or a reference to another sheet.
fn is_formula(text: &str) -> bool {
    // Some spreadsheets drop the space before a cell, and then look for a formula.
    let text = text.trim_start();
    let Some(rest) = text.strip_prefix(['+', '-', '@']) else {
        return text.starts_with('=');
    };
    // `|` starts another program, through Dynamic Data Exchange (DDE).
    let has_operator = rest.contains(['|', '=', '+', '*', '^', '&']);
    // A function has a name, which tells `+SUM(A1)` from `+1 (555) 010-0199`.
    let has_call = rest
        .rsplit_once('(')
        .is_some_and(|(before, _)| before.contains(char::is_alphabetic));
    let starts_as_cell = |after: &str| after.starts_with(|c: char| c.is_alphanumeric() || c == '$');
    let names_other_sheet = rest.split('!').skip(1).any(starts_as_cell);
    has_operator || has_call || names_other_sheet
}
