//! A PostgreSQL server with default settings, reached through `psql` on a socket in a temporary
//! folder. Dropping it stops the server and then removes the folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::cluster::Result;

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    is_root: bool,
}

impl Postgres {
    /// `programs` is the folder that holds `initdb`, `pg_ctl` and `psql`.
    pub fn start(programs: &Path) -> Result<Self> {
        let folder = TempDir::with_prefix("withy-bench-postgres-")?;
        // The server trusts whoever can reach its socket.
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let is_root = folder.path().metadata()?.uid() == 0;
        if is_root {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let postgres = Self {
            programs: programs.canonicalize()?,
            folder,
            is_root,
        };
        // The C locale orders text by its bytes, as withy does.
        let flags = "-U postgres -A trust -E UTF8 --locale=C";
        output_of(postgres.program("initdb").args(flags.split(' ')))?;
        let socket_folder = postgres.folder.path().display();
        let settings = format!("-c listen_addresses= -k '{socket_folder}'");
        let flags = ["start", "--wait", "--log=log", "-o", &settings];
        output_of(postgres.program("pg_ctl").args(flags))?;
        Ok(postgres)
    }

    /// Returns the rows as lines, with `|` between the values.
    pub fn query(&self, statement: &str) -> Result<String> {
        output_of(&mut self.psql(&[statement]))
    }

    /// Runs a statement that reads `input`, such as `COPY .. FROM STDIN`.
    pub fn copy(&self, statement: &str, input: impl Into<Stdio>) -> Result<()> {
        output_of(self.psql(&[statement]).stdin(input)).map(drop)
    }

    /// The time of a statement that gives no rows, without that of starting `psql` and connecting.
    pub fn time(&self, statement: &str) -> Result<Duration> {
        let printed = output_of(&mut self.psql(&[r"\timing on", statement]))?;
        let millis = printed
            .strip_prefix("Time: ")
            .and_then(|rest| rest.split(' ').next())
            .ok_or_else(|| format!("psql printed no time: {printed}"))?;
        Ok(Duration::from_secs_f64(millis.parse::<f64>()? / 1e3))
    }

    fn psql(&self, commands: &[&str]) -> Command {
        let mut psql = self.program("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        for &command in commands {
            psql.args(["--command", command]);
        }
        psql
    }

    fn program(&self, name: &str) -> Command {
        let folder = self.folder.path();
        let mut command = Command::new(self.programs.join(name));
        command
            .env_clear()
            .env("PGDATA", folder.join("data"))
            .env("PGHOST", folder)
            .env("PGUSER", "postgres")
            .current_dir(folder);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let flags = ["stop", "--wait", "--mode=immediate"];
        self.program("pg_ctl").args(flags).output().ok();
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|cause| format!("cannot run {program}: {cause}"))?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} ended with {}:\n{log}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
