//! Creating, reading, changing and dropping tables, and listing views.
//!
//! The definition of a table that is opened, created or changed is cached in the connection, so
//! that transactions can be routed by the table's name.

use std::sync::Arc;
use std::time::Duration;

use withy_model::{
    Column, History, Reason, Result, Table, TableId, TableSpec, View, check_ttl, levels,
};
use withy_proto::v1::set_table_request::Expiry;
use withy_proto::v1::{self, catalog_client::CatalogClient};
use withy_proto::{decode_all, encode_duration};

use crate::admin::status::require_level;
use crate::connection::{Connection, method, new_request_id};

/// New settings for a table, for [`Client::set_table`](crate::Client::set_table). The default
/// changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableUpdate {
    /// `Some(None)` takes the table's time to live away.
    ttl: Option<Option<Duration>>,
    history: Option<History>,
    expiring: bool,
}

impl TableUpdate {
    /// Gives the table the column `_expires` now, as its first time to live would.
    pub fn expiring(mut self) -> Self {
        self.expiring = true;
        self
    }

    /// Makes each row that is later put with no time to live expire after `ttl`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(Some(ttl));
        self
    }

    /// Takes the table's time to live away. Stored rows keep their expiries.
    pub fn no_ttl(mut self) -> Self {
        self.ttl = Some(None);
        self
    }

    /// Sets how long changes are kept for watches. `Auto` and `Off` drop those that are kept now.
    pub fn history(mut self, history: History) -> Self {
        self.history = Some(history);
        self
    }
}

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
    fetch(connection, name).await
}

/// As [`open`], but it asks about `kv` too, whose time to live and history can be set.
pub(crate) async fn fetch(connection: &Connection, name: &str) -> Result<Arc<Table>> {
    let request = v1::GetTableRequest {
        name: name.to_owned(),
        max_staleness: connection.max_staleness(),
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

pub(crate) async fn set(
    connection: &Connection,
    table: &str,
    update: TableUpdate,
) -> Result<Arc<Table>> {
    let expiry = match update.ttl {
        None => None,
        Some(Some(ttl)) => Some(Expiry::Ttl(encode_duration(check_ttl(ttl)?))),
        Some(None) => Some(Expiry::NoTtl(true)),
    };
    let feature = match expiry {
        Some(_) => levels::EXPIRY,
        None => levels::HISTORY,
    };
    require_level(connection, feature).await?;
    let request = v1::SetTableRequest {
        table: table.to_owned(),
        expiry,
        history: update.history.map(Into::into),
        expiring: update.expiring,
        request_id: new_request_id(),
    };
    let table = connection
        .write(request, method!(CatalogClient::set_table))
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

pub(crate) async fn create_stand_in(
    connection: &Connection,
    table: &Table,
    load_id: String,
) -> Result<Arc<Table>> {
    require_level(connection, levels::REPLACE_TABLE).await?;
    let request = v1::CreateStandInRequest {
        table: table.name().to_owned(),
        table_id: table.id().0,
        version: table.version(),
        load_id,
        request_id: new_request_id(),
    };
    let created = connection
        .write(request, method!(CatalogClient::create_stand_in))
        .await?;
    connection.routes().request_refresh();
    Ok(Arc::new(created.try_into()?))
}

pub(crate) async fn swap(connection: &Connection, table: &Table, stand_in: TableId) -> Result<()> {
    let request = v1::SwapTableRequest {
        table: table.name().to_owned(),
        table_id: table.id().0,
        version: table.version(),
        stand_in_id: stand_in.0,
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(CatalogClient::swap_table))
        .await?;
    connection.routes().request_refresh();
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

/// A cluster of the first level has no views, and does not know the call.
pub(crate) async fn views(connection: &Connection) -> Result<Vec<View>> {
    match require_level(connection, levels::VIEWS).await {
        Err(error) if error.reason == Reason::Refused => return Ok(Vec::new()),
        checked => checked?,
    }
    let mut request = v1::ListViewsRequest::default();
    let mut views = Vec::new();
    loop {
        let page = connection
            .read(request.clone(), method!(CatalogClient::list_views))
            .await?;
        views.extend(decode_all::<_, View>(page.views)?);
        if page.next_page_token.is_empty() {
            return Ok(views);
        }
        request.page_token = page.next_page_token;
    }
}

pub(crate) async fn restore_view(connection: &Connection, view: View) -> Result<()> {
    require_level(connection, levels::VIEWS).await?;
    let request = v1::RestoreViewRequest {
        view: Some(view.into()),
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(CatalogClient::restore_view))
        .await
        .map(drop)
}
