//! Creating, reading, changing and dropping tables.
//!
//! The definition of a table that is opened, created or changed is cached in the connection, so
//! that transactions can be routed by the table's name.

use std::sync::Arc;

use withy_model::{Column, Result, Table, TableId, TableSpec, levels};
use withy_proto::decode_all;
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::admin::status::require_level;
use crate::connection::{Connection, method, new_request_id};

fn remember(connection: &Connection, table: Table) -> Arc<Table> {
    let table = Arc::new(table);
    connection.definitions().remember(table.clone());
    table
}

/// Fetches a table's definition. That of `kv` needs no request.
pub(crate) async fn open(connection: &Connection, name: &str) -> Result<Arc<Table>> {
    if name == "kv" {
        return Ok(remember(connection, Table::kv()));
    }
    let request = v1::GetTableRequest {
        name: name.to_owned(),
    };
    let table = connection
        .read(request, method!(CatalogClient::get_table))
        .await?;
    Ok(remember(connection, table.try_into()?))
}

pub(crate) async fn list(connection: &Connection) -> Result<Vec<Table>> {
    let mut request = v1::ListTablesRequest::default();
    let mut tables = Vec::new();
    loop {
        let page = connection
            .read(request.clone(), method!(CatalogClient::list_tables))
            .await?;
        tables.extend(decode_all::<_, Table>(page.tables)?);
        if page.next_page_token.is_empty() {
            return Ok(tables);
        }
        request.page_token = page.next_page_token;
    }
}

pub(crate) async fn create(connection: &Connection, spec: TableSpec) -> Result<Arc<Table>> {
    let checked = Table::new(TableId::default(), 0, spec)?;
    if let Some(feature) = checked.spec().newest_feature() {
        require_level(connection, feature).await?;
    }
    let request = v1::CreateTableRequest {
        table: Some((&checked).into()),
        request_id: new_request_id(),
    };
    let table = connection
        .write(request, method!(CatalogClient::create_table))
        .await?;
    connection.routes().request_refresh();
    Ok(remember(connection, table.try_into()?))
}

pub(crate) async fn add_column(
    connection: &Connection,
    table: &str,
    column: Column,
) -> Result<Arc<Table>> {
    if let Some(feature) = column.newest_feature() {
        require_level(connection, feature).await?;
    }
    let request = v1::AddColumnRequest {
        table: table.to_owned(),
        column: Some(column.into()),
        request_id: new_request_id(),
    };
    let table = connection
        .write(request, method!(CatalogClient::add_column))
        .await?;
    Ok(remember(connection, table.try_into()?))
}

pub(crate) async fn set_cached(
    connection: &Connection,
    table: &str,
    cached: bool,
) -> Result<Arc<Table>> {
    let request = v1::CacheTableRequest {
        table: table.to_owned(),
        cached,
        request_id: new_request_id(),
    };
    let table = connection
        .write(request, method!(CatalogClient::cache_table))
        .await?;
    Ok(remember(connection, table.try_into()?))
}

pub(crate) async fn publish(connection: &Connection, ids: &[TableId]) -> Result<()> {
    require_level(connection, levels::HIDDEN_TABLES).await?;
    let table_ids = ids.iter().map(|id| id.0).collect();
    let request = v1::PublishTablesRequest {
        table_ids,
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(CatalogClient::publish_tables))
        .await?;
    Ok(())
}

/// With `hidden`, it drops only the table of that id, and only while it is hidden. A cluster that
/// has a hidden table knows the field, so its level needs no check.
pub(crate) async fn drop_table(
    connection: &Connection,
    name: &str,
    hidden: Option<TableId>,
) -> Result<()> {
    connection.definitions().forget(name);
    let request = v1::DropTableRequest {
        name: name.to_owned(),
        request_id: new_request_id(),
        hidden_table_id: hidden.map(|id| id.0),
    };
    connection
        .write(request, method!(CatalogClient::drop_table))
        .await?;
    Ok(())
}
