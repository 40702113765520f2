//! From tokens to a tree, by precedence climbing with PostgreSQL's precedence.
//!
//! The parser bounds the height of the tree, and so the stack of all that walks it later.

use super::arithmetic::Operator;
use super::function::Function;
use super::kind::Kind;
use super::syntax::{Connective, Relation, Syntax};
use super::tokens::{Token, tokenize};
use super::unsupported;
use crate::{Error, Result, excerpt, limits};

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
    Concat,
    Sum,
    Product,
    Sign,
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
            Some(Token::Symbol("::")) => unsupported("a cast of anything but a text literal"),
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
        let mut syntax = self.operand()?;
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
            ("||", _) => Precedence::Concat,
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
        let syntax = match spelling.as_str() {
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

// Operands.
impl Parser<'_> {
    fn operand(&mut self) -> Result<Syntax> {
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
