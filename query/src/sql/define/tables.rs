//! CREATE TABLE and DROP TABLE. Every part of a definition is carried out or refused.

use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    self, BinaryLength, CharLengthUnits, CharacterLength, ColumnOption, CreateTableOptions,
    ExactNumberInfo, Expr, GeneratedAs, ObjectName, SqlOption, TimezoneInfo,
};
use withy_model::{
    Column, ColumnDefault, Error, IndexSpec, Partitioning, Reason, RequestId, Result, Table,
    TableId, TableSpec, Type,
};

use super::constraints::{Constraints, NO_FOREIGN_KEYS, Unique};
use super::indexes;
use crate::plan::{CATALOG, SCHEMA, Scope};
use crate::sql::clauses::refuse;
use crate::sql::literals::constant;
use crate::values::assign;

/// A table's own name, without those of the catalog and the schema.
pub(in crate::sql) fn table_name(name: &ObjectName) -> Result<String> {
    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let is_ours = |(part, ours): (&&ast::Ident, &str)| part.value.eq_ignore_ascii_case(ours);
    match parts.split_last() {
        Some((table, path))
            if path.len() <= 2 && path.iter().rev().zip([SCHEMA, CATALOG]).all(is_ours) =>
        {
            Ok(table.value.clone())
        }
        _ => Err(Error::invalid(format!(
            "{name} is not in {CATALOG}.{SCHEMA}, which holds all tables"
        ))),
    }
}

/// The column type for a declared SQL type. One that promises a width, a length or a precision is
/// accepted only if the column keeps that promise.
fn type_of(declared: &ast::DataType) -> Result<Type> {
    use ast::DataType as Sql;
    let instead = |advice: &str| {
        Error::invalid(format!(
            "the type {declared} is not supported; use {advice}"
        ))
    };
    match declared {
        Sql::Boolean => Ok(Type::Bool),
        Sql::Integer(None) | Sql::BigInt(None) | Sql::Int8(None) => Ok(Type::Int),
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => Ok(Type::Float),
        // The precision is in bits, and up to 24 it means `real`.
        Sql::Float(ExactNumberInfo::Precision(25..=53)) => Ok(Type::Float),
        Sql::Numeric(ExactNumberInfo::None) | Sql::Decimal(ExactNumberInfo::None) => Err(instead(
            "numeric(p,s), with p digits of which s follow the point, such as numeric(18,2)",
        )),
        Sql::Numeric(digits) => format!("decimal{digits}").parse(),
        Sql::Varchar(length) | Sql::CharacterVarying(length) => match length {
            Some(CharacterLength::IntegerLength {
                unit: Some(CharLengthUnits::Octets),
                ..
            }) => Err(instead("a length in characters")),
            _ => Ok(Type::Text),
        },
        Sql::String(None) => Ok(Type::Text),
        Sql::Bytea
        | Sql::Blob(None)
        | Sql::Binary(None)
        | Sql::Varbinary(None | Some(BinaryLength::Max)) => Ok(Type::Bytes),
        Sql::Timestamp(
            None | Some(6),
            TimezoneInfo::None | TimezoneInfo::Tz | TimezoneInfo::WithTimeZone,
        )
        | Sql::Datetime(None | Some(6)) => Ok(Type::Timestamp),
        Sql::JSONB => Ok(Type::Json),
        Sql::TinyInt(_)
        | Sql::SmallInt(_)
        | Sql::Int2(_)
        | Sql::Int4(_)
        | Sql::Int8(_)
        | Sql::Integer(_)
        | Sql::BigInt(_) => Err(instead("int, which has 64 bits")),
        Sql::Real | Sql::Float4 | Sql::Double(_) => {
            Err(instead("float, which has 64 bits, or decimal(p,s)"))
        }
        Sql::Char(_) | Sql::Character(_) | Sql::String(_) => Err(instead("varchar(n) or text")),
        Sql::Blob(_) | Sql::Binary(_) | Sql::Varbinary(_) => {
            Err(instead("bytes, which has no length"))
        }
        Sql::Timestamp(..) | Sql::Datetime(_) => {
            Err(instead("timestamp, which is in UTC and keeps microseconds"))
        }
        _ => declared.to_string().to_lowercase().parse(),
    }
}

