//! The certificates and tokens of a test cluster, which are kept in its folder.

use std::fs;
use std::path::PathBuf;

use withy_client::{Options, Role, Tls};

use super::{Cluster, PATIENCE};

impl Cluster {
    /// Makes a CA and a certificate for the cluster's address, and returns their folder.
    pub async fn create_certs(&self, name: &str) -> String {
        self.run(&format!("certs create --dir {name} --hosts {}", self.host))
            .await
            .exits(0);
        self.path(name).to_str().unwrap().to_owned()
    }

    pub fn ca_cert(&self) -> PathBuf {
        self.path("certs/ca.crt")
    }

    /// The first admin token. `None` until the first node has run with certificates.
    pub fn admin_token(&self) -> Option<String> {
        fs::read_to_string(self.path("n0/admin.token"))
            .ok()
            .map(|text| text.trim().to_owned())
    }

    /// Client options that trust the cluster's CA and send `token`.
    pub fn options(&self, token: &str) -> Options {
        Options::default()
            .timeout(PATIENCE)
            .tls(Tls::trusting(self.ca_cert()).unwrap())
            .token(token)
    }

    /// Makes a token that is named after its role.
    pub async fn token(&self, role: Role) -> String {
        self.client()
            .await
            .create_token(&format!("{role}-token"), role)
            .await
            .unwrap()
    }
}
