//! A text's tokens with their places in it, and edits of the text that leave all else as it was written.

use std::ops::Range;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::failure::{Failure, Outcome, SYNTAX_ERROR};

pub(super) struct Word {
    /// In lower case, for a keyword, a bare name or a sign. Otherwise empty.
    pub plain: String,
    /// What it stands for: a string or a quoted name without its quotes, or else `plain`.
    pub value: String,
    /// Whether it is a name, quoted or not, or a keyword.
    pub is_name: bool,
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// The brackets around it. A bracket does not count for itself.
    pub depth: usize,
    /// Its number, if it is one of `$1`, `$2` and so on.
    pub parameter: Option<usize>,
}

/// All but white space and comments.
pub(super) fn words_of(text: &str) -> Outcome<Vec<Word>> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location();
    let tokens =
        tokens.map_err(|cause| Failure::new(SYNTAX_ERROR, format!("syntax error: {cause}")))?;
    let mut characters = text.chars();
    let (mut place, mut offset, mut depth) = ((1, 1), 0, 0_usize);
    let mut words = Vec::new();
    for spanned in tokens {
        let start = offset;
        while place < (spanned.span.end.line, spanned.span.end.column)
            && let Some(character) = characters.next()
        {
            place = if character == '\n' {
                (place.0 + 1, 1)
            } else {
                (place.0, place.1 + 1)
            };
            offset += character.len_utf8();
        }
        let is_name = matches!(spanned.token, Token::Word(_));
        let (plain, value) = match spanned.token {
            Token::Whitespace(_) => continue,
            Token::Word(word) if word.quote_style.is_some() => (String::new(), word.value),
            Token::SingleQuotedString(value) | Token::EscapedStringLiteral(value) => {
                (String::new(), value)
            }
            Token::DollarQuotedString(string) => (String::new(), string.value),
            _ => (
                text[start..offset].to_lowercase(),
                text[start..offset].to_lowercase(),
            ),
        };
        depth = depth.saturating_sub(usize::from(plain == ")"));
        let parameter = plain
            .strip_prefix('$')
            .and_then(|number| number.parse::<u16>().ok());
        let opens = plain == "(";
        words.push(Word {
            plain,
            value,
            is_name,
            span: start..offset,
            depth,
            parameter: parameter.map(usize::from).filter(|&it| it > 0),
        });
        depth += usize::from(opens);
    }
    Ok(words)
}

pub(super) fn plain_words(words: &[Word]) -> Vec<&str> {
    words.iter().map(|word| word.plain.as_str()).collect()
}

pub(super) fn span_of(words: &[Word]) -> Range<usize> {
    words.first().map_or(0, |it| it.span.start)..words.last().map_or(0, |it| it.span.end)
}

/// The place of the bracket that closes the one at `start`.
pub(super) fn closing(words: &[Word], start: usize) -> Outcome<usize> {
    let found = (start + 1..words.len()).find(|&it| words[it].depth == words[start].depth);
    found.ok_or_else(|| Failure::new(SYNTAX_ERROR, "syntax error: a bracket is not closed"))
}

/// Replacements of runs of words.
#[derive(Default)]
pub(super) struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    pub fn replace(&mut self, words: &[Word], new: impl Into<String>) {
        self.0.push((span_of(words), new.into()));
    }

    /// The text of `words`. A replacement is padded, so that an error's position stays right.
    pub fn apply(mut self, text: &str, words: &[Word]) -> String {
        self.0.sort_by_key(|(span, _)| span.start);
        let Range { mut start, end } = span_of(words);
        let mut edited = String::new();
        for (span, new) in self.0 {
            if span.start >= start {
                let width = text[span.clone()].chars().count();
                edited += &format!(
                    "{}{new}{}",
                    &text[start..span.start],
                    " ".repeat(width.saturating_sub(new.len()))
                );
                start = span.end;
            }
        }
        edited + &text[start..end]
    }
}
