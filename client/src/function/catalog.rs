//! Creating, listing and dropping functions.

use withy_model::{Error, Function, Reason, Result, excerpt, levels};
use withy_proto::decode_all;
use withy_proto::v1::{self, catalog_client::CatalogClient, query_client::QueryClient};

use crate::admin::status::require_level;
use crate::connection::{Connection, method, new_request_id};

pub(crate) async fn create(connection: &Connection, function: Function) -> Result<()> {
    function.check()?;
    require_level(connection, levels::FUNCTIONS).await?;
    let request = v1::CreateFunctionRequest {
        function: Some(function.into()),
        request_id: new_request_id(),
    };
    let created = connection.write(request, method!(QueryClient::create_function));
    created.await.map(drop)
}

pub(crate) async fn list(connection: &Connection) -> Result<Vec<Function>> {
    match require_level(connection, levels::FUNCTIONS).await {
        Err(error) if error.reason == Reason::Refused => return Ok(Vec::new()),
        checked => checked?,
    }
    let mut request = v1::ListFunctionsRequest::default();
    let mut functions = Vec::new();
    loop {
        let page = connection
            .read(request.clone(), method!(CatalogClient::list_functions))
            .await?;
        functions.extend(decode_all::<_, Function>(page.functions)?);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(functions);
        }
    }
}

pub(crate) async fn find(connection: &Connection, name: &str) -> Result<Function> {
    let found = list(connection)
        .await?
        .into_iter()
        .find(|it| it.name == name);
    let message = || format!("there is no function {}", excerpt(name));
    found.ok_or_else(|| Error::new(Reason::FunctionNotFound, message()))
}

pub(crate) async fn remove(connection: &Connection, name: &str) -> Result<()> {
    require_level(connection, levels::FUNCTIONS).await?;
    let request = v1::DropFunctionRequest {
        name: name.to_owned(),
        request_id: new_request_id(),
    };
    let dropped = connection.write(request, method!(CatalogClient::drop_function));
    dropped.await.map(drop)
}
