//! Counts what became of an import's writes, chooses the one failure to report, and says how to go
//! on. Nothing here does I/O.

use withy_model::{Error, Reason, Result};

/// What became of the rows of one chunk, or of all that were sent so far.
#[derive(Default)]
pub(super) struct Outcome {
    pub stored: u64,
    /// The rows that may or may not have been stored.
    pub unknown: u64,
    pub rejected: u64,
    failure: Option<Failure>,
}

struct Failure {
    /// `None` if no single row is to blame.
    line: Option<u64>,
    /// A key that the table already holds is kept as `ConditionFailed`, apart from an index's
    /// `UniqueViolation`, since only the first is cured by replacing rows.
    error: Error,
}

impl Failure {
    /// Whether this is more severe than `other`, or as severe and earlier in the file. A failure
    /// with no line counts as the last.
    fn outranks(&self, other: &Self) -> bool {
        if self.severity() != other.severity() {
            return self.severity() > other.severity();
        }
        self.line
            .is_some_and(|line| other.line.is_none_or(|other_line| line < other_line))
    }

    fn severity(&self) -> u8 {
        match self.error.reason {
            Reason::OutcomeUnknown => 2,
            Reason::ConditionFailed => 0,
            _ => 1,
        }
    }
}

fn file_changed() -> Error {
    Error::invalid("the file changed while it was being imported")
}

impl Outcome {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn merge(&mut self, other: Self) {
        self.stored += other.stored;
        self.unknown += other.unknown;
        if let Some(Failure { line, error }) = other.failure {
            self.fail(line, error);
        }
    }

    /// Records a failure. Only the most severe is kept, and of those the earliest.
    pub fn fail(&mut self, line: Option<u64>, error: Error) {
        let failure = Failure { line, error };
        if self.failure.as_ref().is_none_or(|it| failure.outranks(it)) {
            self.failure = Some(failure);
        }
    }

    /// For a hidden table, which is given up unless it has all of the file's `rows`.
    pub fn check_whole(self, rows: u64) -> Result<()> {
        let error = match self.failure {
            Some(failure) => failure.error,
            None if self.stored + self.rejected == rows => return Ok(()),
            None => file_changed(),
        };
        let reason = match error.reason {
            // Whatever became of those writes, nobody will see them.
            Reason::OutcomeUnknown => Reason::Unreachable,
            Reason::ConditionFailed => Reason::UniqueViolation,
            reason => reason,
        };
        let message = format!("{error}. The import stopped, and leaves no table of its own");
        Err(Error::new(reason, message))
    }

    /// The number of rows stored, or an error that says how many went in and how to finish. The
    /// check counted `rows` in the file, and found whether it `is_keyed`.
    pub fn into_result(self, rows: u64, is_keyed: bool) -> Result<u64> {
        let Self {
            stored,
            unknown,
            rejected,
            failure,
        } = self;
        let error = match failure {
            Some(failure) => failure.error,
            None if stored + rejected == rows => return Ok(stored),
            None => file_changed(),
        };
        let doubt = if unknown > 0 {
            format!(", and {unknown} more may have")
        } else {
            String::new()
        };
        let advice = if is_keyed && error.is_index_refusal() {
            ". Mend that row or drop the index, then run it again with --on-duplicate replace to \
             finish it. Rows that swap unique values load with --replace-table"
        } else if is_keyed {
            ". Run it again with --on-duplicate replace to finish it, overwriting rows of the same \
             keys"
        } else if stored + unknown > 0 {
            ". The file does not give the rows their keys, so running it again would add those \
             twice"
        } else {
            ""
        };
        let message =
            format!("{error}. The import stopped: {stored} of {rows} rows went in{doubt}{advice}");
        let reason = match error.reason {
            Reason::ConditionFailed => Reason::UniqueViolation,
            reason => reason,
        };
        Err(Error::new(reason, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(line: Option<u64>, reason: Reason, message: &str) -> Outcome {
        let mut outcome = Outcome::default();
        outcome.fail(line, Error::new(reason, message));
        outcome
    }

    #[test]
    fn the_earliest_of_the_most_severe_failures_is_reported() {
        let mut outcome = failed(Some(2), Reason::ConditionFailed, "taken");
        outcome.merge(failed(None, Reason::Internal, "no line"));
        outcome.merge(failed(Some(9), Reason::Unreachable, "later"));
        outcome.merge(failed(Some(5), Reason::Unreachable, "earlier"));
        outcome.merge(failed(None, Reason::Internal, "no line"));
        let error = outcome.into_result(10, false).unwrap_err();
        assert_eq!(
            error.message,
            "earlier. The import stopped: 0 of 10 rows went in"
        );
    }

    #[test]
    fn an_unknown_outcome_outranks_an_earlier_failure() {
        let mut outcome = failed(Some(2), Reason::Unreachable, "refused");
        outcome.merge(failed(Some(9), Reason::OutcomeUnknown, "in doubt"));
        let error = outcome.into_result(10, true).unwrap_err();
        assert_eq!(error.reason, Reason::OutcomeUnknown);
    }

    #[test]
    fn a_taken_key_is_a_unique_violation_that_replacing_cures() {
        let outcome = failed(Some(2), Reason::ConditionFailed, "taken");
        let error = outcome.into_result(1, true).unwrap_err();
        assert_eq!(error.reason, Reason::UniqueViolation);
        assert!(error.message.contains("Run it again"), "{error}");
    }

    #[test]
    fn another_count_than_the_check_found_is_an_error() {
        let stored = |stored| Outcome {
            stored,
            ..Outcome::default()
        };
        assert_eq!(stored(3).into_result(3, true), Ok(3));
        let error = stored(2).into_result(3, true).unwrap_err();
        assert!(error.message.starts_with("the file changed"), "{error}");
    }
}
