//! Phrases of PostgreSQL that the parser does not know, and would misread or call a syntax error.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use withy_model::{Error, Result};

const NO_ONLY: &str = "ONLY is not supported; no table inherits from another, so leave it out";
const NO_OVERRIDING: &str = "OVERRIDING is not supported; leave it out";

const REFUSED: [(&[&str], &str); 6] = [
    (
        &["FOR", "NO", "KEY", "UPDATE"],
        "FOR NO KEY UPDATE is not supported; use FOR UPDATE",
    ),
    (
        &["FOR", "KEY", "SHARE"],
        "FOR KEY SHARE is not supported; a transaction is serializable without it, or use FOR UPDATE",
    ),
    (&["UPDATE", "ONLY"], NO_ONLY),
    (&["DELETE", "FROM", "ONLY"], NO_ONLY),
    (&["OVERRIDING", "SYSTEM", "VALUE"], NO_OVERRIDING),
    (&["OVERRIDING", "USER", "VALUE"], NO_OVERRIDING),
];

pub(in crate::sql) fn check_phrases(tokens: &[TokenWithSpan]) -> Result<()> {
    let spells = |(token, text): (&TokenWithSpan, &&str)| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text));
    for (phrase, refusal) in REFUSED {
        if tokens
            .windows(phrase.len())
            .any(|run| run.iter().zip(phrase).all(spells))
        {
            return Err(Error::invalid(refusal));
        }
    }
    Ok(())
}
