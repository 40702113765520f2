//! Type coercion for text: replaces operators by the functions of this module, and casts the
//! arguments that need it.
//!
//! DataFusion's optimizer never sees `~`, `~*` and their negations, since it rewrites some of their
//! patterns wrongly.

use datafusion::arrow::datatypes::DataType::{self, Int32, Int64};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Like, Operator, binary_expr, cast, lit,
};

use super::concat::{coerce_arguments, coerce_operands};
use super::encodings::parse_bytea_literal;
use super::like::{LIKE_MATCH, has_no_dangling_escape, ilike_match, like_match};
use super::overloads::{is_bytes, text_literal};
use super::regexp::regexp_like;

pub(crate) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::Like(like) => coerce_like(like, schema),
        Expr::BinaryExpr(both) => coerce_operator(both, schema),
        Expr::ScalarFunction(mut call) => {
            coerce_call(call.func.name(), &mut call.args, schema)?;
            Ok(Expr::ScalarFunction(call))
        }
        other => Ok(other),
    }
}

fn coerce_call(name: &str, arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    match (name, arguments) {
        ("concat" | "concat_ws", all) => coerce_arguments(all, schema),
        ("encode", [bytes, _]) => parse_bytea_literal(bytes),
        (
            "btrim" | "ltrim" | "rtrim" | "trim" | "position" | "strpos" | "instr" | "overlay"
            | LIKE_MATCH,
            [one, other, ..],
        ) => coerce_bytes(one, other, schema),
        // A negative `int4` prints as 8 hex digits, so its sign must not extend to 64 bits.
        ("to_hex", [number]) => {
            if number.get_type(schema)? == Int32 {
                let wide = cast(std::mem::take(number), Int64);
                *number = binary_expr(wide, Operator::BitwiseAnd, lit(i64::from(u32::MAX)));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// If either operand is bytes, reads an untyped literal beside it as bytes too.
fn coerce_bytes(one: &mut Expr, other: &mut Expr, schema: &DFSchema) -> Result<()> {
    if is_bytes(&one.get_type(schema)?) || is_bytes(&other.get_type(schema)?) {
        parse_bytea_literal(one)?;
        parse_bytea_literal(other)?;
    }
    Ok(())
}

fn coerce_operator(mut both: BinaryExpr, schema: &DFSchema) -> Result<Expr> {
    use Operator::{
        ILikeMatch, LikeMatch, NotILikeMatch, NotLikeMatch, RegexIMatch, RegexMatch,
        RegexNotIMatch, RegexNotMatch,
    };
    let is_negated = matches!(
        both.op,
        NotLikeMatch | NotILikeMatch | RegexNotMatch | RegexNotIMatch
    );
    let ignores_case = matches!(
        both.op,
        ILikeMatch | NotILikeMatch | RegexIMatch | RegexNotIMatch
    );
    match both.op {
        LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch => coerce_like(
            Like::new(is_negated, both.left, both.right, None, ignores_case),
            schema,
        ),
        RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => {
            let mut arguments = vec![*both.left, *both.right];
            arguments.extend(ignores_case.then(|| lit("i")));
            Ok(negated_if(is_negated, regexp_like().call(arguments)))
        }
        Operator::StringConcat => {
            coerce_operands(&mut both, schema)?;
            Ok(Expr::BinaryExpr(both))
        }
        _ => Ok(Expr::BinaryExpr(both)),
    }
}

/// Replaces LIKE by a function. A case-sensitive LIKE of text with a plain literal pattern stays,
/// so that it can use a key.
fn coerce_like(mut like: Like, schema: &DFSchema) -> Result<Expr> {
    let text_type = like.expr.get_type(schema)?;
    let is_plain = text_type.is_string()
        && !like.case_insensitive
        && like.escape_char.is_none()
        && text_literal(&like.pattern).is_some_and(has_no_dangling_escape);
    let can_match = |ty: &DataType| ty.is_string() || ty.is_null() || is_bytes(ty);
    if is_plain || !can_match(&text_type) || !can_match(&like.pattern.get_type(schema)?) {
        return Ok(Expr::Like(like));
    }
    coerce_bytes(&mut like.expr, &mut like.pattern, schema)?;
    let function = if like.case_insensitive {
        ilike_match()
    } else {
        like_match()
    };
    let escape = lit(like.escape_char.unwrap_or('\\').to_string());
    Ok(negated_if(
        like.negated,
        function.call(vec![*like.expr, *like.pattern, escape]),
    ))
}

fn negated_if(is_negated: bool, test: Expr) -> Expr {
    if is_negated {
        Expr::Not(Box::new(test))
    } else {
        test
    }
}
