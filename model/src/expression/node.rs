//! An expression whose types agree, and its evaluation.
//!
//! Operands are evaluated from left to right. AND, OR, BETWEEN, IN, CASE and coalesce stop as soon
//! as their result is known, so that a later operand's error does not show.

use super::arithmetic::Operator;
use super::datum::{Datum, mistyped};
use super::function::Function;
use super::json::Question;
use super::kind::Kind;
use super::like::Pattern;
use super::syntax::{Connective, Relation};
use crate::{Error, Result, Value, limits};

/// A row: gives the value at a position.
pub(crate) type Cells<'f, 'a> = &'f dyn Fn(usize) -> &'a Value;

/// The variants mean what those of [`Syntax`](super::syntax::Syntax) do.
#[derive(Clone, Debug)]
pub(super) enum Node {
    Constant(Datum<'static>),
    Column(usize),
    Widen(Box<Self>, Kind),
    Not(Box<Self>),
    Logic(Connective, Vec<Self>),
    IsNull(Box<Self>),
    IsTruth(Box<Self>, Option<bool>),
    IsDistinct(Box<Self>, Box<Self>),
    Compare(Box<Self>, Connective, Vec<(Relation, Self)>),
    Like(Box<Self>, Box<Pattern>),
    Arithmetic(Operator, Box<Self>, Box<Self>),
    Concat(Box<Self>, Box<Self>),
    Case {
        /// TRUE, if none is written.
        subject: Box<Self>,
        arms: Vec<(Self, Self)>,
        otherwise: Box<Self>,
    },
    Coalesce(Vec<Self>),
    NullIf(Box<Self>, Box<Self>),
    StartsWith(Box<Self>, Box<Self>),
    Call(Function, Box<Self>),
    /// With the type of its result.
    Json(Box<Self>, Question, Kind),
}

impl Node {
    /// Evaluates a node of the type `bool`.
    pub fn test(&self, cells: Cells<'_, '_>) -> Result<Option<bool>> {
        match self.evaluate(cells)? {
            Datum::Null => Ok(None),
            Datum::Bool(truth) => Ok(Some(truth)),
            _ => Err(mistyped()),
        }
    }

    pub fn evaluate<'a, 'row: 'a>(&'a self, cells: Cells<'_, 'row>) -> Result<Datum<'a>> {
        let value = |node: &'a Self| node.evaluate(cells);
        Ok(match self {
            Self::Constant(datum) => datum.borrowed(),
            Self::Column(position) => cells(*position).into(),
            Self::Widen(operand, kind) => value(operand)?.widen(*kind)?,
            Self::Not(operand) => operand.test(cells)?.map(|truth| !truth).into(),
            Self::Logic(connective, operands) => {
                connect(*connective, operands.iter().map(|it| it.test(cells)))?
            }
            Self::IsNull(operand) => Datum::Bool(value(operand)?.is_null()),
            Self::IsTruth(operand, truth) => Datum::Bool(operand.test(cells)? == *truth),
            Self::IsDistinct(left, right) => is_distinct(&value(left)?, &value(right)?)?,
            Self::Compare(subject, connective, tests) => {
                let subject = value(subject)?;
                let truths = tests.iter().map(|(relation, other)| {
                    let order = subject.compare(&value(other)?)?;
                    Ok(order.map(|order| relation.holds(order)))
                });
                connect(*connective, truths)?
            }
            Self::Like(operand, pattern) => {
                let text = value(operand)?;
                text_of(&text)?.map(|text| pattern.matches(text)).into()
            }
            Self::Arithmetic(operator, left, right) => {
                operator.apply(value(left)?, value(right)?)?
            }
            Self::Concat(left, right) => concat(&value(left)?, &value(right)?)?,
            Self::Case {
                subject,
                arms,
                otherwise,
            } => {
                let subject = value(subject)?;
                for (test, result) in arms {
                    if subject.equals(&value(test)?)? {
                        return value(result);
                    }
                }
                value(otherwise)?
            }
            Self::Coalesce(operands) => {
                let mut values = operands.iter().map(value);
                let first = values.find(|it| !matches!(it, Ok(Datum::Null)));
                first.unwrap_or(Ok(Datum::Null))?
            }
            Self::NullIf(left, right) => match value(left)? {
                left if left.equals(&value(right)?)? => Datum::Null,
                left => left,
            },
            Self::StartsWith(text, prefix) => starts_with(&value(text)?, &value(prefix)?)?,
            Self::Call(function, argument) => function.apply(value(argument)?)?,
            Self::Json(subject, question, result) => question.ask(value(subject)?, *result)?,
        })
    }
}

/// AND or OR in three-valued logic.
fn connect(
    connective: Connective,
    truths: impl Iterator<Item = Result<Option<bool>>>,
) -> Result<Datum<'static>> {
    let deciding = connective == Connective::Or;
    let mut result = Datum::Bool(!deciding);
    for truth in truths {
        match truth? {
            Some(truth) if truth == deciding => return Ok(Datum::Bool(deciding)),
            Some(_) => {}
            None => result = Datum::Null,
        }
    }
    Ok(result)
}

fn is_distinct(left: &Datum<'_>, right: &Datum<'_>) -> Result<Datum<'static>> {
    let are_null = left.is_null() && right.is_null();
    Ok(Datum::Bool(!are_null && !left.equals(right)?))
}

fn text_of<'a>(datum: &'a Datum<'_>) -> Result<Option<&'a str>> {
    match datum {
        Datum::Null => Ok(None),
        Datum::Text(text) => Ok(Some(text)),
        _ => Err(mistyped()),
    }
}

fn starts_with(text: &Datum<'_>, prefix: &Datum<'_>) -> Result<Datum<'static>> {
    let both = text_of(text)?.zip(text_of(prefix)?);
    Ok(both.map(|(text, prefix)| text.starts_with(prefix)).into())
}

fn concat(left: &Datum<'_>, right: &Datum<'_>) -> Result<Datum<'static>> {
    let Some((left, right)) = text_of(left)?.zip(text_of(right)?) else {
        return Ok(Datum::Null);
    };
    if left.len() + right.len() > limits::CONCAT_BYTES {
        return Err(Error::limit("a result of || is over the limit of 8 MiB"));
    }
    Ok(Datum::Text([left, right].concat().into()))
}
