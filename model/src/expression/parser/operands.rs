//! What stands between operators: literals, columns, signs, NOT, CASE and calls.

use super::{Parser, Precedence};
use crate::expression::function::Function;
use crate::expression::kind::Kind;
use crate::expression::syntax::Syntax;
use crate::expression::tokens::Token;
use crate::expression::unsupported;
use crate::{Error, Result, excerpt};

/// Words that start a subquery.
const QUERY_WORDS: [&str; 5] = ["exists", "select", "table", "values", "with"];
/// Functions that SQL calls without parentheses.
const SESSION_WORDS: [&str; 11] = [
    "current_catalog",
    "current_date",
    "current_role",
    "current_schema",
    "current_time",
    "current_timestamp",
    "current_user",
    "localtime",
    "localtimestamp",
    "session_user",
    "user",
];
/// Other words that name a column only in double quotes.
const RESERVED_WORDS: [&str; 15] = [
    "and",
    "array",
    "asymmetric",
    "both",
    "else",
    "end",
    "from",
    "in",
    "is",
    "leading",
    "or",
    "symmetric",
    "then",
    "trailing",
    "when",
];

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Result<Syntax> {
        let is_operand = |token: &mut Token<'_>| match token {
            Token::Symbol(symbol) => ["(", "-", "+"].contains(symbol),
            _ => true,
        };
        match self.tokens.pop_if(is_operand) {
            None => Err(self.expected("a value")),
            Some(Token::Number(digits)) => Ok(Syntax::Number(digits.to_owned())),
            Some(Token::Text(text)) => self.text_literal(text),
            Some(Token::QuotedName(name)) => Ok(Syntax::Column(name)),
            Some(Token::Word(word)) => self.after_word(word),
            Some(Token::Symbol("-")) => Ok(match self.expression(Precedence::Sign)? {
                Syntax::Number(number) => Syntax::Number(match number.strip_prefix('-') {
                    Some(digits) => digits.to_owned(),
                    None => format!("-{number}"),
                }),
                operand => Syntax::Call(Function::Minus, operand.into()),
            }),
            Some(Token::Symbol("+")) => {
                let operand = self.expression(Precedence::Sign)?;
                Ok(Syntax::Call(Function::Plus, operand.into()))
            }
            Some(Token::Symbol(_)) => {
                let inner = self.whole()?;
                self.expect(")")?;
                Ok(inner)
            }
        }
    }

    fn text_literal(&mut self, text: String) -> Result<Syntax> {
        if !self.eat("::") {
            return Ok(Syntax::Text(text, None));
        }
        let name = self.peek(0).to_owned();
        self.tokens.pop();
        Ok(Syntax::Text(text, Some(self.type_name(&name)?)))
    }

    /// Reads the rest of the name of a literal's type.
    fn type_name(&mut self, first_word: &str) -> Result<Kind> {
        match first_word {
            "text" => Ok(Kind::Text),
            "uuid" => Ok(Kind::Uuid),
            "date" => Ok(Kind::Date),
            "timestamptz" => Ok(Kind::Timestamp),
            "timestamp" => {
                let is_zoned = self.eat("with");
                if is_zoned || self.eat("without") {
                    self.expect("time")?;
                    self.expect("zone")?;
                }
                Ok(if is_zoned {
                    Kind::Timestamp
                } else {
                    Kind::LocalTimestamp
                })
            }
            other => Err(unsupported(format_args!(
                "a literal of the type {}",
                excerpt(other)
            ))),
        }
    }

    fn after_word(&mut self, word: String) -> Result<Syntax> {
        let is_type = matches!(self.tokens.last(), Some(Token::Text(_)))
            || (word == "timestamp" && ["with", "without"].contains(&self.peek(0)));
        let reserved = || {
            let error = unsupported(format_args!("{} at this place", word.to_ascii_uppercase()));
            Error::invalid(format!(
                "{error}; a column of that name needs double quotes"
            ))
        };
        match word.as_str() {
            "null" => Ok(Syntax::Null),
            "true" => Ok(Syntax::Bool(true)),
            "false" => Ok(Syntax::Bool(false)),
            "not" => Ok(Syntax::Not(self.expression(Precedence::Not)?.into())),
            "case" => self.case(),
            word if QUERY_WORDS.contains(&word) && self.starts_query(word) => {
                Err(unsupported("a subquery"))
            }
            word if SESSION_WORDS.contains(&word) || RESERVED_WORDS.contains(&word) => {
                Err(reserved())
            }
            _ if self.peek(0) == "(" => self.call(&word),
            _ if is_type => {
                let kind = self.type_name(&word)?;
                match self.tokens.pop() {
                    Some(Token::Text(text)) => Ok(Syntax::Text(text, Some(kind))),
                    _ => Err(Error::invalid("expected a literal after its type")),
                }
            }
            _ => Ok(Syntax::Column(word)),
        }
    }

    /// EXISTS and VALUES may also be the names of columns.
    fn starts_query(&self, word: &str) -> bool {
        !["exists", "values"].contains(&word) || self.peek(0) == "("
    }

    fn case(&mut self) -> Result<Syntax> {
        let subject = match self.peek(0) {
            "when" => None,
            _ => Some(self.whole()?.into()),
        };
        let mut arms = Vec::new();
        while arms.is_empty() || self.peek(0) == "when" {
            self.expect("when")?;
            let test = self.whole()?;
            self.expect("then")?;
            arms.push((test, self.whole()?));
        }
        let otherwise = if self.eat("else") {
            self.whole()?
        } else {
            Syntax::Null
        };
        self.expect("end")?;
        Ok(Syntax::Case {
            subject,
            arms,
            otherwise: otherwise.into(),
        })
    }

    fn call(&mut self, name: &str) -> Result<Syntax> {
        match name {
            "coalesce" => Ok(Syntax::Coalesce(self.list()?)),
            "nullif" => {
                let [value, other] = self.arguments(name)?;
                Ok(Syntax::NullIf(value, other))
            }
            "starts_with" => {
                let [text, prefix] = self.arguments(name)?;
                Ok(Syntax::StartsWith(text, prefix))
            }
            "cast" => Err(unsupported("a cast")),
            _ => {
                let function = Function::named(name)?;
                let [argument] = self.arguments(name)?;
                Ok(Syntax::Call(function, argument))
            }
        }
    }

    fn arguments<const COUNT: usize>(&mut self, function: &str) -> Result<[Box<Syntax>; COUNT]> {
        let arguments = <[Syntax; COUNT]>::try_from(self.list()?).map_err(|given| {
            unsupported(format_args!("{function} with {} argument(s)", given.len()))
        })?;
        Ok(arguments.map(Box::new))
    }
}
