//! What `--http` serves: metrics, health probes and the status page.

mod browser;
pub mod metrics;
mod page;

use reqwest::RequestBuilder;

use crate::harness::Node;

pub fn get(node: &Node, path: &str) -> RequestBuilder {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_built_in_root_certs(false)
        .build()
        .unwrap();
    client.get(format!("http://{}{path}", node.http))
}
