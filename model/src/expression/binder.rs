//! Looks up an expression's columns, checks its types, and works out its constant parts.
//!
//! As in PostgreSQL, NULL and a literal in single quotes have no type of their own. They take that
//! of the operands beside them, and are text if none of those has one.

use super::FindColumn;
use super::arithmetic::Operator;
use super::datum::Datum;
use super::exact::Exact;
use super::kind::Kind;
use super::like::Pattern;
use super::node::Node;
use super::syntax::{Connective, Relation, Syntax};
use super::unsupported;
use crate::{Error, Result, Value, limits};

pub(super) struct Binder<'a> {
    find: FindColumn<'a>,
    /// The position of each column that was met, with repeats.
    columns: Vec<usize>,
    /// The multiplications so far. Their number bounds the digits of a decimal.
    products: usize,
}

enum Operand {
    Typed(Node, Kind),
    /// A literal in single quotes, or with `None` NULL.
    Untyped(Option<String>),
}

impl Operand {
    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Typed(_, kind) => Some(*kind),
            Self::Untyped(_) => None,
        }
    }

    /// `kind` is its own type, or one that is common to that and others.
    fn into_node(self, kind: Kind) -> Result<Node> {
        Ok(match self {
            Self::Typed(node, own) if own == kind => node,
            Self::Typed(Node::Constant(datum), _) => Node::Constant(datum.widen(kind)?),
            Self::Typed(node, _) => Node::Widen(node.into(), kind),
            Self::Untyped(Some(text)) => Node::Constant(kind.read(&text)?),
            Self::Untyped(None) => Node::Constant(Datum::Null),
        })
    }

    /// Keeps its own type, or takes `fallback` if it has none.
    fn typed_or(self, fallback: Kind) -> Result<(Node, Kind)> {
        let kind = self.kind().unwrap_or(fallback);
        Ok((self.into_node(kind)?, kind))
    }

    /// Makes it the right side of a comparison whose left side has the type `left`.
    fn compared_with(self, left: Kind) -> Result<Node> {
        let kind = comparable(left, self.kind().unwrap_or(left))?;
        self.into_node(kind)
    }
}

fn comparable(left: Kind, right: Kind) -> Result<Kind> {
    match left.common(right) {
        None | Some(Kind::Json) => Err(unsupported(format_args!("comparing {left} with {right}"))),
        Some(kind) => Ok(kind),
    }
}

/// The type that all `operands` convert to. `what` has them, such as `coalesce`.
fn common_kind<'a>(operands: impl IntoIterator<Item = &'a Operand>, what: &str) -> Result<Kind> {
    let mut kinds = operands.into_iter().filter_map(Operand::kind);
    let first = kinds.next().unwrap_or(Kind::Text);
    kinds.try_fold(first, |so_far, kind| {
        let mixed = || Error::invalid(format!("{what} cannot mix {so_far} and {kind}"));
        so_far.common(kind).ok_or_else(mixed)
    })
}

fn number(text: &str) -> Result<Operand> {
    let (datum, kind) = match text.parse() {
        Ok(int) => (Datum::Int(int), Kind::Int),
        Err(_) => (Datum::Decimal(Exact::parse(text)?), Kind::Decimal),
    };
    Ok(Operand::Typed(Node::Constant(datum), kind))
}

fn condition(node: Node) -> Operand {
    Operand::Typed(node, Kind::Bool)
}

impl<'a> Binder<'a> {
    pub fn new(find: FindColumn<'a>) -> Self {
        Self {
            find,
            columns: Vec::new(),
            products: 0,
        }
    }

    /// The positions of the columns that were met, in order and without repeats.
    pub fn into_columns(mut self) -> Vec<usize> {
        self.columns.sort_unstable();
        self.columns.dedup();
        self.columns
    }

    /// Binds an expression that must have the type `kind`, because `what` needs that.
    pub fn bind_as(&mut self, syntax: &Syntax, kind: Kind, what: &str) -> Result<Node> {
        match self.bind(syntax)?.typed_or(kind)? {
            (node, found) if found == kind => Ok(node),
            (_, found) => Err(Error::invalid(format!("{what} needs {kind}, not {found}"))),
        }
    }

    /// Binds an expression of any type.
    pub fn bind_value(&mut self, syntax: &Syntax) -> Result<(Node, Kind)> {
        self.bind(syntax)?.typed_or(Kind::Text)
    }

    fn boxed_as(&mut self, syntax: &Syntax, kind: Kind, what: &str) -> Result<Box<Node>> {
        self.bind_as(syntax, kind, what).map(Box::new)
    }

