//! Row constructor comparisons, such as `(day, id) > ($1, $2)`, rewritten as comparisons of their
//! members.
//!
//! DataFusion would compare two structs, which needs members of the same types and treats NULL as
//! an ordinary value.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::BinaryOperator::{
    self, And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or,
};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, Select, SetExpr,
    TableFactor, UnaryOperator, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use withy_model::{Error, Result, limits};

/// The most members in a comparison by order, since each nests the result deeper.
const MOST_ORDERED_MEMBERS: usize = 32;
/// The most text that rewriting may copy. It repeats a comparison's operands, which may hold such
/// comparisons themselves.
const MOST_COPIED_BYTES: usize = 4 * limits::SQL_BYTES;

/// Rewrites every comparison of rows in `syntax`.
pub(super) fn write_out(syntax: &mut impl VisitMut) -> Result<()> {
    syntax
        .visit(&mut Writer { copied_bytes: 0 })
        .break_value()
        .map_or(Ok(()), Err)
}

/// The members of `(a, b)` or `ROW(a, b)`. `None` unless `expr` is a row.
pub(super) fn members(expr: &Expr) -> Option<Vec<&Expr>> {
    match expr {
        Expr::Nested(inner) => members(inner),
        Expr::Tuple(members) => Some(members.iter().collect()),
        Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("row") => {
            let FunctionArguments::List(list) = &call.args else {
                return None;
            };
            list.args.iter().map(plain_argument).collect()
        }
        _ => None,
    }
}

fn plain_argument(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument {
        Some(expr)
    } else {
        None
    }
}

fn is_row(expr: &Expr) -> bool {
    members(expr).is_some()
}

fn pairs<'a>(left: &'a Expr, right: &'a Expr) -> Result<Vec<(&'a Expr, &'a Expr)>> {
    let Some((left, right)) = members(left).zip(members(right)) else {
        return Err(Error::invalid(
            "a row can be compared only with another row; for a subquery, use IN",
        ));
    };
    if left.len() != right.len() || left.is_empty() {
        return Err(Error::invalid(
            "rows that are compared must have the same number of members, and at least one",
        ));
    }
    if left.iter().chain(&right).copied().any(is_row) {
        return Err(Error::invalid(
            "a row within a row is not supported; list all members in one",
        ));
    }
    Ok(left.into_iter().zip(right).collect())
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

fn negated_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated {
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: Box::new(expr),
        }
    } else {
        expr
    }
}

/// Joins `parts` with AND or OR in a balanced tree, so that a long list is not deep.
fn joined(mut parts: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if parts.len() < 2 {
        return parts
            .pop()
            .unwrap_or_else(|| Expr::value(Value::Boolean(*op == And)));
    }
    let second_half = parts.split_off(parts.len() / 2);
    binary(joined(parts, op), op.clone(), joined(second_half, op))
}

fn compared(left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Expr> {
    let pairs = pairs(left, right)?;
    let test = |index: usize, op: &BinaryOperator| {
        binary(pairs[index].0.clone(), op.clone(), pairs[index].1.clone())
    };
    let each = || {
        (0..pairs.len())
            .map(|index| test(index, op))
            .collect::<Vec<_>>()
    };
    let (strict, loose) = match op {
        Eq => return Ok(joined(each(), &And)),
        NotEq => return Ok(joined(each(), &Or)),
        Lt | LtEq => (Lt, LtEq),
        Gt | GtEq => (Gt, GtEq),
        _ => return Err(Error::invalid(format!("rows cannot be operands of {op}"))),
    };
    if pairs.len() > MOST_ORDERED_MEMBERS {
        return Err(Error::limit(format!(
            "rows that are compared by order have at most {MOST_ORDERED_MEMBERS} members"
        )));
    }
    // As `a <= x AND (a < x OR ..)`, whose first part lets a scan start at the right key.
    let last = pairs.len() - 1;
    let before = |rest: Expr, index: usize| {
        binary(
            test(index, &loose),
            And,
            binary(test(index, &strict), Or, rest),
        )
    };
    Ok((0..last).rev().fold(test(last, op), before))
}

fn distinct(left: &Expr, right: &Expr) -> Result<Expr> {
    let differs = |(left, right): (&Expr, &Expr)| {
        Expr::IsDistinctFrom(Box::new(left.clone()), Box::new(right.clone()))
    };
    Ok(joined(
        pairs(left, right)?.into_iter().map(differs).collect(),
        &Or,
    ))
}

fn every_member(row: &Expr, test: fn(Box<Expr>) -> Expr) -> Expr {
    let tests = members(row)
        .into_iter()
        .flatten()
        .map(|member| test(Box::new(member.clone())));
    joined(tests.collect(), &And)
}

/// A row that is compared with each row of a subquery.
struct Search<'a> {
    row: &'a Expr,
    op: &'a BinaryOperator,
    subquery: &'a Query,
}

