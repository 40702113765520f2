//! Forms of SQL that DataFusion would misread. Each is put right or refused before it is planned.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, ReplaceSelectElement, ReplaceSelectItem, Select, SelectItem,
    Statement, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};
use withy_model::{Error, Result};

struct Mender;

pub(super) fn mend(statement: &mut Statement) -> Result<()> {
    statement.visit(&mut Mender).break_value().map_or(Ok(()), |why| Err(Error::invalid(why)))
}

fn operators<'a>(from: &'a TableWithJoins, found: &mut Vec<&'a JoinOperator>) {
    found.extend(from.joins.iter().map(|join| &join.join_operator));
    for table in from.joins.iter().map(|join| &join.relation).chain([&from.relation]) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = table {
            operators(table_with_joins, found);
        }
    }
}

impl VisitorMut for Mender {
    type Break = &'static str;

    /// DataFusion does not merge the columns of USING. A bare name means the left one, and `*` shows either.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        use JoinConstraint::{Natural, Using};
        use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
        let (mut joins, mut names) = (Vec::new(), Vec::new());
        select.from.iter().for_each(|from| operators(from, &mut joins));
        let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        for join in joins {
            match join {
                Right(Using(_) | Natural) | RightOuter(Using(_) | Natural) | FullOuter(Using(_) | Natural) => {
                    return Break("a right or full join takes ON, and not USING or NATURAL; coalesce merges its keys");
                }
                Left(Natural) | LeftOuter(Natural) if has_star => {
                    return Break("with *, a left join takes ON or USING");
                }
                Left(Using(keys)) | LeftOuter(Using(keys)) => {
                    names.extend(keys.iter().filter_map(|it| it.0.last()?.as_ident()))
                }
                _ => {}
            }
        }
        for item in &mut select.projection {
            let SelectItem::Wildcard(options) = item else { continue };
            for &name in &names {
                let items = &mut options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }).items;
                if items.iter().all(|it| !it.column_name.value.eq_ignore_ascii_case(&name.value)) {
                    // DataFusion compares this name as it is spelled.
                    let (expr, column_name) =
                        (Expr::Identifier(name.clone()), name.value.to_lowercase().as_str().into());
                    items.push(ReplaceSelectElement { expr, column_name, as_keyword: true }.into());
                }
            }
        }
        Continue(())
    }

    /// The parser takes all that follows IS DISTINCT FROM for its operand.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::IsDistinctFrom(_, other) | Expr::IsNotDistinctFrom(_, other)
                if matches!(**other, Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }) =>
            {
                Break("before AND or OR, put a test with IS DISTINCT FROM in brackets")
            }
            _ => Continue(()),
        }
    }
}
