//! Each driver runs its own checks, from `clients/`, against a node that did not found its cluster.

use std::path::Path;

use super::{client, finish, folder_in, url};
use crate::harness::Setup;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/postgres/clients");

/// `program` is on the path or in the clients' folder. It must print `expected`.
async fn check(program: &str, arguments: &[&str], expected: &str) {
    let cluster = Setup::nodes(3).start().await;
    let folder = folder_in("WITHY_PG_CLIENTS");
    let installed = folder.join(program);
    let mut command = client(
        &cluster,
        if installed.is_file() {
            &installed
        } else {
            Path::new(program)
        },
        "",
    );
    command
        .args(arguments)
        .current_dir(SOURCES)
        .env("WITHY_URL", url(&cluster.nodes[1]))
        .env("NODE_PATH", folder.join("node_modules"))
        .env("CLASSPATH", folder.join("postgresql.jar"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    assert!(finish(command, "").await.exits(0).text().contains(expected));
}

async fn check_python(file: &str) {
    let arguments = [
        "-m",
        "pytest",
        "--quiet",
        "--tb=line",
        "-p",
        "no:cacheprovider",
        file,
    ];
    check("venv/bin/python", &arguments, " passed").await;
}

macro_rules! drivers {
    ($($test:ident: $check:expr;)*) => {
        $(#[tokio::test]
        #[cfg_attr(not(has_pg_clients), ignore = "needs WITHY_PG_CLIENTS")]
        async fn $test() {
            $check.await;
        })*
    };
}

drivers! {
    psycopg: check_python("test_psycopg.py");
    asyncpg: check_python("test_asyncpg.py");
    sqlalchemy_and_pandas: check_python("test_sqlalchemy.py");
    node_pg: check("node", &["pg.js"], "all checked");
    jdbc: check("java", &["Jdbc.java"], "all checked");
    tokio_postgres: check("tokio-postgres-check", &[], "all checked");
}
