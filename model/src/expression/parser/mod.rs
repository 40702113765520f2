//! From tokens to a tree, by precedence climbing with PostgreSQL's precedence.
//!
//! The parser bounds the height of the tree, and so the stack of all that walks it later.

mod operands;

use super::arithmetic::Operator;
use super::json::JsonOperator;
use super::syntax::{Connective, Relation, Syntax};
use super::tokens::{Token, tokenize};
use super::unsupported;
use crate::{Error, Result, limits};

/// How tightly an operator binds, from the loosest on.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    /// BETWEEN, IN and LIKE.
    Membership,
    /// `||` and the operators of JSON.
    Other,
    Sum,
    Product,
    Sign,
    Cast,
}

struct Parser<'a> {
    /// Those that are left, the next one last.
    tokens: Vec<Token<'a>>,
    /// How many calls of [`Self::expression`] are under way.
    depth: usize,
    /// The height of the tallest tree that the current call has read.
    height: usize,
}

pub(super) fn parse(text: &str) -> Result<Syntax> {
    let mut tokens = tokenize(text)?;
    tokens.reverse();
    let mut parser = Parser {
        tokens,
        depth: 0,
        height: 0,
    };
    let syntax = parser.whole()?;
    if !parser.tokens.is_empty() {
        return Err(parser.expected("an operator"));
    }
    Ok(syntax)
}

fn check_depth(depth: usize) -> Result<()> {
    if depth <= limits::EXPRESSION_DEPTH {
        return Ok(());
    }
    Err(Error::limit(format!(
        "the expression is nested over the limit of {} levels",
        limits::EXPRESSION_DEPTH
    )))
}

fn relation_of(symbol: &str) -> Option<Relation> {
    Some(match symbol {
        "=" => Relation::Equal,
        "<>" | "!=" => Relation::NotEqual,
        "<" => Relation::Less,
        "<=" => Relation::LessOrEqual,
        ">" => Relation::Greater,
        ">=" => Relation::GreaterOrEqual,
        _ => return None,
    })
}

// Moving over tokens.
impl Parser<'_> {
    /// The keyword or symbol that comes after `skipped` tokens. Empty if there is none.
    fn peek(&self, skipped: usize) -> &str {
        let token = self.tokens.iter().rev().nth(skipped);
        token.map_or("", Token::spelling)
    }

    fn eat(&mut self, spelling: &str) -> bool {
        let found = self.tokens.pop_if(|token| token.spelling() == spelling);
        found.is_some()
    }

    fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.eat(spelling) {
            return Ok(());
        }
        Err(self.expected(&format!("`{spelling}`")))
    }

    /// The error for the next token, which cannot stand here.
    fn expected(&self, what: &str) -> Error {
        let word = self.peek(usize::from(self.peek(0) == "not"));
        if ["at", "collate", "escape", "ilike", "regexp", "similar"].contains(&word) {
            return unsupported(word.to_ascii_uppercase());
        }
        match self.tokens.last() {
            None => Error::invalid(format!("expected {what}, but the expression ends")),
            Some(Token::Symbol(".")) => unsupported("a qualified name"),
            Some(token @ Token::Symbol(symbol)) if !"(),;".contains(symbol) => {
                unsupported(format_args!("the operator {token} at this place"))
            }
            Some(token) => Error::invalid(format!("expected {what}, but found {token}")),
        }
    }
}

