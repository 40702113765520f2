//! Parsing one statement, with its parameters put in as literals. They go in as tokens, so text stays text.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use withy_model::{Decimal, Error, ID_COLUMN, Result, Type, Value, limits};
use withy_proto::{decode_all, v1};

use super::{NO_FILES, depth};
use crate::types::{arrow_type, precision_of};
use crate::values::{items_of, mend_syntax};

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > limits::SQL_BYTES {
        return Err(Error::limit(format!("the statement is {} bytes, over the limit of 256 KiB", sql.len())));
    }
    let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(|it| unparsed(it.into()))?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    depth::check(tokens.iter().map(|it| &it.token))?;
    Ok(tokens)
}

fn unparsed(error: ParserError) -> Error {
    match error {
        ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
            Error::invalid(format!("syntax error: {text}"))
        }
        ParserError::RecursionLimitExceeded => depth::too_deep(),
    }
}

/// For each token, the number of the parameter that it stands for.
fn parameter_numbers(tokens: &[TokenWithSpan]) -> Result<Vec<Option<usize>>> {
    let (mut marks, mut is_numbered, mut numbers) = (0, false, Vec::new());
    for token in tokens {
        numbers.push(match &token.token {
            Token::Placeholder(name) if name == "?" => {
                marks += 1;
                Some(marks)
            }
            Token::Placeholder(name) => {
                is_numbered = true;
                let number = name[1..].parse::<u16>().ok().filter(|&number| number > 0);
                Some(
                    number
                        .ok_or_else(|| Error::invalid(format!("{name} is no parameter; use $1, $2 and so on, or ?")))?
                        .into(),
                )
            }
            _ => None,
        });
    }
    if marks > 0 && is_numbered {
        Err(Error::invalid("a statement has either $1, $2 and so on, or ?"))
    } else {
        Ok(numbers)
    }
}

pub(crate) fn count_parameters(sql: &str) -> Result<usize> {
    Ok(parameter_numbers(&tokenize(sql)?)?.into_iter().flatten().max().unwrap_or(0))
}

fn literal(value: &Value) -> Vec<Token> {
    let text = Token::SingleQuotedString;
    let ty = match value {
        Value::Null => return vec![Token::make_keyword("NULL")],
        Value::Bool(flag) => return vec![Token::make_keyword(if *flag { "TRUE" } else { "FALSE" })],
        Value::Int(int) => return vec![Token::Number(int.to_string(), false)],
        Value::Text(_) | Value::Json(_) | Value::Uuid(_) => return vec![text(value.to_string())],
        Value::Bytes(bytes) => {
            return vec![Token::HexStringLiteral(bytes.iter().map(|it| format!("{it:02x}")).collect())];
        }
        Value::Float(_) => Type::Float,
        Value::Decimal(it) => Type::Decimal { precision: precision_of(*it), scale: it.scale },
        Value::Date(_) => Type::Date,
        Value::Timestamp(_) => Type::Timestamp,
    };
    let (value, ty) = (text(value.to_string()), text(arrow_type(ty).to_string()));
    vec![Token::make_word("arrow_cast", None), Token::LParen, value, Token::Comma, ty, Token::RParen]
}

/// The tokens for `value`, which follows `before`. `list_bytes` counts the lists that the statement has so far.
fn substitute(value: &Value, before: &[TokenWithSpan], list_bytes: &mut usize) -> Result<Vec<Token>> {
    let list = match value {
        Value::Json(json) if json.trim_start().starts_with('[') => json,
        _ => return Ok(literal(value)),
    };
    let keyword = match before {
        [.., TokenWithSpan { token: Token::Word(word), .. }, TokenWithSpan { token: Token::LParen, .. }] => {
            word.keyword
        }
        _ => Keyword::NoKeyword,
    };
    match keyword {
        Keyword::IN => Err(Error::invalid(
            "IN takes one value for each parameter, and was given a list; write = any($1), or <> all($1) for NOT IN",
        )),
        Keyword::ANY | Keyword::SOME | Keyword::ALL => {
            *list_bytes += list.len();
            if *list_bytes > limits::SQL_BYTES {
                return Err(Error::limit("the lists of ANY and ALL are over the limit of 256 KiB; join with a table"));
            }
            let items: Vec<Vec<Token>> = items_of(list)?.iter().map(literal).collect();
            let mut array = vec![Token::make_keyword("ARRAY"), Token::LBracket];
            array.extend(items.join(&Token::Comma));
            array.push(Token::RBracket);
            Ok(array)
        }
        _ => Ok(literal(value)),
    }
}

