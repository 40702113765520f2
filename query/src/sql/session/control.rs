//! The statements that begin and end transactions, and savepoints. They are read straight from their
//! words, since every transaction has two.

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use withy_model::{Error, Result, excerpt, limits};

use crate::sql::dialect::Grammar;

const FIRST_WORDS: [&str; 9] = [
    "abort",
    "begin",
    "commit",
    "end",
    "release",
    "rollback",
    "savepoint",
    "set",
    "start",
];

#[derive(Debug, PartialEq)]
pub(in crate::sql) enum Control {
    Begin {
        is_read_only: bool,
    },
    /// SET TRANSACTION. Every level of isolation gets the one that there is.
    Set {
        is_read_only: Option<bool>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// Whether a list of modes says READ ONLY or READ WRITE. `None` if it is no such list.
fn access_of(mut words: &[&str]) -> Option<Option<bool>> {
    let mut is_read_only = None;
    loop {
        words = match words {
            [] => return Some(is_read_only),
            ["read", access @ ("only" | "write"), rest @ ..] => {
                is_read_only = Some(*access == "only");
                rest
            }
            ["isolation", "level", "serializable", rest @ ..]
            | ["isolation", "level", "repeatable", "read", rest @ ..]
            | [
                "isolation",
                "level",
                "read",
                "committed" | "uncommitted",
                rest @ ..,
            ]
            | ["not", "deferrable", rest @ ..]
            | ["deferrable" | ",", rest @ ..] => rest,
            _ => return None,
        };
    }
}

impl Control {
    /// `None` if the text is a statement of another kind.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let start = text.trim_start();
        let first = start
            .split(|it: char| !it.is_ascii_alphabetic())
            .next()
            .unwrap_or_default();
        let may_be = start.starts_with(['-', '/'])
            || FIRST_WORDS.iter().any(|it| it.eq_ignore_ascii_case(first));
        if !may_be || text.len() > limits::SQL_BYTES {
            return Ok(None);
        }
        let tokens = Tokenizer::new(&Grammar, text)
            .tokenize()
            .unwrap_or_default();
        let word = |token| match token {
            Token::Whitespace(_) => None,
            Token::Word(word) => Some(word.value.to_lowercase()),
            Token::Comma | Token::SemiColon => Some(token.to_string()),
            _ => Some(String::new()),
        };
        let words: Vec<_> = tokens.into_iter().filter_map(word).collect();
        let mut words: Vec<_> = words.iter().map(String::as_str).collect();
        while words.pop_if(|last| *last == ";").is_some() {}
        match (Self::of_words(&words), words.first()) {
            (None, Some(first)) if FIRST_WORDS.contains(first) && *first != "set" => {
                Err(Error::invalid(format!(
                    "{} is not supported; use BEGIN [READ ONLY], COMMIT, ROLLBACK [TO name], SAVEPOINT name or \
                 RELEASE name, each in a request of its own",
                    excerpt(text.trim())
                )))
            }
            (control, _) => Ok(control),
        }
    }

    fn of_words(words: &[&str]) -> Option<Self> {
        let name = |word: &str| (!matches!(word, "" | "," | ";")).then(|| word.to_owned());
        let (first, rest) = match words {
            ["start", "transaction", rest @ ..] => ("begin", rest),
            [
                first @ ("begin" | "commit" | "end" | "rollback" | "abort"),
                "work" | "transaction",
                rest @ ..,
            ] => (*first, rest),
            [first, rest @ ..] => (*first, rest),
            [] => return None,
        };
        Some(match (first, rest) {
            ("begin", modes) => Self::Begin {
                is_read_only: access_of(modes)? == Some(true),
            },
            ("set", ["transaction", modes @ ..]) => Self::Set {
                is_read_only: access_of(modes)?,
            },
            (
                "set",
                [
                    "session",
                    "characteristics",
                    "as",
                    "transaction",
                    modes @ ..,
                ],
            ) => (access_of(modes)? != Some(true)).then_some(Self::Set { is_read_only: None })?,
            ("commit" | "end", [] | ["and", "no", "chain"]) => Self::Commit,
            ("rollback" | "abort", [] | ["and", "no", "chain"]) => Self::Rollback,
            ("rollback", ["to", word] | ["to", "savepoint", word]) => Self::RollbackTo(name(word)?),
            ("savepoint", [word]) => Self::Savepoint(name(word)?),
            ("release", [word] | ["savepoint", word]) => Self::Release(name(word)?),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_read_and_no_clause_is_ignored() {
        let read = |text| Control::parse(text).unwrap();
        let begin = "/* a */ START TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY;";
        assert_eq!(read(begin), Some(Control::Begin { is_read_only: true }));
        assert_eq!(read("End work"), Some(Control::Commit));
        assert_eq!(
            read("rollback to savepoint \"A\""),
            Some(Control::RollbackTo("a".into()))
        );
        assert_eq!(read("-- begin\nselect 1"), None);
        assert_eq!(
            read("set session characteristics as transaction read only"),
            None
        );
        for text in [
            "commit and chain",
            "begin; delete from t",
            "savepoint 1",
            "rollback prepared 'a'",
        ] {
            assert!(Control::parse(text).is_err(), "{text}");
        }
    }
}