    fn bind_all<'s>(&mut self, all: impl IntoIterator<Item = &'s Syntax>) -> Result<Vec<Operand>> {
        all.into_iter().map(|syntax| self.bind(syntax)).collect()
    }

    /// A part that names no column is evaluated here, so its errors refuse the definition.
    fn bind(&mut self, syntax: &Syntax) -> Result<Operand> {
        let columns_before = self.columns.len();
        match self.bind_parts(syntax)? {
            Operand::Typed(node, kind) if self.columns.len() == columns_before => {
                let datum = node.evaluate(&|_| &Value::Null)?.into_owned();
                Ok(Operand::Typed(Node::Constant(datum), kind))
            }
            operand => Ok(operand),
        }
    }

    fn bind_parts(&mut self, syntax: &Syntax) -> Result<Operand> {
        Ok(match syntax {
            Syntax::Null => Operand::Untyped(None),
            Syntax::Bool(truth) => condition(Node::Constant(Datum::Bool(*truth))),
            Syntax::Number(text) => number(text)?,
            Syntax::Text(text, None) => Operand::Untyped(Some(text.clone())),
            Syntax::Text(text, Some(kind)) => {
                Operand::Typed(Node::Constant(kind.read(text)?), *kind)
            }
            Syntax::Column(name) => self.column(name)?,
            Syntax::Not(operand) => {
                condition(Node::Not(self.boxed_as(operand, Kind::Bool, "NOT")?))
            }
            Syntax::Logic(connective, operands) => {
                let bind = |operand| self.bind_as(operand, Kind::Bool, "AND or OR");
                let operands = operands.iter().map(bind).collect::<Result<_>>()?;
                condition(Node::Logic(*connective, operands))
            }
            Syntax::IsNull(operand) => {
                let (operand, _) = self.bind(operand)?.typed_or(Kind::Text)?;
                condition(Node::IsNull(operand.into()))
            }
            Syntax::IsTruth(operand, truth) => {
                let operand = self.boxed_as(operand, Kind::Bool, "a test of truth")?;
                condition(Node::IsTruth(operand, *truth))
            }
            Syntax::IsDistinct(left, right) => {
                let ([left, right], kind) = self.pair(left, right, "IS DISTINCT FROM")?;
                comparable(kind, kind)?;
                condition(Node::IsDistinct(left, right))
            }
            Syntax::Compare(subject, connective, tests) => {
                condition(self.compare(subject, *connective, tests)?)
            }
            Syntax::Like(text, pattern) => condition(self.like(text, pattern)?),
            Syntax::Arithmetic(operator, left, right) => self.arithmetic(*operator, left, right)?,
            Syntax::Concat(left, right) => {
                let left = self.boxed_as(left, Kind::Text, "||")?;
                let right = self.boxed_as(right, Kind::Text, "||")?;
                Operand::Typed(Node::Concat(left, right), Kind::Text)
            }
            Syntax::Case {
                subject,
                arms,
                otherwise,
            } => self.case(subject.as_deref(), arms, otherwise)?,
            Syntax::Coalesce(operands) => {
                let operands = self.bind_all(operands)?;
                let kind = common_kind(&operands, "coalesce")?;
                let nodes = operands.into_iter().map(|it| it.into_node(kind));
                Operand::Typed(Node::Coalesce(nodes.collect::<Result<_>>()?), kind)
            }
            Syntax::NullIf(left, right) => self.null_if(left, right)?,
            Syntax::StartsWith(text, prefix) => {
                let text = self.boxed_as(text, Kind::Text, "starts_with")?;
                let prefix = self.boxed_as(prefix, Kind::Text, "starts_with")?;
                condition(Node::StartsWith(text, prefix))
            }
            Syntax::Call(function, argument) => {
                let (argument, kind) = self.bind(argument)?.typed_or(Kind::Text)?;
                let result = function.result(kind)?;
                Operand::Typed(Node::Call(*function, argument.into()), result)
            }
            Syntax::Json(operator, subject, right) => {
                let subject = self.boxed_as(subject, Kind::Json, "a JSON operator")?;
                let constant = match self.bind(right)?.typed_or(operator.operand())?.0 {
                    Node::Constant(datum) => Some(datum),
                    _ => None,
                };
                let result = operator.result();
                Operand::Typed(
                    Node::Json(subject, operator.question(constant)?, result),
                    result,
                )
            }
        })
    }

    fn column(&mut self, name: &str) -> Result<Operand> {
        let (position, ty) = (self.find)(name)?;
        self.columns.push(position);
        Ok(Operand::Typed(Node::Column(position), ty.into()))
    }

    /// Converts two operands to their common type.
    fn pair(
        &mut self,
        left: &Syntax,
        right: &Syntax,
        what: &str,
    ) -> Result<([Box<Node>; 2], Kind)> {
        let left = self.bind(left)?;
        let right = self.bind(right)?;
        let kind = common_kind([&left, &right], what)?;
        let nodes = [left.into_node(kind)?, right.into_node(kind)?];
        Ok((nodes.map(Box::new), kind))
    }

    fn arithmetic(&mut self, operator: Operator, left: &Syntax, right: &Syntax) -> Result<Operand> {
        let symbol = operator.symbol();
        let ([left, right], kind) = self.pair(left, right, symbol)?;
        if !operator.takes(kind) {
            return Err(unsupported(format_args!("{symbol} on {kind}")));
        }
        self.products += usize::from(operator == Operator::Multiply);
        if self.products > limits::EXPRESSION_PRODUCTS {
            return Err(Error::limit(format!(
                "the expression is over the limit of {} multiplications",
                limits::EXPRESSION_PRODUCTS
            )));
        }
        Ok(Operand::Typed(
            Node::Arithmetic(operator, left, right),
            kind,
        ))
    }

    fn compare(
        &mut self,
        subject: &Syntax,
        connective: Connective,
        tests: &[(Relation, Syntax)],
    ) -> Result<Node> {
        let subject = self.bind(subject)?;
        let others = self.bind_all(tests.iter().map(|(_, other)| other))?;
        // PostgreSQL may read an untyped subject anew for each of the others. That is sure to give
        // one value only if they have one type.
        let first = others.first().and_then(Operand::kind);
        let shared = first.filter(|_| others.iter().all(|other| other.kind() == first));
        let (subject, kind) = subject.typed_or(shared.unwrap_or(Kind::Text))?;
        let mut nodes = Vec::new();
        for ((relation, _), other) in tests.iter().zip(others) {
            nodes.push((*relation, other.compared_with(kind)?));
        }
        Ok(Node::Compare(subject.into(), connective, nodes))
    }

    fn like(&mut self, text: &Syntax, pattern: &Syntax) -> Result<Node> {
        let text = self.boxed_as(text, Kind::Text, "LIKE")?;
        match self.bind_as(pattern, Kind::Text, "LIKE")? {
            Node::Constant(Datum::Text(pattern)) => {
                Ok(Node::Like(text, Pattern::new(&pattern)?.into()))
            }
            null @ Node::Constant(_) => Ok(null),
            _ => Err(unsupported("a pattern of LIKE that is not constant")),
        }
    }

    fn case(
        &mut self,
        subject: Option<&Syntax>,
        arms: &[(Syntax, Syntax)],
        otherwise: &Syntax,
    ) -> Result<Operand> {
        let subject = subject.unwrap_or(&Syntax::Bool(true));
        let (subject, subject_kind) = self.bind(subject)?.typed_or(Kind::Text)?;
        let tests = self.bind_all(arms.iter().map(|(test, _)| test))?;
        let results = self.bind_all(arms.iter().map(|(_, result)| result))?;
        let otherwise = self.bind(otherwise)?;
        let kind = common_kind(results.iter().chain([&otherwise]), "CASE")?;
        let mut arms = Vec::new();
        for (test, result) in tests.into_iter().zip(results) {
            let test = test.compared_with(subject_kind);
            arms.push((
                test.map_err(|it| it.context("WHEN"))?,
                result.into_node(kind)?,
            ));
        }
        let node = Node::Case {
            subject: subject.into(),
            arms,
            otherwise: otherwise.into_node(kind)?.into(),
        };
        Ok(Operand::Typed(node, kind))
    }

    /// The result has the type that `=` gives its left operand: numbers are converted to compare
    /// them, and times are not.
    fn null_if(&mut self, left: &Syntax, right: &Syntax) -> Result<Operand> {
        let left = self.bind(left)?;
        let right = self.bind(right)?;
        let common = common_kind([&left, &right], "nullif")?;
        let kind = left.kind().filter(|it| !it.is_number()).unwrap_or(common);
        let left = left.into_node(kind)?;
        let right = right.compared_with(kind)?;
        Ok(Operand::Typed(
            Node::NullIf(left.into(), right.into()),
            kind,
        ))
    }
}
