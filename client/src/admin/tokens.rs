//! Creating, listing and revoking bearer tokens. Each of these needs the role `admin`.

use withy_model::{Result, Role};
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::connection::{Connection, method, new_request_id};

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    pub name: String,
    /// `read`, `write` or `admin`. Later releases may add roles.
    pub role: String,
    /// When it was made, in microseconds since 1970.
    pub create_micros: i64,
    /// For a token that is for some tables only: the present names of those that still exist.
    pub tables: Option<Vec<String>>,
}

/// Returns the token's secret.
pub(crate) async fn create(
    connection: &Connection,
    name: &str,
    role: Role,
    tables: &[&str],
) -> Result<String> {
    let request = v1::CreateTokenRequest {
        name: name.to_owned(),
        role: role.to_string(),
        tables: tables.iter().map(|&it| it.to_owned()).collect(),
        request_id: new_request_id(),
    };
    let created = connection
        .write(request, method!(ClusterClient::create_token))
        .await?;
    Ok(created.secret)
}

pub(crate) async fn list(connection: &Connection) -> Result<Vec<Token>> {
    let request = v1::ListTokensRequest {};
    let listed = connection
        .read(request, method!(ClusterClient::list_tokens))
        .await?;
    let tokens = listed.tokens.into_iter().map(|it| Token {
        name: it.name,
        role: it.role,
        create_micros: it.create_micros,
        tables: it.is_limited.then_some(it.tables),
    });
    Ok(tokens.collect())
}

pub(crate) async fn revoke(connection: &Connection, name: &str) -> Result<()> {
    let request = v1::RevokeTokenRequest {
        name: name.to_owned(),
        request_id: new_request_id(),
    };
    connection
        .write(request, method!(ClusterClient::revoke_token))
        .await?;
    Ok(())
}
