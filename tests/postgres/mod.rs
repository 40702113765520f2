//! PostgreSQL's protocol, as unmodified clients and a bare socket see it.
//!
//! `WITHY_POSTGRES` has psql and pgbench, and `WITHY_PG_CLIENTS` what `clients/install.sh` installs.

mod access;
mod drivers;
mod pgbench;
mod protocol;
mod psql;
pub mod socket;

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::harness::{Cluster, Node, Output};

fn url(node: &Node) -> String {
    format!("postgres://app@{}/withy", node.address)
}

fn folder_in(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set"))
        .into()
}

/// A client's program, run in the cluster's folder with none of the `PG` variables of whoever runs the tests.
fn client(cluster: &Cluster, program: &Path, line: &str) -> Command {
    let mut command = cluster.command_with(program, line);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
        command.env_remove(name);
    }
    command.env("TZ", "UTC").env("LC_ALL", "C.UTF-8");
    command
}

/// One of PostgreSQL's own programs.
fn tool(cluster: &Cluster, name: &str, line: &str) -> Command {
    client(cluster, &folder_in("WITHY_POSTGRES").join(name), line)
}

async fn finish(mut command: Command, input: &str) -> Output {
    Output::of(command.spawn().unwrap(), input.as_bytes()).await
}
