//! Bounding the depth of a statement's syntax tree from its tokens, before any recursion over it
//! can overflow the stack.
//!
//! Brackets nest, and so does each link of a chain such as `1 + 1 + 1` or `a UNION b UNION c`. A
//! list does not.

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::Token;
use withy_model::{Error, Result, limits};

// The kinds of chain, from the loosest to the tightest.
const QUERIES: usize = 0;
const TABLES: usize = 1;
const CONDITIONS: usize = 2;
const OPERATORS: usize = 3;

/// What lies within one pair of brackets, or between CASE and END.
#[derive(Default)]
struct Nest {
    is_case: bool,
    /// Whether a comma here links two tables, as in FROM and WITH.
    lists_tables: bool,
    /// The open chains, loosest first: of queries, of tables, of AND and OR, and of other
    /// operators.
    chains: [Chain; 4],
}

/// Operands that are linked by operators of one kind. Its depth is `links + deepest_part`.
#[derive(Clone, Copy, Default)]
struct Chain {
    links: usize,
    deepest_part: usize,
}

impl Nest {
    /// Ends the chains that bind tighter than the one at `level`.
    fn close_to(&mut self, level: usize) -> &mut Chain {
        for tighter in (level + 1..self.chains.len()).rev() {
            let Chain {
                links,
                deepest_part,
            } = std::mem::take(&mut self.chains[tighter]);
            self.chains[tighter - 1].hold(links + deepest_part);
        }
        &mut self.chains[level]
    }

    fn depth(mut self) -> usize {
        let Chain {
            links,
            deepest_part,
        } = *self.close_to(QUERIES);
        1 + links + deepest_part
    }
}

impl Chain {
    /// Notes an operand of this depth.
    fn hold(&mut self, depth: usize) {
        self.deepest_part = self.deepest_part.max(depth);
    }
}

pub(super) fn too_deep() -> Error {
    let limit = limits::SQL_DEPTH;
    Error::limit(format!(
        "the statement is over the limit of {limit} levels of brackets, operators, joins and unions"
    ))
}

pub(super) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token {
        word.keyword
    } else {
        NoKeyword
    }
}

/// Returns the depth.
pub(super) fn check<'a>(tokens: impl Iterator<Item = &'a Token>) -> Result<usize> {
    let mut outer = Vec::<Nest>::new();
    let mut nest = Nest::default();
    let mut wants_operand = true;
    for token in tokens {
        let is_operand = std::mem::replace(&mut wants_operand, true);
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                let inner = Nest {
                    is_case: keyword(token) == CASE,
                    ..Nest::default()
                };
                // A subscript applies to all that stands before it.
                nest.chains[OPERATORS].links += usize::from(*token == Token::LBracket);
                outer.push(std::mem::replace(&mut nest, inner));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, END)
                if nest.is_case || keyword(token) != END =>
            {
                let depth = std::mem::replace(&mut nest, outer.pop().unwrap_or_default()).depth();
                nest.chains[OPERATORS].hold(depth);
                wants_operand = false;
            }
            (Token::VerticalBarRightAngleBracket, _)
            | (_, UNION | INTERSECT | EXCEPT | MINUS | EXPLAIN | DESCRIBE) => {
                nest.close_to(QUERIES).links += 1;
            }
            (_, JOIN | APPLY) => nest.close_to(TABLES).links += 1,
            (Token::Comma, _) => nest.close_to(TABLES).links += usize::from(nest.lists_tables),
            (
                _,
                clause @ (FROM | WITH | SELECT | VALUES | WHERE | GROUP | ORDER | WHEN | THEN
                | ELSE),
            ) => {
                nest.close_to(TABLES).links += usize::from(clause == FROM);
                nest.lists_tables = matches!(clause, FROM | WITH);
            }
            (_, AND | OR) => nest.close_to(CONDITIONS).links += 1,
            (_, NOT | INTERVAL | PRIOR) => nest.chains[OPERATORS].links += 1,
            // Many plain names are keywords too, so a word in an operand's place is taken for one.
            (Token::Word(_), word) if is_operand || word == NoKeyword => wants_operand = false,
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_), _) => {
                wants_operand = false
            }
            _ => nest.chains[OPERATORS].links += 1,
        }
        if outer.len() > limits::SQL_DEPTH {
            return Err(too_deep());
        }
    }
    let depth = outer
        .into_iter()
        .rev()
        .fold(nest.depth(), |inner, mut nest| {
            nest.chains[OPERATORS].hold(inner);
            nest.depth()
        });
    if depth > limits::SQL_DEPTH {
        Err(too_deep())
    } else {
        Ok(depth)
    }
}
