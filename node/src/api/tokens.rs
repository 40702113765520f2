//! The calls of `Cluster` that are about tokens.

use withy_model::{Error, Reason, Result};
use withy_proto::store::{ClusterState, Token};
use withy_proto::v1;

use super::Api;
use crate::access::tokens;
use crate::gateway::Attempts;
use crate::host::now_micros;
use crate::request_key::RequestKey;

impl Api {
    pub(super) async fn mint(&self, request: &v1::CreateTokenRequest, mut attempts: Attempts) -> Result<String> {
        if self.0.tuning.certs.is_none() {
            let message = "a node without TLS checks no tokens; start every node with --certs-dir first";
            return Err(Error::new(Reason::Refused, message));
        }
        let secret = tokens::new_secret();
        let token = tokens::new_token(
            &secret,
            request.role.parse()?,
            RequestKey::new(&request.request_id, request)?.id,
            now_micros(),
        );
        let edit = |state: &mut ClusterState| {
            // If the oldest node is down for good, a token that is made with a node certificate is the first.
            state.settings.get_or_insert_default().has_first_token = true;
            tokens::add(state, &request.name, token.clone())
        };
        self.0.change_meta(None, &mut attempts, edit).await?;
        tracing::info!("made the token {} with the role {}", request.name, token.role);
        Ok(secret)
    }

    pub(super) async fn tokens(&self, mut attempts: Attempts) -> Result<Vec<v1::Token>> {
        let describe = |(name, it): (&String, &Token)| v1::Token {
            name: name.clone(),
            role: it.role.clone(),
            create_micros: it.create_micros,
        };
        Ok(self.0.fresh_view(&mut attempts).await?.state.tokens.iter().map(describe).collect())
    }

    pub(super) async fn revoke(&self, request: &v1::RevokeTokenRequest, mut attempts: Attempts) -> Result<()> {
        let key = RequestKey::new(&request.request_id, request)?;
        self.0.change_meta(Some(key), &mut attempts, |state| tokens::revoke(state, &request.name)).await?;
        tracing::info!("revoked the token {}", request.name);
        Ok(())
    }
}
