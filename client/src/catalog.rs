//! Creating, reading, changing and dropping tables.

use std::sync::Arc;

use withy_model::{Column, Feature, Result, Table, TableId, TableSpec};
use withy_proto::decode_all;
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::retry::{Aim, Effect, method, new_request_id};
use crate::{Client, TableClient};

impl Client {
    fn handle(&self, table: Table) -> TableClient {
        let table = Arc::new(table);
        self.shared.definitions.remember(table.clone());
        TableClient { client: self.clone(), table }
    }

    /// A node of a lower level would ignore the feature's fields, and report success.
    async fn require_feature(&self, feature: Option<Feature>) -> Result<()> {
        match feature {
            Some(feature) => self.require_level(feature).await,
            None => Ok(()),
        }
    }

    /// Opens a table; `kv` is one too.
    pub async fn table(&self, name: &str) -> Result<TableClient> {
        if name == "kv" {
            return Ok(self.handle(Table::kv()));
        }
        let request = v1::GetTableRequest { name: name.to_owned() };
        let table = self.call(Aim::Any, Effect::Reads, request, method!(CatalogClient::get_table)).await?;
        Ok(self.handle(table.try_into()?))
    }

    /// Every definition, in order of name.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        let mut request = v1::ListTablesRequest::default();
        let mut tables = Vec::new();
        loop {
            let page = self.call(Aim::Any, Effect::Reads, request.clone(), method!(CatalogClient::list_tables)).await?;
            tables.extend(decode_all::<_, Table>(page.tables)?);
            if page.next_page_token.is_empty() {
                return Ok(tables);
            }
            request.page_token = page.next_page_token;
        }
    }

    pub async fn create_table(&self, spec: TableSpec) -> Result<TableClient> {
        let checked = Table::new(TableId::default(), 0, spec)?;
        self.require_feature(checked.spec().newest_feature()).await?;
        let request = v1::CreateTableRequest { table: Some((&checked).into()), request_id: new_request_id() };
        let table = self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::create_table)).await?;
        self.shared.want_refresh();
        Ok(self.handle(table.try_into()?))
    }

    /// Appends a column. Stored rows read its default.
    pub async fn add_column(&self, table: &str, column: Column) -> Result<TableClient> {
        self.require_feature(column.newest_feature()).await?;
        let request =
            v1::AddColumnRequest { table: table.to_owned(), column: Some(column.into()), request_id: new_request_id() };
        let table = self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::add_column)).await?;
        Ok(self.handle(table.try_into()?))
    }

    /// Has nodes keep the table's columns in memory for queries, ahead of those of other tables, or stop doing so.
    pub async fn cache_table(&self, table: &str, cached: bool) -> Result<TableClient> {
        let request = v1::CacheTableRequest { table: table.to_owned(), cached, request_id: new_request_id() };
        let table = self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::cache_table)).await?;
        Ok(self.handle(table.try_into()?))
    }

    /// Ends the [loads](TableSpec::load) of hidden tables. All become usable at one instant, or none does.
    pub async fn publish_tables(&self, ids: &[TableId]) -> Result<()> {
        self.require_feature(Some(withy_model::levels::HIDDEN_TABLES)).await?;
        let table_ids = ids.iter().map(|id| id.0).collect();
        let request = v1::PublishTablesRequest { table_ids, request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::publish_tables)).await.map(drop)
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        self.shared.definitions.forget(name);
        let request = v1::DropTableRequest { name: name.to_owned(), request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(CatalogClient::drop_table)).await.map(drop)
    }
}
