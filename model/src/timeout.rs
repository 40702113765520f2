//! `SET statement_timeout`, which a client's session and a node's both read.

use std::time::Duration;

use crate::{Error, Result, excerpt};

/// What a statement does to its session's timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    /// Zero means none.
    pub timeout: Duration,
    /// Whether it ends with the transaction.
    pub is_local: bool,
}

/// Reads a time as PostgreSQL's settings spell it. A bare number is in milliseconds.
pub fn parse_time(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(|it: char| !it.is_ascii_digit());
    let millis = match text[number.len()..].trim() {
        "" | "ms" => 1.0,
        "s" => 1_000.0,
        "min" => 60_000.0,
        "h" => 3_600_000.0,
        _ => return None,
    };
    let millis = number.parse::<f64>().ok()? * millis;
    (0.0..=f64::from(u32::MAX))
        .contains(&millis)
        .then(|| Duration::from_millis(millis.round() as u64))
}

impl Setting {
    /// `None` for any other statement.
    pub fn parse(statement: &str) -> Option<Result<Self>> {
        let statement = statement.trim_matches(|it: char| it == ';' || it.is_whitespace());
        let start = statement.get(..3)?;
        (statement.len() < 200
            && ["set", "res"]
                .iter()
                .any(|it| start.eq_ignore_ascii_case(it)))
        .then_some(())?;
        let spaced = statement.to_ascii_lowercase().replace('=', " to ");
        let mut words: Vec<_> = spaced.split_whitespace().collect();
        let is_local = words.get(1) == Some(&"local");
        if is_local || words.get(1) == Some(&"session") {
            words.remove(1);
        }
        let value = match words[..] {
            ["reset", "statement_timeout"] | ["set", "statement_timeout", "to", "default"] => {
                "0".to_owned()
            }
            ["set", "statement_timeout", "to", ref value @ ..] => value.join(" "),
            _ => return None,
        };
        let unreadable = || {
            Error::invalid(format!(
                "{} is not a valid time; write milliseconds, or a unit as in '30s', '5min' or '1h'",
                excerpt(&value)
            ))
        };
        Some(
            parse_time(value.trim_matches('\''))
                .map(|timeout| Self { timeout, is_local })
                .ok_or_else(unreadable),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_sets_it_and_no_other_statement_does() {
        let read = |text| {
            Setting::parse(text).map(|it| it.map(|it| (it.timeout.as_millis(), it.is_local)).ok())
        };
        assert_eq!(
            read("SET statement_timeout='2 s';"),
            Some(Some((2_000, false)))
        );
        assert_eq!(
            read("set local statement_timeout to 15"),
            Some(Some((15, true)))
        );
        assert_eq!(
            read("set statement_timeout = '0.3s'"),
            Some(Some((300, false)))
        );
        assert_eq!(read("reset statement_timeout"), Some(Some((0, false))));
        assert_eq!(read("set statement_timeout = 'soon'"), Some(None));
        assert_eq!(read("set transaction read only"), None);
    }
}
