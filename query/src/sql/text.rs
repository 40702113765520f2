//! Parsing one statement, with its parameters substituted as literals.
//!
//! They go in as tokens and never as text, so no value can change the statement's structure.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use withy_model::{Decimal, Error, ID_COLUMN, Result, Type, Value, limits};

use super::clauses::check_phrases;
use super::dialect::Grammar;
use super::tokens::{find_json_operators, name_conflict_targets};
use super::{depth, external, positions};
use crate::types::{arrow_type, precision_of};
use crate::values::{items_of, rewrite_subscripts};

pub(super) const NO_FILES: &str =
    "COPY reads and writes no files; use `withy import` and `withy export`, or an external table";

/// Returns the depth of the statement too.
fn tokenize(sql: &str) -> Result<(Vec<TokenWithSpan>, usize)> {
    if sql.len() > limits::SQL_BYTES {
        return Err(Error::limit(format!(
            "the statement is {} bytes, over the limit of 256 KiB",
            sql.len()
        )));
    }
    let mut tokens = Tokenizer::new(&Grammar, sql)
        .tokenize_with_location()
        .map_err(|it| unparsed(it.into()))?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    let tokens = find_json_operators(tokens);
    let depth = depth::check(tokens.iter().map(|it| &it.token))?;
    Ok((tokens, depth))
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
    let mut marks = 0;
    let mut is_numbered = false;
    let mut numbers = Vec::new();
    for token in tokens {
        numbers.push(match &token.token {
            Token::Placeholder(name) if name == "?" => {
                marks += 1;
                Some(marks)
            }
            Token::Placeholder(name) => {
                is_numbered = true;
                let number = name[1..].parse::<u16>().ok().filter(|&number| number > 0);
                let Some(number) = number else {
                    return Err(Error::invalid(format!(
                        "{name} is no parameter; use $1, $2 and so on, or ?"
                    )));
                };
                Some(usize::from(number))
            }
            _ => None,
        });
    }
    if marks > 0 && is_numbered {
        Err(Error::invalid(
            "a statement has either $1, $2 and so on, or ?",
        ))
    } else {
        Ok(numbers)
    }
}

/// How many parameters a statement takes. It also checks the statement's size and depth.
pub fn count_parameters(sql: &str) -> Result<usize> {
    Ok(parameter_numbers(&tokenize(sql)?.0)?
        .into_iter()
        .flatten()
        .max()
        .unwrap_or(0))
}

/// Fails for what the text alone tells. It needs the stack of a thread for queries.
pub(crate) fn check_syntax(sql: &str) -> Result<()> {
    parse(sql, &[]).map(drop)
}

/// The tokens of a literal with this value.
fn literal(value: &Value) -> Vec<Token> {
    let text = Token::SingleQuotedString;
    let ty = match value {
        Value::Null => return vec![Token::make_keyword("NULL")],
        Value::Bool(flag) => {
            return vec![Token::make_keyword(if *flag { "TRUE" } else { "FALSE" })];
        }
        Value::Int(int) => return vec![Token::Number(int.to_string(), false)],
        Value::Text(_) | Value::Json(_) | Value::Uuid(_) => return vec![text(value.to_string())],
        Value::Bytes(bytes) => {
            return vec![Token::HexStringLiteral(
                bytes.iter().map(|it| format!("{it:02x}")).collect(),
            )];
        }
        Value::Float(_) => Type::Float,
        Value::Decimal(it) => Type::Decimal {
            precision: precision_of(*it),
            scale: it.scale,
        },
        Value::Date(_) => Type::Date,
        Value::Timestamp(_) => Type::Timestamp,
    };
    let value = text(value.to_string());
    let ty = text(arrow_type(ty).to_string());
    vec![
        Token::make_word("arrow_cast", None),
        Token::LParen,
        value,
        Token::Comma,
        ty,
        Token::RParen,
    ]
}

