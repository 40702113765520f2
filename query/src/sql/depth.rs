//! How deep a statement's tree would be, judged from its tokens before anything recurses over it.
//!
//! Brackets nest, and so does each link of a chain such as `1 + 1 + 1` or `a UNION b UNION c`. A list does not.

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::Token;
use withy_model::{Error, Result, limits};

/// What lies within one pair of brackets, or between CASE and END.
#[derive(Default)]
struct Nest {
    is_case: bool,
    /// Commas in FROM and WITH link tables.
    lists_tables: bool,
    /// The open chains, loosest first: of queries, of tables, of AND and OR, and of other operators.
    chains: [Chain; 4],
}

#[derive(Clone, Copy, Default)]
struct Chain {
    links: usize,
    deepest_part: usize,
}

impl Nest {
    /// Ends the chains that bind tighter than the one at `level`.
    fn close_to(&mut self, level: usize) -> &mut Chain {
        for tighter in (level + 1..self.chains.len()).rev() {
            let Chain { links, deepest_part } = std::mem::take(&mut self.chains[tighter]);
            self.chains[tighter - 1].hold(links + deepest_part);
        }
        &mut self.chains[level]
    }

    fn depth(mut self) -> usize {
        let Chain { links, deepest_part } = *self.close_to(0);
        1 + links + deepest_part
    }
}

impl Chain {
    fn hold(&mut self, depth: usize) {
        self.deepest_part = self.deepest_part.max(depth);
    }
}

pub(super) fn too_deep() -> Error {
    let limit = limits::SQL_DEPTH;
    Error::limit(format!("the statement is over the limit of {limit} levels of brackets, operators, joins and unions"))
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { NoKeyword }
}

pub(super) fn check<'a>(tokens: impl Iterator<Item = &'a Token>) -> Result<()> {
    let (mut outer, mut nest, mut wants_operand) = (Vec::<Nest>::new(), Nest::default(), true);
    for token in tokens {
        let is_operand = std::mem::replace(&mut wants_operand, true);
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                let inner = Nest { is_case: keyword(token) == CASE, ..Nest::default() };
                // A subscript applies to all that stands before it.
                nest.chains[3].links += usize::from(*token == Token::LBracket);
                outer.push(std::mem::replace(&mut nest, inner));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, END)
                if nest.is_case || keyword(token) != END =>
            {
                let depth = std::mem::replace(&mut nest, outer.pop().unwrap_or_default()).depth();
                nest.chains[3].hold(depth);
                wants_operand = false;
            }
            (Token::VerticalBarRightAngleBracket, _) | (_, UNION | INTERSECT | EXCEPT | MINUS | EXPLAIN | DESCRIBE) => {
                nest.close_to(0).links += 1;
            }
            (_, JOIN | APPLY) => nest.close_to(1).links += 1,
            (Token::Comma, _) => nest.close_to(1).links += usize::from(nest.lists_tables),
            (_, clause @ (FROM | WITH | SELECT | VALUES | WHERE | GROUP | ORDER | WHEN | THEN | ELSE)) => {
                nest.close_to(1).links += usize::from(clause == FROM);
                nest.lists_tables = matches!(clause, FROM | WITH);
            }
            (_, AND | OR) => nest.close_to(2).links += 1,
            (_, NOT | INTERVAL | PRIOR) => nest.chains[3].links += 1,
            // Many plain names are keywords too.
            (Token::Word(_), word) if is_operand || word == NoKeyword => wants_operand = false,
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_), _) => wants_operand = false,
            _ => nest.chains[3].links += 1,
        }
        if outer.len() > limits::SQL_DEPTH {
            return Err(too_deep());
        }
    }
    let depth = outer.into_iter().rev().fold(nest.depth(), |inner, mut nest| {
        nest.chains[3].hold(inner);
        nest.depth()
    });
    if depth > limits::SQL_DEPTH { Err(too_deep()) } else { Ok(()) }
}