// Operators.
impl Parser<'_> {
    fn whole(&mut self) -> Result<Syntax> {
        self.expression(Precedence::Lowest)
    }

    /// Reads an operand, and the operators after it that bind more tightly than `floor`.
    fn expression(&mut self, floor: Precedence) -> Result<Syntax> {
        self.depth += 1;
        check_depth(self.depth)?;
        let height_of_siblings = std::mem::take(&mut self.height);
        let mut syntax = operands::operand(self)?;
        loop {
            self.height += 1;
            check_depth(self.height)?;
            match self.next_precedence() {
                precedence if precedence > floor => syntax = self.operation(syntax, precedence)?,
                _ => break,
            }
        }
        self.height = self.height.max(height_of_siblings);
        self.depth -= 1;
        Ok(syntax)
    }

    fn next_precedence(&self) -> Precedence {
        match (self.peek(0), self.peek(1)) {
            ("or", _) => Precedence::Or,
            ("and", _) => Precedence::And,
            ("is", _) => Precedence::Is,
            ("between" | "in" | "like", _) | ("not", "between" | "in" | "like") => {
                Precedence::Membership
            }
            (symbol, _) if symbol == "||" || JsonOperator::from_symbol(symbol).is_some() => {
                Precedence::Other
            }
            ("::", _) => Precedence::Cast,
            (symbol, _) if relation_of(symbol).is_some() => Precedence::Comparison,
            (symbol, _) => match Operator::from_symbol(symbol) {
                Some(Operator::Add | Operator::Subtract) => Precedence::Sum,
                Some(_) => Precedence::Product,
                None => Precedence::Lowest,
            },
        }
    }

    /// Reads the next operator, which has this `precedence`, and what belongs to it.
    fn operation(&mut self, left: Syntax, precedence: Precedence) -> Result<Syntax> {
        let is_negated = self.eat("not");
        let spelling = self.peek(0).to_owned();
        self.tokens.pop();
        let left = Box::new(left);
        if let Some(relation) = relation_of(&spelling) {
            let right = self.unchained(precedence)?;
            return Ok(Syntax::Compare(
                left,
                Connective::And,
                vec![(relation, right)],
            ));
        }
        if let Some(operator) = Operator::from_symbol(&spelling) {
            let right = self.expression(precedence)?;
            return Ok(Syntax::Arithmetic(operator, left, right.into()));
        }
        if let Some(operator) = JsonOperator::from_symbol(&spelling) {
            return Ok(Syntax::Json(
                operator,
                left,
                self.expression(precedence)?.into(),
            ));
        }
        let syntax = match spelling.as_str() {
            "::" => operands::cast(self, *left)?,
            "or" => Syntax::Logic(Connective::Or, self.chain(*left, "or", precedence)?),
            "and" => Syntax::Logic(Connective::And, self.chain(*left, "and", precedence)?),
            "is" => self.is_test(left)?,
            "between" => self.between(left)?,
            "in" => {
                let items = self.list()?.into_iter();
                let tests = items.map(|item| (Relation::Equal, item)).collect();
                Syntax::Compare(left, Connective::Or, tests)
            }
            "like" => Syntax::Like(left, self.unchained(precedence)?.into()),
            _ => Syntax::Concat(left, self.expression(precedence)?.into()),
        };
        Ok(syntax.negated_if(is_negated))
    }

    /// The right operand of an operator that does not associate.
    fn unchained(&mut self, precedence: Precedence) -> Result<Syntax> {
        let right = self.expression(precedence)?;
        if self.next_precedence() == precedence {
            return Err(Error::invalid(
                "comparisons cannot be chained; join them with AND, or add parentheses",
            ));
        }
        Ok(right)
    }

    /// All operands of a run of ANDs or of ORs, which is one level however long it is.
    fn chain(&mut self, first: Syntax, word: &str, precedence: Precedence) -> Result<Vec<Syntax>> {
        let mut operands = vec![first, self.expression(precedence)?];
        while self.eat(word) {
            operands.push(self.expression(precedence)?);
        }
        Ok(operands)
    }

    fn is_test(&mut self, subject: Box<Syntax>) -> Result<Syntax> {
        let is_negated = self.eat("not");
        let test = if self.eat("null") {
            Syntax::IsNull(subject)
        } else if self.eat("true") {
            Syntax::IsTruth(subject, Some(true))
        } else if self.eat("false") {
            Syntax::IsTruth(subject, Some(false))
        } else if self.eat("unknown") {
            Syntax::IsTruth(subject, None)
        } else if self.eat("distinct") {
            self.expect("from")?;
            Syntax::IsDistinct(subject, self.unchained(Precedence::Is)?.into())
        } else {
            return Err(self.expected("NULL, TRUE, FALSE or DISTINCT FROM after IS"));
        };
        Ok(test.negated_if(is_negated))
    }

    fn between(&mut self, subject: Box<Syntax>) -> Result<Syntax> {
        let low = self.expression(Precedence::Membership)?;
        self.expect("and")?;
        let high = self.unchained(Precedence::Membership)?;
        let tests = vec![
            (Relation::GreaterOrEqual, low),
            (Relation::LessOrEqual, high),
        ];
        Ok(Syntax::Compare(subject, Connective::And, tests))
    }

    /// One or more expressions in parentheses.
    fn list(&mut self) -> Result<Vec<Syntax>> {
        self.expect("(")?;
        let mut items = vec![self.whole()?];
        while self.eat(",") {
            items.push(self.whole()?);
        }
        self.expect(")")?;
        Ok(items)
    }
}