/// The tokens for a parameter's value, which follows the tokens `before`. A JSON array after ANY or
/// ALL becomes an SQL array. `list_bytes` is the size of such lists in the statement so far.
fn substitute(
    value: &Value,
    before: &[TokenWithSpan],
    list_bytes: &mut usize,
) -> Result<Vec<Token>> {
    let list = match value {
        Value::Json(json) if json.trim_start().starts_with('[') => json,
        _ => return Ok(literal(value)),
    };
    let keyword = match before {
        [
            ..,
            TokenWithSpan {
                token: Token::Word(word),
                ..
            },
            TokenWithSpan {
                token: Token::LParen,
                ..
            },
        ] => word.keyword,
        _ => Keyword::NoKeyword,
    };
    match keyword {
        Keyword::IN => Err(Error::invalid(
            "IN takes one value for each parameter, and was given a list; write = any($1), or <> \
             all($1) for NOT IN",
        )),
        Keyword::ANY | Keyword::SOME | Keyword::ALL => {
            *list_bytes += list.len();
            if *list_bytes > limits::SQL_BYTES {
                return Err(Error::limit(
                    "the lists of ANY and ALL are over the limit of 256 KiB; join with a table",
                ));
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

/// Respells a number that is no 64-bit integer, so that DataFusion reads it as a decimal. If it has
/// too many digits for that, returns it as a float.
fn respell_number(text: &mut String, is_negated: bool) -> Result<Option<Value>> {
    let sign = if is_negated { "-" } else { "" };
    if format!("{sign}{text}").parse::<i64>().is_ok() {
        return Ok(None);
    }
    match Decimal::parse(text).filter(|&it| precision_of(it) <= limits::DECIMAL_DIGITS) {
        Some(decimal) => {
            *text = if decimal.scale == 0 {
                format!("{decimal}.")
            } else {
                decimal.to_string()
            };
            Ok(None)
        }
        None => Value::parse(text, Type::Float).map(Some),
    }
}

/// Expands PostgreSQL's ISNULL and NOTNULL, which the parser would take for an alias.
fn written_out(token: Token) -> Vec<Token> {
    let words: &[&str] = match &token {
        Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull") =>
        {
            &["IS", "NULL"]
        }
        Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("notnull") =>
        {
            &["IS", "NOT", "NULL"]
        }
        _ => return vec![token],
    };
    words.iter().copied().map(Token::make_keyword).collect()
}

/// `numbers` is what [`parameter_numbers`] gave.
fn check_parameters(numbers: &[Option<usize>], parameters: &[Value]) -> Result<()> {
    let needed = numbers.iter().flatten().max().copied().unwrap_or(0);
    let given = parameters.len();
    if needed != given {
        return Err(Error::invalid(format!(
            "the statement has {needed} parameters, but {given} were given"
        )));
    }
    let sizes = numbers
        .iter()
        .flatten()
        .map(|number| parameters[number - 1].size_bytes());
    if sizes.sum::<usize>() > limits::REQUEST_BYTES {
        return Err(Error::limit(
            "with each use of its parameters, the statement is over the limit of 16 MiB",
        ));
    }
    Ok(())
}

/// How many of the first tokens define something, and so keep their letter case: those of a CREATE or an
/// ALTER, up to any query. Refuses a statement that is empty, or a COPY.
fn defining_tokens(tokens: &[TokenWithSpan]) -> Result<usize> {
    let first_words: Vec<Keyword> = tokens
        .iter()
        .take(2)
        .map(|it| depth::keyword(&it.token))
        .collect();
    let mut brackets = 0;
    let starts_query = |it: &TokenWithSpan| {
        brackets += i32::from(it.token == Token::LParen) - i32::from(it.token == Token::RParen);
        brackets == 0 && depth::keyword(&it.token) == Keyword::AS
    };
    match first_words[..] {
        [Keyword::COPY, ..] => Err(Error::invalid(NO_FILES)),
        [Keyword::CREATE, ..] => Ok(tokens
            .iter()
            .position(starts_query)
            .map_or(tokens.len(), |it| it + 1)),
        [Keyword::ALTER, Keyword::VIEW] => Err(Error::invalid(
            "ALTER VIEW is not supported; use CREATE OR REPLACE VIEW, or drop the view",
        )),
        [Keyword::ALTER, ..] => Ok(tokens.len()),
        [_, ..] => Ok(0),
        [] => Err(Error::invalid("the statement is empty")),
    }
}

/// Lets a column be called `index` or `key`, which would start an index in another dialect. Such an index
/// has its columns in brackets, where a type has only numbers.
fn free_column_names(tokens: &mut [TokenWithSpan]) {
    use Keyword::{ADD, FULLTEXT, INDEX, KEY, SPATIAL};
    for place in 1..tokens.len() {
        let before = &tokens[place - 1].token;
        let starts_item =
            matches!(before, Token::LParen | Token::Comma) || depth::keyword(before) == ADD;
        let mut after = tokens[place + 1..].iter().map(|it| &it.token);
        let has_type = match [after.next(), after.next(), after.next()] {
            [Some(Token::Word(_)), Some(Token::LParen), size] => {
                matches!(size, Some(Token::Number(..)))
            }
            [next, ..] => matches!(next, Some(Token::Word(_))),
        };
        if let Token::Word(word) = &mut tokens[place].token
            && starts_item
            && has_type
            && matches!(word.keyword, INDEX | KEY | FULLTEXT | SPATIAL)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

/// The query of a CREATE VIEW as it was written.
pub(super) fn defining_query(sql: &str) -> Result<&str> {
    let (tokens, _) = tokenize(sql)?;
    let mut query = tokens[defining_tokens(&tokens)?..]
        .iter()
        .filter(|it| it.token != Token::SemiColon);
    let offset = |place: Location| {
        let lines = sql.split_inclusive('\n').take(place.line as usize - 1);
        let line: usize = lines.map(str::len).sum();
        let before = sql[line..].chars().take(place.column as usize - 1);
        line + before.map(char::len_utf8).sum::<usize>()
    };
    let first = query
        .next()
        .ok_or_else(|| Error::invalid("a view needs a query"))?;
    Ok(&sql[offset(first.span.start)..offset(query.next_back().unwrap_or(first).span.end)])
}

pub(super) struct Text {
    /// With its quoted names in lower case.
    pub statement: Statement,
    /// How it spells those names.
    pub spellings: HashMap<String, String>,
    pub depth: usize,
}

pub(super) fn parse(sql: &str, parameters: &[Value]) -> Result<Text> {
    let (mut tokens, depth) = tokenize(sql)?;
    let numbers = parameter_numbers(&tokens)?;
    check_parameters(&numbers, parameters)?;
    check_phrases(&tokens)?;
    let defining = defining_tokens(&tokens)?;
    free_column_names(&mut tokens[..defining]);
    let mut plain = Vec::<TokenWithSpan>::new();
    let mut spellings = HashMap::new();
    let mut list_bytes = 0;
    let places = tokens
        .iter()
        .filter(|it| matches!(it.token, Token::Placeholder(_)))
        .map(|it| it.span)
        .collect();
    for (place, (TokenWithSpan { mut token, span }, number)) in
        tokens.into_iter().zip(numbers).enumerate()
    {
        let defines = place < defining;
        let mut value = number.map(|number| parameters[number - 1].clone());
        match &mut token {
            // As a keyword, the `partition` of `WITH (partition = ..)` would start another
            // dialect's option.
            Token::Word(word) if defines && word.keyword == Keyword::PARTITION => {
                word.keyword = Keyword::NoKeyword
            }
            _ if defines => {}
            Token::Word(word)
                if word.quote_style.is_some() || word.value.eq_ignore_ascii_case(ID_COLUMN) =>
            {
                let lower = word.value.to_lowercase();
                spellings.insert(lower.clone(), std::mem::replace(&mut word.value, lower));
            }
            Token::Word(word) if !word.value.is_ascii() => word.value = word.value.to_lowercase(),
            Token::Number(text, _) => {
                value = respell_number(
                    text,
                    plain.last().is_some_and(|it| it.token == Token::Minus),
                )?
            }
            _ => {}
        }
        let spelled = match value {
            Some(value) => substitute(&value, &plain, &mut list_bytes)?,
            None if defines => vec![token],
            None => written_out(token),
        };
        plain.extend(
            spelled
                .into_iter()
                .map(|token| TokenWithSpan { token, span }),
        );
    }
    name_conflict_targets(&mut plain);
    let has_brackets = plain.iter().any(|it| it.token == Token::LBracket);
    let mut parser = Parser::new(&Grammar)
        .with_recursion_limit(4 * limits::SQL_DEPTH)
        .with_tokens_with_locations(plain);
    let mut statements = match external::parse(&mut parser).map_err(unparsed)? {
        Some(statement) => vec![statement],
        None => parser.parse_statements().map_err(unparsed)?,
    };
    let only = statements.pop().filter(|_| statements.is_empty());
    let mut statement = only.ok_or_else(|| Error::invalid("a request holds one statement"))?;
    if has_brackets {
        rewrite_subscripts(&mut statement);
    }
    positions::keep_constant(&mut statement, places);
    Ok(Text {
        statement,
        spellings,
        depth,
    })
}
