//! Planning `generate_series` and `range`, the functions that stand in FROM.
//!
//! DataFusion would work out their arguments with its own casts and operators, and then take only
//! 64-bit integers, or timestamps in nanoseconds. Here they are evaluated like any other
//! expression, and DataFusion is handed literals of those types.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, col, lit};
use datafusion::sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Statement, TableAlias, TableFactor, Visit, Visitor,
};

use crate::plan::Coercion;
use crate::types::UTC;
use crate::values::remove_labels;

/// DataFusion's name for the one column of a series.
const COLUMN: &str = "value";

/// The state to plan `statement` with, if it has a series. Few have, and a copy is not free.
pub(super) fn planning_state(
    state: &SessionState,
    statement: &Statement,
) -> Result<Option<SessionState>> {
    if statement.visit(&mut FindSeries).is_continue() {
        return Ok(None);
    }
    let mut planning = state.clone();
    planning.register_relation_planner(Arc::new(SeriesPlanner(state.clone())))?;
    Ok(Some(planning))
}

struct Series<'a> {
    function: String,
    arguments: &'a [FunctionArg],
    alias: &'a Option<TableAlias>,
}

fn series_of(table: &TableFactor) -> Option<Series<'_>> {
    let (name, arguments, alias) = match table {
        TableFactor::Table {
            name, args, alias, ..
        } => (name, &args.as_ref()?.args, alias),
        TableFactor::Function {
            name, args, alias, ..
        } => (name, args, alias),
        _ => return None,
    };
    let function = name.0.last()?.as_ident()?.value.to_lowercase();
    matches!(function.as_str(), "generate_series" | "range").then_some(Series {
        function,
        arguments,
        alias,
    })
}

struct FindSeries;

impl Visitor for FindSeries {
    type Break = ();

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        series_of(table).map_or(Continue(()), |_| Break(()))
    }
}

#[derive(Debug)]
struct SeriesPlanner(SessionState);

impl RelationPlanner for SeriesPlanner {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some(series) = series_of(&table) else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        let coercion = Coercion::new(&self.0);
        let mut values = Vec::new();
        for argument in series.arguments {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
                return plan_err!("the arguments of {} have no names", series.function);
            };
            let argument = context.sql_to_expr(argument.clone(), &DFSchema::empty())?;
            let argument = remove_labels(argument)?.data;
            values.push(coercion.evaluate(argument)?);
        }
        let (literals, ty) = literals(&series.function, &values, &coercion)?;
        let rows = context
            .context_provider()
            .get_table_function_source(&series.function, literals)?;
        let plan = LogicalPlanBuilder::scan(series.function, rows, None)?
            .project([cast(col(COLUMN), ty).alias(COLUMN)])?
            .build()?;
        let planned = PlannedRelation::new(plan, series.alias.clone());
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// The arguments as DataFusion takes them, and the type of the series.
fn literals(
    function: &str,
    values: &[ScalarValue],
    coercion: &Coercion<'_>,
) -> Result<(Vec<Expr>, DataType)> {
    let convert = |value: &ScalarValue, ty: &DataType| {
        coercion.evaluate(cast(lit(value.clone()), ty.clone()))
    };
    let types: Vec<DataType> = values.iter().map(ScalarValue::data_type).collect();
    let is_untyped = |ty: &DataType| ty.is_null() || ty.is_string();

    if types.iter().all(|ty| ty.is_integer() || is_untyped(ty)) {
        let integer = |value| match convert(value, &DataType::Int64)? {
            null if null.is_null() => Ok(lit(ScalarValue::Null)),
            number => Ok(lit(number)),
        };
        let integers = values.iter().map(integer).collect::<Result<_>>()?;
        return Ok((integers, DataType::Int64));
    }

    let is_bound =
        |ty: &DataType| is_untyped(ty) || matches!(ty, DataType::Date32 | DataType::Timestamp(..));
    let is_step = |ty: &DataType| is_untyped(ty) || matches!(ty, DataType::Interval(_));
    if !matches!(&types[..], [start, end, step] if is_bound(start) && is_bound(end) && is_step(step))
    {
        return plan_err!(
            "{function} takes integers, or two timestamps and an interval; for fractions, divide \
             a series of integers"
        );
    }
    // The bounds are instants, unless one is a timestamp without a zone and none has one.
    let is_local = |ty: &DataType| matches!(ty, DataType::Timestamp(_, None));
    let is_instant = |ty: &DataType| matches!(ty, DataType::Timestamp(_, Some(_)));
    let has_zone = types.iter().any(is_instant) || !types.iter().any(is_local);
    let zone = has_zone.then(|| Arc::from(UTC));
    let ty = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
    let bound = |value| {
        let nanos = match convert(value, &ty)? {
            ScalarValue::TimestampMicrosecond(Some(micros), _) => match micros.checked_mul(1000) {
                None => return plan_err!("{function} takes times from the years 1678 to 2261"),
                nanos => nanos,
            },
            _ => None,
        };
        Ok(lit(ScalarValue::TimestampNanosecond(nanos, zone.clone())))
    };
    let step = convert(&values[2], &DataType::Interval(IntervalUnit::MonthDayNano))?;
    if let ScalarValue::IntervalMonthDayNano(Some(step)) = step {
        // DataFusion counts down if any field is negative, and PostgreSQL if the whole is.
        let fields = [step.months.into(), step.days.into(), step.nanoseconds];
        if fields.iter().any(|&it| it < 0) && fields.iter().any(|&it| it > 0) {
            return plan_err!("the step of {function} must have the same sign in all its fields");
        }
    }
    Ok((vec![bound(&values[0])?, bound(&values[1])?, lit(step)], ty))
}
