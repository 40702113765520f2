//! CREATE TABLE and DROP TABLE.

use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    self, ColumnOption, CreateTableOptions, Expr, ObjectName, SqlOption, TableConstraint,
};
use tonic::{Request, Status};
use withy_model::{Column, ColumnDefault, Error, Partitioning, Reason, Result, TableSpec, Type};
use withy_proto::v1::catalog_server::Catalog;
use withy_proto::v1::{CreateTableRequest, DropTableRequest};

use super::insert::{constant, convert};
use crate::errors::from_status;
use crate::session::{CATALOG, SCHEMA, Scope};

/// A table's own name, without those of the catalog and the schema.
pub(super) fn table_name(name: &ObjectName) -> Result<String> {
    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let is_ours = |(part, ours): (&&ast::Ident, &str)| part.value.eq_ignore_ascii_case(ours);
    match parts.split_last() {
        Some((table, path)) if path.len() <= 2 && path.iter().rev().zip([SCHEMA, CATALOG]).all(is_ours) => {
            Ok(table.value.clone())
        }
        _ => Err(Error::invalid(format!("{name} is not in {CATALOG}.{SCHEMA}, which holds all tables"))),
    }
}

fn type_of(declared: &ast::DataType) -> Result<Type> {
    let declared = declared.to_string().to_lowercase();
    let (name, size) = declared.split_at(declared.find('(').unwrap_or(declared.len()));
    Ok(match name.trim() {
        "boolean" => Type::Bool,
        "integer" | "bigint" | "smallint" | "tinyint" | "int2" | "int4" | "int8" => Type::Int,
        "double" | "double precision" | "real" | "float4" | "float8" => Type::Float,
        "numeric" => format!("decimal{size}").parse()?,
        "varchar" | "char" | "character" | "character varying" | "string" => Type::Text,
        "bytea" | "blob" | "binary" | "varbinary" => Type::Bytes,
        "timestamptz" | "timestamp with time zone" | "datetime" => Type::Timestamp,
        "jsonb" => Type::Json,
        _ => declared.parse()?,
    })
}

fn default_of(expr: &Expr, column: &Column) -> Result<ColumnDefault> {
    Ok(match (constant(expr), expr.to_string().to_lowercase().trim_end_matches("()")) {
        (Some(value), _) => ColumnDefault::Constant(convert(value?, column)?),
        (_, "now" | "current_timestamp" | "current_date") => ColumnDefault::Now,
        (_, "uuid" | "gen_random_uuid") => ColumnDefault::Uuid,
        _ => return Err(Error::invalid(format!("the default of {} must be a literal, now() or uuid()", column.name))),
    })
}

fn unsupported(part: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!(
        "{part} is not supported: a table has columns with NOT NULL and DEFAULT, a PRIMARY KEY, and \
         WITH (partition = '...'); for UNIQUE use `withy index create`"
    ))
}

fn spec_of(create: &ast::CreateTable) -> Result<TableSpec> {
    let known = CreateTableBuilder::new(create.name.clone()).if_not_exists(create.if_not_exists);
    let known = known.columns(create.columns.clone()).constraints(create.constraints.clone());
    if create.query.is_some() {
        return Err(Error::invalid("CREATE TABLE takes columns and no query; fill the table with INSERT"));
    } else if known.table_options(create.table_options.clone()).build().to_string() != create.to_string() {
        return Err(unsupported(&"that form of CREATE TABLE"));
    }
    let (mut columns, mut keys) = (Vec::new(), Vec::new());
    for definition in &create.columns {
        let mut column = Column::new(&definition.name.value, type_of(&definition.data_type)?);
        for option in &definition.options {
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => column.not_null = true,
                ColumnOption::Default(expr) => column.default = Some(default_of(expr, &column)?),
                ColumnOption::PrimaryKey(_) => keys.push(vec![column.name.clone()]),
                other => return Err(unsupported(other)),
            }
        }
        columns.push(column);
    }
    for constraint in &create.constraints {
        let TableConstraint::PrimaryKey(key) = constraint else { return Err(unsupported(constraint)) };
        let name = |part: &ast::IndexColumn| match &part.column.expr {
            Expr::Identifier(name) if part.column.options.asc != Some(false) => Ok(name.value.clone()),
            _ => Err(unsupported(part)),
        };
        keys.push(key.columns.iter().map(name).collect::<Result<_>>()?);
    }
    if keys.len() > 1 {
        return Err(Error::invalid("a table has one primary key; for several columns write PRIMARY KEY (a, b)"));
    }
    let spec = TableSpec::new(table_name(&create.name)?, columns, &keys.concat());
    match &create.table_options {
        CreateTableOptions::None => Ok(spec),
        CreateTableOptions::With(options) => match &options[..] {
            [SqlOption::KeyValue { key, value }] if key.value.eq_ignore_ascii_case("partition") => {
                Ok(spec.partitioned(value.to_string().trim_matches('\'').parse::<Partitioning>()?))
            }
            _ => Err(unsupported(&create.table_options)),
        },
        other => Err(unsupported(other)),
    }
}

fn outcome<T>(reply: Result<T, Status>, excused: Option<Reason>) -> Result<()> {
    let error = reply.err().map(from_status);
    error.filter(|error| Some(error.reason) != excused).map_or(Ok(()), Err)
}

pub(super) async fn create(scope: &Scope, create: ast::CreateTable, request_id: String) -> Result<()> {
    let request = Request::new(CreateTableRequest { table: Some(spec_of(&create)?.into()), request_id });
    outcome(
        scope.station.site.catalog().create_table(request).await,
        create.if_not_exists.then_some(Reason::AlreadyExists),
    )
}

pub(super) async fn drop(scope: &Scope, names: &[ObjectName], if_exists: bool, request_id: String) -> Result<()> {
    let [name] = names else { return Err(Error::invalid("DROP TABLE takes one table")) };
    let name = table_name(name)?;
    let name = scope.find(&name).map_or(name, |table| table.name().to_owned());
    let request = Request::new(DropTableRequest { name, request_id });
    outcome(scope.station.site.catalog().drop_table(request).await, if_exists.then_some(Reason::TableNotFound))
}
