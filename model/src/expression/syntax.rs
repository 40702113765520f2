//! An expression as it is written, before its names and types are known.

use std::cmp::Ordering;

use super::arithmetic::Operator;
use super::function::Function;
use super::json::JsonOperator;
use super::kind::Kind;

/// An operator of comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Connective {
    And,
    Or,
}

#[derive(Debug, PartialEq)]
pub(super) enum Syntax {
    Null,
    Bool(bool),
    /// With its sign, since the lowest integer has no positive counterpart.
    Number(String),
    /// A literal in single quotes, and its type if that is named.
    Text(String, Option<Kind>),
    Column(String),
    Not(Box<Self>),
    Logic(Connective, Vec<Self>),
    IsNull(Box<Self>),
    /// IS TRUE, IS FALSE, and with `None` IS UNKNOWN.
    IsTruth(Box<Self>, Option<bool>),
    IsDistinct(Box<Self>, Box<Self>),
    /// Compares one subject with each of some others. It stands for BETWEEN and IN too.
    Compare(Box<Self>, Connective, Vec<(Relation, Self)>),
    Like(Box<Self>, Box<Self>),
    Arithmetic(Operator, Box<Self>, Box<Self>),
    Concat(Box<Self>, Box<Self>),
    Case {
        subject: Option<Box<Self>>,
        /// Each WHEN with its THEN.
        arms: Vec<(Self, Self)>,
        otherwise: Box<Self>,
    },
    Coalesce(Vec<Self>),
    NullIf(Box<Self>, Box<Self>),
    StartsWith(Box<Self>, Box<Self>),
    Call(Function, Box<Self>),
    Json(JsonOperator, Box<Self>, Box<Self>),
}

impl Relation {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Syntax {
    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated {
            Self::Not(Box::new(self))
        } else {
            self
        }
    }
}
