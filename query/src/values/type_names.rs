//! Maps SQL type names, in a CAST or before a literal, to Arrow types where DataFusion's mapping is
//! not PostgreSQL's.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use withy_model::Type;

use super::numbers::NUMERIC;
use crate::types::{UTC, arrow_type};

#[derive(Debug)]
pub(crate) struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, name: &ast::DataType) -> Result<Option<FieldRef>> {
        let ty = match name {
            // DataFusion's default is nanoseconds, whose range ends in 2262.
            ast::DataType::Timestamp(None, zone) => {
                let has_zone = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| UTC.into()))
            }
            ast::DataType::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => {
                DataType::Float64
            }
            ast::DataType::Numeric(size)
            | ast::DataType::Decimal(size)
            | ast::DataType::Dec(size) => match *size {
                ExactNumberInfo::None => NUMERIC,
                ExactNumberInfo::Precision(digits) => decimal(digits, 0)?,
                ExactNumberInfo::PrecisionAndScale(digits, places) => decimal(digits, places)?,
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", ty, true))))
    }
}

fn decimal(digits: u64, places: i64) -> Result<DataType> {
    let size = u8::try_from(digits).ok().zip(u8::try_from(places).ok());
    let ty = size.and_then(|(digits, places)| Type::decimal(digits, places).ok());
    ty.map(arrow_type).ok_or_else(|| {
        plan_datafusion_err!("a decimal has 1 to 38 digits, and no more places than that")
    })
}
