//! The arguments of `withy certs`, and its report.

use std::path::PathBuf;

use serde_json::json;
use withy_client::{CA_FILE, NODE_FILE, NODE_KEY_FILE};

use super::authority::{self, Issued};
use crate::exit::Failure;
use crate::flags::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a CA and the nodes' certificate. Run again, it keeps the CA, adds hosts and renews
    /// the certificate
    Create {
        /// The folder for ca.crt, ca.key, node.crt and node.key
        #[arg(long)]
        dir: PathBuf,

        /// Every name or IP address at which clients or nodes call a node
        #[arg(long, required = true, value_name = "HOST,..", value_delimiter = ',')]
        #[arg(value_parser = authority::parse_host)]
        hosts: Vec<String>,
    },
}

pub fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let Action::Create { dir, hosts } = args.action;
    let Issued {
        is_new_ca,
        hosts,
        expiry,
    } = authority::issue(&dir, hosts).map_err(|cause| {
        Failure::usage(format!(
            "cannot make certificates in {}: {cause}",
            dir.display()
        ))
    })?;
    let hosts = Vec::from_iter(hosts);
    let expires = humantime::format_rfc3339_seconds(expiry).to_string();
    let sentence = format!(
        "{} CA in {} signed {NODE_FILE} for {}, until {expires}\n\
         Give each node {CA_FILE}, {NODE_FILE} and {NODE_KEY_FILE}, and clients {CA_FILE}. Keep ca.key apart.",
        if is_new_ca { "a new" } else { "the" },
        dir.display(),
        hosts.join(", "),
    );
    let ca_cert = dir.join(CA_FILE).display().to_string();
    Ok(context.output.report(
        &json!({"ca_cert": ca_cert, "hosts": hosts, "expires": expires}),
        sentence,
    )?)
}
