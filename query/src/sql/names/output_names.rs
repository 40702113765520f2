//! The names that PostgreSQL gives to the items of a select list, as its `FigureColname` does.

use datafusion::sql::sqlparser::ast::{
    DataType, Expr, SelectItem, SetExpr, TimezoneInfo, TrimWhereField,
};

use super::syntax::{fold_case, last_part};

const NO_NAME: &str = "?column?";

/// The name of each item. `None` for an item that stands for several columns, such as a wildcard.
pub(super) fn of_items(items: &[SelectItem]) -> Vec<Option<String>> {
    items.iter().map(of_item).collect()
}

fn of_item(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some(
            strong_name(expr)
                .or_else(|| weak_name(expr))
                .unwrap_or_else(|| NO_NAME.to_owned()),
        ),
        SelectItem::ExprWithAlias { alias, .. } => Some(fold_case(alias)),
        _ => None,
    }
}

fn of_query(body: &SetExpr) -> Option<String> {
    match body {
        SetExpr::Select(select) => of_item(select.projection.first()?),
        SetExpr::Query(query) => of_query(&query.body),
        SetExpr::SetOperation { left, .. } => of_query(left),
        _ => None,
    }
}

/// A name that an enclosing cast or CASE keeps, such as that of a column or a function.
fn strong_name(expr: &Expr) -> Option<String> {
    let word = match expr {
        Expr::Identifier(name) => return Some(fold_case(name)),
        Expr::CompoundIdentifier(parts) => return parts.last().map(fold_case),
        Expr::Function(call) => return last_part(&call.name),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => return strong_name(inner),
        Expr::Case { else_result, .. } => return strong_name(else_result.as_ref()?),
        Expr::Subquery(query) => return of_query(&query.body),
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::Position { .. } => "position",
        Expr::Overlay { .. } => "overlay",
        Expr::Substring {
            shorthand: true, ..
        } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim {
            trim_where: Some(TrimWhereField::Leading),
            ..
        } => "ltrim",
        Expr::Trim {
            trim_where: Some(TrimWhereField::Trailing),
            ..
        } => "rtrim",
        Expr::Trim { .. } => "btrim",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Tuple(_) => "row",
        _ => return None,
    };
    Some(word.to_owned())
}

/// The name of an expression that has no strong one, such as the type of a cast.
fn weak_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Nested(inner) => weak_name(inner),
        Expr::Cast { data_type, .. } => Some(of_type(data_type)),
        Expr::TypedString(literal) => Some(of_type(&literal.data_type)),
        Expr::Interval(_) => Some("interval".to_owned()),
        Expr::Case { .. } => Some("case".to_owned()),
        _ => None,
    }
}

fn of_type(ty: &DataType) -> String {
    let written = ty.to_string().to_lowercase();
    let name = match written.split('(').next().unwrap_or_default() {
        _ if matches!(
            ty,
            DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone)
        ) =>
        {
            "timestamptz"
        }
        "timestamp without time zone" => "timestamp",
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double" | "double precision" => "float8",
        "decimal" | "dec" => "numeric",
        "boolean" => "bool",
        "character varying" => "varchar",
        other => other,
    };
    name.to_owned()
}
