//! The types that PostgreSQL gives to operands and results, where DataFusion would choose others.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, Float64};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values};

use super::overflow::check_constant;
use crate::values;

/// DataFusion gives these places to a decimal that is to hold floats too.
const FLOAT_PLACES: i8 = 15;

/// Takes one operation, whose operands have their final types.
pub(super) fn align(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    values::align_compared(&mut expr, schema)?;
    values::align_alternatives(&mut expr, schema)?;
    values::align_epoch(&mut expr, schema)?;
    values::align_mean(&mut expr, schema)?;
    let expr = values::align_to_char(values::align_literal(expr));
    let expr = values::align_rounding(expr, schema)?;
    let expr = values::align_arithmetic(expr, schema)?;
    Ok(check_constant(expr, schema).data)
}

/// Takes one operator, whose inputs and expressions have their final types.
pub(super) fn align_operator(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    match &mut plan {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                values::align_operands(vec![(left, &**join.left.schema()), (right, &**join.right.schema())])?;
            }
        }
        LogicalPlan::Union(union) => align_union(union)?,
        LogicalPlan::Values(rows) => return align_values(rows),
        _ => {}
    }
    Ok(plan)
}

/// A column with floats in one input has floats in all.
fn align_union(union: &mut Union) -> Result<()> {
    let has_floats = |place: usize| union.inputs.iter().any(|it| it.schema().field(place).data_type().is_floating());
    let floats: Vec<bool> = (0..union.schema.fields().len()).map(has_floats).collect();
    for input in &mut union.inputs {
        let own = types_of(input.schema());
        let as_wanted =
            |(ty, &is_float): (&DataType, &bool)| if is_float && ty.is_decimal() { Float64 } else { ty.clone() };
        let wanted: Vec<DataType> = own.iter().zip(&floats).map(as_wanted).collect();
        if wanted != own {
            let schema = with_types(input.schema(), wanted)?;
            *input = Arc::new(coerce_plan_expr_for_schema(LogicalPlan::clone(input), &schema)?);
        }
    }
    // The search for common types starts from these, which the first input had when it was planned.
    if let Some(first) = union.inputs.first() {
        union.schema = Arc::new(with_types(&union.schema, types_of(first.schema()))?);
    }
    Ok(())
}

fn types_of(schema: &DFSchema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

fn with_types(schema: &DFSchema, types: Vec<DataType>) -> Result<DFSchema> {
    let mut fields = Vec::new();
    for ((table, field), ty) in schema.iter().zip(types) {
        fields.push((table.cloned(), Arc::new(field.as_ref().clone().with_data_type(ty))));
    }
    DFSchema::new_with_metadata(fields, schema.metadata().clone())
}

/// The columns of VALUES got their types when it was planned, so they are found again.
fn align_values(values: &Values) -> Result<LogicalPlan> {
    let no_columns = DFSchema::empty();
    let mut rows: Vec<Vec<Expr>> = values.values.clone();
    for place in 0..values.schema.fields().len() {
        let has_floats = rows.iter().any(|row| is_widened_float(&row[place]));
        for cell in rows.iter_mut().map(|row| &mut row[place]) {
            *cell = match std::mem::take(cell).unalias() {
                Expr::Cast(cast) if has_floats => (*cast.expr).cast_to(&Float64, &no_columns)?,
                other if has_floats => other.cast_to(&Float64, &no_columns)?,
                other => other,
            };
        }
    }
    LogicalPlanBuilder::values(rows)?.build()
}

/// Whether it is a float that was cast to share a column with decimals.
fn is_widened_float(cell: &Expr) -> bool {
    match cell {
        Expr::Alias(alias) => is_widened_float(&alias.expr),
        Expr::Cast(cast) => {
            matches!(cast.field.data_type(), DataType::Decimal128(_, FLOAT_PLACES))
                && cast.expr.get_type(&DFSchema::empty()).is_ok_and(|it| it == Float64)
        }
        _ => false,
    }
}