/// Spells a number with a point so that DataFusion reads it as a decimal, or else returns it as a float.
///
/// A column of a recursive query keeps the type of its first row. The digits of a decimal such as `1.0` would be too
/// few for the rows that follow, so in such a statement a number is a float, unless it may lose digits as one. So is
/// one with an exponent anywhere, since arithmetic on those soon leaves the 38 digits of a decimal.
fn respell_number(text: &mut String, is_recursive: bool) -> Result<Option<Value>> {
    if text.parse::<u64>().is_ok() {
        return Ok(None);
    }
    let is_float = (is_recursive || text.contains(['e', 'E'])) && text.len() <= f64::DIGITS as usize;
    match Decimal::parse(text).filter(|&it| !is_float && precision_of(it) <= limits::DECIMAL_DIGITS) {
        Some(decimal) => {
            *text = if decimal.scale == 0 { format!("{decimal}.") } else { decimal.to_string() };
            Ok(None)
        }
        None => Value::parse(text, Type::Float).map(Some),
    }
}

/// Returns the statement, with names in lower case, and how it spells those that it quotes.
pub(super) fn parse(sql: &str, parameters: Vec<v1::Value>) -> Result<(Statement, HashMap<String, String>)> {
    let (tokens, parameters) = (tokenize(sql)?, decode_all::<_, Value>(parameters)?);
    let numbers = parameter_numbers(&tokens)?;
    let (needed, given) = (numbers.iter().flatten().max().copied().unwrap_or(0), parameters.len());
    if needed != given {
        return Err(Error::invalid(format!("the statement has {needed} parameters, but {given} were given")));
    }
    if numbers.iter().flatten().map(|number| parameters[number - 1].size_bytes()).sum::<usize>() > limits::REQUEST_BYTES
    {
        return Err(Error::limit("with each use of its parameters, the statement is over the limit of 16 MiB"));
    }
    let keywords = tokens
        .iter()
        .take(2)
        .map(|it| if let Token::Word(word) = &it.token { word.keyword } else { Keyword::NoKeyword });
    let defines = match keywords.collect::<Vec<_>>()[..] {
        [Keyword::COPY, ..] | [Keyword::CREATE, Keyword::EXTERNAL] => return Err(Error::invalid(NO_FILES)),
        [first, ..] => first == Keyword::CREATE,
        [] => return Err(Error::invalid("the statement is empty")),
    };
    let (mut plain, mut spellings) = (Vec::<TokenWithSpan>::new(), HashMap::new());
    let mut list_bytes = 0;
    let is_recursive =
        tokens.iter().any(|it| matches!(&it.token, Token::Word(word) if word.keyword == Keyword::RECURSIVE));
    for (TokenWithSpan { mut token, span }, number) in tokens.into_iter().zip(numbers) {
        let mut value = number.map(|number| parameters[number - 1].clone());
        match &mut token {
            // As a keyword, it would start another dialect's option.
            Token::Word(word) if defines && word.keyword == Keyword::PARTITION => word.keyword = Keyword::NoKeyword,
            _ if defines => {}
            Token::Word(word) if word.quote_style.is_some() || word.value.eq_ignore_ascii_case(ID_COLUMN) => {
                let lower = word.value.to_lowercase();
                spellings.insert(lower.clone(), std::mem::replace(&mut word.value, lower));
            }
            Token::Word(word) if !word.value.is_ascii() => word.value = word.value.to_lowercase(),
            Token::Number(text, _) => value = respell_number(text, is_recursive)?,
            _ => {}
        }
        let spelled = match value {
            Some(value) => substitute(&value, &plain, &mut list_bytes)?,
            None => vec![token],
        };
        plain.extend(spelled.into_iter().map(|token| TokenWithSpan { token, span }));
    }
    let mut parser =
        Parser::new(&GenericDialect).with_recursion_limit(4 * limits::SQL_DEPTH).with_tokens_with_locations(plain);
    let mut statements = parser.parse_statements().map_err(unparsed)?;
    let only = statements.pop().filter(|_| statements.is_empty());
    let mut statement = only.ok_or_else(|| Error::invalid("a request holds one statement"))?;
    mend_syntax(&mut statement);
    Ok((statement, spellings))
}
