//! Finding the common type of operands that are compared, or of which one becomes the result.
//!
//! An integer is promoted to a decimal, a decimal to a float, and a date to a timestamp. An untyped
//! literal is read as the type of the other operands.

use datafusion::arrow::datatypes::DataType::{self, Float64, Int64, Null, Utf8};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use withy_model::{Error, Type};

use super::literals::{read_as, untyped};
use super::logical_types::{canonical_uuid, logical_type_of};
use super::numbers::{Digits, narrow_literal};
use super::time::common_temporal_type;
use crate::errors::to_datafusion;

/// Some rewrites repeat an operand, which doubles the expression at each level of nesting.
const MAX_COPIED_NODES: usize = 20_000;

/// An expression, and the schema that its columns belong to.
pub(crate) type Operand<'a> = (&'a mut Expr, &'a DFSchema);

/// What a common type is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The values are only compared, so the type may be a decimal of 256 bits.
    Comparing,
    /// One of the values becomes a result, so the type must be one that a result can have.
    Choosing,
}

/// Clones an operand for a rewrite that uses it twice. Fails if the operand is too large.
pub(crate) fn copy(operand: &Expr) -> Result<Expr> {
    let mut nodes = 0;
    operand.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if nodes > MAX_COPIED_NODES {
        return Err(to_datafusion(Error::limit(
            "BETWEEN, IN and coalesce are nested too deeply; name a part in WITH",
        )));
    }
    Ok(operand.clone())
}

/// The type that all of `types` can be cast to, if there is one. NULL goes with any type.
pub(crate) fn common_type(types: &[DataType], purpose: Purpose) -> Option<DataType> {
    let known: Vec<DataType> = types.iter().filter(|ty| !ty.is_null()).cloned().collect();
    let Some(first) = known.first() else {
        return Some(Null);
    };
    if known.iter().all(|ty| ty == first) {
        Some(first.clone())
    } else if known.iter().all(DataType::is_integer) {
        Some(Int64)
    } else if known.iter().all(DataType::is_numeric) {
        let Some(digits) = known.iter().map(Digits::of).collect::<Option<Vec<_>>>() else {
            return Some(Float64);
        };
        let digits = digits.into_iter().reduce(Digits::covering)?;
        Some(if purpose == Purpose::Comparing && digits.is_too_long() {
            digits.wide_type()
        } else {
            digits.data_type()
        })
    } else if known.iter().all(DataType::is_string) {
        Some(Utf8)
    } else {
        common_temporal_type(&known)
    }
}

fn types_of(operands: &[Operand<'_>]) -> Result<Vec<DataType>> {
    operands
        .iter()
        .map(|(expr, schema)| expr.get_type(*schema))
        .collect()
}

/// Casts the operands to their common type. If there is none, it leaves them for DataFusion to
/// refuse. Returns the logical type that they share, if any.
pub(crate) fn unify(mut operands: Vec<Operand<'_>>, purpose: Purpose) -> Result<Option<Type>> {
    let mut types = types_of(&operands)?;
    let mut logical_types = Vec::new();
    let mut non_text_types = Vec::new();
    for ((expr, schema), ty) in operands.iter().zip(&types) {
        if untyped(expr).is_some() || ty.is_null() {
            continue;
        }
        if ty.is_string() {
            logical_types.push(logical_type_of(expr, schema));
        } else {
            non_text_types.push(ty.clone());
        }
    }

    if logical_types.contains(&Some(Type::Uuid)) {
        for (expr, _) in &mut operands {
            if let Some(uuid) = canonical_uuid(expr) {
                **expr = uuid;
            }
        }
    } else if let Some(target) = common_type(&non_text_types, Purpose::Choosing)
        && !target.is_null()
    {
        for ((expr, _), ty) in operands.iter_mut().zip(&types) {
            if untyped(expr).is_some() {
                **expr = read_as(expr, &target);
            } else if ty.is_string() && purpose == Purpose::Comparing && target.is_numeric() {
                // PostgreSQL refuses to compare text with a number, but DataFusion allows it.
                let number_type = if target.is_decimal() {
                    Float64
                } else {
                    target.clone()
                };
                **expr = cast(std::mem::take(*expr), number_type);
            }
        }
    }

    types = types_of(&operands)?;
    if types.iter().any(DataType::is_decimal) {
        for (expr, _) in &mut operands {
            **expr = narrow_literal(std::mem::take(*expr));
        }
        types = types_of(&operands)?;
    }

    let Some(common) = common_type(&types, purpose) else {
        return Ok(None);
    };
    let common = if common.is_null() { Utf8 } else { common };
    for ((expr, _), ty) in operands.into_iter().zip(types) {
        if ty != common {
            *expr = cast(std::mem::take(expr), common.clone());
        }
    }
    let first = logical_types.first().copied().flatten();
    let is_shared = logical_types.iter().all(|other| *other == first);
    Ok(if is_shared { first } else { None })
}