impl Search<'_> {
    /// An EXISTS that is true if `test` holds of the comparison with some row of the subquery.
    fn exists(&self, test: impl FnOnce(Expr) -> Expr) -> Result<Expr> {
        let width = members(self.row).map_or(0, |members| members.len()).max(1);
        let names: Vec<String> = (1..=width)
            .map(|position| format!("__member_{position}"))
            .collect();
        let other = Expr::Tuple(
            names
                .iter()
                .map(|name| Expr::Identifier(Ident::new(name)))
                .collect(),
        );
        let outline = format!("SELECT 1 FROM (SELECT 1) AS __rows ({})", names.join(", "));
        let parsed = Parser::new(&GenericDialect)
            .try_with_sql(&outline)
            .and_then(|mut parser| parser.parse_query());
        let mut query = parsed.map_err(|cause| Error::internal(cause.to_string()))?;
        if let SetExpr::Select(select) = &mut *query.body {
            select.selection = Some(test(compared(self.row, self.op, &other)?));
            if let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation {
                **subquery = self.subquery.clone();
            }
        }
        Ok(Expr::Exists {
            subquery: query,
            negated: false,
        })
    }

    /// The comparison under ANY or ALL. ANY is true if some comparison is true, and ALL is false if
    /// some comparison is false. Otherwise one NULL makes the result NULL.
    fn quantified(&self, is_all: bool) -> Result<Expr> {
        let is_decided = self.exists(|comparison| negated_if(is_all, comparison))?;
        let is_unknown = self.exists(|comparison| Expr::IsNull(Box::new(comparison)))?;
        Ok(negated_if(
            is_all,
            binary(
                is_decided,
                Or,
                binary(is_unknown, And, Expr::value(Value::Null)),
            ),
        ))
    }
}

struct Writer {
    copied_bytes: usize,
}

impl Writer {
    fn count_copies(&mut self, expr: &Expr, copies: usize) -> Result<()> {
        self.copied_bytes += expr.to_string().len() * copies;
        if self.copied_bytes > MOST_COPIED_BYTES {
            return Err(Error::limit(
                "with its comparisons of rows written out, the statement is too large",
            ));
        }
        Ok(())
    }

    /// The rewritten form of `test`. `None` unless it tests a row.
    fn written_out(&mut self, test: &Expr) -> Result<Option<Expr>> {
        let written = match test {
            Expr::BinaryOp { left, op, right } if is_row(left) || is_row(right) => {
                self.count_copies(test, 1)?;
                compared(left, op, right)?
            }
            Expr::Between {
                expr,
                negated,
                low,
                high,
            } if is_row(expr) => {
                self.count_copies(test, 3)?;
                negated_if(
                    *negated,
                    binary(
                        compared(expr, &GtEq, low)?,
                        And,
                        compared(expr, &LtEq, high)?,
                    ),
                )
            }
            Expr::InList {
                expr,
                list,
                negated,
            } if is_row(expr) => {
                self.count_copies(expr, list.len())?;
                let tests = list
                    .iter()
                    .map(|other| compared(expr, &Eq, other))
                    .collect::<Result<Vec<_>>>()?;
                negated_if(*negated, joined(tests, &Or))
            }
            Expr::InSubquery {
                expr,
                subquery,
                negated,
            } if is_row(expr) => {
                self.count_copies(test, 1)?;
                negated_if(
                    *negated,
                    Search {
                        row: expr,
                        op: &Eq,
                        subquery,
                    }
                    .quantified(false)?,
                )
            }
            Expr::AnyOp {
                left,
                compare_op,
                right,
                ..
            }
            | Expr::AllOp {
                left,
                compare_op,
                right,
            } if is_row(left) => {
                let Expr::Subquery(subquery) = &**right else {
                    return Err(Error::invalid("after a row, ANY and ALL take a subquery"));
                };
                self.count_copies(test, 3)?;
                Search {
                    row: left,
                    op: compare_op,
                    subquery,
                }
                .quantified(matches!(test, Expr::AllOp { .. }))?
            }
            Expr::IsDistinctFrom(left, right) if is_row(left) || is_row(right) => {
                distinct(left, right)?
            }
            Expr::IsNotDistinctFrom(left, right) if is_row(left) || is_row(right) => {
                negated_if(true, distinct(left, right)?)
            }
            Expr::IsNull(row) if is_row(row) => every_member(row, Expr::IsNull),
            Expr::IsNotNull(row) if is_row(row) => every_member(row, Expr::IsNotNull),
            _ => return Ok(None),
        };
        Ok(Some(written))
    }
}

/// Rewrites `row IN (subquery)` in a WHERE as one EXISTS. NULL drops a row there as false does, so
/// the second search, for a NULL, is not needed.
fn simplify_condition(condition: &mut Expr) -> Result<()> {
    match condition {
        Expr::BinaryOp {
            left,
            op: And | Or,
            right,
        } => {
            simplify_condition(left)?;
            simplify_condition(right)?;
        }
        Expr::Nested(inner) => simplify_condition(inner)?,
        Expr::InSubquery {
            expr,
            subquery,
            negated: false,
        } if is_row(expr) => {
            let search = Search {
                row: expr,
                op: &Eq,
                subquery,
            };
            *condition = search.exists(|comparison| comparison)?;
        }
        _ => {}
    }
    Ok(())
}

impl VisitorMut for Writer {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select
            .selection
            .iter_mut()
            .try_for_each(simplify_condition)
            .map_or_else(Break, Continue)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match self.written_out(expr) {
            Ok(Some(written)) => *expr = written,
            Ok(None) => {}
            Err(error) => return Break(error),
        }
        Continue(())
    }
}