pub(super) fn default_of(expr: &Expr, column: &Column) -> Result<ColumnDefault> {
    if let Some(value) = constant(expr) {
        return Ok(ColumnDefault::Constant(assign(value?, column)?));
    }
    let function = expr.to_string().to_lowercase();
    match function.trim_end_matches("()") {
        "now" | "current_timestamp" => Ok(ColumnDefault::Now),
        "current_date" if column.ty == Type::Date => Ok(ColumnDefault::Now),
        "current_date" => {
            Err(column.blame(Error::invalid("the default current_date needs a date")))
        }
        "uuid" | "gen_random_uuid" => Ok(ColumnDefault::Uuid),
        _ => Err(Error::invalid(format!(
            "the default of {} must be a literal, now() or uuid()",
            column.name
        ))),
    }
}

fn unsupported(part: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!(
        "{part} is not supported: a table has columns with NOT NULL and DEFAULT, PRIMARY KEY, \
         UNIQUE, CHECK, and WITH (partition = '...')"
    ))
}

/// Refuses all but the name, IF NOT EXISTS, columns, constraints, options and a query.
pub(super) fn check_form(create: &ast::CreateTable) -> Result<()> {
    refuse(&[
        (
            create.or_replace,
            "OR REPLACE is not supported; use DROP TABLE first",
        ),
        (
            create.temporary,
            "TEMPORARY is not supported; a table lasts until it is dropped",
        ),
        (
            create.like.is_some() || create.clone.is_some(),
            "LIKE and CLONE are not supported; list the columns",
        ),
    ])?;
    // The statement is rebuilt from the known parts. Any other field that the parser fills in, in
    // this release of it or a later one, makes the two differ.
    let known = CreateTableBuilder::new(create.name.clone())
        .if_not_exists(create.if_not_exists)
        .columns(create.columns.clone())
        .constraints(create.constraints.clone())
        .query(create.query.clone())
        .table_options(create.table_options.clone());
    if known.build() == *create {
        Ok(())
    } else {
        Err(unsupported(&"that form of CREATE TABLE"))
    }
}

/// The column that `definition` describes. Its constraints are added to the others.
pub(super) fn column_of(
    definition: &ast::ColumnDef,
    constraints: &mut Constraints,
) -> Result<Column> {
    let ast::ColumnDef {
        name,
        data_type,
        options,
    } = definition;
    let is_serial = matches!(
        &*data_type.to_string().to_lowercase(),
        "serial" | "bigserial" | "serial8"
    );
    let ty = if is_serial {
        Type::Int
    } else {
        type_of(data_type)?
    };
    let mut column = Column::new(&name.value, ty);
    column.default = is_serial.then_some(ColumnDefault::Serial);
    if let ast::DataType::Varchar(length) | ast::DataType::CharacterVarying(length) = data_type
        && let Some(CharacterLength::IntegerLength { length, .. }) = length
    {
        column.max_chars = Some(u32::try_from(*length).unwrap_or(u32::MAX));
    }
    let mut says_null = false;
    for ast::ColumnOptionDef { name, option } in options {
        match option {
            ColumnOption::Null => says_null = true,
            ColumnOption::NotNull => column.not_null = true,
            ColumnOption::Default(_) | ColumnOption::Generated { .. }
                if column.default.is_some() =>
            {
                return Err(column.blame(Error::invalid("it has two DEFAULTs")));
            }
            ColumnOption::Default(expr) => column.default = Some(default_of(expr, &column)?),
            ColumnOption::Generated {
                generated_as,
                sequence_options,
                generation_expr: None,
                ..
            } if sequence_options.as_ref().is_none_or(Vec::is_empty) => {
                let is_always = *generated_as == GeneratedAs::Always;
                column.default = Some(if is_always {
                    ColumnDefault::Identity
                } else {
                    ColumnDefault::Serial
                });
            }
            ColumnOption::PrimaryKey(key) => constraints.add_key(key, Some(&column.name))?,
            ColumnOption::Unique(unique) => {
                constraints.add_unique(unique, Some(&column.name), name)?
            }
            ColumnOption::Check(check) => constraints.add_check(check, name)?,
            ColumnOption::ForeignKey(_) => return Err(Error::invalid(NO_FOREIGN_KEYS)),
            other => return Err(unsupported(other)),
        }
    }
    let is_key = constraints
        .keys
        .iter()
        .flatten()
        .any(|key| key.eq_ignore_ascii_case(&column.name));
    if says_null && (column.not_null || column.is_serial() || is_key) {
        return Err(column.blame(Error::invalid(
            "NULL contradicts its NOT NULL or PRIMARY KEY",
        )));
    }
    Ok(column)
}

