//! Flight SQL's metadata commands: the catalogs, tables, keys and types, and what the server
//! supports.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{
    Command, CommandGetPrimaryKeys, Nullable, Searchable, SqlInfo, SqlSupportedTransaction,
    XdbcDataType,
};
use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use withy_model::levels;
use withy_model::{Column, Error, Result, Type, limits};
use withy_node::handle::{NodeHandle, PlanningSnapshot, TableRights};

use crate::plan::{CATALOG, SCHEMA};
use crate::sql::{key_name, type_name};
use crate::types::field_of;

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";
/// Where a driver looks for the name of a column's type.
const TYPE_NAME_KEY: &str = "ARROW:FLIGHT:SQL:TYPE_NAME";

pub(super) async fn list(
    node: &NodeHandle,
    command: Command,
    rights: &TableRights,
) -> Result<RecordBatch> {
    let listed = match command {
        Command::CommandGetCatalogs(request) => {
            let mut catalogs = request.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(request) => {
            let mut schemas = request.into_builder();
            schemas.append(CATALOG, SCHEMA);
            schemas.build()
        }
        Command::CommandGetTableTypes(request) => {
            let mut types = request.into_builder();
            types.append(TABLE);
            types.append(VIEW);
            types.build()
        }
        Command::CommandGetTables(request) => {
            let snapshot = node.planning_snapshot(rights).await?;
            let mut tables = request.into_builder();
            let stored = snapshot
                .tables()
                .map(|it| (it.name().to_owned(), TABLE, it.spec().columns.clone()));
            let views = snapshot.views().map(|it| (it.name, VIEW, it.columns));
            let listed = stored.chain(views).try_for_each(|(name, kind, columns)| {
                let schema = Schema::new(Vec::from_iter(columns.iter().map(named_field)));
                tables.append(CATALOG, SCHEMA, name, kind, &schema)
            });
            listed.and_then(|()| tables.build())
        }
        Command::CommandGetPrimaryKeys(request) => {
            primary_key(&node.planning_snapshot(rights).await?, &request)
        }
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        Command::CommandGetXdbcTypeInfo(request) => types()
            .build()
            .and_then(|all| request.into_builder(&all).build()),
        Command::CommandGetSqlInfo(request) => facts(node.catalog().has(levels::SQL_WRITES))
            .build()
            .and_then(|all| request.into_builder(&all).build()),
        other => {
            return Err(Error::invalid(format!(
                "{} is not supported",
                other.type_url()
            )));
        }
    };
    listed.map_err(|cause| Error::invalid(cause.to_string()))
}

fn named_field(column: &Column) -> Field {
    let mut field = field_of(column);
    field
        .metadata_mut()
        .insert(TYPE_NAME_KEY.to_owned(), type_name(column).to_owned());
    field
}

/// A row for each column of the table's key. There are none if the table does not exist, or is
/// round-robin.
fn primary_key(
    snapshot: &PlanningSnapshot,
    request: &CommandGetPrimaryKeys,
) -> Result<RecordBatch, FlightError> {
    let is_ours = request
        .catalog
        .as_deref()
        .is_none_or(|name| name == CATALOG)
        && request
            .db_schema
            .as_deref()
            .is_none_or(|name| name == SCHEMA);
    let wanted = request.table.to_lowercase();
    let table = snapshot
        .tables()
        .find(|table| is_ours && table.name().to_lowercase() == wanted);
    let name = table.map_or("", |table| table.name());
    let key = table
        .map(|table| table.spec().key.clone())
        .unwrap_or_default();
    let count = key.len();
    let repeated = |text: &str| Arc::new(StringArray::from(vec![text; count])) as ArrayRef;
    let columns = [
        ("catalog_name", repeated(CATALOG), true),
        ("db_schema_name", repeated(SCHEMA), true),
        ("table_name", repeated(name), false),
        (
            "column_name",
            Arc::new(StringArray::from(key)) as ArrayRef,
            false,
        ),
        ("key_name", repeated(&key_name(name)), true),
        (
            "key_sequence",
            Arc::new(Int32Array::from_iter_values(1..=count as i32)) as ArrayRef,
            false,
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).map_err(FlightError::from)
}

fn no_foreign_keys() -> RecordBatch {
    let mut fields = Vec::new();
    for side in ["pk", "fk"] {
        for (part, is_nullable) in [
            ("catalog", true),
            ("db_schema", true),
            ("table", false),
            ("column", false),
        ] {
            fields.push(Field::new(
                format!("{side}_{part}_name"),
                DataType::Utf8,
                is_nullable,
            ));
        }
    }
    fields.extend([
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ]);
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}

/// `size` counts the digits, characters or bytes of the longest value.
fn type_info(ty: Type, data_type: XdbcDataType, size: usize) -> XdbcTypeInfo {
    let is_quoted = !ty.is_number() && ty != Type::Bool;
    XdbcTypeInfo {
        type_name: type_name(&Column::new("", ty)).to_owned(),
        data_type,
        sql_data_type: data_type,
        column_size: i32::try_from(size).ok(),
        literal_prefix: is_quoted.then(|| if ty == Type::Bytes { "X'" } else { "'" }.to_owned()),
        literal_suffix: is_quoted.then(|| "'".to_owned()),
        nullable: Nullable::NullabilityNullable,
        case_sensitive: matches!(ty, Type::Text | Type::Json),
        searchable: if ty == Type::Text {
            Searchable::Full
        } else {
            Searchable::Basic
        },
        unsigned_attribute: ty.is_number().then_some(false),
        num_prec_radix: ty.is_number().then_some(10),
        ..XdbcTypeInfo::default()
    }
}

/// The types that CREATE TABLE takes.
fn types() -> XdbcTypeInfoDataBuilder {
    let mut types = XdbcTypeInfoDataBuilder::new();
    types.append(type_info(Type::Bool, XdbcDataType::XdbcBit, 1));
    types.append(type_info(Type::Int, XdbcDataType::XdbcBigint, 19));
    types.append(type_info(Type::Float, XdbcDataType::XdbcDouble, 17));
    types.append(type_info(
        Type::Text,
        XdbcDataType::XdbcVarchar,
        limits::ROW_BYTES,
    ));
    types.append(type_info(
        Type::Bytes,
        XdbcDataType::XdbcVarbinary,
        limits::ROW_BYTES,
    ));
    types.append(type_info(Type::Date, XdbcDataType::XdbcDate, 10));
    types.append(type_info(Type::Timestamp, XdbcDataType::XdbcTimestamp, 27));
    types.append(type_info(Type::Uuid, XdbcDataType::XdbcVarchar, 36));
    types.append(type_info(
        Type::Json,
        XdbcDataType::XdbcVarchar,
        limits::ROW_BYTES,
    ));
    let digits = limits::DECIMAL_DIGITS;
    types.append(XdbcTypeInfo {
        create_params: Some(vec!["precision".to_owned(), "scale".to_owned()]),
        minimum_scale: Some(0),
        maximum_scale: Some(digits.into()),
        ..type_info(
            Type::Decimal {
                precision: digits,
                scale: 0,
            },
            XdbcDataType::XdbcDecimal,
            digits.into(),
        )
    });
    types.append(XdbcTypeInfo {
        type_name: "character varying".to_owned(),
        create_params: Some(vec!["length".to_owned()]),
        ..type_info(
            Type::Text,
            XdbcDataType::XdbcVarchar,
            limits::VARCHAR_CHARS as usize,
        )
    });
    types
}

/// A driver that is told of transactions begins one as it connects.
fn facts(has_transactions: bool) -> SqlInfoDataBuilder {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "withy");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    let transactions = if has_transactions {
        SqlSupportedTransaction::Transaction
    } else {
        SqlSupportedTransaction::None
    };
    facts.append(SqlInfo::FlightSqlServerTransaction, transactions as i32);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    facts.append(SqlInfo::SqlSearchStringEscape, "\\");
    facts.append(SqlInfo::SqlExtraNameCharacters, "");
    facts.append(SqlInfo::SqlCatalogTerm, "catalog");
    facts.append(SqlInfo::SqlSchemaTerm, "schema");
    facts.append(SqlInfo::SqlProcedureTerm, "function");
    facts.append(SqlInfo::SqlMaxColumnsInTable, limits::COLUMNS as i64);
    facts.append(SqlInfo::SqlMaxColumnNameLength, limits::NAME_BYTES as i64);
    facts.append(SqlInfo::SqlMaxTableNameLength, limits::NAME_BYTES as i64);
    facts.append(SqlInfo::SqlMaxStatementLength, limits::SQL_BYTES as i64);
    for fact in [
        SqlInfo::FlightSqlServerSql,
        SqlInfo::FlightSqlServerBulkIngestion,
        SqlInfo::SqlCatalogAtStart,
        SqlInfo::SqlSupportsColumnAliasing,
        SqlInfo::SqlSupportsTableCorrelationNames,
        SqlInfo::SqlSupportsExpressionsInOrderBy,
        SqlInfo::SqlSupportsNonNullableColumns,
        SqlInfo::SqlCorrelatedSubqueriesSupported,
        SqlInfo::SqlNullPlusNullIsNull,
        SqlInfo::SqlBatchUpdatesSupported,
        SqlInfo::FlightSqlServerIngestTransactionsSupported,
        SqlInfo::SqlTransactionsSupported,
        SqlInfo::SqlSelectForUpdateSupported,
    ] {
        facts.append(fact, true);
    }
    for fact in [
        SqlInfo::FlightSqlServerReadOnly,
        SqlInfo::FlightSqlServerSubstrait,
        SqlInfo::SqlSavepointsSupported,
        SqlInfo::SqlStoredProceduresSupported,
        SqlInfo::SqlNamedParametersSupported,
    ] {
        facts.append(fact, false);
    }
    facts
}
