//! What the parser cannot read of PostgreSQL's syntax, found in the tokens: `?` as an operator, and the expressions
//! and the condition with which ON CONFLICT names an index.

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::depth::keyword;

/// Starts the made-up name that holds the condition of an ON CONFLICT.
pub(super) const CONDITION_MARK: &str = "\0where ";

/// After any other word, a `?` cannot be a parameter.
const BEFORE_OPERANDS: &[Keyword] = &[
    ALL, AND, AS, BETWEEN, BOTH, BY, CASE, DEFAULT, DISTINCT, DIV, ELSE, ESCAPE, FIRST, FOR, FROM,
    GROUPS, HAVING, ILIKE, IN, INTERVAL, IS, LEADING, LIKE, LIMIT, NEXT, NOT, OFFSET, ON, OR,
    PLACING, QUALIFY, RANGE, REGEXP, RETURNING, RLIKE, ROWS, SELECT, THEN, TO, TRAILING, WHEN,
    WHERE, XOR, ZONE,
];

fn ends_operand(token: &Token) -> bool {
    match token {
        Token::Word(word) => !BEFORE_OPERANDS.contains(&word.keyword),
        other => matches!(
            other,
            Token::RParen | Token::RBracket | Token::SingleQuotedString(_) | Token::Placeholder(_)
        ),
    }
}

/// Tells the operators `?`, `?|` and `?&` from a parameter, by the operand that stands on each side of them.
pub(crate) fn find_json_operators(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut found = Vec::<TokenWithSpan>::with_capacity(tokens.len());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut next) = tokens.next() {
        if matches!(&next.token, Token::Placeholder(name) if name == "?")
            && found.last().is_some_and(|it| ends_operand(&it.token))
        {
            let operator = match tokens.peek().map(|it| &it.token) {
                Some(Token::Pipe) => tokens.next().map(|_| Token::QuestionPipe),
                Some(Token::Ampersand) => tokens.next().map(|_| Token::QuestionAnd),
                Some(Token::Word(word)) if [AS, FROM].contains(&word.keyword) => None,
                Some(
                    Token::Word(_)
                    | Token::LParen
                    | Token::SingleQuotedString(_)
                    | Token::Placeholder(_),
                ) => Some(Token::Question),
                _ => None,
            };
            next.token = operator.unwrap_or(next.token);
        }
        found.push(next);
    }
    found
}

/// The text of some tokens, as a stored expression has it.
pub(super) fn spell<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> String {
    let text = |token: &Token| match token {
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        Token::Word(word) if word.quote_style.is_some() => {
            format!("\"{}\"", word.value.replace('"', "\"\""))
        }
        other => other.to_string(),
    };
    Vec::from_iter(tokens.into_iter().map(text)).join(" ")
}

/// Makes `ON CONFLICT (lower(a), b) WHERE c DO` a list of names: each expression is one, and so is the condition.
pub(crate) fn name_conflict_targets(tokens: &mut Vec<TokenWithSpan>) {
    let starts = |it: &[TokenWithSpan]| {
        keyword(&it[0].token) == ON
            && keyword(&it[1].token) == CONFLICT
            && it[2].token == Token::LParen
    };
    let Some(start) = tokens.windows(3).position(starts).map(|it| it + 3) else {
        return;
    };
    let Some(length) = tokens[start..]
        .iter()
        .position(|it| keyword(&it.token) == DO)
    else {
        return;
    };
    let mut items = vec![Vec::new()];
    let mut depth = 0;
    let mut rest = tokens[start..start + length].iter().map(|it| &it.token);
    for token in rest.by_ref() {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        match (token, depth, items.last_mut()) {
            (_, -1, _) | (_, _, None) => break,
            (Token::Comma, 0, _) => items.push(Vec::new()),
            (_, _, Some(item)) => item.push(token),
        }
    }
    let name = |item: Vec<&Token>| match item[..] {
        [only] => only.clone(),
        _ => Token::make_word(&spell(item), Some('"')),
    };
    let mut names = Vec::from_iter(items.into_iter().map(name));
    match rest.next().map(keyword) {
        None if depth == -1 => {}
        Some(WHERE) => names.push(Token::make_word(
            &format!("{CONDITION_MARK}{}", spell(rest)),
            Some('"'),
        )),
        _ => return,
    }
    let mut list = Vec::from_iter(
        names
            .into_iter()
            .flat_map(|name| [Token::Comma, name])
            .skip(1),
    );
    list.push(Token::RParen);
    let span = tokens[start].span;
    tokens.splice(
        start..start + length,
        list.into_iter().map(|token| TokenWithSpan { token, span }),
    );
}
