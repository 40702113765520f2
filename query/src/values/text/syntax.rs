//! Rewrites SUBSTRING, POSITION, OVERLAY and ESCAPE clauses into plain calls. DataFusion's planner
//! would bind them to its own functions, or refuse them.

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value};

use super::super::syntax::call;
use super::like::{ILIKE_MATCH, LIKE_MATCH};
use super::regexp::REGEXP_LIKE;
use super::similar::SIMILAR_REGEX;

/// The replacement for the top node of `expr`, if it needs one.
pub(crate) fn rewrite(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Substring {
            expr,
            substring_from,
            substring_for,
            shorthand,
            ..
        } => {
            let start = match substring_from {
                Some(start) => Expr::clone(start),
                None if substring_for.is_some() => {
                    Expr::value(Value::Number("1".to_owned(), false))
                }
                None => return Some(call("substring", vec![Expr::clone(expr)])),
            };
            let mut arguments = vec![Expr::clone(expr), start];
            arguments.extend(substring_for.as_deref().cloned());
            Some(call(
                if *shorthand { "substr" } else { "substring" },
                arguments,
            ))
        }
        Expr::Position { expr, r#in } => {
            Some(call("position", vec![Expr::clone(r#in), Expr::clone(expr)]))
        }
        Expr::Overlay {
            expr,
            overlay_what,
            overlay_from,
            overlay_for,
        } => {
            let mut arguments = vec![
                Expr::clone(expr),
                Expr::clone(overlay_what),
                Expr::clone(overlay_from),
            ];
            arguments.extend(overlay_for.as_deref().cloned());
            Some(call("overlay", arguments))
        }
        Expr::Like {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: Some(escape),
        } => {
            let arguments = vec![
                Expr::clone(expr),
                Expr::clone(pattern),
                Expr::Value(escape.clone()),
            ];
            Some(negated_if(*negated, call(LIKE_MATCH, arguments)))
        }
        Expr::ILike {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: Some(escape),
        } => {
            let arguments = vec![
                Expr::clone(expr),
                Expr::clone(pattern),
                Expr::Value(escape.clone()),
            ];
            Some(negated_if(*negated, call(ILIKE_MATCH, arguments)))
        }
        Expr::SimilarTo {
            negated,
            expr,
            pattern,
            escape_char: Some(escape),
        } => {
            let regex = call(
                SIMILAR_REGEX,
                vec![Expr::clone(pattern), Expr::Value(escape.clone())],
            );
            Some(negated_if(
                *negated,
                call(REGEXP_LIKE, vec![Expr::clone(expr), regex]),
            ))
        }
        _ => None,
    }
}

fn negated_if(is_negated: bool, test: Expr) -> Expr {
    if is_negated {
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: Box::new(test),
        }
    } else {
        test
    }
}
