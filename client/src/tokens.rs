//! Making, listing and revoking tokens. Each needs the role admin.

use withy_model::{Result, Role};
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::Client;
use crate::retry::{Aim, Effect, method, new_request_id};

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    pub name: String,
    /// `read`, `write` or `admin`. Later releases may add roles.
    pub role: String,
    /// When it was made, since 1970.
    pub create_micros: i64,
}

impl Client {
    /// Returns the new token's secret, which cannot be had again.
    pub async fn create_token(&self, name: &str, role: Role) -> Result<String> {
        let request =
            v1::CreateTokenRequest { name: name.to_owned(), role: role.to_string(), request_id: new_request_id() };
        Ok(self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::create_token)).await?.secret)
    }

    /// By name.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        let request = v1::ListTokensRequest {};
        let listed = self.call(Aim::Any, Effect::Reads, request, method!(ClusterClient::list_tokens)).await?.tokens;
        Ok(listed
            .into_iter()
            .map(|it| Token { name: it.name, role: it.role, create_micros: it.create_micros })
            .collect())
    }

    /// Within seconds every node refuses the token.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let request = v1::RevokeTokenRequest { name: name.to_owned(), request_id: new_request_id() };
        self.call(Aim::Any, Effect::Writes, request, method!(ClusterClient::revoke_token)).await.map(drop)
    }
}
