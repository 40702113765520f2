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

pub(super) fn operand(parser: &mut Parser<'_>) -> Result<Syntax> {
    let is_operand = |token: &mut Token<'_>| match token {
        Token::Symbol(symbol) => ["(", "-", "+"].contains(symbol),
        _ => true,
    };
    match parser.tokens.pop_if(is_operand) {
        None => Err(parser.expected("a value")),
        Some(Token::Number(digits)) => Ok(Syntax::Number(digits.to_owned())),
        Some(Token::Text(text)) => Ok(Syntax::Text(text, None)),
        Some(Token::QuotedName(name)) => Ok(Syntax::Column(name)),
        Some(Token::Word(word)) => after_word(parser, word),
        Some(Token::Symbol("-")) => Ok(match parser.expression(Precedence::Sign)? {
            Syntax::Number(number) => Syntax::Number(match number.strip_prefix('-') {
                Some(digits) => digits.to_owned(),
                None => format!("-{number}"),
            }),
            operand => Syntax::Call(Function::Minus, operand.into()),
        }),
        Some(Token::Symbol("+")) => {
            let operand = parser.expression(Precedence::Sign)?;
            Ok(Syntax::Call(Function::Plus, operand.into()))
        }
        Some(Token::Symbol(_)) => {
            let inner = parser.whole()?;
            parser.expect(")")?;
            Ok(inner)
        }
    }
}

/// Reads the type that `operand` is cast to.
pub(super) fn cast(parser: &mut Parser<'_>, operand: Syntax) -> Result<Syntax> {
    let name = parser.peek(0).to_owned();
    parser.tokens.pop();
    if let Syntax::Text(text, None) = operand {
        return Ok(Syntax::Text(text, Some(type_name(parser, &name)?)));
    }
    if name == "double" {
        parser.eat("precision");
    }
    Ok(Syntax::Call(Function::cast_to(&name)?, operand.into()))
}

/// Reads the rest of the name of a literal's type.
fn type_name(parser: &mut Parser<'_>, first_word: &str) -> Result<Kind> {
    match first_word {
        "text" => Ok(Kind::Text),
        "uuid" => Ok(Kind::Uuid),
        "json" | "jsonb" => Ok(Kind::Json),
        "date" => Ok(Kind::Date),
        "timestamptz" => Ok(Kind::Timestamp),
        "timestamp" => {
            let is_zoned = parser.eat("with");
            if is_zoned || parser.eat("without") {
                parser.expect("time")?;
                parser.expect("zone")?;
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

fn after_word(parser: &mut Parser<'_>, word: String) -> Result<Syntax> {
    let is_type = matches!(parser.tokens.last(), Some(Token::Text(_)))
        || (word == "timestamp" && ["with", "without"].contains(&parser.peek(0)));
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
        "not" => Ok(Syntax::Not(parser.expression(Precedence::Not)?.into())),
        "case" => case(parser),
        word if QUERY_WORDS.contains(&word) && starts_query(parser, word) => {
            Err(unsupported("a subquery"))
        }
        word if SESSION_WORDS.contains(&word) || RESERVED_WORDS.contains(&word) => Err(reserved()),
        _ if parser.peek(0) == "(" => call(parser, &word),
        _ if is_type => {
            let kind = type_name(parser, &word)?;
            match parser.tokens.pop() {
                Some(Token::Text(text)) => Ok(Syntax::Text(text, Some(kind))),
                _ => Err(Error::invalid("expected a literal after its type")),
            }
        }
        _ => Ok(Syntax::Column(word)),
    }
}

/// EXISTS and VALUES may also be the names of columns.
fn starts_query(parser: &Parser<'_>, word: &str) -> bool {
    !["exists", "values"].contains(&word) || parser.peek(0) == "("
}

fn case(parser: &mut Parser<'_>) -> Result<Syntax> {
    let subject = match parser.peek(0) {
        "when" => None,
        _ => Some(parser.whole()?.into()),
    };
    let mut arms = Vec::new();
    while arms.is_empty() || parser.peek(0) == "when" {
        parser.expect("when")?;
        let test = parser.whole()?;
        parser.expect("then")?;
        arms.push((test, parser.whole()?));
    }
    let otherwise = if parser.eat("else") {
        parser.whole()?
    } else {
        Syntax::Null
    };
    parser.expect("end")?;
    Ok(Syntax::Case {
        subject,
        arms,
        otherwise: otherwise.into(),
    })
}

fn call(parser: &mut Parser<'_>, name: &str) -> Result<Syntax> {
    match name {
        "coalesce" => Ok(Syntax::Coalesce(parser.list()?)),
        "nullif" => {
            let [value, other] = arguments(parser, name)?;
            Ok(Syntax::NullIf(value, other))
        }
        "starts_with" => {
            let [text, prefix] = arguments(parser, name)?;
            Ok(Syntax::StartsWith(text, prefix))
        }
        "cast" => {
            parser.expect("(")?;
            let operand = parser.whole()?;
            parser.expect("as")?;
            let converted = cast(parser, operand)?;
            parser.expect(")").map(|()| converted)
        }
        _ => {
            let function = Function::named(name)?;
            let [argument] = arguments(parser, name)?;
            Ok(Syntax::Call(function, argument))
        }
    }
}

fn arguments<const COUNT: usize>(
    parser: &mut Parser<'_>,
    function: &str,
) -> Result<[Box<Syntax>; COUNT]> {
    let arguments = <[Syntax; COUNT]>::try_from(parser.list()?).map_err(|given| {
        unsupported(format_args!("{function} with {} argument(s)", given.len()))
    })?;
    Ok(arguments.map(Box::new))
}
