//! Keeping a parameter in ORDER BY, GROUP BY or DISTINCT ON a constant.
//!
//! A number that is written there is the position of a column. Parameters are substituted as
//! literals, so such a number is wrapped in a cast, which is no position.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Distinct, Expr, GroupByExpr, OrderByKind, Query, Select, Statement, Value,
    VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

/// `parameters` tells where in the text the placeholders stood.
pub(super) fn keep_constant(statement: &mut Statement, parameters: HashSet<Span>) {
    let Continue(()) = statement.visit(&mut Constants(parameters));
}

struct Constants(HashSet<Span>);

impl Constants {
    fn cast(&self, term: &mut Expr) {
        match term {
            Expr::Nested(inner) => self.cast(inner),
            Expr::Tuple(members) => members.iter_mut().for_each(|it| self.cast(it)),
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter_mut().flatten().for_each(|it| self.cast(it));
            }
            Expr::Value(literal)
                if matches!(literal.value, Value::Number(..)) && self.0.contains(&literal.span) =>
            {
                let expr = Box::new(Expr::Value(literal.clone()));
                let data_type = DataType::BigInt(None);
                *term = Expr::Cast {
                    kind: CastKind::Cast,
                    expr,
                    data_type,
                    array: false,
                    format: None,
                };
            }
            _ => {}
        }
    }
}

impl VisitorMut for Constants {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let Some(OrderByKind::Expressions(terms)) =
            query.order_by.as_mut().map(|order| &mut order.kind)
        {
            for term in terms {
                self.cast(&mut term.expr);
            }
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if let GroupByExpr::Expressions(terms, _) = &mut select.group_by {
            for term in terms {
                self.cast(term);
            }
        }
        if let Some(Distinct::On(terms)) = &mut select.distinct {
            for term in terms {
                self.cast(term);
            }
        }
        Continue(())
    }
}