/// `None` unless the options are just `partition = '..'`.
pub(super) fn partitioning_of(options: &[SqlOption]) -> Option<Result<Partitioning>> {
    match options {
        [SqlOption::KeyValue { key, value }] if key.value.eq_ignore_ascii_case("partition") => {
            Some(value.to_string().trim_matches('\'').parse())
        }
        _ => None,
    }
}

fn spec_of(create: &ast::CreateTable) -> Result<(TableSpec, Vec<Unique>)> {
    check_form(create)?;
    let mut constraints = Constraints::default();
    for constraint in &create.constraints {
        constraints.add(constraint)?;
    }
    let columns = create
        .columns
        .iter()
        .map(|it| column_of(it, &mut constraints))
        .collect::<Result<Vec<_>>>()?;
    let Constraints {
        keys,
        unique,
        checks,
    } = constraints;
    if keys.len() > 1 {
        return Err(Error::invalid(
            "a table has one primary key; for several columns write PRIMARY KEY (a, b)",
        ));
    }
    let mut spec = TableSpec::new(table_name(&create.name)?, columns, &keys.concat());
    spec.checks = checks;
    match &create.table_options {
        CreateTableOptions::None => Ok((spec, unique)),
        CreateTableOptions::With(options) => match partitioning_of(options) {
            Some(partitioning) => Ok((spec.partitioned(partitioning?), unique)),
            None => Err(unsupported(&create.table_options)),
        },
        other => Err(unsupported(other)),
    }
}

/// An index for each UNIQUE that says more than the key and the others do.
fn indexes_of(scope: &Scope, spec: &TableSpec, unique: Vec<Unique>) -> Result<Vec<IndexSpec>> {
    let mut all = Vec::<IndexSpec>::new();
    for Unique { name, columns } in unique {
        let table = Table::new(TableId::KV, 1, spec.clone())?;
        let mut index = indexes::spec_of(&table, &columns, true)?;
        let is_implied =
            index.columns == table.spec().key || all.iter().any(|it| it.columns == index.columns);
        if is_implied && name.is_none() {
            continue;
        }
        // The table has indexes already if the statement is sent again.
        let is_taken = |name: &str| {
            all.iter().any(|it| it.name == name)
                || indexes::find(scope, name).is_some_and(|it| it.table != spec.name)
        };
        index.name = name.unwrap_or_else(|| indexes::default_name(&index, "key", is_taken));
        all.push(index);
    }
    Ok(all)
}

pub(super) async fn create(
    scope: &Scope,
    create: &ast::CreateTable,
    id: Option<RequestId>,
) -> Result<()> {
    let (spec, unique) = spec_of(create)?;
    let indexes = indexes_of(scope, &spec, unique)?;
    let name = spec.name.to_lowercase();
    let node = &scope.context.node;
    match node.definitions().create_table(spec, indexes, id).await {
        // It may instead be the name of one of its indexes that is taken.
        Err(error) if create.if_not_exists && error.reason == Reason::AlreadyExists => node
            .fresh_catalog()
            .await?
            .table(&name)
            .map(|_| ())
            .ok_or(error),
        result => result,
    }
}

pub(super) async fn drop(
    scope: &Scope,
    names: &[ObjectName],
    if_exists: bool,
    id: Option<RequestId>,
) -> Result<()> {
    let mut stored = Vec::new();
    for name in names {
        let name = table_name(name)?;
        stored.push(scope.find(&name).map_or(name, |it| it.name().to_owned()));
    }
    stored.sort_unstable();
    stored.dedup();
    let definitions = scope.context.node.definitions();
    definitions.drop_tables(&stored, if_exists, id).await
}
