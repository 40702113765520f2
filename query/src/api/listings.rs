//! What Flight SQL tells of the server and its tables.

use std::sync::Arc;

use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, SqlInfo, SqlSupportedTransaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use withy_model::{Error, Result};

use crate::session::{CATALOG, SCHEMA};
use crate::station::Station;
use crate::types::field_of;

const TABLE: &str = "TABLE";

pub(super) async fn list(station: &Arc<Station>, command: Command) -> Result<RecordBatch> {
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
            types.build()
        }
        Command::CommandGetTables(request) => {
            let (chart, mut tables) = (station.site.chart().await?, request.into_builder());
            let listed = chart.tables().try_for_each(|table| {
                let schema = Schema::new(table.spec().columns.iter().map(field_of).collect::<Vec<_>>());
                tables.append(CATALOG, SCHEMA, table.name(), TABLE, &schema)
            });
            listed.and_then(|()| tables.build())
        }
        Command::CommandGetSqlInfo(request) => {
            let mut facts = SqlInfoDataBuilder::new();
            facts.append(SqlInfo::FlightSqlServerName, "withy");
            facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
            facts.append(SqlInfo::FlightSqlServerReadOnly, false);
            facts.append(SqlInfo::FlightSqlServerSql, true);
            facts.append(SqlInfo::FlightSqlServerSubstrait, false);
            facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
            facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
            facts.build().and_then(|facts| request.into_builder(&facts).build())
        }
        other => return Err(Error::invalid(format!("{} is not supported", other.type_url()))),
    };
    listed.map_err(|cause| Error::invalid(cause.to_string()))
}
