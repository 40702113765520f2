//! Simplifying expressions, in place of DataFusion's rule for it.
//!
//! That rule has some hundred identities, of which several are wrong for NULL, NaN or a cast that
//! loses digits. This one has only what keys, indexes and joins need: constant folding, and
//! simplification of AND, OR and NOT.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, lit};
use datafusion::physical_expr::create_physical_expr;

use crate::values;

/// Folding never makes a constant grow past this size, since plans are copied many times.
const MOST_FOLDED_BYTES: usize = 16 << 10;

pub(super) struct Simplifier<'a> {
    state: &'a SessionState,
}

impl<'a> Simplifier<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self { state }
    }

    /// Whether this node keeps the expression that holds it from being a constant.
    pub(super) fn varies(part: &Expr) -> bool {
        part.is_volatile_node()
            || matches!(
                part,
                Expr::Column(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)
            )
    }

    pub(super) fn simplify(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        Ok(expr
            .transform_up(|part| self.simplify_part(part, schema).map(Transformed::yes))?
            .data)
    }

    fn simplify_part(&self, part: Expr, schema: &DFSchema) -> Result<Expr> {
        let part = match part {
            Expr::Cast(_) | Expr::TryCast(_) => values::lower_cast(part, schema)?,
            Expr::SimilarTo(test) => {
                return self.simplify(values::similar_to(&test, schema)?, schema);
            }
            Expr::Not(test) => negated(*test),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => linked(*left, op, *right),
            // Some functions, such as `now`, cannot be called, and work only by replacing
            // themselves.
            Expr::ScalarFunction(call) => match call
                .func
                .simplify(call.args, &self.context(schema))?
            {
                ExprSimplifyResult::Original(arguments) => call.func.call(arguments),
                ExprSimplifyResult::Simplified(simpler) => return self.simplify(simpler, schema),
            },
            other => other,
        };
        let is_foldable =
            !(Self::varies(&part) || matches!(part, Expr::Literal(..) | Expr::Alias(_)));
        let is_literal = |operand: &Expr| Ok(stop_unless(operand.as_literal().is_some()));
        if is_foldable && part.apply_children(is_literal)? == TreeNodeRecursion::Continue {
            // A constant that fails is left as it is, so that it fails only if a row needs it.
            let folded = self.literal(&part).ok().filter(|it| !inflates(&part, it));
            return Ok(folded.unwrap_or(part));
        }
        Ok(part)
    }

    fn context(&self, schema: &DFSchema) -> SimplifyContext {
        SimplifyContext::builder()
            .with_schema(schema.clone().into())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(
                self.state.execution_props().query_execution_start_time,
            )
            .build()
    }

    fn literal(&self, constant: &Expr) -> Result<Expr> {
        let field = constant.to_field(&DFSchema::empty())?.1;
        let value = match self.evaluate(constant)?.cast_to(field.data_type())? {
            ScalarValue::Float64(Some(float)) if float.is_nan() => f64::NAN.into(),
            value => value,
        };
        Ok(Expr::Literal(
            value,
            Some(FieldMetadata::from(field.metadata())).filter(|mark| !mark.is_empty()),
        ))
    }

    /// The value of an expression that names no column.
    pub fn evaluate(&self, expr: &Expr) -> Result<ScalarValue> {
        let context = PhysicalPlanningContext::default();
        let expr = create_physical_expr(
            expr,
            &DFSchema::empty(),
            self.state.execution_props(),
            &context,
        )?;
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options)?;
        ScalarValue::try_from_array(&expr.evaluate(&row)?.into_array(1)?, 0)
    }
}

/// Whether `folded`, the value of `constant`, is too large to take its place.
fn inflates(constant: &Expr, folded: &Expr) -> bool {
    let size = |expr: &Expr| expr.as_literal().map_or(0, ScalarValue::size);
    let is_as_large = |operand: &Expr| Ok(size(operand) >= size(folded));
    size(folded) > MOST_FOLDED_BYTES && !constant.exists(is_as_large).unwrap_or(false)
}

fn stop_unless(goes_on: bool) -> TreeNodeRecursion {
    if goes_on {
        TreeNodeRecursion::Continue
    } else {
        TreeNodeRecursion::Stop
    }
}

fn negated(test: Expr) -> Expr {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match test {
        Expr::Not(test) => *test,
        Expr::IsNull(operand) => Expr::IsNotNull(operand),
        Expr::IsNotNull(operand) => Expr::IsNull(operand),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq),
            right,
        }) => binary_expr(*left, op.negate().unwrap_or(op), *right),
        other => !other,
    }
}

/// `left AND right` or `left OR right`, with a literal TRUE or FALSE folded in.
fn linked(left: Expr, op: Operator, right: Expr) -> Expr {
    let decisive = op == Operator::Or;
    let truth = |side: &Expr| {
        if let Expr::Literal(ScalarValue::Boolean(truth), _) = side {
            *truth
        } else {
            None
        }
    };
    match (truth(&left), truth(&right)) {
        (Some(truth), _) | (_, Some(truth)) if truth == decisive => lit(decisive),
        (Some(_), _) => right,
        (_, Some(_)) => left,
        _ if op == Operator::Or => factored(left, right),
        _ => left.and(right),
    }
}

/// Makes `(a AND b) OR (a AND c)` into `a AND (b OR c)`, where a join can find its keys.
fn factored(left: Expr, right: Expr) -> Expr {
    let others = split_conjunction(&right);
    let is_shared = |part: &&Expr| others.contains(part) && !part.is_volatile();
    let shared: Vec<&Expr> = split_binary(&left, Operator::And)
        .into_iter()
        .filter(is_shared)
        .collect();
    if shared.is_empty() {
        return left.or(right);
    }
    let rest = |side| {
        conjunction(
            split_conjunction(side)
                .into_iter()
                .filter(|part| !shared.contains(part))
                .cloned(),
        )
    };
    let either = rest(&left)
        .zip(rest(&right))
        .and_then(|(left, right)| disjunction([left, right]));
    conjunction(shared.iter().copied().cloned().chain(either)).unwrap_or(lit(true))
}
