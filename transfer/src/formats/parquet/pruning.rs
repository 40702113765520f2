//! Telling from a row group's statistics that none of its rows can pass a filter.

use std::cmp::Ordering::{Equal, Greater, Less};

use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::ColumnOrder;
use withy_model::{Comparison, Filter, Type, Value};

use super::arrays::values_of;
use super::file::{ParquetFile, guarded};
use super::shape::Shape;

/// The lowest and the highest value of a field, or bounds on them, if the file has some that can be trusted.
fn bounds(file: &ParquetFile, row_group: usize, field: usize) -> Option<[Value; 2]> {
    let field = &file.fields[field];
    let shape = field.shape.as_ref().ok()?;
    let metadata = file.metadata.metadata();
    let group = metadata.row_group(row_group);
    let leaf = field.leaves[0];
    // Statistics leave NaN out, though it is the highest float. Old writers ordered bytes as signed numbers.
    let is_trusted = !matches!(shape.ty(), Type::Float | Type::Json)
        && !field.is_int96
        && !group.column(leaf).statistics()?.is_min_max_deprecated()
        && matches!(
            metadata.file_metadata().column_order(leaf),
            ColumnOrder::TYPE_DEFINED_ORDER(_)
        );
    if !is_trusted {
        return None;
    }
    let arrays = guarded(|| {
        let schema = file.metadata.schema();
        let converter =
            StatisticsConverter::try_new(&field.name, schema, file.metadata.parquet_schema())?;
        let least = converter.row_group_mins([group])?;
        converter.row_group_maxes([group]).map(|most| [least, most])
    });
    let value = |array: arrow::array::ArrayRef| {
        values_of(&shape.convert(&array).ok()?, shape.ty())
            .ok()?
            .pop()
    };
    let [least, most] = arrays.ok()?.map(value);
    Some([least?, most?])
}

/// False only if no row of the group passes `filter`, whose column has the type `ty` in its table.
pub(crate) fn may_match(file: &ParquetFile, row_group: usize, filter: &Filter, ty: Type) -> bool {
    let is_alike =
        |&field: &usize| matches!(file.fields[field].shape, Ok(Shape::Plain(own)) if own == ty);
    let Some(field) = file.find(&filter.column).ok().filter(is_alike) else {
        return true;
    };
    let group = file.metadata.metadata().row_group(row_group);
    let statistics = group.column(file.fields[field].leaves[0]).statistics();
    let nulls = statistics.and_then(|it| it.null_count_opt());
    if filter.comparison == Comparison::IsNull {
        return nulls != Some(0);
    }
    if nulls == Some(file.rows_in(row_group)) {
        return false;
    }
    let orders =
        bounds(file, row_group, field).map(|it| it.map(|bound| bound.compare(&filter.value)));
    let Some([Some(least), Some(most)]) = orders else {
        return true;
    };
    match filter.comparison {
        Comparison::Equal => least != Greater && most != Less,
        Comparison::NotEqual => least != Equal || most != Equal,
        Comparison::Less => least == Less,
        Comparison::LessOrEqual => least != Greater,
        Comparison::Greater => most == Greater,
        Comparison::GreaterOrEqual => most != Less,
        Comparison::IsNull | Comparison::IsNotNull => true,
    }
}
